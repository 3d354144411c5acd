"""A LightningModule of the user's, with what `CostSensitive` otherwise gets from a task."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch import Tensor, nn

from lit_cs.batch import Batch, Scored
from lit_cs.callbacks.averaging import MovingAverage
from lit_cs.decisions.options import Decisions
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, listed, require, warn
from lit_cs.losses.base import as_loss
from lit_cs.model import TrainedModel
from lit_cs.model.blueprint import Blueprint, instantiated
from lit_cs.model.checkpoints import KEY, own_entry
from lit_cs.model.options import blueprint_config
from lit_cs.targets import Target

if TYPE_CHECKING:
    from lit_cs.callbacks.cost_sensitive import CostSensitive

_TRANSFER_HOOKS = ("on_before_batch_transfer", "on_after_batch_transfer")
_FULL_CHECKPOINTS = (
    "under save_weights_only, Lightning leaves out what CostSensitive has learned, such as the calibration: "
    "save whole checkpoints"
)


class OwnModule(nn.Module):
    """The user's module is the network of a `TrainedModel`. Its steps bypass the model, so the loader standardizes."""

    needs_calibrator = True  # nothing is known of the user's loss
    obstacle_to_blend = None
    model: TrainedModel
    module: LightningModule

    def __init__(self, callback: "CostSensitive") -> None:
        super().__init__()
        self.callback = callback
        self.description: DataDescription | None = None
        self._restored = False

    @property
    def trainer(self) -> Trainer:
        require(hasattr(self, "module"), "this model is not trained: give the callback to a Trainer, and fit")
        return self.module.trainer

    def attach(self, module: LightningModule) -> None:
        """At the start of each call of the Trainer."""
        require(not hasattr(module, "cost_sensitive"), f"{type(module).__name__} {TASKS_HAVE_THEIR_OWN}")
        require(is_overridden("forward", module), "CostSensitive scores rows by forward(x), which the module lacks")
        if getattr(self, "module", None) is not module:
            self._take(module)
        self._restored = False
        callback = self.callback
        keepers = self.trainer.checkpoint_callbacks
        require(not any(getattr(keeper, "save_weights_only", False) for keeper in keepers), _FULL_CHECKPOINTS)
        self._tell_needs()
        if self.description is None and self.trainer.state.fn == "fit":
            require(
                not callback.data.cross_fit,
                "folds need a copy of the network for each, which CostSensitive cannot make of your module. Hold rows "
                "out with val_fraction, such as val_fraction=0.2, or give your network to a Classifier",
            )
            wanted = callback.target or callback.data.target_kind
            require(wanted is callback.data.target_kind, f"this data does not give {wanted.__name__} as its target")
            self._build(wanted, callback.data.description)

    def _take(self, module: LightningModule) -> None:
        self.module = module
        self.description = None
        callback = self.callback
        callback.trained = False
        callback.seen = None
        callback.evaluations = {}
        callback.average = MovingAverage(callback.average.decay)
        if any(is_overridden(hook, module) for hook in _TRANSFER_HOOKS):
            warn(
                "the module has a batch hook, which predict and batch norm's statistics do not go through. If it "
                "changes x outside training too, move that into forward"
            )

    def add_missing_steps(self, module: LightningModule) -> None:
        """Without a step, Lightning would skip the loop in which held-out rows are scored."""
        if hasattr(module, "cost_sensitive"):
            return
        for step in ("validation_step", "test_step"):
            if not is_overridden(step, module):
                setattr(module, step, _no_step)
        if not is_overridden("predict_step", module) or isinstance(module.predict_step, partial):
            module.predict_step = partial(_predict_step, self)  # type: ignore[method-assign]

    def _build(self, target: type[Target], description: DataDescription) -> None:
        self.model = Blueprint(target=target, **vars(self.callback.decisions)).build(description, self.module)
        self.description = description
        self._tell_needs()

    def _tell_needs(self) -> None:
        needs = self.callback.needs
        if self.description:
            needs = replace(needs, target=type(self.model.target), standardizer=self.model.standardizer)
        self.callback.data.serve(needs)

    def check_fit(self) -> None:
        self.check_restored()

    def check_restored(self) -> None:
        if self.trainer.ckpt_path and not self._restored:
            raise UserError(f"{self.trainer.ckpt_path}: {_FULL_CHECKPOINTS}")

    def forward(self, x: Any) -> Tensor:
        return self.model(x)

    def score(self, batch: Batch) -> Scored:
        target = self.model.target
        return target.held_out(target.score(self.model.network, batch.x), batch)

    def held_out_losses(self, scores: Tensor, y: Tensor) -> Tensor:
        target = self.model.target
        loss = as_loss(target.default_loss())
        loss.setup(target.data)
        return target.row_losses(loss, scores, y.double() if y.is_floating_point() else y)

    def save(self, checkpoint: dict[str, Any]) -> None:
        options = {"target": type(self.model.target), **vars(self.callback.decisions)}
        checkpoint[KEY] = self.callback.entry() | {"blueprint": blueprint_config(options, {}, made_by="module")}
        checkpoint["state_dict"] = self.module.state_dict()  # with the statistics that `entry` has just renewed

    def load(self, checkpoint: dict[str, Any]) -> None:
        entry = own_entry(checkpoint)
        saved = entry["blueprint"]["options"]
        require(self.callback.target or "target" in saved, "this model has a target of your own: pass it as target=")
        target = self.callback.target or instantiated({"target": saved["target"]}, ())["target"]
        if self.callback.decisions == Decisions():  # none are given, so the checkpoint's hold
            own = [name for name in entry["blueprint"]["unsaved"] if name != "target"]
            require(not own, f"this model was trained with a {listed(own)} of your own: give it to CostSensitive again")
            options = {name: value for name, value in saved.items() if name != "target"}
            self.callback.decisions = Decisions(**instantiated(options, ()))
        self._build(target, DataDescription(**entry["description"]))
        self.callback.restore(entry)
        self._restored = True


TASKS_HAVE_THEIR_OWN = "attaches a CostSensitive of its own: give it the options, such as costs, and leave yours out"


def _predict_step(task: OwnModule, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> Any:
    """The predictions for this process's rows."""
    return task.model.table(task.model.target.score(task.model.network, batch.x))


def _no_step(*args: Any, **kwargs: Any) -> None:
    pass
