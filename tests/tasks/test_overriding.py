"""What a subclass of a task or a loss can count on."""

import pytest
import torch
from tasks.test_calibration_rule import LogitAdjusted, scored

from lit_cs import UserError
from lit_cs.losses import BalancedSoftmax
from lit_cs.tasks import Classifier


def test_a_plateau_scheduler_of_your_own_follows_the_metric_that_it_names():
    class Rising(Classifier):
        def on_train_epoch_start(self):
            self.log("rising", float(self.current_epoch))

        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters(), 0.001)
            scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, mode="max", patience=0)
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "rising"}}

    scored(task := Rising())
    (config,) = task.trainer.lr_scheduler_configs
    assert config.scheduler.best == 2 and config.scheduler.optimizer.param_groups[0]["lr"] == 0.001


def test_a_loss_is_row_by_row_only_by_the_word_of_the_class_that_wrote_its_forward():
    renamed = type("Renamed", (BalancedSoftmax,), {})
    in_a_fork = type("InAFork", (BalancedSoftmax,), {"forward": LogitAdjusted.forward, "__module__": "lit_cs.losses"})
    assert renamed.is_row_by_row and not in_a_fork.is_row_by_row


def test_a_loss_that_is_already_averaged_cannot_be_weighted():
    class Averaging(Classifier):
        def training_step(self, batch, batch_idx):
            return self.batch_loss(torch.nn.functional.cross_entropy(self(batch.x), batch.y), batch)

    with pytest.raises(UserError, match="one loss for each row"):
        scored(Averaging())
