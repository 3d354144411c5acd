"""From scores to probabilities for the real class frequencies, or to a target's own units."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from lit_cs._util.stats import effective_sample_size
from lit_cs.batch import Scored
from lit_cs.decisions.stage import Stage
from lit_cs.description import DataDescription

_NEVER = -30.0
# How far the slope, the multiple of the log prior, and one class's own bias are expected to stray.
_SLOPE_STD = 2.0
_PRIOR_STD = 1.0
_BIAS_STD = 0.5
_MANY_SCORES = 2**20
LEAST_SLOPE = 0.01
MATCHING_STD = 0.3
"""How far a bias is expected to move when the probabilities' sum is matched, so that a few rows move it little."""


def class_log_factors(data: DataDescription) -> Tensor:
    """How much training favoured each class."""
    factors = np.array(data.class_weights, float)
    return torch.tensor(data.temper * np.log(np.where(factors > 0, factors, 1.0)))


def milder_weights(rows: Scored, data: DataDescription) -> tuple[Tensor, Tensor]:
    """Weights under which a class counts as the root of its prior, and the log of the factor that this gives it.

    Unweighted, the common class would decide a fit alone; balanced, the luck of a few rare rows would.
    """
    priors = torch.tensor(data.class_priors, dtype=torch.float64)
    mass = rows.y.bincount(rows.weight, data.num_outputs)
    weight = rows.weight * (priors.sqrt() / mass).nan_to_num(0.0, posinf=0.0)[rows.y]
    return weight, -0.5 * priors.masked_fill(priors == 0, 1.0).log()


class Calibrator(Stage):
    """Training multiplied each class's odds by its weight, and this undoes that.

    A subclass writes `__call__`, and `fit` to learn from held-out rows into `self.learned`.
    """

    def fit(self, rows: Scored) -> None:
        """Learn from float64 held-out scores."""

    def allow_for_averaging(self, by_fold: Tensor, rows: Scored) -> None:
        """After `fit` under cross-fitting, with the same rows' (rows, folds, outputs) scores by every fold's member.

        `fit` saw single members' scores. New rows get their mean, which varies less, and so gives a rare class too
        little probability on average.
        """

    def as_averaged(self, out_of_fold: Tensor) -> Tensor:
        """Single members' scores, moved so that `allow_for_averaging` leaves their probabilities as they were."""
        shift = self.learned.get("averaging_shift")
        return out_of_fold if shift is None else out_of_fold - out_of_fold.new_tensor(shift)

    def _raise_by(self, change: Tensor, bias: str, slope: Sequence[float] | float) -> None:
        self.learned[bias] = (change + change.new_tensor(self.learned[bias])).tolist()
        self.learned["averaging_shift"] = (change / change.new_tensor(slope)).tolist()

    def __call__(self, scores: Tensor) -> Tensor:
        """(rows, classes) log probabilities. As logs, those that would round to 0 or 1 keep their order."""
        return (scores - class_log_factors(self.data).to(scores)).log_softmax(1)


class TemperatureAndBias(Calibrator):
    """One temperature and a bias for each class, fitted on held-out scores. Until then, it undoes the weights.

    The biases are pulled towards one multiple of the log prior, so a class with few rows borrows from the others.
    """

    def fit(self, rows: Scored) -> None:
        weight, log_factors = milder_weights(rows, self.data)
        scored = rows.y.bincount(weight, self.data.num_outputs) > 0
        if scored.sum() < 2:
            return
        priors = torch.tensor(self.data.class_priors, dtype=torch.float64)
        log_priors = priors.masked_fill(priors == 0, 1.0).log()
        neutral = log_priors + class_log_factors(self.data)  # the scores of a row that tells nothing
        counting = weight > 0
        y = (scored.cumsum(0) - 1)[rows.y[counting]]
        slope, multiple, *own_bias = _most_probable(
            rows.scores[:, scored][counting] - neutral[scored],
            y,
            weight[counting] * effective_sample_size(weight) / weight.sum(),
            log_priors[scored],
            log_factors[scored],
        )
        bias = (1 + multiple) * log_priors - slope * neutral
        bias[scored] += torch.tensor(own_bias, dtype=torch.float64)
        bias = (bias + class_log_factors(self.data)).masked_fill(priors == 0, _NEVER)
        self.learned = {"temperature": 1 / slope, "bias": bias.tolist()}
        # The milder weights have made the sums right for other frequencies than the real ones.
        weight = self._at_training_priors(rows)[counting]
        real = y.bincount(weight, len(own_bias))
        bias[scored] += _matching_shift(self(rows.scores[counting])[:, scored], y, weight, real)
        self.learned["bias"] = bias.tolist()

    def allow_for_averaging(self, by_fold: Tensor, rows: Scored) -> None:
        if not self.learned:
            return
        weight = self._at_training_priors(rows)
        of_members = torch.stack([weight @ self(scores).exp() for scores in by_fold.unbind(1)]).mean(0)
        change = _matching_shift(self(by_fold.mean(1)), rows.y, weight, of_members)
        self._raise_by(change, "bias", 1 / self.learned["temperature"])

    def _at_training_priors(self, rows: Scored) -> Tensor:
        priors = torch.tensor(self.data.class_priors, dtype=torch.float64)
        return rows.weight * (priors / rows.y.bincount(rows.weight, len(priors))).nan_to_num(0.0, posinf=0.0)[rows.y]

    def __call__(self, scores: Tensor) -> Tensor:
        if self.learned:
            scores = scores / self.learned["temperature"] + scores.new_tensor(np.array(self.learned["bias"]))
        return super().__call__(scores)


