"""configs/table_mbb.yaml against a tuned SVC and NCA: on the classification suite, and on a mixture with noise."""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from classification_suite import SUITE
from common import fitted, show_by_table, suite_parser, warm_up
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import RandomUnderSampler
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import lit_cs
from lit_cs.data import GaussianMixtureDataModule


def at_most(rows: int) -> RandomUnderSampler:
    """Of each class, since both peers take quadratic time."""
    return RandomUnderSampler(sampling_strategy=lambda y: dict(enumerate(np.bincount(y).clip(0, rows))), random_state=0)


class BalancedNeighbours(KNeighborsClassifier):
    def predict(self, x: np.ndarray) -> np.ndarray:
        return (self.predict_proba(x) / np.bincount(self._y)).argmax(1)


def peers() -> dict[str, Any]:
    grid = {"C": [0.3, 3, 30], "gamma": [0.003, 0.03, 0.3, 1]}
    svc = GridSearchCV(SVC(class_weight="balanced"), grid, scoring="balanced_accuracy", cv=3)
    nca = NeighborhoodComponentsAnalysis(max_iter=30, random_state=0)
    return {
        "SVC": make_pipeline(StandardScaler(), at_most(2000), svc),
        "NCA": make_pipeline(StandardScaler(), at_most(600), nca, BalancedNeighbours(15)),
    }


def splits(name: str, folder: Path, seed: int) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    if name != "mixture":
        table = pd.read_csv(folder / f"{name}.csv")
        table["target"] = np.unique(table["target"], return_inverse=True)[1]
        for train, test in StratifiedKFold(5, shuffle=True, random_state=seed).split(table, table["target"]):
            yield table.iloc[train], table.iloc[test]
        return
    for draw in range(10 * seed, 10 * seed + 10):  # the paper's, with eight columns of noise
        found = GaussianMixtureDataModule(seed=draw).splits
        rng = np.random.default_rng(draw)
        yield tuple(
            pd.DataFrame(np.hstack([rows.x, rng.normal(size=(len(rows), 8))])).add_prefix("x").assign(target=rows.y)
            for rows in (found.train, found.test)
        )


def ours(train: pd.DataFrame, test: pd.DataFrame, flags: list[str]) -> tuple[np.ndarray, dict[str, float]]:
    with TemporaryDirectory() as folder:
        train.to_csv(path := Path(folder, "train.csv"), index=False)
        data = [f"--data.path={path}", "--data.target=target", "--data.test_fraction=0"]
        with fitted("--config=configs/table_mbb.yaml", *data, *flags) as run:
            answers = lit_cs.load(run.folder / "checkpoints" / "best.ckpt").predict(test)["prediction"].astype(int)
    return answers, {"seconds": run.seconds} | {key: run.results[f"model/{key}"] for key in ("prototypes", "columns")}


def main() -> None:
    parser = suite_parser(__doc__, SUITE)
    parser.add_argument("--models", nargs="+", default=["lit_cs", *peers()])
    (options, flags) = parser.parse_known_args()
    rows = []
    warm_up()
    for name in options.names:
        for train, test in splits(name, options.tables, options.split_seed):
            x = pd.get_dummies(pd.concat([train, test]).drop(columns="target")).to_numpy(float)
            for model in options.models:
                if model == "lit_cs":
                    answers, facts = ours(train, test, flags)
                else:
                    start = time.perf_counter()
                    peer = peers()[model].fit(x[: len(train)], train["target"])
                    kept = len(peer[-1].best_estimator_.support_) if model == "SVC" else peer[-1].n_samples_fit_
                    facts = {"seconds": time.perf_counter() - start, "prototypes": kept, "columns": train.shape[1] - 1}
                    answers = peer.predict(x[len(train) :])
                accuracy = 100 * balanced_accuracy_score(test["target"], answers)
                rows.append({"table": name, "model": model, "balanced accuracy": accuracy, **facts})
    for figure in ("balanced accuracy", "seconds", "prototypes", "columns"):
        show_by_table(figure, rows, figure, 2 if figure == "balanced accuracy" else 1)


if __name__ == "__main__":
    main()
