"""Amounts that are known only with the outcome, such as a gift. A decision uses what is expected in each class."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

from lit_cs.decisions.amounts import STRAY_SHARE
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
            is_stray = float((own != 0).double().mean()) <= STRAY_SHARE
            about = {"mean": mean, "std": std, "is_a_size": is_a_size, "is_stray": is_stray}
            found.append({"column": column, "class": number, **about})
    return found


class LaterAmounts:
    """The side model gives a score for each of `data.later_amounts`, which is 0 where the class's mean is expected."""

    def __init__(self, data: DataDescription) -> None:
        self._described = data.later_amounts

    def subtasks(self, y: Tensor, amounts: Mapping[str, Tensor]) -> Iterator[Subtask]:
        for one in self._described:
            values = amounts[one["column"]]
            varies = (y == one["class"]) & (one["std"] > 0 and not one["is_stray"])
            if one["is_a_size"]:
                yield Subtask("size", (values / one["mean"]).float(), varies)
            else:
                yield Subtask("number", ((values - one["mean"]) / one["std"]).float(), varies)

    def expected(self, column: str, true: int, side_scores: Tensor) -> Tensor:
        """For each row, were it of that class."""
        for place, one in enumerate(self._described):
            if (one["column"], one["class"]) != (column, true):
                continue
            score = side_scores[:, place]
            if one["is_a_size"]:
                return one["mean"] * score.clamp(max=_LARGEST_LOG).exp()
            return one["mean"] + one["std"] * score
        return side_scores.new_zeros(side_scores.shape[0])
