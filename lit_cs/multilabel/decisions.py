"""Calibration, costs and thresholds for several labels, each of which has one logit."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

from lit_cs._util.class_names import by_class_number, class_number
from lit_cs._util.stats import effective_sample_size
from lit_cs.batch import Scored
from lit_cs.decisions.calibrators import LEAST_SLOPE, MATCHING_STD, Calibrator
from lit_cs.decisions.formulas import columns_in, parsed
from lit_cs.decisions.options import Decisions
from lit_cs.decisions.pricing import Pricing, missing_costs
from lit_cs.decisions.threshold import Threshold
from lit_cs.description import DataDescription
from lit_cs.errors import listed, require

# How far the shared slope, one label's slope from that, and its intercept from its rate's are expected to stray.
_SHARED_SLOPE_STD = 2.0
_SLOPE_STD = 0.25
_INTERCEPT_STD = 4.0
_MISTAKES = ("miss", "false_alarm")


class LabelCalibrator(Calibrator):
    """Platt scaling for each label. Slopes are shrunk towards a shared one, so a rare label borrows from the rest.

    Until it is fitted, it undoes the factor by which its weight raised each label's odds.
    """

    def fit(self, rows: Scored) -> None:
        from scipy.optimize import minimize  # here, since predicting needs no SciPy

        weight = (rows.weight * effective_sample_size(rows.weight) / rows.weight.sum())[:, None] * ~rows.y.isnan()
        y = rows.y.double().nan_to_num(0.0)
        centre = ((rows.scores * weight).sum(0) / weight.sum(0)).nan_to_num(0.0)
        centred = rows.scores - centre
        usual = torch.tensor(self.data.class_priors, dtype=torch.float64).logit(1e-9)
        # Each label's two values are measured in their standard errors, or the rare labels' would converge last.
        variance = weight * usual.sigmoid() * (1 - usual.sigmoid())
        slope_unit = ((variance * centred.square()).sum(0) + _SLOPE_STD**-2).rsqrt()
        intercept_unit = (variance.sum(0) + _INTERCEPT_STD**-2).rsqrt()
        units = torch.cat([slope_unit.new_tensor([_SLOPE_STD / math.sqrt(len(usual))]), slope_unit, intercept_unit])

        def objective(scaled: Any) -> tuple[float, Any]:
            shared, slope, intercept = (torch.from_numpy(scaled) * units).tensor_split([1, 1 + len(usual)])
            logits = centred * (1 + slope) + usual + intercept
            residual = (logits.sigmoid() - y) * weight
            apart = (slope - shared) / _SLOPE_STD**2
            value = binary_cross_entropy_with_logits(logits, y, weight, reduction="sum") + apart @ (slope - shared) / 2
            value += (shared.square().sum() / _SHARED_SLOPE_STD**2 + intercept.square().sum() / _INTERCEPT_STD**2) / 2
            by_shared = shared / _SHARED_SLOPE_STD**2 - apart.sum()
            by_slope = (residual * centred).sum(0) + apart
            by_intercept = residual.sum(0) + intercept / _INTERCEPT_STD**2
            return float(value), (torch.cat([by_shared, by_slope, by_intercept]) * units).numpy()

        lowest = [*((LEAST_SLOPE - 1) / units[: 1 + len(usual)]).tolist(), *[None] * len(usual)]
        options = {"maxiter": 200, "gtol": 1e-4, "ftol": 1e-13}
        start = torch.zeros_like(units).numpy()
        found = minimize(
            objective, start, jac=True, method="L-BFGS-B", bounds=[(low, None) for low in lowest], options=options
        )
        _, slope, intercept = (torch.from_numpy(found.x) * units).tensor_split([1, 1 + len(usual)])
        self.learned = {"slope": (1 + slope).tolist(), "bias": (usual + intercept - (1 + slope) * centre).tolist()}

    def allow_for_averaging(self, by_fold: Tensor, rows: Scored) -> None:
        if not self.learned:
            return
        weight = rows.weight * effective_sample_size(rows.weight) / rows.weight.sum()
        averaged = self(by_fold.mean(1)).sigmoid()
        missing = weight @ (self(by_fold).sigmoid().mean(1) - averaged)
        change = missing / (weight @ (averaged * (1 - averaged)) + MATCHING_STD**-2 / 2)
        self._raise_by(change, "bias", self.learned["slope"])

    def __call__(self, scores: Tensor) -> Tensor:
        """(rows, labels) logits, for the training rows' frequencies."""
        if not self.learned:
            return scores - self.data.temper * scores.new_tensor(self.data.class_weights).clamp(min=1e-12).log()
        return scores * scores.new_tensor(self.learned["slope"]) + scores.new_tensor(self.learned["bias"])


