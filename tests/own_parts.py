"""What a PyTorch user would write, for tests that name it by class_path."""

import math

import torch
from torch import nn

from lit_cs.losses import Focal
from lit_cs.model import Calibrator, DecisionRule
from lit_cs.tasks import Classifier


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
