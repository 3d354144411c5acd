"""What every export computes: from inputs to answers, with a sign where a row has none."""

import math

import torch
from torch import Tensor, nn

from lit_cs.tasks import WeightedTask

NO_ANSWER = -1


class Program(nn.Module):
    """Standardization, the network, the blend and the decision rule.

    An export cannot raise an error. So a row whose inputs or results are not all finite gets NaN in each output of
    floats, and `NO_ANSWER` in the others.
    """

    def __init__(self, task: WeightedTask) -> None:
        super().__init__()
        self.task = task

    def forward(self, x: Tensor, costs: Tensor | None = None) -> Tensor | tuple[Tensor, ...]:
        outputs = list(self.unchecked(x, costs).values())
        # The inputs are checked too, since trees and thresholds make finite numbers of any.
        checked = [values for values in (x, costs, *outputs) if values is not None and values.is_floating_point()]
        is_valid = _is_finite(checked[0])
        for values in checked[1:]:
            is_valid = is_valid & _is_finite(values)
        marked = tuple(_marked(values, is_valid) for values in outputs)
        return marked if len(marked) > 1 else marked[0]

    def unchecked(self, x: Tensor, costs: Tensor | None = None) -> dict[str, Tensor]:
        model = self.task.model
        is_priced = model.target.decisions.is_priced
        found = model.predictions(model.target.score(self.task, x), model.amounts(x, costs) if is_priced else costs)
        return {name: values for name, values in found.items() if is_priced or name != "mean"}

    def example(self) -> dict[str, Tensor]:
        """Two rows of inputs, by name."""
        model = self.task.model
        data = model.description
        # Where sizes vary, an example of the crops' size would be taken for the only one that needs no padding.
        shape = [data.input_shape[0], 101, 135] if data.any_size else data.input_shape
        inputs = {"x": torch.zeros(2, *shape)}
        if model.target.costs.columns:
            inputs["costs"] = torch.zeros(2, len(model.target.costs.columns))
        return inputs


def _is_finite(values: Tensor) -> Tensor:
    """Whether all of each row's values are finite."""
    finite = values.abs() < math.inf
    return finite.flatten(1).all(1) if values.dim() > 1 else finite


def _marked(values: Tensor, is_valid: Tensor) -> Tensor:
    by_row = is_valid.view(-1, *[1] * (values.dim() - 1))
    return torch.where(by_row, values, math.nan if values.is_floating_point() else NO_ANSWER)
