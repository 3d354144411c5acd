"""A short run of each task and learner, for the tests that repeat them on other devices. Add yours here."""

from pathlib import Path

import numpy as np
import torch
from helpers import (
    CLASSIFIER,
    FROZEN,
    LABELS,
    MASKS,
    NO_ANALYSIS,
    PROTOTYPES,
    QUIET,
    REGRESSOR,
    TINY_BACKBONE,
    TOTALS,
    make_images,
    make_loans,
    make_scans,
    rare_rows,
    trainer,
    with_tags,
)
from own_parts import OwnModule
from torch import nn
from torch.utils.data import TensorDataset

from lit_cs.callbacks import CostSensitive
from lit_cs.data import DatasetModule
from lit_cs.tasks import Classifier

EXACT = [*QUIET, *NO_ANALYSIS, "--trainer.precision=64-true"]
BLEND = "--model.blend=[{class_path: lit_cs.learners.Boosting, init_args: {trees: 8, rate: 0.3, leaves: 4}}, linear]"
# Noise and dropout draw other numbers on another device. Four steps, of which the last is short.
SHORT = ["--model.network.noise=0", "--data.folds=2", "--trainer.max_epochs=1", "--data.sampler=Shuffled"]
TABLE = [*SHORT, "--data.batch_size=100", "--model.network.members=5"]  # several members in each fold
IMAGES = ["--trainer.max_epochs=1", "--data.num_workers=0", "--data.batch_size=8"]

RECIPES = {
    "blend": [*CLASSIFIER, *TABLE, BLEND, "--model.costs={bad: {good: amount}, good: {bad: 1}}", "--model.loss=LDAM"],
    "regressor": [*REGRESSOR, *TABLE, "--data.val_fraction=0.15"],
    "far from 0": [*REGRESSOR, *TABLE, *NO_ANALYSIS, "--data.path=timed.csv", "--data.target=second"],
    "totals": [*TOTALS, *TABLE, BLEND, "--model.costs={under: 4}", "--model.coverage=0.8"],
    "monotone": [*CLASSIFIER, *TABLE, *NO_ANALYSIS, BLEND, "--model.monotone={income: -1}"],
    "text": [*CLASSIFIER, *TABLE, *NO_ANALYSIS, BLEND, "--data.path=remarks.csv", "--data.text=[remark]"],
    "labels": [
        *LABELS,
        *TABLE,
        BLEND.replace("trees: 8", "trees: 30"),  # each label needs 15
        "--model.costs={late: {miss: amount, false_alarm: 1}}",
        "--model.network.dropout=0",
    ],
    "prototypes": [
        *PROTOTYPES,
        *["--model.loss=weighted", "--model.estimator.prototypes=1", "--model.estimator.steps=4"],
        "--data.features=[income, age]",
    ],
    "frozen backbone": [*FROZEN, *SHORT, *IMAGES],
    "backbone": ["--config=configs/image_folder.yaml", *TINY_BACKBONE, *IMAGES, "--data.augmentation=[]"],
    # Whole images, as each process draws its own crops.
    "masks": [
        *MASKS,
        *["--data.augmentation=[]", "--data.crop_size=40", "--data.batch_size=4", "--trainer.max_epochs=1"],
        *["--data.sampler.min_steps=4", "--data.sampler.max_steps=4"],
    ],
}


def write_files():
    """319 training rows, or 259 with a holdout: two processes share the last step unevenly."""
    loans = make_loans(399)
    loans.to_csv("loans.csv", index=False)
    with_tags(loans).to_csv("tagged.csv", index=False)
    loans.assign(second=1.7e9 + loans["income"]).to_csv("timed.csv", index=False)
    remarks = np.where(loans["status"] == "bad", "paid late in the ", "paid on time in the ") + loans["region"]
    loans.assign(remark=remarks).to_csv("remarks.csv", index=False)
    make_images(Path("images"))
    make_scans(Path("scans"))


def value_of(option, name):
    """The last that a recipe gives."""
    values = [flag.partition("=")[2] for flag in RECIPES[name] if flag.startswith(f"--{option}=")]
    return values[-1] if values else None


def on_each_of(devices, name):
    """The recipe with the same rows in each step, shared among the devices."""
    batch_size = int(value_of("data.batch_size", name) or devices)
    return [*RECIPES[name], f"--data.batch_size={batch_size // devices}"]


def files_for(name, output):
    """The flags of `predict`."""
    if name == "masks":
        return ["--input=scans/images", f"--output={output}-masks"]
    if table := value_of("data.path", name):
        reasons = ["--reasons=1"] if table == "loans.csv" else []
        return [f"--input={table}", f"--output={output}.csv", *reasons]
    return ["--input=images", f"--output={output}.csv"]


def own_module(batch_size=100, callbacks=(), **options):
    """The predictions of a LightningModule of the user's."""
    torch.manual_seed(0)
    x, y, _ = rare_rows(400)
    module = OwnModule()
    data = DatasetModule(train=TensorDataset(x, y), val_fraction=0.25, batch_size=batch_size)
    callback = CostSensitive(costs={1: {0: 20}})
    trainer(max_epochs=2, callbacks=[*callbacks, callback], **options).fit(module, data)
    return callback.predict(x)


class TokensAndNumbers(nn.Module):
    def __init__(self, shapes, outputs):
        super().__init__()
        self.words = nn.Embedding(3, 6)
        self.head = nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, outputs))

    def forward(self, x):
        words = self.words(x["word"])
        return self.head(words + x["numbers"].to(words.dtype))


def dict_inputs(batch_size=100, **options):
    """The predictions for inputs with integers, and with NumPy's float64."""
    torch.manual_seed(0)
    numbers, y, _ = rare_rows(400)
    x = {"word": torch.arange(400) % 3, "numbers": numbers.double()}
    items = [({name: part[row] for name, part in x.items()}, y[row]) for row in range(400)]
    task = Classifier(network=TokensAndNumbers)
    trainer(max_epochs=1, **options).fit(task, DatasetModule(train=items, folds=2, batch_size=batch_size))
    return task.cost_sensitive.predict(x)


SCRIPTS = {"own module": own_module, "dict inputs": dict_inputs}
