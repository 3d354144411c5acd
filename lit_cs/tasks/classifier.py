"""Classification by a neural network."""

from lit_cs.losses import CrossEntropy
from lit_cs.tasks.classes import ClassTask
from lit_cs.tasks.network import NetworkTask
from lit_cs.tasks.own_code import overrides, transforms_batches


class Classifier(ClassTask, NetworkTask):
    """A neural classifier. Its network gives one logit for each class or, for two classes, class 1's alone."""

    @property
    def scores_are_log_odds(self) -> bool:
        plain_loss = type(self.loss) is CrossEntropy and not self.loss.label_smoothing
        own_step = overrides(self, NetworkTask, ["training_step", "row_losses"]) or transforms_batches(
            self, NetworkTask
        )
        return plain_loss and not own_step and not self.model.description.wants_calibration
