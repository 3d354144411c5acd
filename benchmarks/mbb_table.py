"""Table 1 of the MBB paper: both losses and estimators, beside k-means and an SVC, on the same splits."""

import argparse
import time
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
import yaml
from common import fitted, show
from jsonargparse import ArgumentParser
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.cluster import KMeans
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import lit_cs
from lit_cs.data import Splits, WeightedDataModule

MODELS = {
    "k-means start": ["--model.estimator.steps=0"],
    **{
        f"{estimator.lower()}, {loss}": [f"--model.estimator={estimator}", f"--model.loss={loss}"]
        for estimator in ("Oriented", "Parzen")
        for loss in ("weighted", "simplified")
    },
}


class NearestCentre(ClassifierMixin, BaseEstimator):
    def __init__(self, per_class: int = 1) -> None:
        self.per_class = per_class

    def fit(self, x: np.ndarray, y: np.ndarray) -> Self:
        self.classes_ = np.unique(y)
        centres = [
            KMeans(self.per_class, n_init=3, random_state=0).fit(x[y == c]).cluster_centers_ for c in self.classes_
        ]
        self.nearest_ = KNeighborsClassifier(1).fit(np.concatenate(centres), self.classes_.repeat(self.per_class))
        return self

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.nearest_.predict(x)


PEERS = {
    "k-means, K by CV": GridSearchCV(NearestCentre(), {"per_class": [1, 2, 3, 4, 6, 8, 12, 20, 40]}),
    "SVC by CV": GridSearchCV(SVC(), {"C": [0.3, 1, 10, 100], "gamma": [0.003, 0.03, 0.3, 1]}),
}


def splits_of(config: dict[str, Any], seed: int) -> Splits:
    parser = ArgumentParser()
    parser.add_subclass_arguments(WeightedDataModule, "data")
    config["data"]["init_args"]["seed"] = seed
    return parser.instantiate(parser.parse_object({"data": config["data"]})).data.splits


def one_split(name: str, seed: int, models: list[str]) -> Iterator[tuple[str, np.ndarray, np.ndarray, Splits, float]]:
    """Each model's answers for the training and the test rows, and its time."""
    splits = None
    for model in models:
        flags = [f"--config=configs/mbb_{name}.yaml", f"--seed_everything={seed}", "--trainer.accelerator=cpu"]
        with fitted(*flags, *MODELS[model]) as fit:
            splits = splits or splits_of(yaml.safe_load((fit.folder / "config.yaml").read_text()), seed)
            task = lit_cs.load(fit.folder / "checkpoints" / "best.ckpt").task
        with torch.no_grad():
            yield model, *(task(rows.x).argmax(1).numpy() for rows in (splits.train, splits.test)), splits, fit.seconds
    for model, search in PEERS.items():
        start = time.perf_counter()
        peer = make_pipeline(StandardScaler(), search).fit(splits.train.x.numpy(), splits.train.y.numpy())
        seconds = time.perf_counter() - start
        yield model, *(peer.predict(rows.x.numpy()) for rows in (splits.train, splits.test)), splits, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    with fitted("--config=configs/mbb_gmm300.yaml"):  # the first fit pays for imports
        pass
    for name in ("gmm300", "abalone01", "german"):
        rows = [
            {
                "model": model,
                "train error": 100 * np.mean(train != splits.train.y.numpy()),
                "test error": 100 * np.mean(test != splits.test.y.numpy()),
                "seconds": seconds,
                "collapsed": len(set(test)) == 1,
            }
            for seed in range(options.splits)
            for model, train, test, splits, seconds in one_split(name, seed, options.models)
        ]
        figures = {"train error": "mean", "test error": ["mean", "std"], "seconds": "mean", "collapsed": "sum"}
        show(name, pd.DataFrame(rows).groupby("model", sort=False).agg(figures), 2)


if __name__ == "__main__":
    main()
