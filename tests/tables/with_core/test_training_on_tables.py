"""The network tasks, from Python with a stock Trainer."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import probabilities_of, trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from tasks.test_training import LINEAR, SMALL, fitted
from torch import nn

import lit_cs
from lit_cs.data import TableDataModule
from lit_cs.tasks import Classifier, PrototypeClassifier, Regressor
from lit_cs.weighting import DensityRatio, Uniform


def test_the_density_ratio_cuts_a_linear_model_s_error_on_a_curved_target():
    source, target = torch.randn(1000, 1).numpy(), (torch.randn(1000, 1) * 0.5 + 1).numpy()
    table, unlabeled, errors = (
        pd.DataFrame({"x": source[:, 0], "y": source[:, 0] ** 2}),
        pd.DataFrame({"x": target[:, 0]}),
        [],
    )
    for options in ({"weighting": Uniform()}, {"weighting": DensityRatio(), "unlabeled_path": unlabeled}):
        task = fitted(Regressor(**LINEAR), TableDataModule(path=table, target="y", batch_size=1000, **options), 2)
        errors.append(
            np.abs(task.model.predictions(task(torch.tensor(target)))["prediction"].detach().numpy() - target**2).mean()
        )
    assert errors[1] < 0.75 * errors[0]


def test_in_the_validation_loss_alone_a_class_counts_as_the_root_of_its_prior(loans):
    data = TableDataModule(path=loans, target="status", id_column="id", weight_column="amount")
    task = fitted(Classifier(network=SMALL), data)
    (scores,), rows = trainer().validate(task, data, verbose=False), data.splits.val
    logits, roots = task(rows.x).detach(), torch.tensor(data.description.class_priors).sqrt()
    losses = nn.functional.cross_entropy((probabilities_of(task, rows.x) / roots).log(), rows.y, reduction="none")
    weight = rows.weight * (roots / rows.y.bincount(rows.weight))[rows.y]
    assert scores["val/loss"] == pytest.approx(np.average(losses, weights=weight), rel=1e-5)
    wrong = logits.argmax(1) != rows.y
    assert scores["val/argmax_error"] == pytest.approx(np.average(wrong, weights=rows.weight), rel=1e-5)


@pytest.mark.parametrize(
    "make",
    [partial(Classifier, network=SMALL, costs={"bad": {"good": 5}}), PrototypeClassifier],
    ids=["network", "mbb"],
)
def test_lightning_s_own_checkpoint_callback_writes_files_that_stand_alone(make, loans):
    data, keeper = TableDataModule(path=loans, target="status", id_column="id"), ModelCheckpoint("kept")
    task = fitted(make(), data, 2, callbacks=[keeper], enable_checkpointing=True)
    expected = task.model.table(task(data.splits.test.x).detach())
    pd.testing.assert_frame_equal(lit_cs.load(keeper.best_model_path).predict(data.splits.test.x), expected)
    assert lit_cs.load(keeper.best_model_path).predict(loans)["id"].equals(loans["id"])
