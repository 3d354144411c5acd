"""A generalized linear model that finds its own penalty for each input."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lit_cs._util.stats import smoothed_log_odds, some_rows
from lit_cs.model.learner import Examples, Fitted, Learner
from lit_cs.nn.ranks import interpolated

_KNOTS = 33
_ROWS_FOR_KNOTS = 8192
_NEARLY_NORMAL = 0.98
_PASSES = 5
_LEAST_VARIANCE = 0.01
"""Of all terms' pooled variance."""
_BIAS_VARIANCE = 100.0


class Linear(Learner):
    """Logistic, least-squares or gamma regression on the inputs, and on the normal scores of the skewed ones.

    Each coefficient's prior variance is estimated from the rows (MacKay's evidence rule), so inputs that show no use
    fade out, as under a lasso, and nothing is tuned on held-out rows.
    """

    keeps_directions = True
    takes_labels = True
    title = "a linear model"

    def fit(self, train: Examples, held_out: Examples) -> Fitted:
        fitted = _shapes(some_rows(train.x, _ROWS_FOR_KNOTS))
        terms = _terms(fitted, train.x)
        mean = terms.mean(0)
        is_flag = ((terms == 0) | (terms == 1)).all(0)
        scale = terms.std(0, correction=0).where(~is_flag, 0.5)  # by its own spread, a rare level would be blown up
        scale = scale.where(scale > 0, torch.inf)
        design = torch.cat([(terms - mean) / scale, torch.ones(len(terms), 1)], 1)
        directions = torch.cat([train.directions, train.directions[fitted["skewed"]], torch.zeros(1)])
        coefficients = _by_evidence(design, train, directions)
        return fitted | {"mean": mean, "slopes": coefficients[:-1] / scale[:, None], "bias": coefficients[-1]}

    def scores(self, fitted: Fitted, x: Tensor) -> Tensor:
        return (_terms(fitted, x) - fitted["mean"]) @ fitted["slopes"] + fitted["bias"]

    def averaged(self, folds: Sequence[Fitted]) -> Fitted:
        """One model with the terms of all folds: first their clipped inputs, and then their normal scores."""
        inputs = len(folds[0]["low"])
        joined = {name: torch.stack([fold[name] for fold in folds]) for name in ("low", "high")}
        joined |= {name: torch.cat([fold[name] for fold in folds]) for name in ("skewed", "knots", "levels")}
        for name in ("mean", "slopes"):
            joined[name] = torch.cat([fold[name][:inputs] for fold in folds] + [fold[name][inputs:] for fold in folds])
        bias = torch.stack([fold["bias"] for fold in folds]).mean(0)
        return joined | {"slopes": joined["slopes"] / len(folds), "bias": bias}


def _shapes(x: Tensor) -> Fitted:
    """Bounds that tame each input's wild values, and the curve from each skewed input to its normal score."""
    ascending = x.T.contiguous().sort(1).values
    reach = float(torch.special.ndtri(torch.tensor(1 - 1 / (len(x) + 2))).clamp(max=3.0))
    places = (torch.special.ndtr(torch.linspace(-reach, reach, _KNOTS)) * (len(x) - 1)).round().long()
    knots = ascending[:, places].contiguous()
    below, up_to = (torch.searchsorted(ascending, knots, right=right) for right in (False, True))
    levels = torch.special.ndtri((below + up_to + 1) / (2 * len(x) + 2))
    margin = (knots[:, -1] - knots[:, 0]) / 4
    is_flag = ((x == 0) | (x == 1)).all(0)
    low = (knots[:, 0] - margin).where(~is_flag, 0.0)
    high = (knots[:, -1] + margin).where(~is_flag, 1.0)

    pairs = torch.stack([ascending.clamp(low[:, None], high[:, None]), interpolated(ascending, knots, levels)])
    pairs = pairs.double() - pairs.double().mean(2, keepdim=True)
    correlation = torch.cosine_similarity(pairs[0], pairs[1], dim=1, eps=1e-30)
    skewed = ((correlation < _NEARLY_NORMAL) & (margin > 0)).nonzero()[:, 0]
    return {"low": low, "high": high, "skewed": skewed, "knots": knots[skewed], "levels": levels[skewed]}


