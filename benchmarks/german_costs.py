"""Expected cost on German credit, where accepting a bad risk costs 5 and refusing a good one 1."""

import numpy as np
import pandas as pd
from common import fit_and_predict, suite_parser
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import StratifiedKFold, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def cost(is_bad: np.ndarray, refused: np.ndarray) -> float:
    return float(np.mean(5 * (is_bad > refused) + (is_bad < refused)))


def main() -> None:
    options, flags = suite_parser(__doc__, ["german"]).parse_known_args()
    table = pd.read_csv(options.tables / "german.csv")
    x, is_bad = table.drop(columns="target").to_numpy(), (table["target"] == 2).to_numpy(int)
    ours, theirs = np.zeros_like(is_bad), np.zeros_like(is_bad)
    for train, test in StratifiedKFold(5, shuffle=True, random_state=options.split_seed).split(x, is_bad):
        answers, _ = fit_and_predict(
            table.iloc[train], table.iloc[test], "--config=configs/table.yaml", "--model.costs={2: {1: 5}}", *flags
        )
        ours[test] = answers["prediction"] == "2"
        model, scoring = (
            make_pipeline(StandardScaler(), LogisticRegression()),
            make_scorer(cost, greater_is_better=False),
        )
        theirs[test] = TunedThresholdClassifierCV(model, scoring=scoring).fit(x[train], is_bad[train]).predict(x[test])
    own, peer = cost(is_bad, ours), cost(is_bad, theirs)
    print(f"expected cost {own:.3f}; tuned logistic regression {peer:.3f}; ratio {own / peer:.3f}")


if __name__ == "__main__":
    main()
