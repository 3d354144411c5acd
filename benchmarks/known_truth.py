"""configs/table.yaml where the true probabilities are known. A miss costs 1 / prevalence, and a false alarm 1."""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from common import fit_and_predict, show_by_table, warm_up
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

NEW_ROWS = 50_000


def linear(z: np.ndarray) -> np.ndarray:
    return z[:, :5] @ [1.2, -1, 0.8, 0.6, -0.5]


def curved(z: np.ndarray) -> np.ndarray:
    return 2 * (abs(z[:, 0]) > 1.5) + 0.8 * z[:, 1] * z[:, 2] + 1.5 * np.minimum(z[:, 3], 0)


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
            for model, peer in () if options.no_peers else peers.items():
                text = {"cat_features": ["merchant"]} if case.merchants and model == "CatBoost" else {}
                columns = list(train.columns[: case.columns + bool(text)])
                found[model] = peer.fit(train[columns], train["target"], **text).predict_proba(new[columns])[:, 1]
            for model, probability in found.items():
                cost = case.cost(probability, truth) / case.cost(truth, truth)
                mean = probability.mean() / train["target"].mean()
                rows.append({"table": name, "model": model, "cost": cost, "mean": mean})
    show_by_table("Expected cost over the true model's", rows, "cost", 3)
    show_by_table("Mean probability over the training rows' rate", rows, "mean", 2)


if __name__ == "__main__":
    main()
