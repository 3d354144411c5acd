"""Mean average precision of configs/table_labels.yaml, and of two peers for each label, on a third of the rows.

It also counts the labels with 30 test rows or more whose mean probability is off their rate by more than chance.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import fitted, show_by_table, suite_parser, warm_up
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import train_test_split
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import lit_cs

SUITE = ["aviation", "birds", "enron", "yeast", "linear", "rules"]


def simulated(truth: str, seed: int) -> pd.DataFrame:
    """Six labels of 3 to 30%, each of which follows four of 20 columns: by a line, or by steps and a product."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(6000 if truth == "linear" else 15_000, 20))
    table = pd.DataFrame(z).add_prefix("x")
    for label, intercept in enumerate(np.linspace(-4.5, -1.2, 6)):
        a, b, c, d = z.T[rng.choice(20, 4, replace=False)]
        logit = a - 0.8 * b + 0.6 * c + 0.4 * d
        if truth == "rules":
            logit = 2.5 * (abs(a) > 1.4) + 2 * ((b > 0.3) & (c < -0.3)) + 0.6 * c * d - 0.5
        table[f"label_{label}"] = (rng.random(len(z)) < expit(logit + intercept)).astype(int)
    return table


def ours(train: pd.DataFrame, test: pd.DataFrame, labels: list[str], flags: list[str]) -> tuple[np.ndarray, float]:
    with TemporaryDirectory() as folder:
        train.to_csv(path := Path(folder, "train.csv"), index=False)
        data = [f"--data.path={path}", f"--data.target=[{', '.join(labels)}]", "--data.test_fraction=0"]
        with fitted("--config=configs/table_labels.yaml", *data, *flags) as fit:
            table = lit_cs.load(fit.folder / "checkpoints/best.ckpt").predict(test)
    return table[[f"probability_{label}" for label in labels]].to_numpy(), fit.seconds


def lightgbm(train: pd.DataFrame, test: pd.DataFrame, labels: list[str], _: list[str]) -> tuple[np.ndarray, float]:
    from lightgbm import LGBMClassifier

    options = {"num_leaves": 8, "learning_rate": 0.07, "colsample_bytree": 0.3, "min_child_samples": 5}
    start = time.perf_counter()
    models = [
        LGBMClassifier(**options, n_jobs=1, verbose=-1).fit(train.drop(columns=labels), train[label])
        for label in labels
    ]
    seconds = time.perf_counter() - start
    return np.column_stack([model.predict_proba(test.drop(columns=labels))[:, 1] for model in models]), seconds


def logistic(train: pd.DataFrame, test: pd.DataFrame, labels: list[str], _: list[str]) -> tuple[np.ndarray, float]:
    start = time.perf_counter()
    model = make_pipeline(StandardScaler(), OneVsRestClassifier(LogisticRegression(max_iter=1000)))
    model.fit(train.drop(columns=labels), train[labels])
    return model.predict_proba(test.drop(columns=labels)), time.perf_counter() - start


MODELS = {"lit_cs": ours, "LightGBM": lightgbm, "logistic": logistic}


def figures(y: np.ndarray, probabilities: np.ndarray, training_rows: int) -> dict[str, float]:
    precision = [average_precision_score(*pair) for pair in zip(y.T, probabilities.T, strict=True) if pair[0].any()]
    errors = (probabilities - y)[:, y.sum(0) >= 30]
    # The luck of the test rows, and that of the rows that were calibrated on.
    z = errors.mean(0) / (errors.std(0) * np.sqrt(1 / len(y) + 1 / training_rows))
    return {
        "average precision": 100 * np.mean(precision),
        "labels of 30 rows": len(z),
        "of those, off by over 2 standard errors": (np.abs(z) > 2).sum(),
        "of those, off by over 3": (np.abs(z) > 3).sum(),
        "mean probability over rate": probabilities.mean() / y.mean(),
    }


def main() -> None:
    parser = suite_parser(__doc__, SUITE)
    parser.add_argument("--models", nargs="+", default=list(MODELS))
    options, flags = parser.parse_known_args()
    rows = []
    warm_up()
    for name in options.names:
        is_simulated = name in ("linear", "rules")
        table = (
            simulated(name, options.split_seed)
            if is_simulated
            else pd.read_csv(next(options.tables.glob(f"{name}.csv*")))
        )
        labels = [column for column in table if column.startswith("label_")]
        train, test = train_test_split(table, test_size=1 / 3, random_state=0)
        if options.split_seed:  # for tuning, which must not see the test rows
            train, test = train_test_split(train, test_size=0.3, random_state=options.split_seed)
        for model in options.models:
            probabilities, seconds = MODELS[model](train, test, labels, flags)
            found = figures(test[labels].to_numpy(), probabilities, len(train))
            rows.append({"table": name, "model": model, **found, "seconds": seconds})
    for figure in list(rows[0])[2:]:
        show_by_table(figure, rows, figure, 2)


if __name__ == "__main__":
    main()
