"""Each row's mean and quantiles, for a target of numbers."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from lit_cs.batch import Scored
from lit_cs.decisions import spread
from lit_cs.decisions.number_costs import NumberCosts
from lit_cs.description import DataDescription
from lit_cs.subtask import Subtask

_LEAST_ERROR = 0.02
"""Of the mean one. The gamma loss takes no 0."""


class _Numbers(Protocol):
    data: DataDescription
    learned: dict[str, Any]
    costs: NumberCosts
    calibrator: Any

    def problems(self, y: Tensor) -> list[Subtask]: ...

    def point_predictions(self, scores: Tensor) -> Tensor: ...

    def signed(self, values: Tensor) -> Tensor: ...


class Distribution:
    """A value is its centre plus an error, both in standard deviations. The target keeps what `fitted` gives."""

    def __init__(self, target: _Numbers) -> None:
        self.target = target
        self.data = target.data

    def side_problems(self, y: Tensor, out_of_fold: Callable[[Subtask], Tensor]) -> list[Subtask]:
        """The size of each target's errors."""
        found = []
        for problem in self.target.problems(y)[-len(self.data.names) :]:
            sizes = self._error_of(problem.y, out_of_fold(problem)).abs()
            sizes = sizes / sizes.nanmean() + _LEAST_ERROR
            found.append(Subtask("size", sizes, sizes.isfinite()))
        return found

    def fitted(self, rows: Scored) -> dict[str, Any]:
        """From held-out rows."""
        learned = self._fitted_means(rows)
        centres = self._centres(rows.scores, learned)
        columns = zip(self._with_errors(rows.y.double()), centres.T, self._sides(centres, rows.amounts).T, strict=True)
        errors = [
            spread.fitted_errors(centre[known], side[known], self._error_of(y, centre)[known], rows.weight[known])
            for (y, known), centre, side in columns
        ]
        return learned | {"errors": errors}

    def means(self, scores: Tensor) -> Tensor:
        return self._in_own_units(self._standardized_means(scores, self.target.learned))

    def quantiles(self, scores: Tensor, amounts: Tensor | None, levels: Tensor) -> Tensor:
        centres = self._centres(scores, self.target.learned)
        share = centres.new_tensor(self.target.calibrator.learned.get("error_share", 1.0))
        return self._in_own_units(centres + share * self._errors_at(centres, amounts, levels))

    def _fitted_means(self, rows: Scored) -> dict[str, Any]:
        columns = zip(self._points(rows.scores).T, self._standardized(rows.y.double()).T, strict=True)
        return {"means": [spread.fitted_mean(centre, y, rows.weight) for centre, y in columns]}

    def _standardized_means(self, scores: Tensor, learned: dict[str, Any]) -> Tensor:
        columns = zip(learned["means"], self._points(scores).unbind(1), strict=True)
        return torch.stack([spread.mean_of(fitted, centre) for fitted, centre in columns], 1)

    def _centres(self, scores: Tensor, learned: dict[str, Any]) -> Tensor:
        """A prediction that leans towards rare values will not do as one."""
        return self._points(scores) if self.data.learns_spread else self._standardized_means(scores, learned)

    def _with_errors(self, y: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each target as `_error_of` takes it, and the rows that have an error."""
        return [(values, values.isfinite()) for values in self._standardized(y).T]

    def _error_of(self, y: Tensor, centre: Tensor) -> Tensor:
        """Both are as a learner has them."""
        return y - centre

    def _sides(self, centres: Tensor, amounts: Tensor | None) -> Tensor:
        if self.data.learns_spread and amounts is not None:
            return self.target.costs.layout.side_scores(amounts)
        return torch.zeros_like(centres)

    def _errors_at(self, centres: Tensor, amounts: Tensor | None, levels: Tensor) -> Tensor:
        columns = (values.unbind(1) for values in (centres, self._sides(centres, amounts), levels))
        by_target = zip(self.target.learned["errors"], *columns, strict=True)
        return torch.stack([spread.error_at(*own) for own in by_target], 1)

    def _points(self, scores: Tensor) -> Tensor:
        return self._standardized(self.target.point_predictions(scores))

    def _standardized(self, y: Tensor) -> Tensor:
        """The target's own method keeps tensors, which must not outlive an export."""
        return (y - y.new_tensor(self.data.target_mean)) / y.new_tensor(self.data.target_std)

    def _in_own_units(self, values: Tensor) -> Tensor:
        scaled = values * values.new_tensor(self.data.target_std)
        return self.target.signed(scaled + values.new_tensor(self.data.target_mean))
