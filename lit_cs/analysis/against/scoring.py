"""Another model's scores of the test rows, which it reads in its own way."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import pandas as pd
import torch

from lit_cs.analysis.source import table_of
from lit_cs.batch import Scored
from lit_cs.data import Rows
from lit_cs.data.inputs import check_shape
from lit_cs.data.reading import Reader, Step
from lit_cs.data.seen import sampled_digests, trained_on
from lit_cs.description import DataDescription
from lit_cs.errors import DataWarning, UserError, require, warn
from lit_cs.images.files import ImageFiles, Tones
from lit_cs.running.findings import Findings
from lit_cs.segmentation.rows import MaskedImages, MaskReader
from lit_cs.tables.encoding import TableEncoding
from lit_cs.tables.module import TableDataModule
from lit_cs.tables.table import Dialect
from lit_cs.tables.text.identity import text_digests

if TYPE_CHECKING:
    from lit_cs.tasks import WeightedTask

_TABLE_ROWS_AT_ONCE = 4096
_LAYOUT = ("separator", "encoding", "skip_rows", "header", "sheet", "decimal", "thousands")


def scored_by(other: "WeightedTask", findings: Findings) -> Scored:
    with _about_the_other(findings):
        rows = _inputs_for(other.model.description, findings)
        their_rows = _scored(other, rows, findings.task.evaluations["test"].rows, findings.data.batch_size)
        digests = sampled_digests(rows, other.model.description)
        if overlap := trained_on(other.cost_sensitive.seen, digests, len(rows)):
            warn(overlap)
    return their_rows


def _inputs_for(trained: DataDescription, findings: Findings) -> Rows:
    """The test rows, as the other model takes them. It may have other columns, levels, or size of image."""
    data = findings.data
    rows = data.tested
    if isinstance(data, TableDataModule):
        require(trained.encoding, "that model was not trained on a table")
        encoding = TableEncoding.from_dict(trained.encoding or {})
        ((table, x),) = encoding.encoded(
            [table_of(data, "test", rows, encoding, _dialect_for(encoding, data, findings))]
        )
        return replace(rows, x=x, text_digest=text_digests(table, list(encoding.text_columns)))
    require(not trained.encoding, "that model was trained on a table, and these rows are none")
    if isinstance(rows.x, ImageFiles) and len(trained.input_shape) == 3:
        return replace(rows, x=replace(rows.x, shape=trained.input_shape, tones=Tones.of(trained)))
    require(
        Tones.of(trained) == Tones.of(findings.task.model.description),
        "that model reads images on another scale or ground",
    )
    return rows


def _dialect_for(theirs: TableEncoding, data: TableDataModule, findings: Findings) -> Dialect:
    """The file is laid out as the tested model reads it, but its cells mean to the other what they did in training."""
    now = asdict(data.dialect)
    saved = asdict(TableEncoding.from_dict(findings.task.model.description.encoding or {}).dialect)
    options = {name: value for name, value in now.items() if name in _LAYOUT or value not in (None, saved[name])}
    # A word for "no value" that it has never met would only stop it.
    levels = {level for column in theirs.columns for level in column.categories}
    is_word = pd.to_numeric(pd.Series(now["missing_values"], dtype=str), errors="coerce").isna()
    added = [
        value
        for value, word in zip(now["missing_values"], is_word, strict=True)
        if value not in saved["missing_values"] or (word and value not in levels)
    ]
    options["missing_values"] = (*theirs.dialect.missing_values, *added)
    return replace(theirs.dialect, **options)


@torch.no_grad()
def _scored(other: "WeightedTask", rows: Rows, ours: Scored, batch_size: int) -> Scored:
    reader: Reader | MaskReader = Reader(rows)
    if isinstance(rows.x, MaskedImages):
        reader = MaskReader(rows)
        batch_size = 1
    elif other.model.description.encoding:
        batch_size = _TABLE_ROWS_AT_ONCE
    parts = []
    for index in ours.index.split(batch_size):
        batch = reader[Step(index, torch.ones(len(index)), seed=0)]
        check_shape(batch.x, other.model.description)
        parts.append(other.score(batch))
    scores = torch.cat([part.scores.cpu() for part in parts]).double()
    require(scores.isfinite().all(), "its outputs are not finite: an input is extreme")
    return ours._replace(scores=scores, y=torch.cat([part.y.cpu() for part in parts]))


@contextmanager
def _about_the_other(findings: Findings) -> Iterator[None]:
    """Messages would otherwise seem to speak of the tested model."""
    with warnings.catch_warnings(record=True, action="always", category=DataWarning) as caught:
        try:
            yield
        except UserError as error:
            raise UserError(f"--against: {error}") from error
    for warning in caught:
        if warning.category is DataWarning:
            findings.warnings.append(f"for the model of --against, {warning.message}")
            warn(findings.warnings[-1])
        else:
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
