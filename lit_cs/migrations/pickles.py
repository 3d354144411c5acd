"""A model that an estimator of format 2 or 3 pickled as objects."""

from dataclasses import replace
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


def bring_up_to_date(model: trained_model.TrainedModel) -> None:
    """Give the target today's costs and description, and whatever else it had no attribute for."""
    target = model.target
    stored = vars(target.costs) if target.costs else {}
    if "layout" in stored:
        return
    columns = list(stored.get("columns", ()))
    description = replace(DataDescription(**migrated_description(vars(target.data))), odd_names=columns)
    costs = None
    if stored.get("given"):
        names = description.class_names
        matrix = stored["fixed"].tolist()
        for true, answer, column in stored["_cells"]:
            matrix[true][answer] = columns[column]
        costs = {name: dict(zip(names, row, strict=True)) for name, row in zip(names, matrix, strict=True)}
    fresh = type(target)(description, replace(target.decisions, costs=costs))
    renewed = {name: getattr(fresh, name) for name in ("data", "decisions", "costs")}
    vars(target).update(vars(fresh) | vars(target) | renewed)
