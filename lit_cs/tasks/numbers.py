"""The options that all tasks with numbers share."""

from typing import Any

from lit_cs.decisions.options import Decisions
from lit_cs.tasks.base import WeightedTask


class NumberTask(WeightedTask):
    """With costs or a coverage, training learns each row's spread, and does not lean towards rare values.

    Args:
        costs: What each unit too little and too much costs, such as `{under: 4, over: 1}`: a number, or a formula of
            columns. Predictions then minimise the expected cost. Several targets may each have theirs, by name.
        other_costs: The cost that `costs` leaves out.
        policy: What is predicted without a model: one number, or a column. Savings are against it.
        coverage: The share of rows, such as 0.8, that is to lie between `lower` and `upper`.
    """

    def __init__(
        self,
        *,
        costs: dict[Any, dict[Any, float | str] | float | str] | None = None,
        other_costs: float | None = None,
        policy: str | float | None = None,
        coverage: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.decisions = Decisions(costs=costs, other_costs=other_costs, policy=policy, coverage=coverage)
