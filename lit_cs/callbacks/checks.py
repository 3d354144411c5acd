"""Setting a model's predictions against the held-out truth, so that a wrong number does not pass in silence.

Each check speaks only of a gap that is both beyond chance and large enough to matter.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.stats import norm

from lit_cs._util.estimates import Estimate
from lit_cs._util.formatting import formatted
from lit_cs.batch import Scored
from lit_cs.targets import Target
from lit_cs.targets.outcomes import Outcomes

_FALSE_ALARMS = 5e-4
_BIAS_MATTERS = 1.2
"""As a ratio, either way."""
_REGRET_MATTERS = 0.02
_GAP_MATTERS = 0.05
_NAMES = {"val": "held-out", "test": "test"}


def bias_metric(target: Target, rows: Scored) -> dict[str, float]:
    """`bias`: the mean prediction less the mean truth, for the rarest class or label, or the first target."""
    found = target.outcomes(rows)
    if found is None:
        return {}
    predicted, real = found.means()
    bias = float((predicted - real)[found.main])
    return {"bias": bias} if math.isfinite(bias) else {}


def against_truth(target: Target, rows: Scored, split: str) -> Iterator[str]:
    """The warnings that the rows of "val" or "test" give cause for."""
    if found := target.outcomes(rows):
        yield from _bias(target, found, split)
    if split == "test" and target.kept is not None:
        yield from _better_in_validation(target, target.kept, rows)
    if regret := target.regret(rows):
        yield from _worse_than_one_answer(regret[0], regret[1], split)


def _beyond_chance(tests: int = 1) -> float:
    """In standard errors."""
    return float(norm.isf(_FALSE_ALARMS / tests))


def _bias(target: Target, found: Outcomes, split: str) -> Iterator[str]:
    predicted, real = found.means()
    share = found.share
    residuals = found.expected - found.truth - (predicted - real)
    units = found.units.unique(return_inverse=True)[1]
    variance = share.new_zeros(len(units), share.shape[1]).index_add_(0, units, share * residuals).square().sum(0)
    size = (share * found.truth.abs()).sum(0)
    gap = predicted - real
    errors = gap.abs() / found.variance_of_gap(variance, target.data).sqrt()
    matters = (gap > size * (_BIAS_MATTERS - 1)) | (gap < size * (1 / _BIAS_MATTERS - 1))
    off = matters & (errors > _beyond_chance(2 * len(gap))) & found.can_show_bias(split)
    if not off.any():
        return
    # Of two classes, the rarer one tells more.
    worst = found.main if off[found.main] else int(errors.where(off, 0.0).argmax())
    mean = float(predicted[worst])
    truth = float(real[worst])
    what, real_sum = found.wording(target.names[worst])
    size_of_gap = "off"
    if mean * truth > 0:
        ratio = np.format_float_positional(mean / truth, precision=2, fractional=False, trim="-")
        size_of_gap = f"{ratio} times {real_sum}"
    others = f" {int(off.sum()) - 1} more are off too." if off.sum() > 1 and len(gap) > 2 else ""
    yield (
        f"on the {_NAMES[split]} rows, {what} {size_of_gap}: a mean of {formatted(mean)} against "
        f"{formatted(truth)}.{others} {found.cause_of_bias}"
    )


def _better_in_validation(target: Target, validated: Scored, tested: Scored) -> Iterator[str]:
    on_test = target.skill(tested)
    in_validation = target.skill(validated)
    if on_test is None or in_validation is None:
        return
    name, after = on_test
    before = in_validation[1]
    gap = before.value - after.value
    if gap > _GAP_MATTERS and gap > _beyond_chance() * math.hypot(before.error, after.error):
        yield (
            f"validation scores are far better than test scores: {name} is {before.value:.3f} against "
            f"{after.value:.3f}. The likely cause is a leak, such as related rows on both sides of a fold (give "
            "--data.group_column or --data.time_column) or a column that is known only afterwards; or the test rows "
            "have drifted. Expect the test scores, and distrust the probabilities and any required recall"
        )


def _worse_than_one_answer(metric: str, regret: Estimate, split: str) -> Iterator[str]:
    if regret.value > max(_REGRET_MATTERS, _beyond_chance() * regret.error):
        yield (
            f"on the {_NAMES[split]} rows, the model is worse than the single answer that ignores the input, by "
            f"{regret.value:.0%} in {metric}. Likely causes: labels or columns that are coded otherwise than in "
            "training, rows that have drifted, or probabilities that are off"
        )
