"""Which of a date's hour, weekday and season say something of the target."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_cs.tables.encoding import TableEncoding
from lit_cs.tables.profile import column_values
from lit_cs.tables.target_encoding import TargetEncoder

log = logging.getLogger(__name__)

_HALF_A_MINUTE = 0.5 / 1440  # in float32, midnight must not round into the day before


class _Cycle(NamedTuple):
    name: str
    days: float
    steps: int
    start: float = 0.0
    """How far into it 1 January 1970 lay."""


_CYCLES = [_Cycle("hour", 1, 24), _Cycle("weekday", 7, 7, start=3), _Cycle("season", 365.2425, 12)]


def predictive_cycles(
    encoding: TableEncoding, x: Tensor, target_encoder: Callable[[], TargetEncoder]
) -> dict[str, Tensor]:
    """A standardizer's `dates` and `cycles`, for those whose steps predict the target out of fold; or nothing."""
    dates = []
    cycles = []
    for column, span in encoding.spans():
        days = column_values(column, x[:, span]).astype(float) if column.kind == "date" else np.zeros(1)
        for cycle in _CYCLES:
            if np.nanmax(days) - np.nanmin(days) < 1.5 * cycle.days:  # it could not be told from a trend
                continue
            phase = (column.offset + cycle.start + _HALF_A_MINUTE) % cycle.days
            steps = np.nan_to_num((days + phase) % cycle.days * cycle.steps // cycle.days, nan=-1).astype(int)
            if len(np.unique(steps[steps >= 0])) > 1 and target_encoder().encodings(steps, cycle.steps):
                log.info("Column %r also gives its %s", column.name, cycle.name)
                dates.append(span.start)
                cycles.append([cycle.days, phase])
    return {"dates": torch.tensor(dates), "cycles": torch.tensor(cycles, dtype=torch.float32)} if dates else {}
