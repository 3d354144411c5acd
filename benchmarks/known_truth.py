"""configs/table.yaml where the true probabilities are known. A miss costs 1 / prevalence, and a false alarm 1."""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from common import fit_and_predict, show_by_table, warm_up
from lightgbm import LGBMClassifier
from scipy.optimize import brentq
from scipy.special import expit, ndtr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

NEW_ROWS = 50_000


def linear(z: np.ndarray) -> np.ndarray:
    return z[:, :5] @ [1.2, -1, 0.8, 0.6, -0.5]


def curved(z: np.ndarray) -> np.ndarray:
    return 2 * (abs(z[:, 0]) > 1.5) + 0.8 * z[:, 1] * z[:, 2] + 1.5 * np.minimum(z[:, 3], 0)


def pockets(z: np.ndarray) -> np.ndarray:
    """40 small boxes, each in two or three of four columns."""
    rng = np.random.default_rng(0)
    is_inside = np.zeros(len(z), bool)
    for _ in range(40):
        columns = rng.choice(4, rng.integers(2, 4), replace=False)
        side = 0.0015 ** (1 / len(columns))
        place = ndtr(z[:, columns]) - rng.random(len(columns)) * (1 - side)
        is_inside |= ((place > 0) & (place < side)).all(1)
    return 7.0 * is_inside


class Case(NamedTuple):
    prevalence: float
    rows: int
    columns: int = 12
    logit: Callable[[np.ndarray], np.ndarray] = linear
    heavy_tails: bool = False
    outlier: bool = False
    merchants: int = 0

    def draw(self, seed: int) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
        """Training rows, new rows, and the new rows' true probabilities."""
        rng = np.random.default_rng(seed)
        z = rng.normal(size=(self.rows + NEW_ROWS, self.columns))
        logit = self.logit(z)
        others = {}
        if self.merchants:
            shares = np.arange(1, self.merchants + 1) ** -0.9
            merchant = rng.choice(self.merchants, len(z), p=shares / shares.sum())
            logit = 0.7 * logit + rng.normal(0, 1.2, self.merchants)[merchant]
            others["merchant"] = np.char.add("m", merchant.astype(str))
        truth = expit(logit + brentq(lambda shift: expit(logit + shift).mean() - self.prevalence, -30, 30))
        y = (rng.random(len(z)) < truth).astype(int)
        if self.outlier:
            z[y.argmax(), 0] = 9999
        table = pd.DataFrame(np.exp(2.5 * z) if self.heavy_tails else z).add_prefix("x").assign(**others, target=y)
        return table[: self.rows], table[self.rows :], truth[self.rows :]

    def cost(self, probability: np.ndarray, truth: np.ndarray) -> float:
        flagged = probability > self.prevalence / (1 + self.prevalence)
        return np.where(flagged, 1 - truth, truth / self.prevalence).mean()


CASES = {
    "rare": Case(0.002, 40_000),
    "one_percent": Case(0.01, 20_000),
    "outlier": Case(0.02, 8000, outlier=True),
    "heavy_tails": Case(0.02, 8000, heavy_tails=True),
    "curved": Case(0.01, 30_000, logit=curved),
    "wide": Case(0.1, 600, 200),
    "merchants": Case(0.02, 60_000, 8, merchants=20_000),
    "pockets": Case(0.055, 15_000, 10, logit=pockets),
}


TREES_OF_TWO_SIZES = {
    f"LightGBM, {leaves} leaves": LGBMClassifier(
        num_leaves=leaves, n_estimators=400, learning_rate=0.04, min_child_samples=3, n_jobs=1, verbose=-1
    )
    for leaves in (15, 96)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `fit`.", allow_abbrev=False)
    parser.add_argument("--names", nargs="+", default=list(CASES))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0, help="0 gives the reported draws; tune on others")
    parser.add_argument("--no-peers", action="store_true")
    options, flags = parser.parse_known_args()
    peers = {
        "logistic": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
        "CatBoost": CatBoostClassifier(verbose=0, thread_count=1, allow_writing_files=False),
    }
    rows = []
    warm_up()
    for name in options.names:
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            train, new, truth = (case := CASES[name]).draw(seed)
            found = {"lit_cs": fit_and_predict(train, new, "--config=configs/table.yaml", *flags)[0]["probability_1"]}
            rivals = peers | (TREES_OF_TWO_SIZES if name == "pockets" else {})
            for model, peer in () if options.no_peers else rivals.items():
                text = {"cat_features": ["merchant"]} if case.merchants and model == "CatBoost" else {}
                columns = list(train.columns[: case.columns + bool(text)])
                found[model] = peer.fit(train[columns], train["target"], **text).predict_proba(new[columns])[:, 1]
            for model, probability in found.items():
                cost = case.cost(probability, truth) / case.cost(truth, truth)
                mean = probability.mean() / train["target"].mean()
                precision = 100 * average_precision_score(new["target"], probability)
                rows.append({"table": name, "model": model, "cost": cost, "mean": mean, "precision": precision})
    show_by_table("Expected cost over the true model's", rows, "cost", 3)
    show_by_table("Average precision", rows, "precision", 1)
    show_by_table("Mean probability over the training rows' rate", rows, "mean", 2)


if __name__ == "__main__":
    main()
