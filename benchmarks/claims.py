"""configs/table_totals.yaml on insurance claims whose true mean is known: 92% are 0, and the rest lognormal."""

import argparse

import numpy as np
import pandas as pd
from common import fit_and_predict, show, warm_up
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

NEW_ROWS = 200_000


def policies(rows: int, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """A table, and each row's true mean."""
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"))
    chance = expit(-2.8 + 0.7 * table["a"] + 0.4 * table["b"])
    log_size = 7 + 0.3 * table["c"]
    claims = (rng.random(rows) < chance) * rng.lognormal(log_size, 1)
    return table.assign(target=claims), (chance * np.exp(log_size + 0.5)).to_numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `fit`.", allow_abbrev=False)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0, help="0 gives the reported draws; tune on others")
    options, flags = parser.parse_known_args()
    peers = {
        "TweedieRegressor": TweedieRegressor(power=1.5, link="log", alpha=0.0, max_iter=1000),
        "Poisson boosting": HistGradientBoostingRegressor(loss="poisson", early_stopping=True, random_state=0),
    }
    results = []
    warm_up()
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        rng = np.random.default_rng(seed)
        train, _ = policies(options.rows, rng)
        new, truth = policies(NEW_ROWS, rng)
        ours, _ = fit_and_predict(train, new, "--config=configs/table_totals.yaml", *flags)
        found = {"true mean": truth, "lit_cs": ours["prediction"]}
        for name, peer in peers.items():
            found[name] = peer.fit(train[list("abcd")], train["target"]).predict(new[list("abcd")])
        for model, predicted in found.items():
            deviance = mean_tweedie_deviance(new["target"], predicted, power=1.5)
            results.append({"seed": seed, "model": model, "deviance": deviance, "total": predicted.sum() / truth.sum()})
    for figure, title in (("deviance", "Tweedie deviance"), ("total", "Predicted total over the true mean's")):
        table = pd.DataFrame(results).pivot_table(figure, "seed", "model", sort=False)
        show(title, pd.concat([table, table.mean().to_frame("mean").T]), 3)


if __name__ == "__main__":
    main()
