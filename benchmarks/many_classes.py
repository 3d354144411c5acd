"""A whole `fit` on many classes, with its report and intervals, beside a plain Lightning script of the same passes.

Each side runs in a new interpreter, so the times include the imports. It needs Linux.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

FEATURES = 32
BATCH_SIZE = 256
SIZES = {100: 50_000, 1000: 50_000, 814: 24_000, 8142: 24_000}
"""Test rows by the number of classes: ImageNet's and iNaturalist's, and a tenth of their classes."""
TRAINING_ROWS = 60_000
VALIDATION_ROWS = 20_000


class Clusters(TensorDataset):
    """A round cloud for each class. The training rows have a long tail, and the others are balanced."""

    def __init__(self, classes: int, rows: int, seed: int, long_tail: bool = False) -> None:
        centres = torch.randn(classes, FEATURES, generator=torch.Generator().manual_seed(0))
        generator = torch.Generator().manual_seed(seed)
        y = torch.arange(rows) % classes
        if long_tail:
            frequencies = 100 ** -torch.linspace(0, 1, classes)
            y[2 * classes :] = frequencies.multinomial(rows - 2 * classes, True, generator=generator)
        super().__init__(centres[y] + torch.randn(rows, FEATURES, generator=generator), y)


def splits(classes: int) -> dict[str, dict[str, int]]:
    return {
        "train": {"classes": classes, "rows": TRAINING_ROWS, "seed": 1, "long_tail": True},
        "val": {"classes": classes, "rows": VALIDATION_ROWS, "seed": 2},
        "test": {"classes": classes, "rows": SIZES[classes], "seed": 3},
    }


def plain_script(classes: int, epochs: int) -> None:
    from pytorch_lightning import LightningModule, Trainer

    class Plain(LightningModule):
        def __init__(self) -> None:
            super().__init__()
            hidden = [[nn.Linear(size, 128), nn.BatchNorm1d(128), nn.ReLU()] for size in (FEATURES, 128)]
            self.network = nn.Sequential(*hidden[0], *hidden[1], nn.Linear(128, classes))

        def training_step(self, batch: list[Tensor]) -> Tensor:
            return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

        def validation_step(self, batch: list[Tensor]) -> None:
            self.log("accuracy", (self.network(batch[0]).argmax(1) == batch[1]).float().mean())

        test_step = validation_step

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.AdamW(self.parameters())

    loaders = {name: DataLoader(Clusters(**one), BATCH_SIZE, name == "train") for name, one in splits(classes).items()}
    trainer = Trainer(max_epochs=epochs, logger=False, enable_progress_bar=False, accelerator="cpu")
    module = Plain()
    trainer.fit(module, loaders["train"], loaders["val"])
    trainer.validate(module, loaders["val"])
    trainer.test(module, loaders["test"])


def fit_command(classes: int, epochs: int) -> list[str]:
    datasets = {
        name: {"class_path": "many_classes.Clusters", "init_args": one} for name, one in splits(classes).items()
    }
    config = {
        "model": {"class_path": "Classifier"},
        "data": {"class_path": "DatasetModule", "init_args": datasets | {"batch_size": BATCH_SIZE}},
        "trainer": {"max_epochs": epochs, "enable_progress_bar": False, "accelerator": "cpu"},
    }
    return [str(Path(__file__).resolve().parents[1] / "train.py"), "fit", f"--config={json.dumps(config)}"]


def measured(command: list[str], folder: str) -> tuple[float, float]:
    """Seconds, and the peak resident memory in megabytes."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(Path(__file__).resolve().parent)}
    with Path(folder, "log.txt").open("w") as log:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *command], cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(Path(folder, "log.txt").read_text())
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def compare(classes: int, epochs: int) -> None:
    with TemporaryDirectory() as folder:
        plain = measured(
            [str(Path(__file__).resolve()), "--plain", f"--classes={classes}", f"--epochs={epochs}"], folder
        )
        ours = measured(fit_command(classes, epochs), folder)
        (run,) = Path(folder, "runs").iterdir()
        megabytes = sum(path.stat().st_size for path in run.iterdir() if path.is_file()) / 1e6
        results = json.loads((run / "results.json").read_text())
    print(
        f"{classes:,} classes, {SIZES[classes]:,} test rows: {ours[0] / plain[0]:.2f} times the plain script's time "
        f"({ours[0]:.1f} s against {plain[0]:.1f} s), {ours[1] - plain[1]:,.0f} MB more memory, a run folder of "
        f"{megabytes:.0f} MB beside the checkpoints; error {results['test/error']:.3f}, "
        f"argmax error {results['test/argmax_error']:.3f}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, nargs="+", choices=list(SIZES), default=list(SIZES))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--plain", action="store_true", help="run the plain script alone")
    options = parser.parse_args()
    for count in options.classes:
        (plain_script if options.plain else compare)(count, options.epochs)
