"""A DataDescription's account of the labels, and whether a trained model's still holds."""

from typing import Any

import numpy as np
from torch import Tensor

from lit_cs.batch import DataDescription
from lit_cs.data.rows import Splits
from lit_cs.data.weights import RowWeights
from lit_cs.errors import listed, require, warn
from lit_cs.metrics.regression import common_ranges
from lit_cs.nn.standardizer import Standardizer

_HISTOGRAM_POINTS = 129
_FEW_ROWS = 10


def label_summary(splits: Splits, weights: RowWeights) -> dict[str, Any]:
    return _class_summary(splits, weights) if splits.class_names else _target_summary(splits, weights.train)


def check_same_rows(trained: DataDescription, fingerprint: str) -> None:
    require(
        trained.fingerprint == fingerprint,
        "the training data has changed since this model was trained: its rows, the split, the folds or the seed "
        "differ. Restore them, or start a new run. To score other rows, give --data.test_path or a DataLoader",
    )


def check_same_weights(trained: DataDescription, now: DataDescription) -> None:
    """A model's probabilities undo the weights that it was built for."""
    require(
        np.allclose(trained.class_weights, now.class_weights, rtol=1e-4)
        and (trained.temper, trained.weights_from_epoch) == (now.temper, now.weights_from_epoch),
        "this model was trained with other weights, and its probabilities would be wrong: start a new run. "
        "For two stages in one run, give --data.weights_from_epoch",
    )


def _class_summary(splits: Splits, weights: RowWeights) -> dict[str, Any]:
    names, y, column = [str(name) for name in splits.class_names], splits.train.y, splits.train.column_weight().double()
    priors = y.bincount(column, minlength=len(names)) / column.sum()
    require(
        priors.count_nonzero() >= 2, f"training needs rows of two classes, but has only {names[int(priors.argmax())]!r}"
    )
    if absent := [name for name, prior in zip(names, priors, strict=True) if not prior]:
        warn(f"no training row counts for class {listed(absent)}, so the model cannot learn it")
    counts = y[column > 0].bincount(minlength=len(names))
    if few := [name for name, count in zip(names, counts, strict=True) if 0 < count < _FEW_ROWS]:
        warn(f"class {listed(few)} has under {_FEW_ROWS} training rows, so expect luck to decide much of its results")
    return {
        "class_names": names,
        "class_counts": y.bincount(minlength=len(names)).tolist(),
        "class_priors": priors.tolist(),
        "class_weights": weights.class_factors().tolist(),
    }


def _target_summary(splits: Splits, weight: Tensor) -> dict[str, Any]:
    y = splits.train.y.double()
    standardizer = Standardizer().fit(splits.train.y, weight)
    medians = np.quantile(y.numpy(), 0.5, axis=0, weights=splits.train.column_weight().numpy(), method="inverted_cdf")
    return {
        "target_names": [str(name) for name in splits.target_names],
        "target_mean": standardizer.mean.tolist(),
        "target_std": standardizer.scale.tolist(),
        "target_median": medians.tolist(),
        "target_common_ranges": [common_ranges(column, splits.train.multiplicity().numpy()) for column in y.numpy().T],
        "target_histogram": [_histogram(column, weight.double().numpy()) for column in y.numpy().T],
    }


def _histogram(y: np.ndarray, weight: np.ndarray) -> list[list[float]]:
    values, step = np.linspace(y.min(), y.max(), _HISTOGRAM_POINTS, retstep=True)
    nearest = np.rint((y - y.min()) / (step or 1)).astype(int)
    return [values.tolist(), (np.bincount(nearest, weight, len(values)) / weight.sum()).tolist()]
