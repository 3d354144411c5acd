"""The paper's four rows under covariate shift, with density-ratio weights.

A row falls into the target set with probability sigmoid(2 z), where z is the standardized rank of its place along the
features' first principal component. Half the target rows are given unlabeled, and the other half are scored.
"""

import numpy as np
import pandas as pd
from common import PAPER_ROWS, REGRESSION_SUITE, fit_and_predict, show_by_table, suite_parser
from scipy.special import expit
from scipy.stats import rankdata, zscore
from sklearn.decomposition import PCA

SPLITS = 3


def main() -> None:
    options, flags = suite_parser(__doc__, REGRESSION_SUITE).parse_known_args()
    rows = []
    for name in options.names:
        table = pd.read_csv(options.tables / f"{name}.csv")
        z = zscore(rankdata(PCA(1).fit_transform(zscore(table.drop(columns="target").select_dtypes("number")))))
        for seed in range(SPLITS * options.split_seed, SPLITS * (options.split_seed + 1)):
            rng = np.random.default_rng(seed)
            in_target = rng.random(len(table)) < expit(2 * z)
            scored = rng.random(len(table)) < 0.5
            test = table[in_target & scored]
            unlabeled = table[in_target & ~scored].drop(columns="target")
            errors = {}
            for ablation in PAPER_ROWS:
                configs = ["--config=configs/table_shift.yaml", f"--config=configs/ablation/{ablation}.yaml"]
                answers, _ = fit_and_predict(
                    table[~in_target], test, *configs, f"--seed_everything={seed}", *flags, unlabeled=unlabeled
                )
                errors[ablation] = (answers["prediction"] - test["target"]).abs().mean()
            rows += [
                {"table": name, "model": model, "ratio": error / errors["unweighted"]}
                for model, error in errors.items()
            ]
    show_by_table("Target MAE, relative to the unweighted model", rows, "ratio", 3)


if __name__ == "__main__":
    main()
