"""The metrics of masks."""

import math

import torch
from torch import Tensor

from lit_cs.batch import Scored
from lit_cs.decisions.pricing import saving_metrics
from lit_cs.metrics import probabilities
from lit_cs.metrics.measuring import measure


def mask_metrics(
    confusion: Tensor, sample: Scored, log_probabilities: Tensor, names: list[str], commonest: int, costs: Tensor | None
) -> dict[str, float]:
    """The metrics of all pixels' (true, predicted) counts, and those that take a sample's log probabilities.

    Means are over the classes that occur, without the commonest.
    """
    hits = confusion.diagonal()
    true = confusion.sum(1)
    predicted = confusion.sum(0)
    by_class = {
        "dice": 2 * hits / (true + predicted),
        "iou": hits / (true + predicted - hits),
        "recall": hits / true,
        "precision": (hits / predicted).nan_to_num(0.0),
    }
    present = true.nonzero()[:, 0].tolist()
    rare = [number for number in present if number != commonest]
    metrics = measure({"loss": probabilities.LogLoss(from_logs=True)}, log_probabilities, sample.y, sample.weight)
    metrics |= {name: float(by_class[name][rare].mean()) for name in ("dice", "iou")}
    precisions = [
        probabilities.AveragePrecision().of_class(
            sample.y == number, log_probabilities[:, number], sample.weight + 1e-300
        )
        for number in rare
    ]
    metrics["average_precision"] = float(torch.tensor(precisions).mean())
    metrics["balanced_accuracy"] = float(by_class["recall"][present].mean())
    metrics["error"] = float(1 - hits.sum() / true.sum())
    if costs is not None:
        cost = (confusion * costs).sum()
        single = (true @ costs).min()
        metrics |= saving_metrics(float(cost / true.sum()), float(single / true.sum()), has_gains=bool(costs.min() < 0))
    metrics |= {
        f"{name}/{names[number]}": float(values[number]) for name, values in by_class.items() for number in present
    }
    return {name: value for name, value in metrics.items() if math.isfinite(value)}
