"""Data for tests, and ways to run the real CLI."""

import gc
import glob
import hashlib
import json
import logging
import multiprocessing.connection
import os
import re
import runpy
import shlex
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import warnings
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shortcuts
import torch
import yaml
from PIL import Image
from pytorch_lightning import Trainer

import lit_cs
from lit_cs import DataWarning
from lit_cs.cli import main
from lit_cs.data import Proportional, Rows, Splits, WeightedDataModule
from lit_cs.decisions.options import Decisions
from lit_cs.description import DataDescription
from lit_cs.nn import MLP
from lit_cs.tasks import Classifier

ROOT = Path(__file__).parents[1]
TRAIN = [sys.executable, str(ROOT / "train.py")]
LOANS = ["--data.path=loans.csv", "--data.id_column=id"]
# Each fold adds its members and learners to every step, checkpoint and export.
TWO_FOLDS = ["--data.folds=2", "--model.network.members=2"]
ALONE = ["--trainer.max_epochs=2", "--model.blend=[]", *TWO_FOLDS]
# An export traces each operator, and the recipes' own network and ranks have a hundred.
PLAIN = ["--model.network=lit_cs.nn.MLP", "--model.network.hidden_sizes=[16]", "--data.ranks=false"]
BLEND = "--model.blend=[{class_path: lit_cs.learners.Boosting, init_args: {trees: 30, rate: 0.2, leaves: 5}}, linear]"
CLASSIFIER = ["--config=configs/table.yaml", *LOANS, "--data.target=status", *ALONE]
REGRESSOR = ["--config=configs/table_regression.yaml", *LOANS, "--data.target=amount", *ALONE]
TOTALS = ["--config=configs/table_totals.yaml", *LOANS, "--data.target=amount", *ALONE]
PROTOTYPES = ["--config=configs/table_mbb.yaml", *LOANS, "--data.target=status", "--model.estimator.steps=15"]
PROTOTYPES += ["--model.estimator.prototypes=2", "--data.folds=2"]
TINY_BACKBONE = ["--data.root=images", "--data.image_size=16", "--model.network.name=timm/test_resnet"]
TINY_BACKBONE += ["--model.network.pretrained=false"]
FROZEN = ["--config=configs/image_frozen.yaml", *TINY_BACKBONE]
LABELS = [
    "--config=configs/table_labels.yaml",
    "--data.path=tagged.csv",
    "--data.id_column=id",
    "--data.target=tags",
]
LABELS += ALONE
MASKS = ["--config=configs/segmentation.yaml", "--data.root=scans", "--data.crop_size=16", "--trainer.max_epochs=2"]
MASKS += ["--data.sampler.min_steps=10", "--data.sampler.max_steps=10", "--model.network.channels=[4, 8]"]
each_task = pytest.mark.parametrize(
    "recipe", [[*CLASSIFIER, BLEND], [*REGRESSOR, BLEND], PROTOTYPES], ids=["classifier", "regressor", "mbb"]
)
LOOPBACK = {"darwin": "lo0", "win32": "Loopback Pseudo-Interface 1"}.get(sys.platform, "lo")
ON_LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": LOOPBACK}
NO_ANALYSIS = ["--report=false", "--peers=false", "--importance=false", "--intervals=false"]
ANALYSED = ["--peers=true", "--importance=true", "--intervals=true"]
QUIET = ["--trainer.enable_progress_bar=false", "--trainer.accelerator=cpu"]


@dataclass
class Run:
    folder: Path

    @property
    def best(self):
        return self.folder / "checkpoints" / "best.ckpt"

    @property
    def last(self):
        return self.folder / "checkpoints" / "last.ckpt"

    @property
    def results(self):
        return json.loads((self.folder / "results.json").read_text())

    @property
    def config(self):
        return yaml.safe_load((self.folder / "config.yaml").read_bytes())

    @property
    def history(self):
        return pd.read_csv(self.folder / "metrics.csv")

    def state(self, name="last"):
        return torch.load(getattr(self, name), map_location="cpu", weights_only=True)["state_dict"]

    def predict(self, source="loans.csv", **options):
        """With no command to parse, for a test that is about the model. `options` are those of `lit_cs.load`."""
        return lit_cs.load(self.best, **options).predict(source)


