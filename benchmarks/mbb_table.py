"""Table 1 of the MBB paper: both losses and estimators, beside k-means and an SVC, on the same splits."""

import argparse
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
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
from torch import Tensor

import lit_cs
from lit_cs.data import Splits, WeightedDataModule
from lit_cs.data.requirements import DataRequirements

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
    data = parser.instantiate(parser.parse_object({"data": config["data"]})).data
    data.configure(DataRequirements(whole_set=True))  # as MBB asks, which holds no rows out
    return data.splits


def figures(model: str, predict: Callable[[Tensor], Any], splits: Splits, seconds: float) -> dict[str, Any]:
    train, test = (np.asarray(predict(rows.x)) for rows in (splits.train, splits.test))
    return {
        "model": model,
        "train error": 100 * np.mean(train != splits.train.y.numpy()),
        "test error": 100 * np.mean(test != splits.test.y.numpy()),
        "seconds": seconds,
        "collapsed": int(len(set(test)) == 1),
    }


def one_split(name: str, seed: int, models: list[str]) -> Iterator[dict[str, Any]]:
    splits = None
    for model in models:
        flags = [f"--config=configs/mbb_{name}.yaml", f"--seed_everything={seed}", "--trainer.accelerator=cpu"]
        try:
            with fitted(*flags, *MODELS[model]) as fit:
                splits = splits or splits_of(yaml.safe_load((fit.folder / "config.yaml").read_text()), seed)
                task = lit_cs.load(fit.folder / "checkpoints" / "best.ckpt").task
        except SystemExit as error:
            if "diverged" not in str(error):
                raise
            print(f"{name}, split {seed}: {model} diverged, and is left out of the means")
            continue
        yield figures(model, lambda x, task=task: task(x).argmax(1), splits, fit.seconds)
    for model, search in PEERS.items() if splits else ():
        start = time.perf_counter()
        peer = make_pipeline(StandardScaler(), search).fit(splits.train.x.numpy(), splits.train.y.numpy())
        yield figures(model, lambda x, peer=peer: peer.predict(x.numpy()), splits, time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--names", nargs="+", default=["gmm300", "abalone01", "german"])
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    with fitted("--config=configs/mbb_gmm300.yaml"):  # the first fit pays for imports
        pass
    for name in options.names:
        rows = [row for seed in range(options.splits) for row in one_split(name, seed, options.models)]
        summary = {"train error": "mean", "test error": ["mean", "std"], "seconds": "mean", "collapsed": "sum"}
        show(name, pd.DataFrame(rows).groupby("model", sort=False).agg(summary), 2)


if __name__ == "__main__":
    main()
