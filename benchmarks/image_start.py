"""The time to the first step on a folder of many small images, beside a plain script with torchvision's ImageFolder.

Each start is a new interpreter. The first of ours checks every file, and the later ones find those checks kept.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image
from pytorch_lightning import Callback

CLASSES = 100
SIDE = 32
PLAIN = """
import os, sys, torch
from pytorch_lightning import LightningModule, Trainer
from torchvision import datasets, transforms

class Plain(LightningModule):
    def __init__(self):
        super().__init__()
        self.network = torch.nn.Sequential(torch.nn.Conv2d(3, 100, 32), torch.nn.Flatten())

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def on_train_batch_end(self, *_):
        os._exit(0)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())

images = datasets.ImageFolder("images", transforms.ToTensor())
Trainer(logger=False, accelerator="cpu").fit(Plain(), torch.utils.data.DataLoader(images, 128, shuffle=True))
"""
OURS = [
    str(Path(__file__).resolve().parents[1] / "train.py"),
    "fit",
    "--config={model: {class_path: Classifier}, data: {class_path: ImageFolderDataModule}}",
    *["--model.network=lit_cs.nn.CNN", "--data.root=images", f"--data.image_size={SIDE}"],
    *["--trainer.accelerator=cpu", "--trainer.callbacks=[image_start.OneStep]"],
]


class OneStep(Callback):
    def on_train_batch_end(self, *_: Any) -> None:
        os._exit(0)


def write_images(root: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    for number in range(CLASSES):
        (root / f"{number:03}").mkdir(parents=True)
    for number in range(count):
        image = Image.fromarray(rng.integers(0, 256, (SIDE, SIDE, 3), np.uint8))
        image.save(root / f"{number % CLASSES:03}" / f"{number}.jpg")


def seconds_of(command: list[str], folder: str) -> float:
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parent), "TORCH_HOME": folder}
    start = time.perf_counter()
    ended = subprocess.run([sys.executable, *command], cwd=folder, env=environment, capture_output=True, text=True)
    if ended.returncode:
        raise SystemExit(ended.stderr)
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        write_images(Path(folder, "images"), options.images)
        first = seconds_of(OURS, folder)
        pairs = [(seconds_of(OURS, folder), seconds_of(["-c", PLAIN], folder)) for _ in range(options.rounds)]
    ours, plain = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratio = statistics.median(own / other for own, other in pairs)
    print(f"a later start: {ratio:.2f} times the plain script's time ({ours:.1f} s against {plain:.1f} s)")
    print(f"the first start: {first:.1f} s")
