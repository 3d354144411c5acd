"""Which of a date's hour, weekday and season say something of the target, and a column that gives those alone."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lit_cs.nn.cycles import INPUTS_OF_A_CYCLE, cycle_inputs
from lit_cs.tables.columns import Column, Fitted, Training, fit_column
from lit_cs.tables.kinds import kind_of
from lit_cs.tables.table import Table
from lit_cs.tables.target_encoding import TargetEncoder

log = logging.getLogger(__name__)

_HALF_A_MINUTE = 0.5 / 1440  # in float32, midnight must not round into the day before
_LEAST_TURNS = 1.5
_FOLDS = 10
_PRIOR_ROWS = 1
_MOST_GROUPINGS = 8


class _Cycle(NamedTuple):
    days: float
    steps: int
    start: float = 0.0
    """How far into it 1 January 1970 lay."""

    def phase(self, offset: float) -> float:
        """For inputs that count their days from `offset`."""
        return (offset + self.start + _HALF_A_MINUTE) % self.days


_CYCLES = {"hour": _Cycle(1, 24), "weekday": _Cycle(7, 7, start=3), "season": _Cycle(365.2425, 12)}


@dataclass(frozen=True, kw_only=True)
class CycleColumn(Column):
    """A time column's cycles. The date itself is no input, since all new rows lie past those of training."""

    cycles: list[str]

    @property
    def width(self) -> int:
        return INPUTS_OF_A_CYCLE * len(self.cycles)

    @property
    def periods(self) -> Tensor:
        """As `cycle_inputs` takes them."""
        found = [[_CYCLES[name].days, _CYCLES[name].phase(0)] for name in self.cycles]
        return torch.tensor(found, dtype=torch.float64)

    def read(self, table: Table) -> np.ndarray:
        days = self.days_in(table)
        if np.isnan(days).any():
            raise table.error(self.name, np.isnan(days), f"{{}} is no time, and the model needs its {self._detail()}")
        return days

    def write(self, values: np.ndarray, inputs: np.ndarray) -> None:
        first = torch.zeros(len(self.cycles), dtype=torch.long)
        inputs[:] = cycle_inputs(torch.tensor(values)[:, None], first, self.periods).T.numpy()

    def cells_of(self, inputs: np.ndarray) -> Any:
        turns = (inputs[:, : len(self.cycles)] / np.sqrt(12) + 0.5).clip(0, 0.999)
        steps = [(name, _CYCLES[name].steps) for name in self.cycles]
        said = [
            [f"{name} {int(turn * count) + 1} of {count}" for (name, count), turn in zip(steps, row, strict=True)]
            for row in turns
        ]
        return pd.Series(map(", ".join, said))

    def summary(self, values: np.ndarray) -> str:
        return f"time column, which gives its {self._detail()}"

    def _detail(self) -> str:
        return " and ".join(self.cycles)


def fit_cycles(
    table: Table, name: str, training: Training, cycles: list[str] | None, features: Iterable[Fitted | str]
) -> Fitted | None:
    """The time column as these `cycles`, or else as those that tell, alone or beside one of the other `features`."""
    date = fit_column(table, name, training, None) if cycles != [] and kind_of(table, name) == "date" else None
    if not isinstance(date, Fitted) or training.target_encoder is None:
        return None
    groups = [one.values for one in features if isinstance(one, Fitted) and one.column.kind in ("category", "boolean")]
    groups = [np.unique(values[training.rows], return_inverse=True)[1] for values in groups[:_MOST_GROUPINGS]]
    cycles = cycles or _telling_cycles(date.values[training.rows], training.target_encoder, groups)
    options = vars(replace(date.column, kind="cycles", offset=0.0))
    return Fitted(CycleColumn(**options, cycles=cycles), date.values) if cycles else None


def cycles_of_features(
    dates: dict[int, tuple[Column, np.ndarray]], target_encoder: Callable[[], TargetEncoder]
) -> dict[str, Tensor]:
    """A standardizer's `dates` and `cycles`, or nothing. `dates` has each such input's column and values."""
    places = []
    cycles = []
    for place, (column, values) in dates.items():
        for name in _telling_cycles(values.astype(float) + column.offset, target_encoder):
            log.info("Column %r also gives its %s", column.name, name)
            places.append(place)
            cycles.append([_CYCLES[name].days, _CYCLES[name].phase(column.offset)])
    return {"dates": torch.tensor(places), "cycles": torch.tensor(cycles, dtype=torch.float32)} if places else {}


def _telling_cycles(
    days: np.ndarray, target_encoder: Callable[[], TargetEncoder], groupings: Sequence[np.ndarray] = ()
) -> list[str]:
    """Those whose steps in some turns predict the target's departure from its trend in the other turns.

    They may do so only within the groups of a column, as where one shop is busy at weekends and another is not.
    """
    known = ~np.isnan(days)
    days = days[known]
    found = []
    for name, cycle in _CYCLES.items():
        turns, within = np.divmod(days + cycle.phase(0), cycle.days)
        steps = (within * cycle.steps // cycle.days).astype(int)
        if np.ptp(days) < _LEAST_TURNS * cycle.days or steps.min() == steps.max():
            continue
        weight = target_encoder().weight[known]
        departures = _without_trend(target_encoder().deviations[known], weight, days, cycle.days)
        fold = turns.astype(int) % _FOLDS
        for group in (np.zeros_like(steps), *(one[known] for one in groupings)):
            encoder = TargetEncoder(_within(group, departures, weight), weight, fold)
            if encoder.encodings(group * cycle.steps + steps, (group.max() + 1) * cycle.steps):
                found.append(name)
                break
    return found


def _within(group: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """y less its group's mean."""
    sums = np.column_stack([np.bincount(group, weight * column) for column in y.T])
    return y - (sums / np.maximum(np.bincount(group, weight), 1e-300)[:, None])[group]


def _without_trend(y: np.ndarray, weight: np.ndarray, days: np.ndarray, period: float) -> np.ndarray:
    """y less its line in time, and less its mean over the period around each row."""
    centred = days - np.average(days, weights=weight)
    y = y - np.outer(centred, (weight * centred) @ y / (weight @ centred**2))
    order = days.argsort()
    sums = np.pad((weight[:, None] * np.column_stack([np.ones(len(y)), y]))[order].cumsum(0), [(1, 0), (0, 0)])
    around = sums[days[order].searchsorted(days + period / 2)] - sums[days[order].searchsorted(days - period / 2)]
    # Where rows are sparse, the mean around a row would be little but the row itself.
    return y - around[:, 1:] / (around[:, :1] + _PRIOR_ROWS)
