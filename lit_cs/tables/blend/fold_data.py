"""Fitting learners on the rows and folds that the network has."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from lit_cs._util import distributed
from lit_cs._util.stats import effective_sample_size
from lit_cs.cross_fit import NO_FOLD
from lit_cs.data.held_out import balanced_sample
from lit_cs.data.rows import Rows
from lit_cs.description import DataDescription
from lit_cs.errors import listed, require
from lit_cs.model.learner import Examples, Fitted, Learner
from lit_cs.nn.cycles import INPUTS_OF_A_CYCLE
from lit_cs.tables.blend.kinds import blend_of
from lit_cs.tables.blend.model import with_cycles
from lit_cs.tables.encoding import TableEncoding
from lit_cs.targets import Target

if TYPE_CHECKING:
    from lit_cs.data.base import WeightedDataModule

# The network's epochs stop growing with the table, and so does a learner's sample.
_MOST_ROWS = 60_000
_LEAST_ROWS = 4000
_MOST_VALUES = 2**24


class _Sample(NamedTuple):
    x: Tensor
    y: Tensor
    weight: Tensor
    fold: Tensor

    def take(self, rows: Tensor) -> "_Sample":
        return _Sample(*(values[rows] for values in self))


class FoldData:
    """For each fold and each subtask: the rows to learn from, and those that are held out.

    With validation rows, there is one fold. Where the data holds no rows out, `fold` gives each training row's.
    """

    def __init__(
        self, data: "WeightedDataModule", target: Target, monotone: Mapping[str, int], fold: Tensor | None = None
    ) -> None:
        self.target = target
        directions = directions_of(monotone, target)
        dates = target.data.standardizer.get("dates", directions[:0]).repeat(INPUTS_OF_A_CYCLE)
        self.directions = torch.cat([directions, torch.zeros_like(dates)])
        # Their cycles would break the direction, and nothing is learned of an input that is constant.
        self._of_monotone_dates = len(directions) + directions[dates].nonzero()[:, 0]

        self._categories = category_inputs(target.data)

        splits = data.splits
        if splits.val:
            column = splits.val.column_weight().double()
            tempered = column * (data.prepared_rows.held_out.weight / column).nan_to_num(0.0) ** data.temper
            train = self._sampled(data, splits.train, data.train_weight, torch.full((len(splits.train),), NO_FOLD))
            validation = self._sampled(data, splits.val, tempered, torch.zeros(len(splits.val), dtype=torch.long))
            self._rows = _Sample(*map(torch.cat, zip(train, validation, strict=True)))
            self.folds = 1
        else:
            fold = data.cross_fit.fold if data.cross_fit else fold
            assert fold is not None
            self._rows = self._sampled(data, splits.train, data.train_weight, fold)
            self.folds = data.description.folds or int(fold.max()) + 1

    def _sampled(self, data: "WeightedDataModule", rows: Rows, weight: Tensor, fold: Tensor) -> _Sample:
        weight = blend_of(self.target).learner_weights(weight.double(), rows.y, data.description)
        limit = most_rows(len(self.directions))
        chosen, factor = balanced_sample(type(self.target), rows.y, weight, limit, data.seed)
        x = with_cycles(rows.x[chosen].float(), self.target.data)
        x[:, self._of_monotone_dates] = 0
        return _Sample(x, rows.y[chosen], weight[chosen] * factor, fold[chosen])

    def for_learner(self, learner: Learner, fold: int) -> Iterator[tuple[Examples, Examples]]:
        for train, validation in self.of_fold(fold):
            if train.kind != "labels" or learner.takes_labels:
                yield train, validation
            else:
                yield from ((train.of_label(label), validation.of_label(label)) for label in range(train.outputs))

    def of_fold(self, fold: int) -> list[tuple[Examples, Examples]]:
        out_of_fold_mask = self._rows.fold == fold
        train = self._examples(self._rows.take(~out_of_fold_mask))
        validation = self._examples(self._rows.take(out_of_fold_mask))
        return list(zip(train, validation, strict=True))

    def _examples(self, sample: _Sample) -> list[Examples]:
        found = []
        for subtask in self.target.problems(sample.y):
            rows = subtask.known & (sample.weight > 0)
            weight = _as_effective_rows(sample.weight[rows], subtask.y[rows] if subtask.kind == "classes" else None)
            found.append(
                Examples(
                    sample.x[rows],
                    subtask.y[rows],
                    weight,
                    subtask.kind,
                    subtask.outputs,
                    self.directions,
                    self._categories,
                )
            )
        return found

    def refusal(self, learner: Learner) -> str | None:
        """Why the learner is left out, of rows that are enough. Only splitting them by label can make them too few."""
        subtasks = (train for fold in range(self.folds) for train, _ in self.for_learner(learner, fold))
        if not (learner.takes_labels or all(map(_can_be_learned, subtasks))):
            return "a label has too few rows to be learned alone"
        return next(filter(None, (learner.refusal(train) for train, _ in self.for_learner(learner, 0))), None)

    def fitted(self, learner: Learner, *, shared_out: bool) -> list[list[Fitted]]:
        """The learner's models, by fold and subtask. With `shared_out`, every process calls this and fits a share."""
        processes = distributed.world_size() if shared_out else 1
        first = distributed.rank() if shared_out else 0
        with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices=[]):
            own = {fold: self._member(learner, fold) for fold in range(first, self.folds, processes)}
            for others in distributed.gathered(own) if shared_out else ():
                own |= others
            by_subtask = zip(*(own[fold] for fold in range(self.folds)), strict=True)
            rows = zip(*(self.for_learner(learner, fold) for fold in range(self.folds)), strict=True)
            torch.default_generator.manual_seed(self.folds)  # every process must come to the same
            refined = list(map(learner.refined, by_subtask, rows))
        return [list(of_fold) for of_fold in zip(*refined, strict=True)]

    def _member(self, learner: Learner, fold: int) -> list[Fitted]:
        torch.default_generator.manual_seed(fold)
        pairs = self.for_learner(learner, fold)
        return [_checked(learner, learner.fit(train, validation), train) for train, validation in pairs]

    @property
    def is_enough(self) -> bool:
        """Whether every fold has rows for every subtask, and of each of its classes."""
        return all(_can_be_learned(train) for fold in range(self.folds) for train, _ in self.of_fold(fold))


