"""Which rows train, validate and test, and the training rows' folds.

A new run draws them. A resumed run has stored them. Under `init_from`, a row that the earlier model knows keeps its
place, so that no network scores a row that it has learned from.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lit_cs._util.stats import derived_seed
from lit_cs.cross_fit import NO_FOLD
from lit_cs.data import splitting
from lit_cs.data.grouping import parts_a_group
from lit_cs.data.requirements import DataRequirements
from lit_cs.data.rows import Rows
from lit_cs.data.seen import TEST, UNKNOWN, VAL, digests_of, places_of
from lit_cs.data.splitting import Parts
from lit_cs.errors import require
from lit_cs.targets import Target

ROWS_ARE_NEW = "If that model has seen none of these rows, give --model.rows_are_new true"


class Division:
    """Of one load of the data. `seed` draws all that is not decided already."""

    def __init__(self, requirements: DataRequirements, seed: int) -> None:
        self.requirements = requirements
        self.seed = seed
        self._asked = ""
        self._parts: Parts | None = None

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(derived_seed(self.seed, "split"))

    def split(self, rows: Rows, target: type[Target], val_fraction: float, test_fraction: float) -> Parts:
        """In the order of `rows.time` if there is one; else at random, stratified and by whole groups."""

        def draw() -> Parts:
            if rows.time is not None:
                stands_for = None if rows.stands_for is None else rows.stands_for.numpy()
                return splitting.time_ordered(rows.time.numpy(), val_fraction, test_fraction, stands_for)
            if self.requirements.seen_before:
                return self._around_known_rows(rows, target, val_fraction, test_fraction)
            return splitting.random_parts(target.strata(rows.y), rows.group, val_fraction, test_fraction, self.rng())

        times = None if rows.time is None else hashlib.sha256(rows.time.numpy().tobytes()).hexdigest()
        groups = rows.group if rows.time is None else None
        return self.stored_or([len(rows), float(val_fraction), float(test_fraction), times], draw, groups)

    def stored_or(self, options: list[Any], draw: Callable[[], Parts], groups: Tensor | None = None) -> Parts:
        """The stored parts, if they were drawn by the same `options` and keep these groups whole; or else new ones."""
        self._asked = repr(options)
        stored = self._stored()
        parts = Parts(*(stored[name].long().cpu().numpy() for name in Parts._fields)) if stored else None
        if parts is None or (groups is not None and parts_a_group(groups, splitting.part_of_each_row(parts))):
            parts = draw()
        self._parts = parts
        return parts

    def folds(self, train: Rows, target: type[Target], folds: int) -> Tensor:
        """Each training row's fold, or NO_FOLD."""
        stored = self._stored()
        if stored and stored["folds"] == folds and len(stored["fold"]) == len(train):
            fold = stored["fold"].long().cpu()
            if train.time is not None or not parts_a_group(train.group, fold.numpy()):
                return fold
        fold = train.cross_fit(target, folds, derived_seed(self.seed, "folds")).fold
        if not self.requirements.seen_before:
            return fold
        place = self._places(train, learned_only=True)
        earlier = self.requirements.starts_from
        if earlier and earlier.folds != folds:
            place = place.masked_fill(place != UNKNOWN, NO_FOLD)
        return place.where(place != UNKNOWN, fold)

    def record(self, fold: Tensor | None, folds: int) -> dict[str, Any]:
        """What a checkpoint stores."""
        parts = self._parts._asdict() if self._parts else {}
        return {
            "asked": self._asked,
            **{name: torch.from_numpy(part).int() for name, part in parts.items()},
            "folds": 0 if fold is None else folds,
            "fold": None if fold is None else fold.char(),
        }

    def _stored(self) -> dict[str, Any] | None:
        trained = self.requirements.trained_on
        if trained and trained.split and (trained.split_seed, trained.split["asked"]) == (self.seed, self._asked):
            return trained.split
        return None

    def _around_known_rows(self, rows: Rows, target: type[Target], val_fraction: float, test_fraction: float) -> Parts:
        """Rows that were learned from train, held-out ones stay where they were, and the others are drawn."""
        place = self._places(rows).numpy()
        part = np.select(
            [place >= NO_FOLD, (place == VAL) & (val_fraction > 0), (place == TEST) & (test_fraction > 0)],
            [0, 1, 2],
            -1,
        )
        strata = target.strata(rows.y)
        groups = None if rows.group is None else rows.group.numpy()
        usual = splitting.random_parts(strata, groups, val_fraction, test_fraction, self.rng())
        is_free = part < 0
        if (splitting.part_of_each_row(usual) == part)[~is_free].all():  # as for the same rows
            return usual
        if is_free.any():
            free_groups = None if groups is None else pd.factorize(groups[is_free])[0]
            drawn = splitting.random_parts(strata[is_free], free_groups, val_fraction, test_fraction, self.rng())
            part[is_free] = splitting.part_of_each_row(drawn)
        parts = splitting.parts_from(part)
        require(
            len(parts.val) or not val_fraction,
            "init_from: that model has learned from all rows that could validate. Add rows that it has never seen, or "
            f"hold rows out as it did. {ROWS_ARE_NEW}",
        )
        return parts

    def _places(self, rows: Rows, *, learned_only: bool = False) -> Tensor:
        """Where each row's group lay. One that lay in several places has been learned from by every member."""
        seen = self.requirements.seen_before
        earlier = self.requirements.starts_from
        assert seen and earlier
        place = places_of(seen, digests_of(rows, earlier), learned_only=learned_only)
        if rows.group is None or rows.time is not None:
            return place
        groups = rows.group.numpy()
        highest = pd.Series(place.numpy()).groupby(groups).transform("max").to_numpy()
        lowest_fold = pd.Series(place.numpy()).where(place.numpy() >= NO_FOLD).groupby(groups).transform("min")
        return torch.from_numpy(np.where(lowest_fold < highest, NO_FOLD, highest))
