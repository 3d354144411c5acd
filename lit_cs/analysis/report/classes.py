"""The report's tables and plots for classes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import confusion_matrix, precision_recall_curve

from lit_cs._util.plotting import drawing, short
from lit_cs.analysis.confidence import share_interval
from lit_cs.analysis.report.common import legend, plot_of
from lit_cs.analysis.report.plot import Plot
from lit_cs.batch import Scored
from lit_cs.decisions.threshold import Threshold, log_odds
from lit_cs.errors import listed
from lit_cs.metrics.classes import SHOTS, recalls_and_precisions
from lit_cs.metrics.regression import binned_means
from lit_cs.targets import Classes, Evaluation

_FEW_ROWS = 30
_CLASSES_IN_CURVES = 6
_CLASSES_IN_MATRIX = 20
_POINTS_IN_CURVE = 400
_SHOTS_IN_WORDS = {"many": "over 100", "medium": "20 to 100", "few": "under 20"}


def class_tables(target: Classes, rows: Scored) -> dict[str, Any]:
    data = target.data
    y = rows.y.numpy()
    predicted = _answers(target, rows)
    weight = rows.weight.numpy()

    def share(among: np.ndarray) -> tuple[float, ...] | None:
        hit = (y == predicted)[among]
        interval = share_interval(hit, rows.take(torch.from_numpy(among)))
        return interval and (np.average(hit, weights=weight[among]), *interval)

    shown = target.worst_first(rows)[:_CLASSES_IN_MATRIX] if target.has_many else list(range(len(target.names)))
    table: list[dict[str, Any]] = [
        {
            "name": target.names[number],
            "training_rows": data.class_counts[number],
            "weight": data.class_weights[number],
            "rows": int((y == number).sum()),
            "recall": share(y == number),
            "precision": share(predicted == number),
        }
        for number in shown
    ]
    notes = [target.rule.describe()]
    if target.has_many:
        notes.append(f"These are the {len(shown)} of {len(target.names):,} classes whose recall is lowest.")
        notes[-1] += " results.json has every class's recall and precision."
    if isinstance(target.rule, Threshold) and target.priors.tolist() != data.class_priors:
        notes[0] += " That is the probability before --model.class_priors corrects it, not the one in the files."
    if few := [row["name"] for row in table if 0 < row["rows"] < _FEW_ROWS]:
        notes.append(
            f"Under {_FEW_ROWS} scored rows have the class {listed(few)}. So few prove little: read the intervals."
        )
    if absent := [row["name"] for row in table if not row["recall"]]:
        notes.append(f"No scored row has the class {listed(absent)}, so it is left out of the averages.")
    return {"classes": table, "sizes": _recall_by_size(target, rows), "notes": notes}


def _recall_by_size(target: Classes, rows: Scored) -> list[tuple[str, int, float]]:
    """The number and the mean recall of the classes with many, medium and few training rows, where that says more."""
    recall = recalls_and_precisions(target.answers(rows), rows.y, rows.weight, len(target.names))[0]
    counts = torch.tensor(target.data.class_counts)
    found = []
    for name, (least, most) in SHOTS.items():
        own = recall[(least <= counts) & (counts <= most) & ~recall.isnan()]
        if len(own):
            found.append((f"{name} ({_SHOTS_IN_WORDS[name]})", len(own), float(own.mean())))
    return found if len(target.names) > 2 else []


def _answers(target: Classes, rows: Scored) -> np.ndarray:
    return target.answers(rows).numpy()


def action_table(target: Classes, rows: Scored) -> pd.DataFrame:
    """Who gets which action, by true class."""
    answers = target.answers(rows)
    paid = target.costs.paid(rows.y, answers, rows.amounts)
    table = []
    for number, action in enumerate(target.costs.answers):
        weight = rows.weight * (answers == number)
        counts = rows.y.bincount(weight, len(target.names))
        shares = (counts / rows.y.bincount(rows.weight, len(target.names))).nan_to_num(0.0)
        cells = [f"{count:,.0f} ({share:.0%})" for count, share in zip(counts, shares, strict=True)]
        table.append([action, *cells, f"{weight.sum():,.0f}", float(weight @ paid / weight.sum())])
    return pd.DataFrame(table, columns=["action", *(f"truly {name}" for name in target.names), "all", "cost of a row"])


def class_plots(target: Classes, evaluation: Evaluation) -> Iterator[Plot]:
    yield _confusion(target, evaluation.rows)
    yield from probability_plots(target, evaluation.rows)
    rule = target.rule
    number = rule.number if isinstance(rule, Threshold) else _shown(target, evaluation.rows)[0]
    yield _cost_against_threshold(target, evaluation, number)


def probability_plots(target: Classes, rows: Scored) -> Iterator[Plot]:
    shown = _shown(target, rows)
    probabilities = target.log_probabilities(rows.scores).exp().numpy()
    yield _precision_recall(target, rows, shown)
    yield _calibration(target.names, probabilities, rows.y.numpy(), rows.weight.numpy(), shown)


def _shown(target: Classes, rows: Scored) -> list[int]:
    """Of the classes that are present: the positive one, and then the rarest."""
    present = rows.y.bincount(rows.weight).nonzero()[:, 0].tolist()
    ordered = sorted(present, key=lambda number: (number != target.positive, float(target.priors[number]), -number))
    return ordered[: 1 if len(target.names) == 2 else _CLASSES_IN_CURVES]


def _confusion(target: Classes, rows: Scored) -> Plot:
    matrix = confusion_matrix(
        rows.y, _answers(target, rows), labels=range(len(target.names)), sample_weight=rows.weight
    )
    shares = matrix / np.maximum(matrix.sum(1, keepdims=True), 1e-300)
    with drawing() as axes:
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
        axes.set(xlabel="predicted", ylabel="true")
        if len(matrix) <= _CLASSES_IN_MATRIX:
            names = [short(name, 16) for name in target.names]
            slanted: dict[str, Any] = {"rotation": 45, "ha": "right"} if sum(map(len, names)) > 40 else {}
            axes.set_xticks(range(len(names)), names, **slanted)
            axes.set_yticks(range(len(names)), names)
            for true, predicted in np.argwhere(matrix > 0):
                count = matrix[true, predicted]
                colour = "white" if shares[true, predicted] > 0.6 else "black"
                label = f"{count:,.0f}" if count >= 10 or count % 1 == 0 else f"{count:.2g}"
                axes.text(
                    predicted, true, label, ha="center", va="center", color=colour, fontsize=9 if len(names) < 8 else 6
                )
        return plot_of(
            axes,
            "Confusion matrix",
            "Rows, counted by the weight column if there is one. Colour is the share of the true class.",
        )


def _thinned(length: int) -> np.ndarray:
    return np.unique(np.linspace(0, length - 1, _POINTS_IN_CURVE).astype(int))


def _precision_recall(target: Classes, rows: Scored, shown: list[int]) -> Plot:
    weight = rows.weight.numpy()
    entries = []
    with drawing() as axes:
        for number in shown:
            truth = (rows.y == number).numpy()
            precision, recall, _ = precision_recall_curve(
                truth,
                log_odds(target.log_probabilities(rows.scores), number),
                sample_weight=weight,
                drop_intermediate=True,
            )
            points = _thinned(len(recall))
            (line,) = axes.step(recall[points], precision[points], where="post")
            axes.axhline(np.average(truth, weights=weight), color=line.get_color(), linestyle=":", linewidth=0.8)
            entries.append((line, target.names[number]))
        legend(axes, entries)
        axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))
        return plot_of(
            axes, "Precision and recall", "For the rarest classes, each against the rest. A dotted line is guessing."
        )


def _calibration(
    names: list[str], probabilities: np.ndarray, y: np.ndarray, weight: np.ndarray, shown: list[int]
) -> Plot:
    entries = []
    with drawing() as axes:
        axes.plot([0, 1], [0, 1], ":", color="0.5")
        for number in shown:
            claimed = probabilities[:, number]
            (_, expected), (_, observed) = (binned_means(claimed, values, weight) for values in (claimed, y == number))
            filled = ~np.isnan(expected)
            entries.append((axes.plot(expected[filled], observed[filled], ".-")[0], names[number]))
        legend(axes, entries)
        axes.set(xlabel="predicted probability", ylabel="observed share")
        return plot_of(
            axes,
            "Calibration",
            "Ten equal-width bins. On the dotted line, probabilities mean what they say; bins of few rows are noisy.",
        )


def _cost_against_threshold(target: Classes, evaluation: Evaluation, number: int) -> Plot:
    rows = evaluation.rows
    costs = target.costs.incurred(rows.y, rows.amounts).numpy()
    share = (rows.weight / rows.weight.sum()).numpy()
    chances = target.log_probabilities(rows.scores).exp()
    expected = target.costs.expected(chances, rows.amounts).numpy()
    probabilities = chances.numpy()
    expected[:, number] = np.inf
    order = np.argsort(probabilities[:, number])
    # Raising the threshold past a row swaps its answer for the best other class.
    swaps = (share * (costs[np.arange(len(costs)), expected.argmin(1)] - costs[:, number]))[order]
    curve = share @ costs[:, number] + np.concatenate([[0], swaps.cumsum()])
    thresholds = np.linspace(0, 1, _POINTS_IN_CURVE + 1)
    with drawing() as axes:
        (line,) = axes.plot(thresholds, curve[np.searchsorted(probabilities[order, number], thresholds)])
        in_use = axes.axhline(share @ costs[np.arange(len(costs)), _answers(target, rows)], color="C1", linestyle="--")
        majority = axes.axhline(evaluation.baseline.get("expected_cost", np.nan), color="0.5", linestyle=":")
        legend(axes, [(line, "at this threshold"), (in_use, "the rule in use"), (majority, evaluation.baseline_name)])
        axes.set(xlabel=f"answer {short(target.names[number])} from this probability", ylabel="mean cost")
        return plot_of(
            axes,
            "Cost against threshold",
            "Without costs, each error costs 1. A threshold picked from this curve is tuned on the scored rows.",
        )
