"""The host for a LightningModule of the user's."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch import Tensor

from lit_cs.batch import Batch, Scored
from lit_cs.callbacks.host import Host
from lit_cs.callbacks.workarounds import add_missing_steps
from lit_cs.data import WeightedDataModule
from lit_cs.data.requirements import DataRequirements, Serving
from lit_cs.decisions.options import Decisions
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, listed, require, warn
from lit_cs.losses.base import as_loss
from lit_cs.model import TrainedModel
from lit_cs.model.blueprint import Blueprint, instantiated
from lit_cs.model.checkpoints import KEY, own_entry
from lit_cs.model.options import blueprint_config, still_in_force
from lit_cs.targets import Target

TASKS_HAVE_THEIR_OWN = "attaches a CostSensitive of its own: give it the options, such as costs, and leave yours out"

_TRANSFER_HOOKS = ("on_before_batch_transfer", "on_after_batch_transfer")
_FULL_CHECKPOINTS = (
    "under save_weights_only, Lightning leaves out what CostSensitive has learned, such as the calibration: "
    "save whole checkpoints"
)


class OwnModule(Host):
    """The user's module is the network of a `TrainedModel`. Its steps bypass the model, so the loader standardizes.

    Args:
        target: The kind of y, if it was given.
        decisions: The options of `Decisions` that were given.
    """

    def __init__(self, target: type[Target] | None, decisions: dict[str, Any]) -> None:
        self._target = target
        self._decisions = decisions
        self._model: TrainedModel | None = None
        self._restored = False

    @property
    def model(self) -> TrainedModel | None:
        return self._model

    def meet(self, module: LightningModule) -> None:
        if not _is_a_task(module):
            add_missing_steps(module, self._predict_step)

    def set_up(self, module: LightningModule) -> bool:
        require(not _is_a_task(module), f"{type(module).__name__} {TASKS_HAVE_THEIR_OWN}")
        require(is_overridden("forward", module), "CostSensitive scores rows by forward(x), which the module lacks")
        keepers = module.trainer.checkpoint_callbacks
        require(not any(getattr(keeper, "save_weights_only", False) for keeper in keepers), _FULL_CHECKPOINTS)
        self._restored = False
        if getattr(self, "module", None) is not module:
            self.module = module
            self._model = None
            if any(is_overridden(hook, module) for hook in _TRANSFER_HOOKS):
                warn(
                    "the module has a batch hook, which predict and batch norm's statistics do not go through. If it "
                    "changes x outside training too, move that into forward"
                )
        return True

    def requirements(self, of_callback: DataRequirements) -> DataRequirements:
        if self._model is None:
            return replace(of_callback, target=self._target)
        return replace(of_callback, target=type(self._model.target), trained_on=self._model.description)

    def serving(self, of_callback: Serving) -> Serving:
        return replace(of_callback, standardizer=self._model.standardizer if self._model else None)

    def build(self, data: WeightedDataModule) -> None:
        require(
            not data.cross_fit,
            "folds need a copy of the network for each, which CostSensitive cannot make of your module. Hold rows "
            "out with val_fraction, such as val_fraction=0.2, or give your network to a Classifier",
        )
        wanted = self._target or data.target_kind
        require(wanted is data.target_kind, f"this data does not give {wanted.__name__} as its target")
        self._build(wanted, data.description, self._decisions)

    def _build(self, target: type[Target], description: DataDescription, decisions: dict[str, Any]) -> None:
        self.scorer = self._model = Blueprint(target=target, **decisions).build(description, self.module)

    def score(self, batch: Batch) -> Scored:
        assert self._model
        target = self._model.target
        return target.held_out(target.score(self._model.network, batch.x), batch)

    def _predict_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> Any:
        """The predictions for this process's rows."""
        assert self._model
        return self._model.table(self._model.target.score(self._model.network, batch.x), self._model.amounts(batch.x))

    def held_out_losses(self, scores: Tensor, y: Tensor) -> Tensor:
        assert self._model
        target = self._model.target
        loss = as_loss(target.default_loss())
        loss.setup(target.data)
        return target.row_losses(loss, scores, y.double() if y.is_floating_point() else y)

    @property
    def obstacle_to_blend(self) -> str:
        return "the module's batches are standardized already"

    def check_restored(self) -> None:
        if hasattr(self, "module") and (path := self.module.trainer.ckpt_path) and not self._restored:
            raise UserError(f"{path}: {_FULL_CHECKPOINTS}")

    def save(self, checkpoint: dict[str, Any], entry_of_callback: Callable[[], dict[str, Any]]) -> None:
        assert self._model
        options = {"target": type(self._model.target), **vars(self._model.target.decisions)}
        checkpoint[KEY] = entry_of_callback() | {"blueprint": blueprint_config(options, {}, made_by="module")}
        checkpoint["state_dict"] = self.module.state_dict()  # with the statistics that the entry has just renewed

    def load(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        """The options that were given take the place of the checkpoint's, as in `lit_cs.load`."""
        entry = own_entry(checkpoint)
        saved = entry["blueprint"]
        given: dict[str, Any] = self._decisions | ({"target": self._target} if self._target else {})
        lost = [name for name in saved["unsaved"] if name not in given]
        require("target" not in lost, "this model has a target of your own: pass it as target=")
        require(not lost, f"this model was trained with a {listed(lost)} of your own: give it to CostSensitive again")
        options = instantiated(still_in_force(saved["options"], given, entry), ()) | given
        target = options.pop("target")
        self._build(target, DataDescription(**entry["description"]), vars(Decisions(**options)))
        self._restored = True
        return entry


def _is_a_task(module: LightningModule) -> bool:
    """A module of the user's may keep its callback under the same name."""
    return getattr(getattr(module, "cost_sensitive", None), "is_of_a_task", False)
