"""Fitting learners on the rows and folds that the network has."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from lit_cs._util import distributed
from lit_cs._util.stats import effective_sample_size
from lit_cs.data.held_out import balanced_sample
from lit_cs.data.rows import Rows
from lit_cs.data.table.encoding import TableEncoding
from lit_cs.description import DataDescription
from lit_cs.errors import listed, require
from lit_cs.learners import Examples, Learner
from lit_cs.learners.base import Fitted
from lit_cs.model.blend import with_cycles
from lit_cs.nn.cycles import INPUTS_OF_A_CYCLE
from lit_cs.targets import Target

if TYPE_CHECKING:
    from lit_cs.data.base import WeightedDataModule

# The network's epochs stop growing with the table, and so does a learner's sample.
_MOST_ROWS = 60_000
_LEAST_ROWS = 4000
_MOST_VALUES = 2**24


class Lessons:
    """For each fold and each of the target's `problems`: the rows to learn from, and those that are held out.

    `fold` holds each training row's, in place of the data's own. With validation rows, there is one fold.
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
        splits = data.splits
        weight = target.weights_of_learners(data.train_weight.double(), splits.train.y, data.description)
        self._rows = self._sampled(splits.train, weight, data.seed)
        self._validation = None
        self.folds = 1
        if splits.val:
            column = splits.val.column_weight().double()
            tempered = column * (data.prepared_rows.held_out.weight / column).nan_to_num(0.0) ** data.temper
            weight = target.weights_of_learners(tempered, splits.val.y, data.description)
            self._validation = self._sampled(splits.val, weight, data.seed)
        elif data.cross_fit:
            self._fold = data.cross_fit.fold[self._rows[3]]
            self.folds = data.cross_fit.folds
        else:
            assert fold is not None
            self._fold = fold[self._rows[3]]
            self.folds = int(fold.max()) + 1

    def _sampled(self, rows: Rows, weight: Tensor, seed: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Inputs, targets, weights and row numbers."""
        limit = max(_LEAST_ROWS, min(_MOST_ROWS, _MOST_VALUES // len(self.directions)))
        chosen, factor = balanced_sample(type(self.target), rows.y, weight, limit, seed)
        x = with_cycles(rows.x[chosen].float(), self.target.data)
        x[:, self._of_monotone_dates] = 0
        return x, rows.y[chosen], weight[chosen] * factor, chosen

    def of_fold(self, fold: int) -> list[tuple[Examples, Examples]]:
        if self._validation is not None:
            parts = [self._rows, self._validation]
        else:
            held = self._fold == fold
            parts = [tuple(values[rows] for values in self._rows) for rows in (~held, held)]  # type: ignore[misc]
        train, held_out = (self._examples(*part[:3]) for part in parts)
        return list(zip(train, held_out, strict=True))

    def _examples(self, x: Tensor, y: Tensor, weight: Tensor) -> list[Examples]:
        found = []
        for problem in self.target.problems(y):
            rows = problem.known & (weight > 0)
            own = _as_evidence(weight[rows], problem.y[rows] if problem.kind == "classes" else None)
            found.append(Examples(x[rows], problem.y[rows], own, problem.kind, problem.outputs, self.directions))
        return found

    def refusal(self, learner: Learner) -> str | None:
        return next(filter(None, (learner.refusal(train) for train, _ in self.of_fold(0))), None)

    def fitted(self, learner: Learner, *, shared_out: bool) -> list[list[Fitted]]:
        """If the folds are `shared_out`, all processes call this, and none waits long for another."""
        processes = distributed.world_size() if shared_out else 1
        first = distributed.rank() if shared_out else 0
        with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices=[]):
            own = {fold: self._member(learner, fold) for fold in range(first, self.folds, processes)}
        for others in distributed.gathered(own) if shared_out else ():
            own |= others
        return [own[fold] for fold in range(self.folds)]

    def _member(self, learner: Learner, fold: int) -> list[Fitted]:
        torch.default_generator.manual_seed(fold)
        return [
            {name: values.detach().clone() for name, values in learner.fit(*rows).items()}
            for rows in self.of_fold(fold)
        ]

    @property
    def can_teach(self) -> bool:
        """Whether every fold has rows for every problem, and of each of its classes."""
        return all(
            len(train.y) > 1 and (train.kind != "classes" or len(train.y.unique()) == max(2, train.outputs))
            for fold in range(self.folds)
            for train, _ in self.of_fold(fold)
        )


def _as_evidence(weight: Tensor, classes: Tensor | None) -> Tensor:
    """Scaled so that the rows that limit what can be learned, those of the smallest class, count about 1 each."""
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
        directions[span.start] = direction * target.rising_direction()
    return directions
