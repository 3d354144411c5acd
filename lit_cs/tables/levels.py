"""Which spellings are the same level of a category, or the same label."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from lit_cs.data.grouping import FEW_LEVELS
from lit_cs.tables.cells import Text
from lit_cs.tables.table import Table

_OF_AN_ID = r"[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z]"
_WORD = r"(?i)(?:^|[^\w])(?:[^\W\d_]{3,}|no|ok)(?:$|[^\w])"
_SLIPS = 0.1


def folded(values: pd.Series) -> pd.Series:
    plain = values.str.lower() if values.str.isascii().all() else values.str.normalize("NFKC").str.casefold()
    return plain.str.removesuffix(".")


def case_matters(table: Table, cells: Text) -> bool:
    """Whether values that differ only in case are distinct: by the option, or else if they look like ids."""
    if table.dialect.ignore_case is not None:
        return not table.dialect.ignore_case
    if len(cells.values) <= FEW_LEVELS:
        return False
    values = cells.sample().values
    are_ids = values.str.contains(_OF_AN_ID) & values.str.contains("[a-z]") & ~values.str.contains(" ")
    return bool(are_ids.mean() > 0.3 and values.str.contains(r".[A-Z]").mean() > 0.3)


def merged_cases(table: Table, column: str, cells: Text) -> Text:
    """The column, in which values that differ only in case, width or a last full stop take the commonest spelling."""
    alike = folded(cells.values)
    if not alike.duplicated().any():
        return cells
    counts = pd.Series(np.bincount(cells.codes[cells.codes >= 0], minlength=len(alike)))
    by_frequency = np.argsort(-counts.to_numpy(), kind="stable")
    usual = cells.values.iloc[by_frequency].groupby(alike).transform("first").sort_index()
    is_odd = usual != cells.values
    example = f"{cells.values[is_odd].iloc[0]!r} and {usual[is_odd].iloc[0]!r}"
    is_asked = table.dialect.ignore_case is not None
    if case_matters(table, cells):
        if not is_asked:
            cure = f"{example} in column {column!r} look like ids, and stay apart. To merge them, give"
            table.spelling.tell(f"case of {column}", f"{cure} --data.ignore_case true")
        return cells
    if not is_asked:
        is_doubtful = is_odd & (usual.str.lower() == cells.values.str.lower()) & ~_is_slip(counts, alike)
        if is_doubtful.any() and not _are_words(cells.values[alike.isin(alike[is_odd])]):
            problem = f"{{}} and {usual[is_doubtful].iloc[0]!r} differ only in case, as two codes may. "
            advice = "Give --data.ignore_case true to merge them, or false to keep them apart"
            raise table.error(column, cells.spread(is_doubtful, False), problem + advice, ignore_case=True)
        cure = f"spellings such as {example} in column {column!r} are merged. To keep them apart, give"
        table.spelling.tell(f"case of {column}", f"{cure} --data.ignore_case false")
    return Text(usual, cells.codes).without()


def _is_slip(counts: pd.Series, alike: pd.Series) -> pd.Series:
    """Which values are the rare one of two spellings."""
    groups = counts.groupby(alike)
    return (groups.transform("size") == 2) & (counts <= np.maximum(1, _SLIPS * groups.transform("sum")))


def _are_words(values: pd.Series) -> bool:
    """Whether people typed them. Codes such as Aa and aa, or aBc and Abc, are short or mix their cases."""
    return bool(values.str.contains(_WORD).any() and values.str.contains(r"^\w{0,2}[a-z][A-Z]\w{0,2}$").mean() < 0.1)


def positions(
    table: Table, cells: Text, known: Mapping[str, int], *, resaved: bool = True, in_any_case: bool = True
) -> np.ndarray:
    """Each row's position among the `known` values: -1 for an empty cell, and -2 for a value that is not there.

    With `resaved`, one of the two may have gone through a spreadsheet, which makes numbers of codes. The option
    `ignore_case` overrules `in_any_case`.
    """
    found = np.array([known.get(value, -2) for value in cells.strings], int)
    if (rest := found < 0).any():
        in_any_case = in_any_case if table.dialect.ignore_case is None else table.dialect.ignore_case
        names = pd.Series(list(known), dtype=str)
        found[rest] = _respelled_positions(table, cells.values[rest], names, resaved, in_any_case)
    return cells.spread(found, -1)


def _respelled_positions(
    table: Table, values: pd.Series, known: pd.Series, resaved: bool, in_any_case: bool
) -> np.ndarray:
    """For each value, the position of the known one that is only spelled otherwise, or -2."""
    found = _places(_neutral(known).drop_duplicates(keep="last"), _neutral(values))
    if in_any_case and (rest := found < 0).any():
        found[rest] = _places(folded(known).drop_duplicates(keep=False), folded(values[rest]))
        if resaved and table.dialect.ignore_case is None and (matched := rest & (found >= 0)).any():
            example = f"{values[matched].iloc[0]!r} does {known[found[matched][0]]!r}"
            table.spelling.tell("levels", f"levels match in any case, as {example}")
    # Only the known ones lose the zeros that end their decimals: a new version 2.10 is not 2.1.
    for key in (_unpadded, _as_number) if resaved else ():
        if (rest := (found < 0) & values.str.fullmatch(r"\+?[\d.]+").to_numpy(bool)).any():
            found[rest] = _places(key(known).drop_duplicates(keep=False), _unpadded(values[rest]))
    return np.where(found < 0, -2, found)


def _places(names: pd.Series, values: pd.Series) -> np.ndarray:
    """For each value, the index of the name that equals it, or -1."""
    return np.append(names.index, -1)[pd.Index(names).get_indexer(values)]


def _unpadded(values: pd.Series) -> pd.Series:
    return _neutral(values).str.replace(r"^\+?0*(\d+(?:\.\d+)?)$", r"\1", regex=True)


def _as_number(values: pd.Series) -> pd.Series:
    return _unpadded(values).str.replace(r"^(\d+\.\d*[1-9])0+$", r"\1", regex=True)


def _neutral(values: pd.Series) -> pd.Series:
    """Workbooks, DataFrames and CSV files spell one truth value TRUE, True or true, and one whole number 1 or 1.0."""
    lower = values.str.lower()
    return values.mask(lower.isin(["true", "false"]), lower).str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)
