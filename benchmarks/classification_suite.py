"""configs/table.yaml against five peers, on the same five folds of eight tables."""

import time
from typing import Any

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from common import fit_and_predict, show_by_table, suite_parser, warm_up
from imblearn.ensemble import BalancedRandomForestClassifier
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

SUITE = ["mammography", "oil_spill", "phoneme", "page_blocks", "yeast4", "satimage4", "german", "adult"]


class CatBoostAtThePrior(CatBoostClassifier):
    """Its defaults, deciding for the class whose probability most exceeds its prior."""

    def fit(self, x: np.ndarray, y: np.ndarray) -> "CatBoostAtThePrior":
        self.priors = np.bincount(y) / len(y)
        return super().fit(x, y)

    def predict(self, x: np.ndarray) -> np.ndarray:
        return (self.predict_proba(x) / self.priors).argmax(1)


def peers() -> dict[str, Any]:
    mlp = MLPClassifier((128, 128), early_stopping=True, random_state=0)
    return {
        "CatBoost": CatBoostAtThePrior(verbose=0, thread_count=1, allow_writing_files=False),
        "balanced forest": BalancedRandomForestClassifier(random_state=0),
        "SMOTE + MLP": make_pipeline(StandardScaler(), SMOTE(random_state=0), mlp),
        "balanced boosting": HistGradientBoostingClassifier(class_weight="balanced", random_state=0),
        "balanced logistic": make_pipeline(
            StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=2000)
        ),
    }


def scores(y: np.ndarray, predicted: Any, probabilities: np.ndarray) -> dict[str, float]:
    """Average precision is the rarer class's, or the mean over more than two."""
    classes = [np.bincount(y).argmin()] if y.max() == 1 else range(y.max() + 1)
    precision = np.mean([average_precision_score(y == number, probabilities[:, number]) for number in classes])
    return {"balanced accuracy": 100 * balanced_accuracy_score(y, predicted), "average precision": 100 * precision}


def main() -> None:
    parser = suite_parser(__doc__, SUITE)
    parser.add_argument("--models", nargs="+", default=["lit_cs", *peers()])
    options, flags = parser.parse_known_args()
    rows = []
    warm_up()
    for name in options.names:
        table = pd.read_csv(options.tables / f"{name}.csv")
        table["target"] = y = np.unique(table["target"], return_inverse=True)[1]
        x = pd.get_dummies(table.drop(columns="target")).to_numpy(float)
        for train, test in StratifiedKFold(5, shuffle=True, random_state=options.split_seed).split(x, y):
            if "lit_cs" in options.models:
                answers, seconds = fit_and_predict(
                    table.iloc[train], table.iloc[test], "--config=configs/table.yaml", *flags
                )
                figures = scores(y[test], answers.pop("prediction").astype(int), answers.to_numpy())
                rows.append({"table": name, "model": "lit_cs", "seconds": seconds, **figures})
            for model, peer in (item for item in peers().items() if item[0] in options.models):
                start = time.perf_counter()
                peer.fit(x[train], y[train])
                seconds = time.perf_counter() - start
                figures = scores(y[test], peer.predict(x[test]), peer.predict_proba(x[test]))
                rows.append({"table": name, "model": model, "seconds": seconds, **figures})
    for figure in ("balanced accuracy", "average precision", "seconds"):
        show_by_table(figure, rows, figure, 2)


if __name__ == "__main__":
    main()