def _terms(fitted: Fitted, x: Tensor) -> Tensor:
    tamed = x[:, None].clamp(fitted["low"], fitted["high"]).flatten(1)  # an averaged model has each fold's bounds
    if not len(fitted["skewed"]):
        return tamed
    return torch.cat([tamed, interpolated(x.T[fitted["skewed"]], fitted["knots"], fitted["levels"]).T], 1)


def _by_evidence(design: Tensor, rows: Examples, directions: Tensor) -> Tensor:
    """(terms, outputs) coefficients, with priors by MacKay's evidence rule. The last term is the constant."""
    terms = design.shape[1]
    squares = design.square()
    weight = rows.weight.float()
    coefficients = torch.zeros(terms, rows.outputs)
    if rows.kind == "classes":
        log_priors = rows.y.bincount(weight).log()
        coefficients[-1] = log_priors - log_priors.mean() if rows.outputs > 1 else log_priors.diff()
    if rows.kind == "labels":
        coefficients[-1] = smoothed_log_odds(rows.y, weight)

    def of_a_term(values: Tensor) -> Tensor:
        """A term matters to all classes or to none, but each label has its own."""
        return values if rows.kind == "labels" else values.sum(1, keepdim=True)

    variance = torch.full_like(of_a_term(coefficients), 2.0 / terms)
    for _ in range(_PASSES):
        variance[-1] = _BIAS_VARIANCE
        curvature, dispersion = _curvature(design @ coefficients, rows)
        precision = squares.T @ (curvature * weight[:, None]) / dispersion
        coefficients = _most_probable(design, rows, weight / dispersion, variance, precision, coefficients, directions)
        determined = of_a_term(precision * variance / (1 + precision * variance))
        size = of_a_term(coefficients.square())
        pooled = size[:-1].sum(0) / determined[:-1].sum(0).clamp(min=1e-6)
        # The 1 shrinks each variance towards 0, which keeps out the terms that fit by chance.
        variance = ((size + _LEAST_VARIANCE * pooled) / (determined + 1)).clamp(1e-8, _BIAS_VARIANCE)
    return coefficients


def _curvature(scores: Tensor, rows: Examples) -> tuple[Tensor, float]:
    """Each loss's second derivative, and the noise's variance where the likelihood does not fix it."""
    if rows.kind == "labels":
        return scores.sigmoid() * (-scores).sigmoid() * ~rows.y.isnan(), 1.0
    if rows.kind == "classes":
        probabilities = scores.softmax(1) if rows.outputs > 1 else scores.sigmoid()
        return probabilities * (1 - probabilities), 1.0
    residuals = rows.y - scores[:, 0] if rows.kind == "number" else rows.y / scores[:, 0].exp() - 1
    return torch.ones_like(scores), max(1e-4, float(residuals.square().double() @ rows.weight / rows.weight.sum()))


def _most_probable(
    design: Tensor,
    rows: Examples,
    weight: Tensor,
    variance: Tensor,
    precision: Tensor,
    start: Tensor,
    directions: Tensor,
) -> Tensor:
    from scipy.optimize import Bounds, minimize  # here, since predicting needs no SciPy

    unit = (precision + 1 / variance).rsqrt()  # in their standard errors, all coefficients converge alike

    def coefficients_of(values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).float().view_as(start) * unit

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients = coefficients_of(values)
        with torch.enable_grad():
            scores = (design @ coefficients).requires_grad_()
            loss = (rows.losses(scores) * weight).double().sum()
            (by_score,) = torch.autograd.grad(loss, scores)
        gradient = (by_score.T @ design).T + coefficients / variance
        return loss.item() + float((coefficients.square() / variance).sum()) / 2, (
            gradient * unit
        ).double().numpy().ravel()

    signs = directions[:, None].expand_as(start).flatten().numpy()
    bounds = Bounds(np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf)) if signs.any() else None
    first = (start / unit).double().numpy().ravel()
    found = minimize(
        objective, first, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 25, "gtol": 0.05}
    )
    return coefficients_of(found.x)