def _can_be_learned(rows: Examples) -> bool:
    return len(rows.y) > 1 and (rows.kind != "classes" or len(rows.y.unique()) == max(2, rows.outputs))


def most_rows(inputs: int) -> int:
    return max(_LEAST_ROWS, min(_MOST_ROWS, _MOST_VALUES // inputs))


def category_inputs(data: DataDescription) -> list[slice]:
    spans = TableEncoding.from_dict(data.encoding).spans() if data.encoding else []
    return [slice(span.start, span.start + len(column.categories)) for column, span in spans if column.categories]


def _checked(learner: Learner, fitted: Fitted, train: Examples) -> Fitted:
    name = type(learner).__name__
    require(
        isinstance(fitted, dict) and all(isinstance(values, Tensor) for values in fitted.values()),
        f"{name}.fit must return a dict of tensors, which a checkpoint can hold",
    )
    x = train.x[:16]
    scores = learner.scores(fitted, x)
    expected = (len(x), train.outputs)
    require(
        scores.shape == expected, f"{name}.scores must return {expected} for {len(x)} rows, not {tuple(scores.shape)}"
    )
    require(scores.isfinite().all(), f"{name}.scores returned values that are not finite")
    return {key: values.detach().clone() for key, values in fitted.items()}


def _as_effective_rows(weight: Tensor, classes: Tensor | None) -> Tensor:
    """The weights, scaled so that a row of the smallest class, which limits what is learned, counts about 1."""
    if not len(weight):
        return weight
    limiting = weight
    if classes is not None:
        counts = classes.bincount()
        limiting = weight[classes == counts.masked_fill(counts == 0, len(classes) + 1).argmin()]
    return weight * effective_sample_size(limiting) / limiting.sum()


def directions_of(monotone: Mapping[str, int], target: Target) -> Tensor:
    """For each input, the direction in which the learners' scores must move with it, or 0."""
    data: DataDescription = target.data
    directions = torch.zeros(data.input_shape[0], dtype=torch.long)
    if not monotone:
        return directions
    require(data.encoding, "model.monotone names a table's columns, and this data is no table")
    spans = {column.name: (column, span) for column, span in TableEncoding.from_dict(data.encoding or {}).spans()}
    for name, direction in monotone.items():
        require(
            direction in (1, -1), f"model.monotone gives a column 1 to rise with it or -1 to fall, not {direction!r}"
        )
        require(str(name) in spans, f"model.monotone: {name!r} is not a feature. The features are {listed(spans)}")
        column, span = spans[str(name)]
        require(
            column.kind in ("number", "date", "boolean"),
            f"model.monotone is for numbers and dates, and {name!r} is a {column.kind}",
        )
        directions[span.start] = direction * blend_of(target).rising_direction()
    return directions
