"""Cross-fitting: the training rows' folds, and who may learn from and score which rows.

The model has one member for each fold, or several. Member k never learns from fold k, and alone scores it, so every
training row gets an out-of-fold score. New rows get the mean of all members.

There are two ways to keep a member from its fold. The stock step takes rows of all folds in one batch, and gives each
row the weight 0 for its own member. Any other step may mix a batch's rows or ignore their weights, so its batches are
each drawn from one fold, whose member sits that step out. Such a step may also tie scores together, as a consistency
loss does, and members would then teach each other their folds. So it gets the scores of one member, in turn.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from lit_cs._util.per_device import PerDevice
from lit_cs._util.strata import group_strata
from lit_cs.batch import PADDING
from lit_cs.errors import require, warn
from lit_cs.nn.conversion import sample_weights, weighted_layers
from lit_cs.nn.copies import Copies
from lit_cs.nn.members import Members

NO_FOLD = -1
"""Of a row that every member learns from, and none scores."""


class CrossFit:
    """`fold` holds each training row's number, from 0 to `folds` - 1."""

    def __init__(self, fold: Tensor, folds: int) -> None:
        self.fold = fold
        self.folds = folds
        self._fold_on_device = PerDevice(fold)

    @classmethod
    def draw(
        cls, folds: int, seed: int, *, strata: np.ndarray, counts: np.ndarray, groups: np.ndarray, keep_strata: bool
    ) -> Self:
        """Stratified folds of whole groups. Rows whose weight is 0 are false in `counts`."""
        weightless = np.bincount(groups, counts) == 0
        shuffled = np.random.default_rng(seed).permutation(len(weightless))
        keys = (group_strata(strata, groups) + weightless * len(strata))[shuffled]
        fold_of_group = np.empty_like(shuffled)
        fold_of_group[shuffled[np.argsort(keys, kind="stable")]] = np.arange(len(shuffled)) % folds
        return cls._of_groups(folds, fold_of_group, groups, strata, counts, keep_strata)

    @classmethod
    def in_blocks(
        cls, folds: int, times: np.ndarray, *, strata: np.ndarray, counts: np.ndarray, keep_strata: bool
    ) -> Self:
        """Consecutive spans of time, with about as many rows in each. Rows of one time stay together."""
        moments = np.unique(times, return_inverse=True)[1]
        rows = np.bincount(moments)
        fold_of_moment = ((rows.cumsum() - rows / 2) * folds // len(times)).astype(int)
        return cls._of_groups(folds, fold_of_moment, moments, strata, counts, keep_strata)

    @classmethod
    def _of_groups(
        cls,
        folds: int,
        fold_of_group: np.ndarray,
        groups: np.ndarray,
        strata: np.ndarray,
        counts: np.ndarray,
        keep_strata: bool,
    ) -> Self:
        """With `keep_strata`, every member must see every stratum, so one that lies in a single fold is in none."""
        pairs = np.unique((strata * folds + fold_of_group[groups])[counts])
        if keep_strata or len(set(pairs % folds)) == 1:
            in_one_fold = np.flatnonzero(np.bincount(pairs // folds) == 1)
            fold_of_group[groups[np.isin(strata, in_one_fold) & counts]] = NO_FOLD
        return cls(torch.from_numpy(fold_of_group[groups]).long(), folds)

    def held_out(self, index: Tensor) -> Tensor:
        """(rows, folds): whether each of these training rows lies in each fold."""
        return self._fold_on_device.on(index.device)[index, None] == torch.arange(self.folds, device=index.device)

    def weights(self, weight: Tensor, index: Tensor) -> Tensor:
        """(rows, folds): what these training rows weigh for each fold's member."""
        return weight[:, None] * ~self.held_out(index.to(weight.device))

    def one_fold_batches(self, index: Tensor, size: int) -> list[Tensor]:
        """Positions in `index`, cut into batches of at most `size` rows of one fold. The folds take turns."""
        fold = self.fold[index]
        in_none = fold == NO_FOLD
        fold[in_none] = torch.arange(int(in_none.sum())) % self.folds
        placed = []
        for number in fold.unique():
            positions = (fold == number).nonzero()[:, 0]
            batches = positions.tensor_split(math.ceil(len(positions) / size))
            placed += [((turn + 0.5) / len(batches), batch) for turn, batch in enumerate(batches)]
        return [batch for _, batch in sorted(placed, key=lambda pair: pair[0])]

    @contextmanager
    def learning(
        self, network: nn.Module, members: Members, weight: Tensor, index: Tensor, *, one_fold: bool, step: int
    ) -> Iterator[None]:
        """Inside the block, no member of `network` learns from its own fold's rows among these."""
        if not one_fold:
            with sample_weights(network, self.weights(weight, index)), members.counting(~self.held_out(index)):
                yield
            return
        resting = self._fold_of(index)
        others = [(resting + ahead) % self.folds for ahead in range(1, self.folds)]
        turn = step // self.folds % len(others)  # the folds' batches take turns too, so this moves once a round
        others = others[turn:] + others[:turn]
        # It still runs, since DDP wants a gradient for every parameter, but its scores and statistics are dropped.
        kept = [(buffer, buffer.clone()) for buffer in self._buffers_of(network, resting)]
        members.most_rows = 0
        try:
            with sample_weights(network, weight), members.only(torch.tensor(others, device=index.device)):
                yield
        finally:
            for buffer, before in kept:
                buffer.copy_(before)
        if members.most_rows > len(index):
            warn(
                "a step gave the network more rows than its batch has. If they come from outside the batch, such as "
                "an earlier one, a member may learn from its own fold, and out-of-fold scores are too good"
            )

    @contextmanager
    def scoring(self, members: Members, index: Tensor, *, one_fold: bool) -> Iterator[None]:
        """Inside the block, these training rows get their out-of-fold scores."""
        if one_fold:
            choice = members.only(torch.tensor([self._fold_of(index)], device=index.device))
        else:
            choice = members.counting(self.held_out(index))
        with choice:
            yield

    def _fold_of(self, index: Tensor) -> int:
        index = index.cpu()
        found = set(self.fold[index[index != PADDING]].tolist()) - {NO_FOLD}
        require(
            len(found) <= 1,
            "under cross-fitting, a step of your own needs batches of one fold: use the DataModule's own loaders, "
            "and leave batch.index as it is",
        )
        return found.pop() if found else 0

    def _buffers_of(self, network: nn.Module, fold: int) -> list[Tensor]:
        if isinstance(network, Copies):
            return list(network[fold].buffers())
        # Members that run side by side each have an equal run of a layer's channels.
        layers = [layer for layer in weighted_layers(network) if layer.training and layer.track_running_stats]
        statistics = [layer.get_buffer(name) for layer in layers for name in ("running_mean", "running_var")]
        return [values.view(self.folds, -1)[fold] for values in statistics if len(values) % self.folds == 0]
