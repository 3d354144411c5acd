"""A numeric target's code for "no value", such as -999, which would be learned as if it had been measured."""

from collections.abc import Sequence

import numpy as np

from lit_cs.tables.advice import missing_values_with
from lit_cs.tables.table import Table, as_flags

_NINES = [10.0**digits - 1 for digits in range(2, 10)]
_LARGE_CODES = [*_NINES, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99, 998, 9998, 888, 8888, 777, 7777]
_CODES = [-1, -9, -32768, *_LARGE_CODES, *(-code for code in _LARGE_CODES)]
_LEAST_VALUES = 3
_FEW_VALUES = 20


def refuse_missing_codes(table: Table, column: str, values: np.ndarray, measured: Sequence[str]) -> None:
    """Refuse a usual code for no value that lies far from all other values, except in `measured` columns."""
    is_code = np.isin(values, _CODES)
    if column in measured or not is_code.any():
        return
    others = values[~is_code]
    if len(np.unique(others[:10_000])) < _LEAST_VALUES:
        return
    codes, counts = np.unique(values[is_code], return_counts=True)
    suspects = [code for code, count in zip(codes, counts, strict=True) if _lies_apart(code, count, others)]
    if not suspects:
        return
    missing = missing_values_with(table, (f"{code:.15g}" for code in suspects))
    problem = (
        f"{{}} looks like a code for no value, as the other values go from {others.min():.6g} to {others.max():.6g}. "
        f"To leave those rows out, give {as_flags(missing_values=missing)}. If it is a real value, give "
        f"{as_flags(numbers=[*measured, column])}"
    )
    raise table.error(column, np.isin(values, suspects), problem, missing_values=missing)


def _lies_apart(code: float, count: int, others: np.ndarray) -> bool:
    low = others.min()
    high = others.max()
    gap = max(low - code, code - high)
    if code < 0 <= low and count > 1:
        # Whole numbers may well go on from 0 to -1.
        return code < -1 or low > 1 or bool((others % 1).any())
    if len(np.unique(others[:10_000])) <= _FEW_VALUES:  # such as a few prices, of which 99.99 is one
        return gap > 5 * (high - low)
    return gap > (high - low) * (0.25 if count > 2 else 2.0)
