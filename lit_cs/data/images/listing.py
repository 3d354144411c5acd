"""A table that lists images, with their labels."""

import os
import unicodedata
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_cs.data.table import cells, labels
from lit_cs.data.table.reading import Source, read_chunks
from lit_cs.data.table.sampling import CHUNK_ROWS, joined
from lit_cs.data.table.table import Dialect, Table
from lit_cs.errors import listed, require


class Listing(NamedTuple):
    paths: list[Path]
    y: np.ndarray
    class_names: list[str]
    weight: Tensor | None = None
    groups: np.ndarray | None = None
    rows: np.ndarray | None = None
    """The rows' numbers in the table."""


def read_listing(source: Source, root: Path, dialect: Dialect, weight: str | None, group: str | None) -> Listing:
    columns = ["path", "label"]
    text = [*columns, group or ""]
    chunks = read_chunks(source, dialect, text_columns=text, expected=columns, chunk_rows=CHUNK_ROWS)
    table = joined(chunks)
    for name, role in (("path", "labels"), ("label", "labels"), (weight, "weight_column"), (group, "group_column")):
        table.require_columns([name] if name else [], f"--data.{role}")
    classes = labels.find_classes(table, "label")
    y = labels.class_numbers(table, "label", classes)
    table = table.take(keep := labels.labelled(table, y))
    return Listing(
        _paths(table, Path(os.path.abspath(root))),
        y[keep],
        classes,
        torch.tensor(labels.row_weights(table, weight)) if weight else None,
        labels.group_numbers(table, group) if group else None,
        table.frame.index.to_numpy(),
    )


def _paths(table: Table, root: Path) -> list[Path]:
    def located(cell: str) -> Path:
        # Windows writes backslashes, and macOS may name a file with combining accents.
        spellings = [cell, cell.replace("\\", "/"), unicodedata.normalize("NFD", cell.replace("\\", "/"))]
        paths = [Path(os.path.normpath(root / spelling)) for spelling in spellings]
        return next((path for path in paths if path.is_file()), paths[1])

    written = cells.all_spelled(table.frame["path"], typed=table.typed).fillna("").astype(object)
    paths = written.map(located)
    outside = ~paths.map(lambda path: path.is_relative_to(root))
    missing = ~outside & ~paths.map(Path.is_file)
    twice = ~outside & ~missing & paths.map(Path.resolve).duplicated()
    faults = {f"lies outside {root}": outside, f"is not a file under {root}": missing, "is listed twice": twice}
    found = [
        f"{table.error('path', wrong.to_numpy(bool), '{} ' + fault)}"
        + f". The same goes for {listed(written[wrong].iloc[1:])}" * bool(wrong.sum() > 1)
        for fault, wrong in faults.items()
        if wrong.any()
    ]
    require(not found, "; ".join(found))
    return paths.tolist()
