"""Amounts that are known only with the outcome, such as a gift. A decision uses what is expected in each class."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from lit_cs.description import DataDescription
from lit_cs.subtask import Subtask

_LARGEST_LOG = 10.0


def described(amounts: Mapping[str, Tensor], y: Tensor, weight: Tensor) -> list[dict[str, Any]]:
    """The mean and spread of each column, in each class where it is not always 0."""
    found = []
    for column, values in amounts.items():
        for number in y[(values != 0) & (weight > 0)].unique().tolist():
            own = values[y == number].double()
            share = weight[y == number].double() / weight[y == number].sum()
            mean = float(share @ own)
            std = float((share @ (own - mean).square()).sqrt())
            is_a_size = bool((own * mean > 0).all())
            found.append({"column": column, "class": number, "mean": mean, "std": std, "is_a_size": is_a_size})
    return found


class LaterAmounts:
    """The side model gives a score for each of `data.later_amounts`, which is 0 where the class's mean is expected."""

    def __init__(self, data: DataDescription) -> None:
        self._described = data.later_amounts

    def __len__(self) -> int:
        return len(self._described)

    def subtasks(self, y: Tensor, amounts: Mapping[str, Tensor]) -> Iterator[Subtask]:
        for one in self._described:
            values = amounts[one["column"]]
            varies = (y == one["class"]) & (one["std"] > 0)
            if one["is_a_size"]:
                yield Subtask("size", (values / one["mean"]).float(), varies)
            else:
                yield Subtask("number", ((values - one["mean"]) / one["std"]).float(), varies)

    def expected(self, column: str, true: int, amounts: Tensor) -> Tensor:
        """For each row, were it of that class."""
        for place, one in enumerate(self._described):
            if (one["column"], one["class"]) != (column, true):
                continue
            score = amounts[:, place - len(self)]
            if one["is_a_size"]:
                return one["mean"] * score.clamp(max=_LARGEST_LOG).exp()
            return one["mean"] + one["std"] * score
        return torch.zeros_like(amounts[:, :1].sum(1))
