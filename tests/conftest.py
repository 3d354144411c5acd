"""The process that only hands tests to workers reads this too, so torch is imported where a fixture needs it."""

import compileall
import gc
import os
from pathlib import Path
from unittest import mock

import pytest
import shortcuts

from lit_cs.parts import RESTS_ON, MissingPart, missing

# Processes that the tests start inherit these.
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
# Tests that want a GPU ask for it. A hosted Mac reports one that it cannot use.
os.environ["PL_TRAINER_ACCELERATOR"] = "cpu"
# glibc would hand each large tensor's memory back to the system, and fault it in again in the next step.
os.environ |= {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}


def pytest_addoption(parser):
    parser.addoption("--core", action="store_true", help="run only the tests that need none of the parts")


def pytest_configure(config):
    """Where Python is told to write no bytecode, each process that a test starts would compile the package again."""
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(Path(__file__).parents[1] / "lit_cs", quiet=2)


def pytest_ignore_collect(collection_path, config):
    """A part's tests are in the folder of its name. Those in `together` need them all."""
    if collection_path.parent != Path(__file__).parent:
        return None
    if collection_path.suffix == ".py":  # the search for doctests would import the helpers, which may use a part
        return None if collection_path.name.startswith("test_") else True
    needed = [part for part in RESTS_ON if collection_path.name in (part, "together")]
    return True if any(config.option.core or missing(part) for part in needed) else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Some of a part's tests use a second part, which a fork may have deleted."""
    try:
        return (yield)
    except BaseException as error:
        lacking = [cause for cause in (error, error.__context__) if isinstance(cause, MissingPart)]
        if lacking:
            pytest.skip(str(lacking[0]))
        raise


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    pyfuncitem.obj = shortcuts.with_stack_room(pyfuncitem.obj)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries' objects last, so the garbage collector may pass them over. It need not look often either."""
    gc.set_threshold(shortcuts.OBJECTS_BETWEEN_COLLECTIONS)
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True, scope="session")
def no_repeated_work(pytestconfig):
    with shortcuts.taken(), shortcuts.taken({} if pytestconfig.option.core else shortcuts.OF_EXPORTS):
        yield


@pytest.fixture(autouse=True, scope="session")
def no_waiting_for_the_disk():
    """It guards against a power cut alone. The processes that tests start still wait."""
    with mock.patch("os.fsync"):
        yield


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch):
    """Each test has its own working folder and seed, and leaves the environment as it was."""
    import torch

    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    with mock.patch.dict(os.environ):
        os.environ.pop("PL_GLOBAL_SEED", None)
        os.environ["TORCH_HOME"] = str(tmp_path_factory.getbasetemp() / "torch")  # the checks of images are kept there
        yield


@pytest.fixture(scope="session")
def shared_runs(tmp_path_factory, pytestconfig):
    """One folder for all workers."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if hasattr(pytestconfig, "workerinput") else own) / "shared"
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture
def cli(capfd, shared_runs):
    from helpers import Cli

    return Cli(capfd, shared_runs)


@pytest.fixture
def loans():
    """A table of every kind of column, also saved as loans.csv."""
    from helpers import make_loans

    table = make_loans()
    table.to_csv("loans.csv", index=False)
    return table


@pytest.fixture
def tagged(loans):
    """The loans with a column of labels, saved as tagged.csv."""
    from helpers import with_tags

    table = with_tags(loans)
    table.to_csv("tagged.csv", index=False)
    return table


@pytest.fixture
def images(tmp_path):
    from helpers import make_images

    return make_images(tmp_path / "images")


@pytest.fixture
def scans(tmp_path):
    from helpers import make_scans

    return make_scans(tmp_path / "scans")


@pytest.fixture
def launch():
    """Starts `fit` in a real process."""
    from helpers import NO_ANALYSIS, QUIET, forked

    started = []

    def start_fit(*flags, file_size_limit=None, command=("fit", *NO_ANALYSIS)):
        started.append(forked([*command, *QUIET, *flags], file_size_limit=file_size_limit))
        return started[-1]

    yield start_fit
    for process in started:
        process.kill()
