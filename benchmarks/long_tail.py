"""Long-tailed images: configs/image_frozen.yaml against logistic regression, and losses on a network from scratch."""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import timm
import torch
from common import fitted, show, warm_up
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.utils.data import DataLoader
from torchvision.datasets import FashionMNIST, ImageFolder

LARGEST = 500
RATIO = 100
TESTED = 100
SIZE = 96
UNWEIGHTED = "--data.weighting=Uniform"
PLAIN = "--model.weighted_batch_norm=false"
FROM_SCRATCH = {
    "cross-entropy": [UNWEIGHTED, PLAIN],
    "logit adjustment": [UNWEIGHTED, PLAIN, "--model.logit_adjustment=1"],
    "balanced softmax": [UNWEIGHTED, PLAIN, "--model.loss=BalancedSoftmax"],
    "weighted loss": [PLAIN],
    "weighted loss + WBN": [],
    "weighted focal": [PLAIN, "--model.loss=Focal"],
    "deferred weights": [PLAIN, "--data.weights_from_epoch=16"],
    "LDAM + deferred weights": [PLAIN, "--model.loss=LDAM", "--data.weights_from_epoch=16"],
}


def write_long_tail(name: str, source: Path, folder: Path, classes: int, seed: int) -> None:
    """The first classes by name, from 500 training images down to 5, and 100 test images of each."""
    rng = np.random.default_rng(seed)
    for split in ("train", "test"):
        data = FashionMNIST(source, split == "train") if name == "fashion" else ImageFolder(source / split)
        labels = np.asarray(data.targets)
        kept = min(classes, len(data.classes))
        for number in range(kept):
            count = round(LARGEST / RATIO ** (number / (kept - 1))) if split == "train" else TESTED
            (target := folder / split / f"{number:02}").mkdir(parents=True)
            for row in rng.permutation(np.flatnonzero(labels == number))[:count]:
                image: Image.Image = data[row][0]
                image.save(target / f"{row}.png")


@torch.inference_mode()
def one_pass(folder: Path) -> tuple[dict[str, tuple[np.ndarray, list[int]]], float]:
    """The features and labels of both splits, as a plain script gets them, and its seconds."""
    start = time.perf_counter()
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    settings = timm.data.resolve_model_data_config(network) | {"input_size": SIZE, "crop_pct": 1.0}
    transform = timm.data.create_transform(**settings | {"interpolation": "bilinear"})
    found = {}
    for split in ("train", "test"):
        images = ImageFolder(folder / split, transform)
        found[split] = torch.cat([network(x) for x, _ in DataLoader(images, 64)]).numpy(), images.targets
    return found, time.perf_counter() - start


def frozen(folder: Path, flags: list[str]) -> dict[str, float]:
    features, seconds = one_pass(folder)
    peers = {}
    for strength in (1.0, 0.1, 0.01):
        peer = make_pipeline(StandardScaler(), LogisticRegression(C=strength, class_weight="balanced", max_iter=500))
        answers = peer.fit(*features["train"]).predict(features["test"][0])
        peers[f"logistic, C = {strength}"] = 100 * balanced_accuracy_score(features["test"][1], answers)
    with fitted("--config=configs/image_frozen.yaml", f"--data.image_size={SIZE}", "--report=true", *flags) as run:
        own = {"lit_cs": 100 * run.results["test/balanced_accuracy"]}
    images = sum(len(labels) for _, labels in features.values())
    return own | peers | {"images": images, "fit, s": run.seconds, "over one pass": run.seconds / seconds}


def from_scratch(flags: list[str]) -> dict[str, float]:
    recipe = ["--config=configs/image_folder.yaml", "--model.network=lit_cs.nn.CNN", "--data.image_size=32"]
    recipe += ["--data.val_fraction=0", "--data.sampler=Shuffled", "--data.augmentation=[]", "--data.num_workers=0"]
    recipe += ["--model.optimizer.lr=0.002", "--data.batch_size=64", "--trainer.max_epochs=20"]
    found = {}
    for name, variant in FROM_SCRATCH.items():
        with fitted(*recipe, *variant, *flags) as run:
            found[name] = 100 * run.results["test/balanced_accuracy"]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `fit`.", allow_abbrev=False)
    parser.add_argument("what", choices=["frozen", "scratch"])
    parser.add_argument("--cifar", type=Path, help="CIFAR-100 as train/<class>/*.png and test/<class>/*.png")
    parser.add_argument("--fashion", type=Path, help="the folder that holds Fashion-MNIST")
    parser.add_argument("--classes", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0, help="0 gives the reported draws; tune on others")
    (options, flags) = parser.parse_known_args()
    rows = []
    warm_up()
    for name in (name for name in ("cifar", "fashion") if getattr(options, name)):
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            with TemporaryDirectory() as folder:
                write_long_tail(name, getattr(options, name), Path(folder), options.classes, seed)
                data = [f"--data.root={folder}/train", f"--data.test_path={folder}/test", f"--seed_everything={seed}"]
                found = frozen(Path(folder), data + flags) if options.what == "frozen" else from_scratch(data + flags)
            rows.append({"set": name, **found})
    show("Balanced accuracy", pd.DataFrame(rows).groupby("set").agg(["mean", "std"]).T.unstack(sort=False), 2)


if __name__ == "__main__":
    main()
