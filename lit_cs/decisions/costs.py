"""What each answer costs."""

import math
from collections.abc import Mapping, Sequence
from itertools import islice, permutations
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from lit_cs._util.class_names import by_class_number
from lit_cs.errors import UserError, listed, require

OTHER_COSTS_ALONE = "--model.other_costs prices the mistakes that --model.costs leaves out: give that too"


class Costs:
    """By true class and then predicted class: a number, or the name of a column that holds each row's own.

    A right answer that is left out costs 0, and a mistake `other_costs`.
    """

    def __init__(
        self,
        costs: dict[Any, dict[Any, float | str]] | None,
        class_names: Sequence[str],
        other_costs: float | None = None,
    ) -> None:
        self.given = bool(costs)
        self.columns = cost_columns(costs)
        cells = {
            (true, predicted): cost
            for true, row in by_class_number(costs or {}, class_names, "model.costs").items()
            for predicted, cost in by_class_number(row, class_names, "model.costs").items()
        }
        self.classes = len(class_names)
        gap = _cost_of_gaps(cells, class_names, other_costs) if costs else 1.0
        size = self.classes if costs else 0
        self.fixed = torch.full((size, size), gap, dtype=torch.float64)
        """The matrix of the plain numbers. Without costs it is empty, and each mistake costs 1."""
        self.fixed.fill_diagonal_(0.0)
        self._cells = []
        for (true, predicted), cost in cells.items():
            if isinstance(cost, str):
                self._cells.append((true, predicted, self.columns.index(cost.strip())))
                cost = 0.0
            require(math.isfinite(cost), f"model.costs must be finite, got {cost}")
            self.fixed[true, predicted] = cost

    def expected(self, probabilities: Tensor, amounts: Tensor | None) -> Tensor:
        """Each answer's expected cost, as (rows, classes). `amounts` holds the rows' values of `columns`."""
        if not self.given:
            return 1 - probabilities
        total = probabilities @ self.fixed.to(probabilities)
        for true, predicted, column in self._cells:
            require(amounts is not None, f"the costs need the column {listed(self.columns)}: give the rows as a table")
            assert amounts is not None
            answer = probabilities.new_tensor([other == predicted for other in range(len(self.fixed))])
            total = total + (probabilities[:, true] * amounts[:, column].to(probabilities))[:, None] * answer
        return total

    def incurred(self, y: Tensor, amounts: Tensor | None) -> Tensor:
        """What each answer costs, as (rows, classes), where the true classes are known."""
        return self.expected(one_hot(y, self.classes).double(), amounts)

    def paid(self, y: Tensor, answers: Tensor, amounts: Tensor | None) -> Tensor:
        """What each row's answer costs."""
        total = self.fixed[y, answers] if self.given else (y != answers).double()
        for true, predicted, column in self._cells:
            assert amounts is not None
            total = total + amounts[:, column] * ((y == true) & (answers == predicted))
        return total

    def of_single_answers(self, y: Tensor, weight: Tensor, amounts: Tensor | None) -> Tensor:
        """The mean cost of giving each answer to all rows."""
        share = weight.double() / weight.sum()
        mass = y.bincount(share, self.classes)
        total = mass @ self.fixed if self.given else 1 - mass
        for true, predicted, column in self._cells:
            assert amounts is not None
            total[predicted] += share @ (amounts[:, column] * (y == true))
        return total

    def paid_by_best_single_answer(self, y: Tensor, weight: Tensor, amounts: Tensor | None) -> Tensor:
        return self.paid(y, self.of_single_answers(y, weight, amounts).argmin().expand_as(y), amounts)

    def has_gains(self, amounts: Tensor | None) -> bool:
        """Whether any answer has a negative cost."""
        return bool((self.fixed < 0).any() or (amounts is not None and (amounts < 0).any()))


def _cost_of_gaps(cells: Mapping[tuple[int, int], float | str], names: Sequence[str], other: float | None) -> float:
    if other is not None:
        return other
    mistakes = [cost for (true, predicted), cost in cells.items() if true != predicted]
    is_a_ratio = len(names) == 2 and len(cells) == len(mistakes) == 1 and not isinstance(mistakes[0], str)
    count = len(names) * (len(names) - 1) - len(mistakes)
    if count and not is_a_ratio:
        gaps = (pair for pair in permutations(range(len(names)), 2) if pair not in cells)
        raise missing_costs([f"{{{names[true]}: {{{names[answer]}: ?}}}}" for true, answer in islice(gaps, 12)], count)
    return 1.0


def missing_costs(shown: Sequence[str], count: int) -> UserError:
    more = f" and {count - len(shown):,} more" if count > len(shown) else ""
    return UserError(
        f"model.costs leaves out {', '.join(shown)}{more}. Add {'them' if count > 1 else 'it'}, or price every "
        "mistake that is left out with --model.other_costs (in Python, other_costs=)"
    )


def cost_columns(costs: dict[Any, dict[Any, float | str]] | None) -> tuple[str, ...]:
    """In alphabetical order, which does not depend on how the costs were written."""
    return tuple(
        sorted({cost.strip() for row in (costs or {}).values() for cost in row.values() if isinstance(cost, str)})
    )