def _matching_shift(log_probabilities: Tensor, y: Tensor, weight: Tensor, sums: Tensor) -> Tensor:
    """What to add to each class's logit, so that its weighted probabilities come close to `sums`."""
    classes = len(sums)
    weight_of_a_row = y.bincount(weight.square(), classes) / y.bincount(weight, classes)
    prior_precision = weight_of_a_row.nan_to_num(torch.inf) / MATCHING_STD**2
    shift = torch.zeros_like(sums)
    for _ in range(8):
        probabilities = (log_probabilities + shift).softmax(1)
        predicted = weight @ probabilities
        excess = predicted - sums + (prior_precision * shift).nan_to_num(0.0)
        curvature = predicted - weight @ probabilities.square_()
        # Half a Newton step for each class, since two classes that trade probability both move.
        shift -= (excess / (2 * curvature + prior_precision)).clamp(-0.5, 0.5)
    return shift


def _most_probable(evidence: Tensor, y: Tensor, weight: Tensor, log_priors: Tensor, shift: Tensor) -> list[float]:
    """The slope, multiple and biases of softmax(slope evidence + (1 + multiple) log_priors + biases + shift)."""
    from scipy.optimize import minimize  # here, since predicting needs no SciPy

    classes = len(log_priors)
    total = float(weight.sum())
    evidence = (evidence - evidence.mean(1, keepdim=True)).T.contiguous()
    mass = y.bincount(weight, classes)
    true_evidence = evidence.gather(0, y[None])[0] @ weight
    centre = np.array([1.0, *[0.0] * (1 + classes)])
    prior_precision = np.array([_SLOPE_STD, _PRIOR_STD, *[_BIAS_STD] * classes]) ** -2
    # Each bias moves in units that suit its class's weight, or many classes would take many more steps.
    unit = np.array([1.0, 1.0, *np.sqrt(total / (mass.numpy() + _BIAS_STD**-2))])

    def objective(steps: np.ndarray) -> tuple[float, np.ndarray]:
        values = steps * unit
        bias = (1 + values[1]) * log_priors + torch.from_numpy(values[2:]) + shift
        log_p = torch.add(bias[:, None], evidence, alpha=values[0]).log_softmax(0)
        log_likelihood = float(log_p.gather(0, y[None])[0] @ weight)
        p = log_p.exp_()
        by_class = p @ weight - mass
        by_slope = (p.mul_(evidence) @ weight).sum() - true_evidence
        of_prior = prior_precision * (values - centre)
        gradient = np.array([float(by_slope), float(by_class @ log_priors), *by_class.tolist()]) + of_prior
        return (of_prior @ (values - centre) / 2 - log_likelihood) / total, gradient * unit / total

    bounds = [(LEAST_SLOPE, None), *[(None, None)] * (1 + classes)]
    # A tighter fit of a large matrix would cost more than an epoch of a small network, and change no digit shown.
    options = {"ftol": 1e-13 if evidence.numel() < _MANY_SCORES else 1e-6, "gtol": 1e-7, "maxiter": 100}
    return (minimize(objective, centre, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x * unit).tolist()


class TargetUnits(Calibrator):
    """From standardized scores to each numeric target's own units, along a line that held-out rows may correct."""

    def fit_line(self, rows: Scored, row_losses: Callable[[Tensor, Tensor], Tensor]) -> None:
        """Networks that stop early shrink towards the middle. This finds the slope and shift of least held-out loss."""
        from scipy.optimize import minimize

        with torch.inference_mode(False), torch.enable_grad():
            scores = rows.scores.clone()
            y = rows.y.clone()
            share = rows.weight / rows.weight.sum()
            prior_precision = 1 / effective_sample_size(share)

            def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
                change = torch.tensor(values, requires_grad=True)
                slope, shift = change.view(2, -1)
                loss = row_losses(scores * (1 + slope) + shift, y) @ share + prior_precision * change.square().mean()
                return loss.item(), torch.autograd.grad(loss, change)[0].numpy()

            found = minimize(objective, np.zeros(2 * y.shape[1]), jac=True, method="L-BFGS-B", options={"maxfun": 30})
        slope, shift = found.x.reshape(2, -1)
        slope = slope.clip(LEAST_SLOPE - 1)  # a monotone model must not be turned over
        self.learned = {"slope": (1 + slope).tolist(), "shift": shift.tolist()}

    def allow_for_averaging(self, by_fold: Tensor, rows: Scored) -> None:
        """Part of one member's error is its own noise, which the mean loses.

        The members that saw a row show that noise, though shrunk. Against their own error it is too large a part, and
        against the held-out error too small, so it is set against the geometric mean of the two.
        """
        folds = by_fold.shape[1]
        if folds < 3 or not self.learned:
            return
        errors = self(by_fold) - rows.y[:, None]
        own = self(rows.scores) - rows.y
        total = errors.sum(1) - own
        squares = errors.square().sum(1) - own.square()
        between = (squares - total.square() / (folds - 1)).clamp(min=0) / (folds - 2)
        error = (rows.weight @ squares / (folds - 1) * (rows.weight @ own.square())).sqrt()
        lost = (1 - 1 / folds) * (rows.weight @ between) / error
        self.learned["error_share"] = (1 - lost.nan_to_num(0.0).clamp(0, 0.5)).sqrt().tolist()

    def __call__(self, scores: Tensor) -> Tensor:
        if self.learned:
            scores = scores * scores.new_tensor(self.learned["slope"]) + scores.new_tensor(self.learned["shift"])
        return scores * scores.new_tensor(self.data.target_std) + scores.new_tensor(self.data.target_mean)
