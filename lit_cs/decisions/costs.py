"""What each answer costs."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lit_cs._util.class_names import by_class_number
from lit_cs.errors import listed, require


class Costs:
    """By true class and then predicted class: a number, or the name of a column that holds each row's own.

    One that is left out is 1, or 0 on the diagonal.
    """

    def __init__(self, costs: dict[Any, dict[Any, float | str]] | None, class_names: Sequence[str]) -> None:
        self.given = bool(costs)
        self.columns = cost_columns(costs)
        self.fixed = 1 - torch.eye(len(class_names), dtype=torch.float64)
        self._cells = []
        for true, row in by_class_number(costs or {}, class_names, "model.costs").items():
            for predicted, cost in by_class_number(row, class_names, "model.costs").items():
                if isinstance(cost, str):
                    self._cells.append((true, predicted, self.columns.index(cost.strip())))
                    cost = 0.0
                require(math.isfinite(cost), f"model.costs must be finite, got {cost}")
                self.fixed[true, predicted] = cost

    def expected(self, probabilities: Tensor, amounts: Tensor | None) -> Tensor:
        """Each answer's expected cost, as (rows, classes). `amounts` holds the rows' values of `columns`."""
        total = probabilities @ self.fixed.to(probabilities)
        for true, predicted, column in self._cells:
            require(amounts is not None, f"the costs need the column {listed(self.columns)}: give the rows as a table")
            assert amounts is not None
            answer = probabilities.new_tensor([other == predicted for other in range(len(self.fixed))])
            total = total + (probabilities[:, true] * amounts[:, column].to(probabilities))[:, None] * answer
        return total

    def incurred(self, y: Tensor, amounts: Tensor | None) -> Tensor:
        """What each answer costs, as (rows, classes), where the true classes are known."""
        return self.expected(torch.eye(len(self.fixed), dtype=torch.float64)[y], amounts)


def cost_columns(costs: dict[Any, dict[Any, float | str]] | None) -> tuple[str, ...]:
    """In alphabetical order, which does not depend on how the costs were written."""
    return tuple(
        sorted({cost.strip() for row in (costs or {}).values() for cost in row.values() if isinstance(cost, str)})
    )