def only_run(root):
    (folder,) = Path(root).iterdir()
    return Run(folder)


class Cli:
    """Calls `main` in this process, which spares each test the import of torch."""

    def __init__(self, capture, shared_runs):
        self.capture, self.out, self.err = capture, "", ""
        self.shared_runs = shared_runs

    def __call__(self, command, *flags):
        quiet = QUIET if command in ("fit", "validate", "test", "predict", "compare") else []
        if command == "test" and not any(flag.startswith("--output") for flag in flags):
            quiet = [*quiet, "--intervals=false"]
        self.capture.readouterr()
        try:
            main([command, *quiet, *flags])
        except SystemExit as stop:
            self.out, self.err = self.capture.readouterr()
            stop.add_note(self.err[-1000:])
            raise
        self.out, self.err = self.capture.readouterr()

    def fit(self, *flags):
        before = set(Path("runs").glob("*"))
        self("fit", *NO_ANALYSIS, *flags)
        (folder,) = set(Path("runs").glob("*")) - before
        return Run(folder.resolve())

    def trained(self, *flags):
        """A copy of a run that is trained once for these flags and this loans.csv, for tests of what follows `fit`."""
        name = hashlib.sha256(repr(flags).encode() + Path("loans.csv").read_bytes()).hexdigest()
        shared = self.shared_runs / name
        if not shared.exists():
            home = tempfile.mkdtemp(dir=self.shared_runs)
            shutil.copy("loans.csv", home)  # the run reads this one, so a test may change its own
            with chdir(home):
                folder = self.fit(*flags).folder
            with suppress(OSError):  # another worker was first
                folder.rename(shared)
        return Run(shutil.copytree(shared, Path("runs", name).resolve()))

    def predict(self, run, source="loans.csv", *flags):
        self("predict", f"--ckpt_path={run.best}", f"--input={source}", "--output=predictions.csv", *flags)
        return pd.read_csv("predictions.csv", dtype={"id": str}, keep_default_na=False)

    def parsed(self, *flags):
        """The config that `fit` would train."""
        with pytest.raises(SystemExit) as stop:
            self("fit", *flags, "--print_config")
        assert stop.value.code == 0
        return yaml.safe_load(self.out)

    def refusal(self, *args):
        """The message of a command that must fail with one line and no traceback."""
        with pytest.raises(SystemExit) as stop:
            self(*args)
        assert stop.value.code == 1
        assert "Traceback" not in self.err
        assert self.err.splitlines()[-1].startswith("error: "), self.err
        return self.err.splitlines()[-1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def run_commands(cli, block, *fit_flags):
    """RUN or NEW stands for the latest run's folder, and OLD for the first."""
    first = run = None
    for line in block.splitlines():
        command, *flags = shlex.split(line.removeprefix("python train.py "))
        for name, known in {"RUN": run, "NEW": run, "OLD": first}.items():
            flags = [f"{known.folder}{flag[3:]}" if flag.startswith(name) else flag for flag in flags]
        flags = [name for flag in flags for name in (sorted(glob.glob(flag)) if "*" in flag else ()) or [flag]]
        if command == "fit":
            run = cli.fit(*flags, *fit_flags)
            first = first or run
        else:
            cli(command, *flags)
    return run


def start(*command, **environment):
    """A real process, with distributed traffic kept on loopback."""
    environment = {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")])} | environment | ON_LOOPBACK
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    words = [str(word) for word in command]
    return subprocess.Popen(words, env=os.environ | environment, encoding="utf-8", errors="replace", **options)


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


@shortcuts.with_stack_room
def run_in(folder, command, environment, file_size_limit):
    os.chdir(folder)
    os.environ.clear()  # the server's is that of the test that started it
    os.environ |= environment
    for number, name in ((1, "stdout"), (2, "stderr")):
        path = f"{name}{environment.get('LOCAL_RANK', '')}.txt"
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    if file_size_limit:
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size_limit, file_size_limit))
    multiprocessing.set_start_method(None, force=True)  # its workers start as in any other process
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
    gc.set_threshold(shortcuts.OBJECTS_BETWEEN_COLLECTIONS)
    with shortcuts.taken():
        if isinstance(command, Path):
            runpy.run_path(str(command), run_name="__main__")
        else:
            main(command)


