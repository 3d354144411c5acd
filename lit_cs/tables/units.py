"""A column's one currency, percent sign or unit of measure."""

import re
import unicodedata

import numpy as np
import pandas as pd

from lit_cs.tables.advice import categories_advice
from lit_cs.tables.cells import Text
from lit_cs.tables.table import CellError, Table

_SYMBOLS = "".join(sign for sign in map(chr, range(0x2100)) if unicodedata.category(sign) == "Sc") + "円元"
SYMBOL = rf"[A-Z]{{0,2}}[{_SYMBOLS}]"
_CURRENCY = rf"(?:{SYMBOL}|USD|EUR|GBP|JPY|CNY|CHF|INR|CAD|AUD|BRL|SEK|NOK|DKK|PLN|Rs\.?|kr\.?|zł)"
_MEASURE = r"""[^\d\s.,'’()+\-#:;%<>~=?!*/_|][^\d,()%:]{0,14}[23]?"""
_AMOUNT = r"[-+]?(?:\d(?:[\d.,'’ ]*\d)?|[.,]\d+)"
_FEW_AMOUNTS = 20


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit))


def is_measure(unit: str) -> bool:
    return bool(re.fullmatch(_MEASURE, unit)) and not is_currency(unit)


def plain_digits(values: pd.Series) -> pd.Series:
    """Full-width digits, no-break spaces and the typographic minus, as ASCII."""
    return values if values.str.isascii().all() else values.str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-")


def measures(values: pd.Series) -> pd.Series:
    """The unit of each value such as 12 kg, and NaN for the others. A plural is the same unit."""
    values = plain_digits(values)
    quantities = values[values.str.fullmatch(f"{_AMOUNT} ?{_MEASURE}")]
    quantities = quantities[~quantities.str.fullmatch(rf"{_AMOUNT}(?:[eE][-+]?\d+| ?{_CURRENCY}-?)")]
    units = quantities.str.replace(f"^{_AMOUNT} ?", "", regex=True)
    return units.str.replace(r"^([A-Za-z]{2,}?)s?\.?$", r"\1", regex=True).reindex(values.index)


def without_unit(table: Table, column: str, cells: Text, known: str | None, *, feature: bool) -> tuple[pd.Series, str]:
    """The values without their one unit, and with accountants' negatives and zeros spelled out; and that unit."""
    values = plain_digits(cells.values)
    bare = values.str.replace(rf"^([-+(\s]*){_CURRENCY}\s*([-+(\d.,])", r"\1\2", regex=True)
    bare = bare.str.replace(rf"([\d.)])\s*(?:{_CURRENCY}|%)([-)]?)$", r"\1\2", regex=True)
    units = values[bare != values].str.extract(f"({_CURRENCY}|%)", expand=False).reindex(values.index)
    if _has_measures(cells, known):
        measured = measures(values)
        units = measured.fillna(units)
        bare = bare.mask(measured.notna(), values.str.replace(f"^({_AMOUNT}).*", r"\1", regex=True))
    unit = (units.notna().any() and known) or str(units.mode().get(0, ""))
    other = units.notna() & (units != unit)
    if unit == "%" or is_measure(unit):
        other |= units.isna() & bare.str.fullmatch(r"[-+]?[\d.,]*[1-9][\d.,]*")
    if other.any():
        raise other_unit(table, column, cells.spread(other, False), unit, trained=known is not None, feature=feature)
    bare = bare.mask(units.notna() & (bare == "-"), "0").str.replace(r"^([-+])\s+", r"\1", regex=True)
    # Among a few whole numbers, 2- may as well be a grade, and (2) a code.
    amounts = unit or known is not None or len(bare) > _FEW_AMOUNTS or bare.str.contains("[.,]").any()
    for negative in (r"^\(\s*([\d.,].*?)\s*\)$", r"^([\d.,].*)-$") if amounts else ():
        bare = bare.str.replace(negative, r"-\1", regex=True)
    return bare, unit


def _has_measures(cells: Text, known: str | None) -> bool:
    """Whether the values have units of measure. Among bare numbers, a few with letters are stray cells."""
    return measures(cells.sample().values).notna().mean() >= 0.5 if known is None else is_measure(known)


def other_unit(table: Table, column: str, rows: np.ndarray, unit: str, *, trained: bool, feature: bool) -> CellError:
    problem = f"{{}} is not in {unit}, as {'the training rows' if trained else 'others'} are. Use one unit"
    if feature:
        return table.error(column, rows, problem + categories_advice(column), categorical=[column])
    return table.error(column, rows, problem)