class LabelCosts(Pricing):
    """By label: what a `miss` and a `false_alarm` cost.

    One that is left out is `other_costs`. Without that, a lone number is a ratio to the other mistake.
    """

    def __init__(self, decisions: Decisions, data: DataDescription) -> None:
        super().__init__(decisions, data)
        self.layout.refuse_later("labels")
        names = data.names
        self.priced = torch.zeros(len(names), dtype=torch.bool)
        self._fixed = torch.zeros(2, len(names), dtype=torch.float64)
        self._of_column = torch.zeros(2, len(self.columns), len(names), dtype=torch.float64)
        for label, row in by_class_number(decisions.costs or {}, names, "model.costs").items():
            require(
                set(row) <= set(_MISTAKES),
                f"model.costs: a label's costs are a miss and a false_alarm, as in {{{names[label]}: {{miss: 20, "
                f"false_alarm: 1}}}}, not {listed(set(row) - set(_MISTAKES))}",
            )
            self.priced[label] = True
            gaps = [f"{{{names[label]}: {{{name}: ?}}}}" for name in _MISTAKES if name not in row]
            is_a_ratio = len(row) == 1 and not columns_in(row, data.odd_names)
            if gaps and self.other_costs is None and not is_a_ratio:
                raise missing_costs(gaps, len(gaps))
            for mistake, name in enumerate(_MISTAKES):
                constant, factors = parsed(
                    row.get(name, 1.0 if self.other_costs is None else self.other_costs), data.odd_names
                )
                require(factors or constant >= 0, f"a label's costs must be finite and not negative, got {constant}")
                self._fixed[mistake, label] = constant
                for column, factor in factors.items():
                    self._of_column[mistake, self.columns.index(column), label] = factor

    def _of_mistakes(self, like: Tensor, amounts: Tensor | None) -> Tensor:
        """(2, rows or 1, labels): a miss's and a false alarm's. They are 0 for a label without costs."""
        fixed = self._fixed.to(like)[:, None]
        if not self.columns:
            return fixed
        return fixed + self.layout.first(len(self.columns), amounts).to(like) @ self._of_column.to(like)

    def pays(self, probabilities: Tensor, amounts: Tensor | None) -> Tensor:
        """Where answering a label costs less, in expectation, than not answering it."""
        miss, false_alarm = self._of_mistakes(probabilities, amounts)
        return probabilities * miss > (1 - probabilities) * false_alarm

    def incurred(self, y: Tensor, amounts: Tensor | None) -> Tensor:
        """(2, rows, labels): what it costs not to answer each label, and to answer it."""
        return self._of_mistakes(y.double(), amounts) * torch.stack([y == 1, y == 0])


class LabelThresholds:
    """A `Threshold` for each label that has a required recall or precision."""

    def __init__(self, decisions: Decisions, data: DataDescription) -> None:
        self.of_label: dict[int, Threshold] = {}
        for metric, key, level in decisions.requirements():
            number = class_number(key, data.class_names, f"model.required_{metric}")
            name = data.class_names[number]
            require(
                number not in self.of_label, f"one threshold can meet one required recall or precision for {name!r}"
            )
            self.of_label[number] = Threshold(metric, name, level, confidence=decisions.confidence)
            two_classes = {"class_names": [f"not {name}", name], "class_priors": [0.5] * 2, "class_weights": [1.0] * 2}
            self.of_label[number].setup(replace(data, **two_classes))  # type: ignore[arg-type]

    def fit(self, logits: Tensor, rows: Scored, cell_weights: Tensor) -> None:
        for number, threshold in self.of_label.items():
            log_probabilities = logsigmoid(torch.stack([-logits[:, number], logits[:, number]], 1))
            own = rows._replace(
                scores=log_probabilities, y=(rows.y[:, number] == 1).long(), weight=cell_weights[:, number]
            )
            own = own.take(~rows.y[:, number].isnan())
            threshold.fit(own.scores, own)

    def untuned(self) -> list[int]:
        return [number for number, threshold in self.of_label.items() if not threshold.is_tuned]

    def over(self, others: Sequence[float], priced: Sequence[bool]) -> Tensor:
        """Each label's logit from which it is answered: a tuned one, or else that of `others`."""
        thresholds = list(others)
        for number, threshold in self.of_label.items():
            if not priced[number]:
                thresholds[number] = threshold.tuned_value()
        return torch.tensor(thresholds, dtype=torch.float64)

    def caveats(self) -> Iterator[str]:
        for threshold in self.of_label.values():
            if threshold.is_tuned:
                yield from threshold.caveats()

    def state(self) -> dict[int, Any]:
        return {number: threshold.state() for number, threshold in self.of_label.items()}

    def restore(self, state: dict[int, Any]) -> None:
        for number, threshold in self.of_label.items():
            threshold.restore(state.get(number, {}))