def forked(command, file_size_limit=None, **environment):
    """A command of the CLI, or a script, in a real process. A fork server imports torch once for all of them."""
    context = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    context.set_forkserver_preload(["lit_cs.cli.preload", "wandb"])
    environment = os.environ | ON_LOOPBACK | environment
    process = context.Process(target=run_in, args=(Path.cwd(), command, environment, file_size_limit))
    with chdir(ROOT):  # the server would import a copy of lit_cs that lies in the first test's folder
        process.start()
    return process


def on_devices(count, *command):
    """Run a command in one process for each device, started from outside as by a cluster, and return its output."""
    return on_ranks(count, [*command, f"--trainer.devices={count}"])


def on_ranks(count, command):
    port = str(free_port())
    ranks = {forked(command, LOCAL_RANK=str(rank), MASTER_PORT=port): rank for rank in range(count)}
    running = {process.sentinel: process for process in ranks}
    try:
        while running:  # where one fails, the others would wait for it
            ended = multiprocessing.connection.wait(running, timeout=600)
            assert ended, "the processes hang"
            for process in map(running.pop, ended):
                process.join()
                assert process.exitcode == 0, output_of(ranks[process], "stderr")
    finally:
        for process in ranks:
            process.kill()
    return "".join(output_of(rank) for rank in range(count))


def assert_as_written(written, predicted):
    """A predictions file holds the float32 of `Run.predict` in their fewest digits, and so to the last bit."""
    pd.testing.assert_frame_equal(written.astype(predicted.dtypes), predicted, check_exact=True)


def output_of(rank, stream="stdout"):
    return Path(f"{stream}{rank}.txt").read_text(errors="replace")


@contextmanager
def refusing_port():
    """A loopback port of our own on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def free_port():
    with refusing_port() as port:
        return port


def trainer(**options):
    quiet = {
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "enable_checkpointing": False,
    }
    return Trainer(**quiet | {"accelerator": "cpu", "num_sanity_val_steps": 0} | options)


class Given(WeightedDataModule):
    """Trains and tests on the same given rows."""

    def __init__(self, x, y, weight=None, class_names=None, **options):
        super().__init__(**options)
        self.rows, self.names = Rows(x, y, weight), class_names

    def load_splits(self):
        if self.rows.y.is_floating_point():
            return Splits(train=self.rows, test=self.rows, target_names=["t"])
        names = self.names or [str(number) for number in range(int(self.rows.y.max()) + 1)]
        return Splits(train=self.rows, test=self.rows, class_names=names)


def make_loans(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    income, region = rng.normal(50, 12, rows).round(2), rng.choice(["north", "south", "west"], rows)
    risk = (50 - income) / 6 + (region == "west") - 3 + rng.logistic(size=rows)
    return pd.DataFrame(
        {
            "id": [f"{number:05}" for number in rng.permutation(rows)],
            "income": income,
            "age": np.where(rng.random(rows) < 0.05, np.nan, rng.integers(18, 80, rows)),
            "region": region,
            "owner": rng.random(rows) < 0.4,
            "opened": (pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D")).astype(str),
            "amount": (np.exp(income / 25) * 100 + rng.normal(0, 20, rows)).round(1),
            "status": np.where(risk > 0, "bad", "good"),
        }
    )


def make_images(root, counts=(("dark", 20), ("light", 6))):
    rng = np.random.default_rng(0)
    for name, count in counts:
        (root / name).mkdir(parents=True)
        for number in range(count):
            pixels = rng.integers(0, 100, (36, 40, 3), dtype=np.uint8) + np.uint8(150 * (name == "light"))
            Image.fromarray(pixels).save(root / name / f"{number}.png")
    return root


def make_imagenet(root, counts=(12, 6, 3)):
    """ImageNet-LT's layout: photographs of several sizes, and a list for each split. Each class has its own colour."""
    rng = np.random.default_rng(0)
    for split, folder, sizes in (("train", "train", counts), ("val", "train", [2] * 3), ("test", "val", [3] * 3)):
        lines = []
        for number, count in enumerate(sizes):
            (root / folder / f"n0{number}").mkdir(parents=True, exist_ok=True)
            for image in range(count):
                pixels = rng.integers(0, 100, (30 + image % 3, 44 - image % 5, 3)) + 150 * (np.arange(3) == number)
                lines.append(f"{folder}/n0{number}/{split}_{image}.JPEG {number}\n")
                Image.fromarray(pixels.astype(np.uint8)).save(root / lines[-1].split()[0])
        (root / f"ImageNet_LT_{split}.txt").write_text("".join(lines))
    return root


