"""What each answer costs."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lit_cs.class_names import by_class_number
from lit_cs.errors import require


def cost_matrix(costs: dict[Any, dict[Any, float]], class_names: Sequence[str]) -> Tensor:
    """(true, predicted) costs. One that is left out is 1, or 0 on the diagonal."""
    matrix = 1 - torch.eye(len(class_names), dtype=torch.float64)
    for true, row in by_class_number(costs, class_names, "model.costs").items():
        for predicted, cost in by_class_number(row, class_names, "model.costs").items():
            require(math.isfinite(cost), f"model.costs must be finite, got {cost}")
            matrix[true, predicted] = cost
    return matrix
