"""configs/table.yaml against default CatBoost and cross-fitted LightGBM, on eight real tables of rare events."""

import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from common import fitted, show, show_by_table, suite_parser, warm_up
from lightgbm import LGBMClassifier, early_stopping
from scipy.special import expit
from sklearn.metrics import average_precision_score, log_loss
from sklearn.model_selection import StratifiedKFold, train_test_split

SUITE = [
    "card_default",
    "crashes",
    "home_equity",
    "lending",
    "machine_failure",
    "phone_churn",
    "shoppers",
    "vehicle_fraud",
]
OWN_FIGURES = {
    "lit_cs": "test",
    "its network": "peer/network",
    "its trees": "peer/boosting",
    "its linear": "peer/logistic",
}


def catboost(train: pd.DataFrame, y: pd.Series, test: pd.DataFrame) -> np.ndarray:
    text = list(train.select_dtypes("category"))
    train, test = (part.astype(dict.fromkeys(text, object)).fillna(dict.fromkeys(text, "")) for part in (train, test))
    model = CatBoostClassifier(verbose=0, thread_count=1, allow_writing_files=False, cat_features=text)
    return model.fit(train, y).predict_proba(test)[:, 1]


def lightgbm(train: pd.DataFrame, y: pd.Series, test: pd.DataFrame) -> np.ndarray:
    options = {"learning_rate": 0.05, "num_leaves": 15, "colsample_bytree": 0.6, "subsample": 0.8, "subsample_freq": 1}
    train, test = (part.set_axis(range(part.shape[1]), axis=1) for part in (train, test))  # it refuses some names
    logits = []
    for learning, checking in StratifiedKFold(5, shuffle=True, random_state=0).split(train, y):
        model = LGBMClassifier(n_estimators=2000, reg_lambda=1, cat_smooth=30, n_jobs=1, verbose=-1, **options)
        held_out = [(train.iloc[checking], y.iloc[checking])]
        model.fit(
            train.iloc[learning], y.iloc[learning], eval_set=held_out, callbacks=[early_stopping(40, verbose=False)]
        )
        logits.append(model.predict(test, raw_score=True))
    return expit(np.mean(logits, 0))


def of_lit_cs(train: pd.DataFrame, test: pd.DataFrame, flags: list[str]) -> list[dict]:
    with TemporaryDirectory() as folder:
        paths = {"path": Path(folder, "train.csv"), "test_path": Path(folder, "test.csv")}
        train.to_csv(paths["path"], index=False)
        test.to_csv(paths["test_path"], index=False)
        data = ["--data.target=target", *(f"--data.{option}={path}" for option, path in paths.items())]
        start = time.process_time()
        with fitted("--config=configs/table.yaml", *data, *flags) as fit:
            seconds = time.process_time() - start
    lines = fit.output.splitlines()
    doubts = [line for line in lines if line.startswith("warning:") and "training never saw" not in line]
    print(*doubts, sep="\n", end="\n" if doubts else "")
    rows = [
        {"model": model, "precision": 100 * fit.results[f"{key}/average_precision"], "loss": fit.results[f"{key}/loss"]}
        for model, key in OWN_FIGURES.items()
        if f"{key}/loss" in fit.results
    ]
    return [rows[0] | {"seconds": seconds, "warned": bool(doubts)}, *rows[1:]]


def main() -> None:
    parser = suite_parser(__doc__, SUITE)
    parser.add_argument("--seeds", type=int, default=1, help="of lit_cs, on the same split")
    parser.add_argument("--no-peers", action="store_true")
    options, flags = parser.parse_known_args()
    rows = []
    warnings.filterwarnings("ignore", "The argument 'eval_set'")  # its successor is missing from older versions
    warm_up()
    for name in options.names:
        table = pd.read_csv(options.tables / f"{name}.csv.gz")
        table = table.astype(dict.fromkeys(table.select_dtypes(exclude=["number", "bool"]), "category"))
        train, test = train_test_split(
            table, test_size=1 / 3, stratify=table["target"], random_state=options.split_seed
        )
        for seed in range(options.seeds):
            rows += [row | {"table": name} for row in of_lit_cs(train, test, [f"--seed_everything={seed}", *flags])]
        for model, peer in () if options.no_peers else (("CatBoost", catboost), ("LightGBM", lightgbm)):
            start = time.process_time()
            found = peer(train.drop(columns="target"), train["target"], test.drop(columns="target"))
            figures = {
                "precision": 100 * average_precision_score(test["target"], found),
                "loss": log_loss(test["target"], found),
            }
            rows.append({"table": name, "model": model, "seconds": time.process_time() - start, **figures})
    show_by_table("Average precision", rows, "precision", 1)
    losses = pd.DataFrame(rows).pivot_table("loss", "table", "model", sort=False)
    if "CatBoost" in losses:
        losses = losses.div(losses["CatBoost"], axis=0)
    show("Log loss, over CatBoost's if it ran", pd.concat([losses, losses.mean().to_frame("mean").T]), 3)
    show_by_table("CPU seconds", rows, "seconds", 1)
    warned = pd.DataFrame(rows)["warned"].dropna()
    print(f"\n{warned.sum()} of {len(warned)} fits gave a warning, apart from those of new values in the test rows")


if __name__ == "__main__":
    main()
