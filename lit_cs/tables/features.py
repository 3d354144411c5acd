"""From a training table's feature columns to their encoding and inputs."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import torch
from pytorch_lightning.utilities import rank_zero_only
from torch import Tensor

from lit_cs.data.splitting import Parts
from lit_cs.errors import require
from lit_cs.tables.columns import Fitted, Training, fit_column, with_new_target_encoding
from lit_cs.tables.encoding import TableEncoding
from lit_cs.tables.kinds import Kind
from lit_cs.tables.table import CellError, Table

log = logging.getLogger(__name__)


def fit_columns(
    table: Table,
    names: Collection[str],
    training: Training,
    asked_kinds: Mapping[str, Kind],
) -> tuple[dict[str, Fitted | str], list[CellError]]:
    """Each column's encoding, or why it is left out; and the errors of all that cannot be read."""
    found: dict[str, Fitted | str] = {}
    errors = []
    for name in names:
        try:
            found[name] = fit_column(table, name, training, asked_kinds.get(name))
        except CellError as error:
            errors.append(error)
        table.examined.clear()
    return found, errors


def keep_columns(
    table: Table, encoding: TableEncoding, training: Training
) -> tuple[dict[str, Fitted | str], list[CellError]]:
    """The same for an earlier model's columns but its text, of which only the target encoding is learned again."""
    encoding = replace(encoding, columns=[column for column in encoding.columns if column.kind != "text"])
    found: dict[str, Fitted | str] = {}
    errors = []
    for column in encoding.columns:
        try:
            if column.effects:
                found[column.name] = with_new_target_encoding(column, table, training)
            else:
                found[column.name] = Fitted(column, column.read(table))
        except CellError as error:
            errors.append(error)
        table.examined.clear()
    return found, errors


def encode(
    table: Table, found: Mapping[str, Fitted | str], notes: Mapping[str, str], parts: Parts, id_column: str | None
) -> tuple[TableEncoding, Tensor]:
    """The encoding, and the inputs of one part after another. `notes` say what the other columns are."""
    _log_columns(table, found, notes)
    used = [one for one in found.values() if isinstance(one, Fitted)]
    require(used, f"{table.name} has no column left to use as a feature")
    encoding = TableEncoding(columns=[one.column for one in used], id_column=id_column, dialect=table.dialect)
    x = encoding.inputs([one.values for one in used], np.concatenate(parts))
    for one, (column, span) in zip(used, encoding.spans(), strict=True):
        if one.out_of_fold is not None:
            x[: len(parts.train), span][:, column.effect_inputs] = torch.from_numpy(one.out_of_fold)
    return encoding, x


def as_expected(x: Tensor, encoding: TableEncoding, found: Mapping[str, Fitted | str]) -> Tensor:
    """The training rows' inputs, as new rows like them would have them."""
    if not encoding.text_columns:
        return x
    x = x.clone()
    for column, span in encoding.spans():
        one = found[column.name]
        if isinstance(one, Fitted) and one.in_new_rows is not None:
            x[:, span][:, column.effect_inputs] = torch.from_numpy(one.in_new_rows)
    return x


@rank_zero_only
def _log_columns(table: Table, found: Mapping[str, Fitted | str], notes: Mapping[str, str]) -> None:
    said = {
        name: f"left out: {one}" if isinstance(one, str) else one.column.summary(one.values)
        for name, one in found.items()
    }
    # repr keeps a control character in a header from acting on the terminal.
    shown = {name: name if name.isprintable() else repr(name) for name in table.frame}
    width = min(30, max(map(len, shown.values())))
    lines = [f"  {label:{width}}  {said.get(name) or notes[name]}" for name, label in shown.items()]
    log.info("\n".join([f"Read {len(table):,} rows of {table.name}:", *lines]))
