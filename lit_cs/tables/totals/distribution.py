"""The quantiles of a total."""

from typing import Any

from torch import Tensor

from lit_cs.batch import Scored
from lit_cs.targets.distribution import Distribution


class TotalsDistribution(Distribution):
    """A value is 0, or else its expected size times 1 plus an error. The centre is the log of that size."""

    def means(self, scores: Tensor) -> Tensor:
        return self.target.point_predictions(scores)

    def quantiles(self, scores: Tensor, amounts: Tensor | None, levels: Tensor) -> Tensor:
        log_odds, log_size = self.target.calibrator.log_odds_and_log_size(scores)
        among_sizes = 1 - (1 - levels) / log_odds.sigmoid().clamp(min=1e-30)
        errors = self._errors_at(log_size, amounts, among_sizes)
        sizes = log_size.exp() * (1 + errors).clamp(min=0) * scores.new_tensor(self.data.summary["mean_size"])
        return sizes.masked_fill(among_sizes <= 0, 0.0)

    def _fitted_means(self, rows: Scored) -> dict[str, Any]:
        return {}

    def _centres(self, scores: Tensor, learned: dict[str, Any]) -> Tensor:
        return self.target.calibrator.log_odds_and_log_size(scores)[1]

    def _with_errors(self, y: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Where no held-out row is above 0, the zeros stand in."""
        return [(size, (size > 0) | ~size.any()) for size in self.target.calibrator.relative(y).T]

    def _error_of(self, y: Tensor, centre: Tensor) -> Tensor:
        return y / centre.exp() - 1
