"""What a PyTorch user would write, for tests that name it by class_path."""

import math

import torch
from pytorch_lightning import LightningModule
from torch import nn

from lit_cs import UserError
from lit_cs.losses import Focal
from lit_cs.model import Calibrator, DecisionRule
from lit_cs.targets import Target
from lit_cs.tasks import Classifier, NetworkTask


def make_network(shape, outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), outputs))


class Network(nn.Sequential):
    def __init__(self, shape, outputs, width=4):
        super().__init__(nn.Flatten(), nn.Linear(math.prod(shape), width), nn.Linear(width, outputs))


def hinge(scores, y):
    return nn.functional.multi_margin_loss(scores, y, reduction="none")


class OwnSteps(Classifier):
    def training_step(self, batch, batch_idx):
        loss = (nn.functional.cross_entropy(self(batch.x), batch.y, reduction="none") * batch.weight).mean()
        self.log("train/own", loss, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val/own", (self(batch.x).argmax(1) == batch.y).float().mean())

    def test_step(self, batch, batch_idx):
        self.log("own_rows", float(len(batch.y)))


class AlwaysFocal(Classifier):
    def __init__(self, gamma: float = 1.0, **options):
        super().__init__(loss=Focal(gamma=gamma), **options)


class Prior(Calibrator):
    def fit(self, rows):
        self.learned = {"shares": rows.y.bincount() / len(rows.y)}

    def __call__(self, scores):
        return self.learned["shares"].to(scores).log().expand_as(scores)


class Above(DecisionRule):
    def __init__(self, level: float = 0.5):
        self.level = level

    def __call__(self, log_probabilities, expected_costs):
        return torch.where(log_probabilities[:, 0].exp() > self.level, 0, 1)


class OwnModule(LightningModule):
    """One logit, with no validation or test step, and a step that does not go through `forward`."""

    def __init__(self, inputs=6):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(inputs, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 1))

    def forward(self, x):
        return self.net(x)[:, 0]

    def training_step(self, batch, batch_idx):
        logit = self.net(batch.x)[:, 0]
        return nn.functional.binary_cross_entropy_with_logits(logit, batch.y.to(logit), batch.weight)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.02)


class Counts(Target):
    """A count for each row. The score is the log of its Poisson mean."""

    @classmethod
    def check(cls, y, names):
        super().check(y, names)
        if (y < 0).any():
            raise UserError("a count cannot be negative")

    @classmethod
    def summarize(cls, y, weight):
        return {"mean": float(weight @ y[:, 0] / weight.sum())}

    @classmethod
    def default_loss(cls):
        return nn.PoissonNLLLoss()

    def fit_calibrator(self, rows, weighted, losses):
        self.learned = {"factor": float(rows.weight @ rows.y[:, 0].double() / (rows.weight @ rows.scores[:, 0].exp()))}

    def predictions(self, scores, amounts=None):
        mean = scores.exp() * self.learned.get("factor", 1.0)
        return {"prediction": mean, "lift": mean / self.data.summary["mean"]}

    def figures(self, rows):
        error = (self.predictions(rows.scores)["prediction"] - rows.y).abs()[:, 0]
        return {"mae": float(rows.weight @ error / rows.weight.sum())}


class Counter(NetworkTask):
    target_kind = Counts
