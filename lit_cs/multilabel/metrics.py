"""The metrics of several labels."""

import math

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from lit_cs.decisions.pricing import saving_metrics
from lit_cs.metrics.probabilities import AUROC, AveragePrecision
from lit_cs.metrics.ranks import ranks_of


def label_metrics(
    y: Tensor, weight: Tensor, logits: Tensor, answers: Tensor, names: list[str], costs: Tensor | None
) -> dict[str, float]:
    """The metrics of (rows, labels) tensors. Means are over the labels that some of these rows have, and some lack.

    `costs` holds what it costs not to answer each label in each row, and to answer it.
    """
    with_label = weight * (y == 1)
    without = weight * (y == 0)
    total = weight.sum(0)
    hits = (with_label * answers).sum(0)
    false_alarms = (without * answers).sum(0)
    recall = hits / with_label.sum(0)
    truth = (y == 1).double()
    by_label = {
        "loss": (binary_cross_entropy_with_logits(logits, truth, reduction="none") * weight).sum(0) / total,
        "brier": ((logits.sigmoid() - truth).square() * weight).sum(0) / total,
        "error": (with_label.sum(0) - hits + false_alarms) / total,
        "balanced_accuracy": (recall + 1 - false_alarms / without.sum(0)) / 2,
        "macro_f1": 2 * hits / (with_label.sum(0) + hits + false_alarms),
        "recall": recall,
        "precision": (hits / (hits + false_alarms)).nan_to_num(0.0),
    }
    scored = scored_labels(y, weight)
    ranks = label_ranks(logits)
    for name, metric in (("auroc", AUROC()), ("average_precision", AveragePrecision())):
        by_label[name] = torch.full_like(total, torch.nan)
        for number in scored:
            by_label[name][number] = metric.of_ranks(y[:, number] == 1, ranks[number], weight[:, number])
    metrics = {
        name: float(values[scored].mean()) for name, values in by_label.items() if name not in ("recall", "precision")
    }
    if costs is not None:
        metrics |= cost_metrics(weight, answers, costs)
    for name in ("recall", "precision", "average_precision"):
        metrics |= {f"{name}/{names[number]}": float(by_label[name][number]) for number in scored}
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


def scored_labels(y: Tensor, weight: Tensor) -> list[int]:
    """Those that some of these rows have, and some lack."""
    counts = weight > 0
    return ((counts & (y == 1)).any(0) & (counts & (y == 0)).any(0)).nonzero()[:, 0].tolist()


def label_ranks(logits: Tensor) -> list[Tensor]:
    return [ranks_of(column) for column in logits.T]


def cost_metrics(weight: Tensor, answers: Tensor, costs: Tensor) -> dict[str, float]:
    mean_costs = (costs * weight / weight.sum(0)).nan_to_num(0.0)
    cost = torch.where(answers.bool(), mean_costs[1], mean_costs[0]).sum(0).sum()
    single = mean_costs.sum(1).amin(0).sum()
    return saving_metrics(float(cost), float(single), has_gains=bool(costs.min() < 0))
