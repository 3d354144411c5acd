"""Peak memory of a one-step `fit` that then scores 200, or 2,000, held-out images of 512 by 512 pixels."""

import os
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import fitted
from isolated import measured
from PIL import Image


def write_images(root: Path, count: int) -> None:
    """Links to one pair of files, each of which is read and scored anew."""
    mask = np.zeros((512, 512), np.uint8)
    mask[100:170, 200:270] = 255
    image = np.random.default_rng(0).integers(0, 128, mask.shape, np.uint8) + mask // 2
    for folder, pixels in (("images", image), ("masks", mask)):
        (root / folder).mkdir(parents=True)
        Image.fromarray(pixels).save(first := root / folder / "0.png")
        for number in range(1, count):
            os.link(first, root / folder / f"{number}.png")


def fit_and_score(train: Path, test: Path) -> None:
    short = ["--trainer.max_epochs=1", "--data.sampler.min_steps=1", "--data.sampler.max_steps=1"]
    short.append("--model.network.channels=[4, 8]")  # the network's own memory does not depend on the number of images
    with fitted("--config=configs/segmentation.yaml", f"--data.root={train}", f"--data.test_path={test}", *short):
        pass


def main() -> None:
    with TemporaryDirectory() as folder:
        write_images(train := Path(folder, "train"), 12)
        for count in (200, 2000):
            write_images(test := Path(folder, str(count)), count)
            seconds, megabytes = measured(partial(fit_and_score, train, test))
            print(f"{count:,} images: {megabytes:,.0f} MB more than the imports take, {seconds:,.0f} s", flush=True)


if __name__ == "__main__":
    main()
