"""What a column of 20,000 merchants, or of random ids with a million levels, does to a fit and to its decisions."""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from common import fit_and_predict, show, warm_up
from isolated import peak_megabytes
from known_truth import CASES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0, help="0 gives the reported draws; tune on others")
    options, case, rows = parser.parse_args(), CASES["merchants"], []
    variants = {
        "without the merchant": ["--data.exclude=[merchant, id]"],
        "with it": ["--data.exclude=[id]"],
        "and random ids as categories": ["--data.categorical=[id]"],
    }
    warm_up()
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        *tables, truth = case.draw(seed)
        ids = partial(np.random.default_rng(seed).integers, 0, 10**6)
        train, new = (table.assign(id=ids(len(table))) for table in tables)
        for name, flags in variants.items():
            answers, seconds = fit_and_predict(train, new, "--config=configs/table.yaml", *flags)
            cost = case.cost(answers["probability_1"], truth) / case.cost(truth, truth)
            rows.append({"table": name, "cost over the true model's": cost, "seconds": seconds})
    show("Means over the seeds", pd.DataFrame(rows).groupby("table", sort=False).mean(), 3)
    print(f"The process never held more than {peak_megabytes():,.0f} MB")


if __name__ == "__main__":
    main()
