"""Running metrics on a whole split, under their names in results.json."""

import copy
import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from lit_cs.batch import Scored
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, require, warn
from lit_cs.metrics import regression

_MOST_VALUES = 100


def target_metrics(rows: Scored, predicted: Tensor, data: DataDescription) -> dict[str, float]:
    """The standard metrics of (rows, targets) predictions: their means, and for several targets each one's too."""
    each = []
    for number, common in enumerate(data.target_common_ranges):
        metrics = {
            "mae": regression.MAE(),
            "rmse": regression.RMSE(),
            "balanced_mae": regression.BalancedMAE(),
            "mae_common": regression.RangeMAE(ranges=common),
            "mae_rare": regression.RangeMAE(ranges=common, outside=True),
        }
        each.append(measure(metrics, predicted[:, number], rows.y[:, number].double(), rows.weight))
    names = dict.fromkeys(name for values in each for name in values)
    means = {name: float(np.mean([values[name] for values in each if name in values])) for name in names}
    by_target = zip(data.target_names, each, strict=True) if len(each) > 1 else ()
    return means | {f"{name}/{target}": value for target, values in by_target for name, value in values.items()}


def measure(
    metrics: Mapping[str, Metric], preds: Tensor, y: Tensor, weight: Tensor, labels: Sequence[str] = ()
) -> dict[str, float]:
    """Each metric's value on these rows, which are all processes' rows. A value that is undefined is left out."""
    values: dict[str, float] = {}
    for name, metric in metrics.items():
        for part in metric.modules():
            if isinstance(part, Metric):
                part.distributed_available_fn = lambda: False  # merging would count each row once for each process
        takes_weight = "weight" in inspect.signature(metric.update).parameters
        metric.update(preds, y, **({"weight": weight} if takes_weight else {}))
        values |= _flattened(name, metric.compute(), labels)
    return {name: value for name, value in values.items() if math.isfinite(value)}


class OwnMetrics:
    """The user's metrics under one option. Copies do the work, so theirs keep no state and stay out of checkpoints."""

    def __init__(self, metrics: Mapping[str, Metric] | None, option: str) -> None:
        given: Any = {} if metrics is None else metrics
        require(
            hasattr(given, "items") and all(isinstance(metric, Metric) for metric in given.values()),
            f"{option} maps names to torchmetrics objects, such as {{'mcc': MulticlassMatthewsCorrCoef(2)}}",
        )
        self.option = option
        self.metrics = dict(given.items())
        self._warned: set[str] = set()

    def of(self, target: Any, rows: Scored, output: str) -> dict[str, float]:
        """Their values for one of a Target's `predictions`."""
        if not self.metrics:
            return {}
        require(
            target.one_score_a_row, f"{self.option} are not for {type(target).__name__}: log yours in validation_step"
        )
        require(
            output != "prediction" or not target.decisions.actions,
            f"{self.option} compare answers with classes, and these are actions: use model.probability_metrics",
        )
        parts = []
        for part in rows.in_parts():
            predictions = target.predictions(part.scores, part.amounts)
            require(output in predictions, f"{self.option} get {output}, which {type(target).__name__} does not give")
            parts.append(predictions[output])
        preds = torch.cat(parts)
        y = rows.y.double() if rows.y.is_floating_point() else rows.y
        if rows.y.is_floating_point() and not target.numeric:  # labels, which torchmetrics takes as whole numbers
            complete = ~y.isnan().any(1)
            if not complete.all():
                self._say(f"{self.option} leave out the rows that have an unknown label")
            return (
                self(preds[complete], y[complete].long(), rows.weight[complete], target.names) if complete.any() else {}
            )
        if y.shape[1:] == (1,):
            preds = preds.squeeze(-1)
            y = y.squeeze(1)
        return self(preds, y, rows.weight, target.names, getattr(target, "positive", 1))

    def __call__(
        self, preds: Tensor, y: Tensor, weight: Tensor, labels: list[str], positive: int = 1
    ) -> dict[str, float]:
        values: dict[str, float] = {}
        for name, given in self.metrics.items():
            metric = copy.deepcopy(given).cpu()
            metric.reset()
            unweighted = "weight" not in inspect.signature(metric.update).parameters
            if unweighted and weight.min() < weight.max():
                self._say(f"the metric {name!r} takes no weight, so it ignores the weight column")
            # torchmetrics' binary metrics take class 1's probability alone.
            binary = any(kind.__name__.startswith("Binary") for kind in type(metric).__mro__)
            if binary and positive != 1:
                self._say(
                    f"the metric {name!r} takes {labels[1]!r} for the positive class, not the rarer {labels[0]!r}"
                )
            own_preds = preds[:, 1] if binary and preds.shape[1:] == (2,) else preds
            try:
                values |= measure({name: metric}, own_preds, y, weight, labels)
            except (ValueError, RuntimeError, IndexError) as error:
                raise UserError(
                    f"{self.option}: {name!r} cannot score {preds.dtype} predictions of shape {tuple(preds.shape)}. "
                    f"model.metrics get decisions, and model.probability_metrics probabilities ({error})"
                ) from error
        require(
            len(values) <= _MOST_VALUES + 10 * len(labels),
            f"{self.option} gives {len(values):,} values: leave out curves",
        )
        return values

    def _say(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message)


def _flattened(name: str, value: Any, labels: Sequence[str]) -> dict[str, float]:
    if isinstance(value, Mapping):
        parts = value.items()
    elif isinstance(value, list | tuple) or torch.as_tensor(value).dim():
        parts = dict(zip(labels if len(value) == len(labels) else range(len(value)), value, strict=True)).items()
    else:
        return {name: float(value)}
    return {key: number for label, part in parts for key, number in _flattened(f"{name}/{label}", part, labels).items()}
