"""The model inside an estimator that format 2's release pickled."""

from typing import Any

from lit_cs import batch
from lit_cs.decisions.options import Decisions
from lit_cs.description import DataDescription
from lit_cs.migrations.entries import migrated_description
from lit_cs.model import trained_model
from lit_cs.nn.members import Members
from lit_cs.targets import Classes, Numbers, Target

# A pickle names the model's class, which imports this module, before it looks for its description's here.
batch.DataDescription = DataDescription  # type: ignore[attr-defined]


class TrainedModel(trained_model.TrainedModel):
    """Turns into today's class as it is unpickled."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        description = DataDescription(**migrated_description(vars(state.pop("description"))))
        calibrator, rule, costs, priors = (state.pop(name) for name in ("calibrator", "rule", "costs", "priors"))
        target: Target = (Classes if rule else Numbers)(description, Decisions())
        for stage in filter(None, (calibrator, rule)):
            stage.data = description
        vars(target).update(calibrator=calibrator, rule=rule, costs=costs, priors=priors)
        vars(target).update(_prior_shift=state.pop("_prior_shift"))
        del state["names"]
        super().__setstate__(state | {"target": target, "blend": None, "members": Members(description.folds)})
        self.__class__ = trained_model.TrainedModel  # type: ignore[assignment]
