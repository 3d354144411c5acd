"""A run stores its split and folds."""

from functools import partial

import pytest
from helpers import make_loans, rare_rows, trainer
from torch.utils.data import TensorDataset

from lit_cs import UserError
from lit_cs.data import DatasetModule, ImageFolderDataModule, LongTail, TableDataModule, VisionDataModule, division
from lit_cs.nn import MLP
from lit_cs.tasks import Classifier

DATA = {
    "table": partial(TableDataModule, path=make_loans(), target="status", id_column="id", folds=2),
    "dataset": partial(DatasetModule, train=TensorDataset(*rare_rows(300)[:2]), val_fraction=0.2),
    "images": partial(ImageFolderDataModule, root="images", image_size=4, folds=2),
    "digits": partial(VisionDataModule, imbalance=LongTail(ratio=5), folds=2),
}


def fit(data, epochs, resume=None):
    run = trainer(max_epochs=epochs)
    run.fit(Classifier(network=partial(MLP, hidden_sizes=[4])), data, ckpt_path=resume)
    run.save_checkpoint("run.ckpt")
    return data.description


@pytest.mark.parametrize("name", DATA)
def test_a_run_resumes_on_its_own_split_though_the_rules_have_changed(name, images, monkeypatch):
    first = fit(DATA[name](), 1)
    monkeypatch.setattr(division, "derived_seed", lambda *_: 123)
    assert DATA[name]().description.fingerprint != first.fingerprint
    assert fit(DATA[name](), 2, "run.ckpt").fingerprint == first.fingerprint


@pytest.mark.parametrize("change", [{"test_fraction": 0.3}, {"folds": 3}, {"seed": 1}, {"min_std": 1.0}], ids=str)
def test_the_stored_split_and_scaling_do_not_overrule_a_new_option(change):
    fit(DATA["table"](), 1)
    with pytest.raises(UserError, match="new run"):
        fit(DATA["table"](**change), 2, "run.ckpt")
