"""The numbers of each row that costs depend on, and where each stands in the row's `amounts`.

First come the columns that are known when the decision is made. Rows with a truth go on with the columns that are
known only later, and with the policy's. The side model's scores come last, and so are counted from the end.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from lit_cs.decisions.formulas import Formula, columns_in
from lit_cs.decisions.options import Decisions
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, listed, require

_BY_CHANCE = 0.01
_LEAST_ROWS = 5
STRAY_SHARE = 0.01
_USUAL_SHARE = 0.3


class CostColumns(NamedTuple):
    known: tuple[str, ...] = ()
    later: tuple[str, ...] = ()
    policy: str | None = None
    side_outputs: int = 0

    @classmethod
    def of(cls, decisions: Decisions, data: DataDescription) -> "CostColumns":
        named = columns_in(decisions.costs, data.odd_names)
        known = tuple(name for name in named if name not in data.known_later)
        later = tuple(name for name in named if name in data.known_later)
        return cls(known, later, decisions.policy_column(data.class_names), data.side_outputs)

    @property
    def all(self) -> tuple[str, ...]:
        return (*self.known, *self.later, *filter(None, [self.policy]))

    def values(self, name: str, amounts: Tensor | None) -> Tensor:
        return self.first(self.all.index(name) + 1, amounts)[:, -1]

    def of_policy(self, amounts: Tensor | None) -> Tensor:
        return self.first(len(self.all), amounts)[:, -1]

    def first(self, count: int, amounts: Tensor | None) -> Tensor:
        if amounts is None or amounts.shape[1] < count + self.side_outputs:
            raise UserError(f"the costs need the column {listed(self.all[:count])}: give the rows as a table")
        return amounts[:, :count]

    def side_scores(self, amounts: Tensor | None) -> Tensor:
        if amounts is None or amounts.shape[1] < self.side_outputs:
            raise UserError("these decisions need more than the scores: give amounts=model.amounts(x), or use predict")
        return amounts[:, amounts.shape[1] - self.side_outputs :]

    def evaluated(self, formula: Formula, amounts: Tensor | None, like: Tensor) -> Tensor:
        """For each row of the one-dimensional `like`."""
        total = like.new_zeros(1).expand_as(like) + formula.constant
        for name, factor in formula.factors.items():
            total = total + factor * self.values(name, amounts).to(like)
        return total

    def refuse_later(self, kind: str) -> None:
        require(
            not self.later,
            f"the cost column {listed(self.later)} is known only with the outcome, so a decision by it would read the "
            f"outcome. For {kind}, give a column of its expected value",
        )


def revealing(amounts: Mapping[str, Tensor], outcomes: Iterable[Tensor], sure: Collection[str] = ()) -> list[str]:
    """The columns that are 0 or empty in all rows of one outcome, beyond chance. `outcomes` has a mask for each.

    A few stray rows make no difference, unless the user is `sure` of the column.
    """
    has_amount = {name: (values.nan_to_num(0.0) != 0).double() for name, values in amounts.items()}
    found = set()
    for rows in outcomes if amounts else ():
        count = int(rows.sum())
        for name, has in has_amount.items():
            inside = float(has[rows].mean())
            outside = float(has[~rows].mean())
            is_never = not inside and count >= _LEAST_ROWS and (1 - outside) ** count < _BY_CHANCE
            if is_never or (0 < inside <= STRAY_SHARE and outside >= _USUAL_SHARE and name not in sure):
                found.add(name)
    return sorted(found)


def require_learned(later: Sequence[str], trained: DataDescription) -> None:
    new = [name for name in later if name not in trained.known_later]
    require(
        not new,
        f"the column {listed(new)} is known only with the outcome, and this model has not learned what to expect of "
        f"it. Train again with these costs, or with --data.known_later '[{', '.join(new)}]'",
    )
