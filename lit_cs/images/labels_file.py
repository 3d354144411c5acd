"""A table that lists images, with their labels. It needs `lit_cs.tables`, and is loaded when it is used."""

import os
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from lit_cs.data.grouping import TargetCodes, linked
from lit_cs.errors import UserError, listed, note, require
from lit_cs.images.listing import Listing
from lit_cs.tables import cells, labels
from lit_cs.tables.disguises import people_in
from lit_cs.tables.names import Wanted
from lit_cs.tables.reading import Source, read_chunks
from lit_cs.tables.sampling import CHUNK_ROWS, joined
from lit_cs.tables.table import Dialect, Table
from lit_cs.tables.targets import columns_of
from lit_cs.targets import Target


def read_listing(
    source: Source,
    root: Path,
    reading: Mapping[str, Any],
    target: type[Target],
    separator: str | None,
    weight: str | None,
    group: str | None,
    names: list[str] | None,
) -> Listing:
    """The images under `root` that the table lists.

    `reading` holds options of its `Dialect`, and `names` the training images' classes if these are other images.
    """
    root = Path(os.path.abspath(root))
    dialect = Dialect(**reading)
    wanted = Wanted(["path", "label"], [weight or "", group or ""], no_numbers=["path", "label", group or ""])
    table = joined(read_chunks(source, dialect, wanted, CHUNK_ROWS))
    for name, role in (("path", "labels"), (weight, "weight_column"), (group, "group_column")):
        table.require_columns([name] if name else [], f"--data.{role}")
    others = [name for name in table.frame if name not in ("path", weight, group)]
    targets = columns_of(target).of_labels_file(table, others, separator)
    names = names or targets.names(table)
    y = targets.read(table, names)
    keep = labels.labelled(table, targets.is_known(y))
    table = table.take(keep)
    listing = Listing(
        root,
        _paths(table, root, may_repeat=targets.may_span_rows),
        y[keep],
        names,
        table.frame.index.to_numpy(),
        torch.tensor(labels.row_weights(table, weight)) if weight else None,
        labels.group_numbers(table, group) if group else None,
    )
    listing = _each_image_once(listing) if targets.may_span_rows else listing
    unused = [name for name in others if name not in targets.columns]
    return _with_people_grouped(listing, table.take(table.frame.index.get_indexer(listing.rows)), unused)


def _with_people_grouped(listing: Listing, table: Table, columns: list[str]) -> Listing:
    people = people_in(
        table,
        columns,
        dict.fromkeys(columns, "no feature"),
        TargetCodes.of(torch.from_numpy(listing.y), numeric=False),
        listing.groups,
    )
    if people is None:
        return listing
    note(f"{people.finding}, so each one's images stay in one split and one fold. If not, remove that column")
    return listing._replace(groups=linked(listing.groups, people.groups, f"the levels of {people.name!r}"))


def _each_image_once(listing: Listing) -> Listing:
    """One row for each image, with the labels of all its rows."""
    image = pd.factorize(pd.Series([os.path.realpath(path) for path in listing.paths], dtype=object))[0]
    first = np.unique(image, return_index=True)[1]
    for name, values in (("weight", listing.weight), ("group", listing.groups)):
        if values is not None and (differs := np.asarray(values) != np.asarray(values)[first][image]).any():
            raise UserError(f"{listing.paths[int(differs.argmax())]} is listed with more than one {name}")
    y = listing.y[first]
    np.fmax.at(y, image, listing.y)
    return listing.take(first)._replace(y=y)


def _paths(table: Table, root: Path, *, may_repeat: bool) -> list[str]:
    def located(cell: str) -> Path:
        # Windows writes backslashes, and macOS may name a file with combining accents.
        spellings = [cell, cell.replace("\\", "/"), unicodedata.normalize("NFD", cell.replace("\\", "/"))]
        paths = [Path(os.path.normpath(root / spelling)) for spelling in spellings]
        return next((path for path in paths if path.is_file()), paths[1])

    written = cells.all_spelled(table.frame["path"]).fillna("").astype(object)
    paths = written.map(located)
    outside = ~paths.map(lambda path: path.is_relative_to(root))
    missing = ~outside & ~paths.map(Path.is_file)
    twice = ~outside & ~missing & paths.map(Path.resolve).duplicated() & (not may_repeat)
    faults = {
        f"lies outside {root}": outside,
        f"is not a file under {root}": missing,
        "is listed twice (for several labels, give --model MultiLabelClassifier)": twice,
    }
    found = [
        f"{table.error('path', wrong.to_numpy(bool), '{} ' + fault)}"
        + (f". The same goes for {listed(written[wrong].iloc[1:])}" if wrong.sum() > 1 else "")
        for fault, wrong in faults.items()
        if wrong.any()
    ]
    require(not found, "; ".join(found))
    return [str(path) for path in paths]
