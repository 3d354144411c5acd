"""Another model's scores of the test rows, which it reads in its own way."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from lit_cs.analysis.findings import DetailedFindings
from lit_cs.batch import Scored
from lit_cs.data import Rows
from lit_cs.data.inputs import check_shape
from lit_cs.data.reading import Reader, Step, StepReader
from lit_cs.data.seen import sampled_digests, trained_on
from lit_cs.data.self_served import SelfServed
from lit_cs.decisions.amounts import require_learned
from lit_cs.description import DataDescription
from lit_cs.errors import DataWarning, UserError, require, warn
from lit_cs.parts import missing
from lit_cs.tasks import WeightedTask

_TABLE_ROWS_AT_ONCE = 4096


def scored_by(other: WeightedTask, findings: DetailedFindings) -> tuple[Scored, Scored]:
    """The test rows with the other model's scores, and with those of its network alone."""
    ours = findings.task.evaluations["test"].rows
    with _about_the_other(findings):
        require_learned(findings.task.model.target.costs.layout.later, other.model.description)
        rows = _inputs_for(other.model.description, findings)
        their_rows = of_network = _scored(other, rows, ours, findings.data.batch_size)
        if other.model.is_blended:
            with other.model.network_only():
                of_network = _scored(other, rows, ours, findings.data.batch_size)
        digests = sampled_digests(rows, other.model.description)
        if overlap := trained_on(other.cost_sensitive.seen, digests, len(rows)):
            warn(overlap)
    return their_rows, of_network


def _inputs_for(trained: DataDescription, findings: DetailedFindings) -> Rows:
    """The test rows, as the other model takes them. It may have other columns, levels, or size of image."""
    tested = findings.task.model.description
    rows = findings.data.tested
    if tested.encoding and not missing("tables"):
        from lit_cs.analysis.against.tables import table_rows

        if (of_table := table_rows(trained, tested, findings.data)) is not None:
            return of_table
    require(not trained.encoding, "that model was trained on a table, and these rows are none")
    if len(trained.input_shape) == 3 and not isinstance(rows.x, torch.Tensor) and not missing("images"):
        from lit_cs.analysis.against.images import image_rows

        if (of_files := image_rows(trained, rows)) is not None:
            return of_files
    require(
        (trained.white, trained.ground) == (tested.white, tested.ground),
        "that model reads images on another scale or ground",
    )
    return rows


@torch.no_grad()
def _scored(other: WeightedTask, rows: Rows, ours: Scored, batch_size: int) -> Scored:
    reader: StepReader = Reader(rows)
    if isinstance(rows.x, SelfServed):  # such rows may differ in size
        reader = rows.x.reader(rows, None)
        batch_size = 1
    elif other.model.description.encoding:
        batch_size = _TABLE_ROWS_AT_ONCE
    parts = []
    for index in ours.index.split(batch_size):
        batch = reader[Step(index, torch.ones(len(index)), seed=0)]
        check_shape(batch.x, other.model.description)
        parts.append(other.model.with_side_scores(other.score(batch), other.model.moved(batch.x)))
    scores = torch.cat([part.scores.cpu() for part in parts]).double()
    require(scores.isfinite().all(), "its outputs are not finite: an input is extreme")
    side = [part.amounts.cpu() for part in parts if part.amounts is not None]
    theirs = ours.with_scores(scores)._replace(y=torch.cat([part.y.cpu() for part in parts]))
    layout = other.model.target.costs.layout
    theirs = rows.annotated(theirs._replace(amounts=torch.cat(side) if side else None), layout.all)
    return theirs._replace(group=ours.group)


@contextmanager
def _about_the_other(findings: DetailedFindings) -> Iterator[None]:
    """Mark errors and warnings as being about the other model, and not the tested one."""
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
