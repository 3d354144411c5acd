import os
from unittest import mock

import pytest
import threadpoolctl
import torch
from helpers import Cli, make_images, make_loans, make_scans, with_tags

# Processes that the tests start inherit these.
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "OMP_NUM_THREADS": "1"}
# Tests that want a GPU ask for it. A hosted Mac reports one that it cannot use.
os.environ["PL_TRAINER_ACCELERATOR"] = "cpu"
torch.set_num_threads(1)
threadpoolctl.threadpool_limits(1)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own working folder and seed, and leaves the environment as it was."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    with mock.patch.dict(os.environ):
        os.environ.pop("PL_GLOBAL_SEED", None)
        yield


@pytest.fixture
def cli(capfd):
    return Cli(capfd)


@pytest.fixture
def loans():
    """A table of every kind of column, also saved as loans.csv."""
    table = make_loans()
    table.to_csv("loans.csv", index=False)
    return table


@pytest.fixture
def tagged(loans):
    """The loans with a column of labels, saved as tagged.csv."""
    table = with_tags(loans)
    table.to_csv("tagged.csv", index=False)
    return table


@pytest.fixture
def images(tmp_path):
    return make_images(tmp_path / "images")


@pytest.fixture
def scans(tmp_path):
    return make_scans(tmp_path / "scans")
