"""Classification."""

from typing import Any

from lit_cs.batch import DataDescription
from lit_cs.class_names import class_number
from lit_cs.errors import listed, require, warn
from lit_cs.tasks.base import WeightedTask
from lit_cs.tasks.class_readout import ClassReadout
from lit_cs.tasks.network import NetworkTask
from lit_cs.tasks.threshold import Requirement


class ClassTask(WeightedTask):
    """The options that turn class scores into decisions. None of them changes training.

    Args:
        costs: Costs by true class, then predicted class, such as `{bad: {good: 5}}`. One that is left out is 1,
            or 0 on the diagonal. Predictions then minimise the expected cost.
        required_recall: One class and the recall it must reach, such as `{bad: 0.9}`. Its threshold is tuned on
            the validation rows.
        required_precision: The same, for precision.
        logit_adjustment: Without costs, subtract this multiple of the log prior from the scores.
    """

    readout: ClassReadout

    def __init__(
        self,
        *,
        costs: dict[Any, dict[Any, float]] | None = None,
        required_recall: dict[Any, float] | None = None,
        required_precision: dict[Any, float] | None = None,
        logit_adjustment: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        wanted = (("recall", required_recall), ("precision", required_precision))
        self._required = [(figure, name, level) for figure, levels in wanted for name, level in (levels or {}).items()]
        require(len(self._required) <= 1, "one threshold can meet one required recall or precision, for one class")
        require(
            all(0 < level <= 1 for *_, level in self._required),
            "a required recall or precision is above 0 and at most 1",
        )
        self.costs, self.logit_adjustment = costs, logit_adjustment

    def build_readout(self, data: DataDescription) -> ClassReadout:
        requirement = None
        for figure, name, level in self._required:
            requirement = Requirement(figure, class_number(name, data.class_names, f"model.required_{figure}"), level)
        return ClassReadout(data, self.costs, requirement, self.logit_adjustment)

    def on_fit_start(self) -> None:
        require(not (self.costs and self._required), "give --model.costs or a required recall or precision, not both")
        require(
            not self._required or self.data.splits.val,
            "a threshold is tuned on validation rows: raise --data.val_fraction",
        )
        super().on_fit_start()

    def on_test_end(self) -> None:
        readout, scores = self.readout, self.evaluations["test"].scores
        if absent := [name for name in readout.names if f"recall/{name}" not in scores]:
            warn(f"no test row has the class {listed(absent)}, so it is left out of the averages")
        if (wanted := readout.requirement) and readout.reached < wanted.level - 1e-9:
            warn(
                f"no threshold reaches a {wanted.figure} of {wanted.level} on the validation rows; the best, "
                f"{readout.reached:.3f}, is used"
            )


class Classifier(ClassTask, NetworkTask):
    """A neural classifier, trained on weighted cross-entropy."""