def with_tags(loans):
    """Two labels that follow the columns, joined in one more."""
    tags = np.where(loans["status"] == "bad", "late|", "") + np.where(loans["income"] > 62, "rich", "")
    return loans.assign(tags=pd.Series(tags).str.strip("|"))


def spotted(count, seed=0):
    """Noisy grey images of several sizes, and masks of their one bright square."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        mask = np.zeros((24 + number % 3, 33 - number % 4), np.uint8)
        top, left = rng.integers(0, 19, 2)
        mask[top : top + 5, left : left + 5] = 1
        yield (rng.integers(0, 140, mask.shape) + 100 * mask).astype(np.uint8), mask


def make_scans(root, count=14, seed=0):
    for folder in ("images", "masks"):
        (root / folder).mkdir(parents=True)
    for number, (image, mask) in enumerate(spotted(count, seed)):
        Image.fromarray(image).save(root / f"images/{number}.png")
        Image.fromarray(mask * 255).save(root / f"masks/{number}.png")
    return root


def make_mnist(root, counts):
    """Random images in the files that torchvision reads, with `counts[digit]` training rows."""
    raw = root / "MNIST" / "raw"
    raw.mkdir(parents=True)
    for part, labels in (("train", np.repeat(list(counts), list(counts.values()))), ("t10k", np.repeat(range(10), 3))):
        pixels = np.random.default_rng(0).integers(0, 256, (len(labels), 28, 28), dtype=np.uint8)
        (raw / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, *pixels.shape) + pixels.tobytes())
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, len(labels)) + bytes(labels.tolist()))
    return root


def rare_rows(count, seed=0):
    """Six normal columns, a class that about 6% of the rows have, and its true probability."""
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(count, 6, generator=generator)
    truth = (-3.6 + 1.2 * x[:, 0] + 0.9 * x[:, 1]).sigmoid()
    return x, torch.bernoulli(truth, generator=generator).long(), truth


def rare_table(count, seed=0):
    """The same as a table, and its rows' true probabilities."""
    x, y, truth = rare_rows(count, seed)
    return pd.DataFrame(x.numpy()).add_prefix("x").assign(status=np.where(y, "bad", "good")), truth.numpy()


def fitted_table(table, task=None, epochs=5, **options):
    """A small cross-fitted model of a table, as its task and its data."""
    network = partial(MLP, hidden_sizes=[16])
    task = task or Classifier(network=network, optimizer=partial(torch.optim.Adam, lr=0.02), **options.pop("model", {}))
    served = {
        "target": "status",
        "test_fraction": 0,
        "folds": 3,
        "temper": 0.5,
        "sampler": Proportional(),
        "batch_size": 256,
    }
    data = lit_cs.data.TableDataModule(path=table, **served | options)
    trainer(max_epochs=epochs).fit(task, data)
    return task, data


@contextmanager
def doubts():
    """A list that holds our warnings when the block ends."""
    found = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield found
    found += [str(one.message) for one in caught if one.category is DataWarning]


@contextmanager
def notes():
    """A list that gets what the defaults say they have made of the data."""
    found = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: found.append(record.getMessage())
    logging.getLogger("lit_cs").addHandler(handler)
    try:
        yield found
    finally:
        logging.getLogger("lit_cs").removeHandler(handler)


def probabilities_of(task, x):
    return task.model.predictions(task.eval()(x).detach())["probabilities"]


def costs_of(kind, costs, names, other_costs=None):
    """The costs of classes or labels with these names."""
    data = DataDescription(input_shape=[], standardizer={}, seed=0, fingerprint="", class_names=list(names))
    return kind(Decisions(costs=costs, other_costs=other_costs), data)
