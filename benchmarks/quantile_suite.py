"""configs/table_regression.yaml with costs and a range, against LightGBM's quantile regression, on three folds."""

import numpy as np
import pandas as pd
from common import REGRESSION_SUITE, fit_and_predict, show, suite_parser, warm_up
from lightgbm import LGBMRegressor
from sklearn.model_selection import KFold

FLAGS = ["--config=configs/table_regression.yaml", "--model.costs={under: 4, over: 1}", "--model.coverage=0.8"]
LEVELS = {"prediction": 0.8, "lower": 0.1, "upper": 0.9}


def of_lightgbm(train: pd.DataFrame, test: pd.DataFrame) -> pd.DataFrame:
    x = pd.get_dummies(pd.concat([train, test]).drop(columns="target")).to_numpy(float)
    found = {}
    for name, level in LEVELS.items():
        model = LGBMRegressor(
            objective="quantile", alpha=level, n_estimators=300, learning_rate=0.05, n_jobs=1, verbose=-1
        )
        found[name] = model.fit(x[: len(train)], train["target"]).predict(x[len(train) :])
    return pd.DataFrame(found, index=test.index)


def scored(parts: list[pd.DataFrame], y: pd.Series) -> tuple[float, float]:
    answers = pd.concat(parts).sort_index()
    shortfall = y - answers["prediction"]
    return np.maximum(4 * shortfall, -shortfall).mean(), y.between(answers["lower"], answers["upper"]).mean()


if __name__ == "__main__":
    options, flags = suite_parser(__doc__, REGRESSION_SUITE).parse_known_args()
    warm_up()
    rows = {}
    for name in options.names:
        table = pd.read_csv(options.tables / f"{name}.csv")
        folds = KFold(3, shuffle=True, random_state=options.split_seed).split(table)
        splits = [(table.iloc[train], table.iloc[test]) for train, test in folds]
        cost, covered = scored([fit_and_predict(*split, *FLAGS, *flags)[0] for split in splits], table["target"])
        their_cost, they_cover = scored([of_lightgbm(*split) for split in splits], table["target"])
        rows[name] = {
            "cost over LightGBM's": cost / their_cost,
            "an 80% range covers": covered,
            "LightGBM's": they_cover,
        }
    found = pd.DataFrame(rows).T
    show("A unit too little costs 4, and one too much 1", pd.concat([found, found.mean().to_frame("mean").T]), 3)
