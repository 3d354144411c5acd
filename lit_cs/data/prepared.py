"""All that is learned from the loaded splits: weights, folds, the standardizer, and their description."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from lit_cs.cross_fit import CrossFit
from lit_cs.data.division import ROWS_ARE_NEW, Division
from lit_cs.data.held_out import HeldOut
from lit_cs.data.mixing import mixes_rows
from lit_cs.data.requirements import DataRequirements
from lit_cs.data.rows import LazyInputs, Rows, Splits
from lit_cs.data.seen import Seen, seen_in
from lit_cs.data.self_served import SelfServed
from lit_cs.data.standardizing import fit_standardizer
from lit_cs.data.weights import RowWeights
from lit_cs.decisions.amounts import revealing
from lit_cs.decisions.formulas import odd_names_among
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, listed, note, require, warn
from lit_cs.nn import Standardizer
from lit_cs.nn.ranks import IDENTITY
from lit_cs.targets import Classes, Numbers, Target
from lit_cs.weighting import Uniform, Weighting

_SCALING_OPTIONS = (
    "standardize",
    "weighted_standardization",
    "min_std",
    "standardize_per_channel",
    "channel_axis",
    "ranks",
)


class Options(Protocol):
    """What is read of the DataModule, which explains each."""

    requirements: DataRequirements
    division: Division
    seed: int
    weighting: Weighting | None
    temper: float
    weights_from_epoch: int
    folds: int
    standardize: bool
    weighted_standardization: bool
    min_std: float
    standardize_per_channel: bool
    channel_axis: int | None
    ranks: bool
    augmentation: list[nn.Module]
    num_workers: int

    @property
    def may_fold(self) -> bool: ...

    def cycles_of_dates(self) -> dict[str, Tensor]: ...


class Prepared:
    """Each part is computed when it is first asked for, by the module's options and its needs at loading."""

    def __init__(self, module: Options, splits: Splits) -> None:
        self.module = module
        self.requirements = module.requirements
        self.splits = splits
        self.division = module.division
        self.target = _target_of(splits, self.requirements.target)
        for rows in filter(None, (splits.train, splits.val, splits.test)):
            self.target.check(rows.y, splits.names)
        policy = self.requirements.decisions.policy_column(splits.class_names)
        amounts = {name: values for name, values in splits.train.amounts.items() if name != policy}
        if not splits.encoding and (found := revealing(amounts, self.target.outcome_masks(splits.train.y))):
            self.splits = replace(splits, known_later=sorted({*splits.known_later, *found}))

    @property
    def learns_spread(self) -> bool:
        return self.requirements.learns_spread and bool(self.splits.target_names)

    def is_fitted_for(self, requirements: DataRequirements) -> bool:
        has_same_weights = self.learns_spread == (requirements.learns_spread and bool(self.splits.target_names))
        return has_same_weights and requirements.ranks == self.requirements.ranks

    @cached_property
    def cross_fit(self) -> CrossFit | None:
        if not self.module.may_fold or self.splits.val:
            return None
        fold = self.division.folds(self.splits.train, self.target, self.module.folds)
        require(
            fold.max() >= 0 or not self.requirements.seen_before,
            "init_from: that model has learned from all these rows, and had other folds or none, so no row can be "
            f"scored out of fold. Give its --data.folds, or add rows that it has never seen. {ROWS_ARE_NEW}",
        )
        if fold.max() < 0:
            warn("the training rows are too few, or of too few groups or times, to form folds, so none are held out")
            return None
        return CrossFit(fold, self.module.folds)

    @cached_property
    def weights(self) -> RowWeights:
        module = self.module
        weighting = module.weighting or self.target.default_weighting()
        if self.learns_spread and weighting.favours_rare_values:
            note("With costs or a coverage, rare values weigh no more than others")
            weighting = Uniform()
        weighting, temper = self.target.weighting_of_rows(weighting, module.temper)
        if not self.requirements.trained_on:
            weighting.check_suits(self.splits.train.y, self.splits.names)
        return RowWeights(self.splits, weighting, temper, module.weights_from_epoch, self.splits.train.counts())

    @cached_property
    def held_out(self) -> HeldOut:
        return HeldOut(self.splits, self.target, self.cross_fit, self.weights.validation(), self.module.seed)

    @cached_property
    def fingerprint(self) -> str:
        return self.splits.fingerprint(self._fold)

    @cached_property
    def seen(self) -> Seen:
        return seen_in(self.splits, self._fold, self.description)

    @property
    def _fold(self) -> Tensor | None:
        return self.cross_fit.fold if self.cross_fit else None

    @property
    def _scaling(self) -> dict[str, Any]:
        return {name: getattr(self.module, name) for name in _SCALING_OPTIONS}

    @cached_property
    def description(self) -> DataDescription:
        return self.describe()

    def describe(self) -> DataDescription:
        module = self.module
        inputs = self._about_inputs()
        about_y = self.target.describe(self.splits.names, self.weights)
        basis = self.requirements.basis
        if basis and basis.description.names == self.splits.names:
            about_y |= {name: getattr(basis.description, name) for name in self.target.kept_by_init_from}
        wants_calibration = (
            about_y.pop("wants_calibration", False)
            or module.folds
            or module.weights_from_epoch
            or basis
            or any(map(mixes_rows, module.augmentation))
        )
        return DataDescription(
            **inputs,
            encoding=self.splits.encoding,
            derived_inputs=list(self.splits.derived_inputs),
            profile=self.splits.profile,
            white=self.splits.white,
            ground=self.splits.ground,
            scaling=self._scaling,
            seed=module.seed,
            split_seed=self.division.seed,
            split=self.division.record(self._fold, module.folds),
            fingerprint=self.fingerprint,
            origin=self.requirements.origin,
            figures=self.weights.figures(),
            folds=self.cross_fit.folds if self.cross_fit else 0,
            temper=module.temper,
            weights_from_epoch=module.weights_from_epoch,
            wants_calibration=bool(wants_calibration),
            odd_names=odd_names_among([*self.splits.columns, *self.splits.train.amounts]),
            known_later=list(self.splits.known_later),
            policy_column=self.requirements.decisions.policy_column(self.splits.class_names),
            learns_spread=self.learns_spread,
            **about_y,
        )

    def check_same_rows(self, trained: DataDescription) -> None:
        require(
            trained.fingerprint == self.fingerprint,
            "the training data has changed since this model was trained: its rows, the split, the folds or the seed "
            "differ. Restore them, or start a new run, from this model with init_from. To score other rows, give "
            "--data.test_path or a DataLoader",
        )

    def check_same_weights(self, trained: DataDescription) -> None:
        """A model's probabilities undo the weights that it was built for."""
        now = self.description
        require(
            np.allclose(trained.class_weights, now.class_weights, rtol=1e-4)
            and (trained.temper, trained.weights_from_epoch) == (now.temper, now.weights_from_epoch),
            "this model was trained with other weights, and its probabilities would be wrong: start a new run, from "
            "this model with init_from. For two stages in one run, give --data.weights_from_epoch",
        )

    def check_same_scaling(self, trained: DataDescription) -> None:
        changed = [f"data.{name}" for name, value in (trained.scaling or {}).items() if value != self._scaling[name]]
        require(
            not changed, f"this model keeps the scaling of its inputs, so another {listed(changed)} takes a new run"
        )

    @property
    def measured_rows(self) -> Rows:
        """Those that the inputs' shape and statistics are taken from."""
        return self.splits.train

    def measured_weights(self, *, weighted: bool) -> Tensor:
        return self.weights.train if weighted else self.weights.counts.float()

    def _about_inputs(self) -> dict[str, Any]:
        x = self.measured_rows.x
        first = x[torch.tensor([0])]
        found: dict[str, Any] = {"collated": isinstance(x, LazyInputs) and x.collated}
        if isinstance(x, SelfServed):
            found |= x.describe()
            found["standardizer"] = self._standardizer(found["input_shape"])
        elif isinstance(first, Tensor):
            dtype = x.dtype if isinstance(x, Tensor) else x.given_dtype
            found["inputs"] = "integers" if dtype in (torch.int32, torch.int64) else "numbers"
            found["input_shape"] = list(first.shape[1:])
            found["resize_size"] = None if isinstance(x, Tensor) else x.resize_size
            found["standardizer"] = self._standardizer(found["input_shape"])
        else:
            require(not self.module.ranks, "--data.ranks is for rows of numbers, not for a dict or tuple")
            found["inputs"] = "parts"
            found["input_shape"] = []
            found["part_shapes"] = _shapes_of(first)
            found["standardizer"] = dict(IDENTITY)
        return found

    def _standardizer(self, shape: list[int]) -> dict[str, Tensor]:
        module = self.module
        if basis := self.requirements.basis:
            earlier = basis.description
            scale = earlier.standardizer["scale"].shape
            broadcasts = all(size in (1, own) for size, own in zip(scale[::-1], shape[::-1], strict=False))
            require(
                broadcasts and len(shape) == len(earlier.input_shape),
                f"init_from: that model took rows of shape {tuple(earlier.input_shape)}, and these have {tuple(shape)}",
            )
            return earlier.standardizer
        unfitted = None
        if module.standardize:
            per_channel = module.standardize_per_channel or module.channel_axis is not None
            unfitted = Standardizer(
                min_std=module.min_std, per_channel=per_channel, channel_axis=module.channel_axis or 0
            )
        train = self.measured_rows
        if unfitted and isinstance(train.x, SelfServed):
            weighting = self.weights.weighting if module.weighted_standardization else None
            return dict(train.x.fit_standardizer(unfitted, train, weighting).state_dict())
        weight = self.measured_weights(weighted=module.weighted_standardization)
        ranks = module.ranks if self.requirements.ranks is None else self.requirements.ranks
        state = dict(
            fit_standardizer(unfitted, train.x, weight, ranks=ranks, num_workers=module.num_workers).state_dict()
        )
        # Prototypes, which ask for ranks themselves, are read in the table's own columns.
        if "ranked" in state and self.requirements.ranks is None:
            state |= module.cycles_of_dates()
        return state


def _target_of(splits: Splits, wanted: type[Target] | None) -> type[Target]:
    if splits.target:
        if wanted and wanted.one_score_a_row != splits.target.one_score_a_row:
            raise UserError(f"this data's target is {splits.target.__name__}, but the model's is {wanted.__name__}")
        return splits.target
    numeric = bool(splits.target_names)
    if wanted and wanted.numeric == numeric:
        return wanted
    return Numbers if numeric else Classes


def _shapes_of(first: Any) -> Any:
    """A named tuple becomes a plain one, which a checkpoint can hold."""
    if isinstance(first, Tensor):
        return list(first.shape[1:])
    if isinstance(first, dict):
        return {key: _shapes_of(part) for key, part in first.items()}
    return tuple(map(_shapes_of, first))
