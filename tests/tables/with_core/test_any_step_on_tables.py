"""Steps, hooks, networks and weightings of the user's give the true numbers."""

from functools import partial

import pytest
import torch
from helpers import Given, trainer
from pytorch_lightning import Callback
from tasks.test_any_step import LINEAR, CallsTheNetwork, DropsOurHooks, MixesInItsStep, mixup
from torch.nn.functional import cross_entropy
from torch.testing import assert_close
from torchvision.transforms import v2

from lit_cs.nn import MLP, TableEnsemble
from lit_cs.tasks import Classifier


class WrapsOurStep(Classifier):
    def training_step(self, batch, batch_idx):
        return super().training_step(mixup(batch), batch_idx)


class WantsTwoPassesToAgree(Classifier):
    def training_step(self, batch, batch_idx):
        first, second = self(batch.x), self(batch.x + 0.1 * torch.randn_like(batch.x))
        return cross_entropy(first, batch.y) + (first - second).square().mean()


class DoublesItsRows(Classifier):
    def forward(self, x):
        return super().forward(torch.cat([x, -x])).unflatten(0, (2, -1))[0]


class MixesAfterTransfer(Classifier):
    def on_after_batch_transfer(self, batch, dataloader_idx):
        return mixup(batch) if self.trainer.training else batch


class MixingData(Given):
    def on_before_batch_transfer(self, batch, dataloader_idx):
        return mixup(batch) if self.trainer.training else batch


class RollsInPlace(Callback):
    def on_train_batch_start(self, trainer, task, batch, batch_idx):
        batch.x.copy_(batch.x.roll(1, 0))
        batch.y.copy_(batch.y.roll(1, 0))


def of_the_whole_batch(scores, y):
    return cross_entropy(scores - scores.mean(0), y).expand(len(y))


COPIED = partial(MLP, hidden_sizes=[8])
SIDE_BY_SIDE = partial(TableEnsemble, hidden_sizes=[4], members=3, embedding_size=0)
WAYS = {
    "own step": {"kind": MixesInItsStep},
    "own step, members side by side": {"kind": MixesInItsStep, "network": SIDE_BY_SIDE},
    "own step, plain batch norm": {"kind": MixesInItsStep, "weighted_batch_norm": False},
    "own step, plain and side by side": {"kind": MixesInItsStep, "network": SIDE_BY_SIDE, "weighted_batch_norm": False},
    "wrapped step": {"kind": WrapsOurStep},
    "the network itself": {"kind": CallsTheNetwork},
    "consistency loss": {"kind": WantsTwoPassesToAgree},
    "own forward": {"kind": DoublesItsRows, "network": LINEAR["network"]},
    "transfer hook": {"kind": MixesAfterTransfer},
    "hooks without super": {"kind": DropsOurHooks},
    "the data's hook": {"data": MixingData},
    "callback": {"callbacks": [RollsInPlace()]},
    "own loss": {"loss": of_the_whole_batch},
    "augmentation": {"augmentation": [v2.MixUp(num_classes=2)]},
}


@pytest.mark.parametrize("way", WAYS)
def test_a_member_is_the_same_whatever_its_own_fold_holds_and_alone_scores_it(way):
    options = {"network": COPIED, "optimizer": partial(torch.optim.SGD, lr=0.05)} | WAYS[way]
    kind, make_data, callbacks = (
        options.pop("kind", Classifier),
        options.pop("data", Given),
        options.pop("callbacks", []),
    )
    served = {"folds": 3, "standardize": False, "batch_size": 16, "augmentation": options.pop("augmentation", None)}
    x, y, scores = torch.randn(90, 4), (torch.arange(90) % 6 == 0).long(), []
    fold = Given(x, y, **served).cross_fit.fold
    for change in (9, 0):
        torch.manual_seed(0)
        data = make_data(x + change * (fold == 0)[:, None], y, **served)
        trainer(max_epochs=2, callbacks=callbacks).fit(task := kind(**options), data)
        scores.append(task.eval().model.network(x).detach())
    assert_close(scores[0][:, 0], scores[1][:, 0], atol=1e-5, rtol=1e-5)
    assert (scores[0][:, 1] - scores[1][:, 1]).abs().max() > 0.01
    out_of_fold = task.model.target.calibrator.as_averaged(scores[1][torch.arange(90), fold])
    assert_close(task.evaluations["val"].rows.scores.float(), out_of_fold, atol=1e-5, rtol=1e-5)
