"""configs/table_regression.yaml against its network alone, on three folds whose predictions are pooled."""

import numpy as np
import pandas as pd
from common import REGRESSION_SUITE, fit_and_predict, show, suite_parser
from scipy.stats import binned_statistic
from sklearn.model_selection import KFold

VARIANTS = {
    "unweighted network": ["--config=configs/ablation/unweighted.yaml"],
    "weighted network": ["--config=configs/ablation/weighted_all.yaml"],
    "recipe": [],
}


def main() -> None:
    options, flags = suite_parser(__doc__, REGRESSION_SUITE).parse_known_args()
    rows = []
    for name in options.names:
        table = pd.read_csv(options.tables / f"{name}.csv")
        for model, variant in VARIANTS.items():
            recipe = ["--config=configs/table_regression.yaml", *variant, *flags]
            error = np.zeros(len(table))
            for train, test in KFold(3, shuffle=True, random_state=options.split_seed).split(table):
                answers, _ = fit_and_predict(table.iloc[train], table.iloc[test], *recipe)
                error[test] = (answers["prediction"] - table["target"].iloc[test]).abs()
            balanced = np.nanmean(binned_statistic(table["target"], error, bins=10).statistic)
            rows.append({"table": name, "model": model, "balanced MAE": balanced, "MAE": error.mean()})
    for figure in ("balanced MAE", "MAE"):
        errors = pd.DataFrame(rows).pivot_table(figure, "table", "model", sort=False)
        ratios = errors.div(errors.iloc[:, 0], axis=0)
        show(figure, errors, 3)
        show(f"{figure}, relative to the first model", pd.concat([ratios, ratios.mean().to_frame("mean").T]), 3)


if __name__ == "__main__":
    main()
