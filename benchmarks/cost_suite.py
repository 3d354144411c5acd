"""Savings of configs/table.yaml and CatBoost where each row has its own costs, pooled over three folds."""

import json
import time

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from common import fit_and_predict, show_by_table, suite_parser, warm_up
from sklearn.model_selection import StratifiedKFold


def answer_costs(table: pd.DataFrame, positive: np.ndarray) -> np.ndarray:
    """(rows, 2): the expected cost of answering 0, and of answering 1."""
    acting = positive * table.get("cost_tp", 0) + (1 - positive) * table["cost_fp"]
    return np.column_stack([positive * table["cost_fn"], acting])


def main() -> None:
    parser = suite_parser(__doc__, ["churn", "marketing", "credit"])
    parser.add_argument("--no-peers", action="store_true")
    options, flags = parser.parse_known_args()
    rows = []
    warm_up()
    for name in options.names:
        table = pd.read_csv(next(options.tables.glob(f"{name}.csv*")))
        columns = list(table.filter(regex="^cost_"))
        y = table["target"].to_numpy()
        costs = {1: {0: "cost_fn", 1: "cost_tp" if "cost_tp" in table else 0}, 0: {1: "cost_fp"}}
        recipe = ["--config=configs/table.yaml", f"--model.costs={costs}", f"--data.exclude={json.dumps(columns)}"]
        x = pd.get_dummies(table.drop(columns=["target", *columns]))
        for model in ["lit_cs"] if options.no_peers else ["lit_cs", "CatBoost"]:
            answers = np.zeros_like(y)
            seconds = []
            for train, test in StratifiedKFold(3, shuffle=True, random_state=options.split_seed).split(x, y):
                if model == "lit_cs":
                    found, took = fit_and_predict(table.iloc[train], table.iloc[test], *recipe, *flags)
                    answers[test] = found["prediction"].astype(int)
                else:
                    start = time.perf_counter()
                    peer = CatBoostClassifier(thread_count=1, allow_writing_files=False)
                    peer.fit(x.iloc[train], y[train], verbose=0)
                    took = time.perf_counter() - start
                    answers[test] = answer_costs(table.iloc[test], peer.predict_proba(x.iloc[test])[:, 1]).argmin(1)
                seconds.append(took)
            incurred = answer_costs(table, y)
            savings = 1 - incurred[np.arange(len(y)), answers].sum() / incurred.sum(0).min()
            rows.append({"table": name, "model": model, "savings": savings, "seconds": np.mean(seconds)})
    show_by_table("savings", rows, "savings", 4)
    show_by_table("seconds", rows, "seconds", 1)


if __name__ == "__main__":
    main()
