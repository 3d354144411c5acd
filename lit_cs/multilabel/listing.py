"""The labels that one cell lists: joined by a mark, printed as a list, or as a row of 0 and 1."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lit_cs._util.class_names import joining_mark
from lit_cs.tables import cells
from lit_cs.tables.table import Table

_PRINTED = r"""(?s)\[.*\]|\{.*\}|set\(\)|\((?:['"].*|[\d, ]*,[\d, ]*)?\)"""
_ITEM = re.compile(r"""(?:np\.\w+\()?(?:'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)")\)?|([^,\s][^,]*)""")
_FLAGS = {"0": False, "1": True, "false": False, "true": True}
_MARKS = "|;,+"


def listed_labels(
    table: Table, column: str, separator: str | None, known: Sequence[str] = ()
) -> tuple[cells.Text, pd.Series]:
    """The column, and each distinct cell's labels under that cell's number. `known` are the labels of training."""
    table.require_columns([column], "--data.target")
    stored = table.frame[column]
    if stored.dtype != "str" and stored.astype(object).map(_is_list).any():  # as Parquet has them
        table.frame[column] = stored.astype(object).map(_printed, na_action="ignore")
    text = cells.text(table, column)
    values = text.values.reset_index(drop=True)
    are_printed = values.str.fullmatch(_PRINTED) & ~values.isin(known)
    if separator:  # as in [bug]|[ui]
        are_printed &= ~values.str.contains(f"]{separator}[", regex=False) & ~values.str.fullmatch(r"\[[^\W\d]+\]")
    if len(values) and text.share(are_printed) > 0.5:
        pairs = zip(values, are_printed, strict=True)
        lists = _of_flags([_items(value) if is_printed else [value] for value, is_printed in pairs])
    elif mark := separator or _mark_in(table, column, values, known):
        lists = [value.split(mark) for value in values]
    else:
        lists = [[value] for value in values]
    listing = pd.Series(lists, dtype=object).explode().dropna().astype(str).str.strip()
    return text, listing[listing != ""]


def _is_list(cell: Any) -> bool:
    return isinstance(cell, list | tuple | set | np.ndarray)


def _printed(cell: Any) -> str:
    return repr([cells.spelled(item) for item in (cell if _is_list(cell) else [cell])])


def _items(printed: str) -> list[str]:
    """The items of a list as Python, NumPy, JSON or SQL prints it. NumPy puts no commas between them."""
    inner = printed.removeprefix("set")[1:-1]
    if re.fullmatch(r"(?i)(?:[-\d.,\s]|true|false)*", inner):
        return [re.sub(r"\.0*$", "", item) for item in inner.replace(",", " ").split()]
    return [bare or _unescaped(single or double) for single, double, bare in _ITEM.findall(inner)]


def _unescaped(item: str) -> str:
    if "\\" not in item:
        return item
    text = item.encode("latin-1", "backslashreplace").decode("unicode_escape", "ignore")
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # JSON writes an emoji as two halves


def _of_flags(lists: list[list[str]]) -> list[list[str]]:
    """Lists of one length that hold only 0 and 1 mark their labels by position. Any others are the labels."""
    are_flags = len({len(items) for items in lists}) == 1 and all(one.lower() in _FLAGS for row in lists for one in row)
    if not are_flags or all(items in ([], ["0"], ["1"], ["0", "1"]) for items in lists):
        return lists
    return [[str(place) for place, item in enumerate(items) if _FLAGS[item.lower()]] for items in lists]


def _mark_in(table: Table, column: str, values: pd.Series, known: Sequence[str]) -> str | None:
    if known:
        unused = [mark for mark in _MARKS if not any(mark in name for name in known)]
        mark = next((mark for mark in unused if values.str.contains(mark, regex=False).any()), None)
    else:
        mark = joining_mark(values.tolist())
    if mark:
        table.spelling.tell("labels", f"{mark!r} joins the labels of column {column!r}")
    return mark
