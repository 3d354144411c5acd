"""--against: another model's figures on the same test rows, and which of the two is better."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch

from lit_cs.analysis.findings import Findings
from lit_cs.analysis.luck import Interval, margins
from lit_cs.analysis.source import table_of
from lit_cs.analysis.wording import gain, main_figures, name_of, spoken
from lit_cs.batch import Scored
from lit_cs.data import Rows, TableDataModule
from lit_cs.data.images.files import ImageFiles
from lit_cs.data.inputs import check_shape
from lit_cs.data.masks.rows import MaskedImages, MaskReader
from lit_cs.data.reading import Reader, Step
from lit_cs.data.seen import sampled_digests, trained_on
from lit_cs.data.table.encoding import TableEncoding
from lit_cs.data.table.text.identity import text_digests
from lit_cs.decisions.threshold import Threshold
from lit_cs.description import DataDescription
from lit_cs.errors import DataWarning, UserError, listed, require, warn
from lit_cs.targets import Classes, Labels, Numbers, Pixels, Target

if TYPE_CHECKING:
    from lit_cs.tasks import WeightedTask

_TABLE_ROWS_AT_ONCE = 4096
_DECISIONS = ("costs", "class_priors", "confidence", "logit_adjustment")
_REQUIREMENTS = ("required_recall", "required_precision")


def options_to_match(ours: Target, theirs: Target) -> dict[str, Any]:
    """What the other model must be loaded with to answer the same question. Else the costs would be compared."""
    same_kind = all(isinstance(ours, kind) == isinstance(theirs, kind) for kind in (Classes, Labels, Numbers, Pixels))
    require(
        same_kind and ours.names == theirs.names,
        f"--against must predict the same thing. This model predicts {type(ours).__name__} {listed(ours.names)}, and "
        f"that one {type(theirs).__name__} {listed(theirs.names)}",
    )
    wanted = {name: getattr(ours.decisions, name) for name in (*_DECISIONS, *_REQUIREMENTS)}
    if ours.rule and not isinstance(ours.rule, Threshold):  # new costs have taken the place of a saved threshold
        wanted |= dict.fromkeys(_REQUIREMENTS)
    return {name: value for name, value in wanted.items() if value != getattr(theirs.decisions, name)}


def analyse(findings: Findings, other: "WeightedTask", changed_options: Sequence[str]) -> None:
    ours = findings.task.model.target
    theirs = other.model.target
    evaluation = findings.task.evaluations["test"]
    with _about_the_other(findings):
        rows = _inputs_for(other.model.description, findings)
        their_rows = _scored(other, rows, evaluation.rows, findings.data.batch_size)
        digests = sampled_digests(rows, other.model.description)
        if overlap := trained_on(other.cost_sensitive.seen, digests, len(rows)):
            warn(overlap)
    their_figures = findings.task.cost_sensitive.evaluate(their_rows, other.model).figures
    if theirs.numeric:  # the loss is then on each model's own scale
        their_figures = {name: value for name, value in their_figures.items() if name != "loss"}
    findings.figures |= {f"against/{name}": value for name, value in their_figures.items()}

    def differences(weight: torch.Tensor) -> dict[str, float]:
        own = ours.figures(ours.as_in_use(evaluation.rows._replace(weight=weight)))
        others = theirs.figures(theirs.as_in_use(their_rows._replace(weight=weight)))
        return {name: value - others[name] for name, value in own.items() if name in others and "/" not in name}

    found = differences(evaluation.rows.weight)
    widths = margins(differences, evaluation.rows)
    intervals = {name: Interval(found[name] - width, found[name] + width) for name, width in widths.items()}
    table = []
    for name, (low, high) in intervals.items():
        findings.figures[f"difference/{name}"] = found[name]
        findings.figures[f"low/difference/{name}"] = low
        findings.figures[f"high/difference/{name}"] = high
        table.append([name, evaluation.figures[name], their_figures[name], found[name], low, high])
    findings.tables["against"] = pd.DataFrame(
        table, columns=["figure", "this model", "the other", "difference", "95% from", "to"]
    )
    deciding = [name for name in dict.fromkeys([*main_figures(ours), *main_figures(theirs)]) if name in intervals]
    findings.verdicts += [
        _verdict(name, evaluation.figures[name], their_figures[name], intervals[name]) for name in deciding[:2]
    ]
    if not deciding:
        findings.verdicts.append("No main figure has an interval on these rows, so neither model can be called better.")
    if changed_options:
        findings.verdicts.append(f"The other model decides here by this one's {listed(changed_options)}, not its own.")


def _verdict(figure: str, own: float, other: float, interval: Interval) -> str:
    if interval.low <= 0 <= interval.high:
        outcome = "neither model is better beyond chance"
    else:
        outcome = "this model is better" if gain(figure, own - other) > 0 else "the other model is better"
    own_text, other_text, low, high = (spoken(figure, value, interval) for value in (own, other, *interval))
    return (
        f"By the {name_of(figure)}, {outcome}: this one has {own_text}, and the other {other_text}. "
        f"The difference has a 95% interval of {low} to {high}."
    )


def _inputs_for(trained: DataDescription, findings: Findings) -> Rows:
    """The test rows, as the other model takes them. It may have other columns, levels, or size of image."""
    data = findings.data
    rows = data.tested
    if isinstance(data, TableDataModule):
        require(trained.encoding, "that model was not trained on a table")
        encoding = TableEncoding.from_dict(trained.encoding or {})
        ((table, x),) = encoding.encoded([table_of(data, "test", rows, encoding)])
        return replace(rows, x=x, text_digest=text_digests(table, list(encoding.text_columns)))
    require(not trained.encoding, "that model was trained on a table, and these rows are none")
    if isinstance(rows.x, ImageFiles) and len(trained.input_shape) == 3:
        return replace(rows, x=replace(rows.x, shape=trained.input_shape, white=trained.white))
    require(trained.white == findings.task.model.description.white, "that model reads 16-bit images on another scale")
    return rows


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
            findings.doubts.append(f"for the model of --against, {warning.message}")
            warn(findings.doubts[-1])
