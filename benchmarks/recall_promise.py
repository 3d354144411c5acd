"""How often a required recall of 0.9 holds on new rows, with about 80 rare rows among 4,000."""

import argparse

import numpy as np
from common import fit_and_predict, warm_up
from known_truth import Case


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `fit`.", allow_abbrev=False)
    parser.add_argument("--seeds", type=int, default=100)
    options, flags = parser.parse_known_args()
    recipe = ["--config=configs/table.yaml", "--model.required_recall={1: 0.9}"]
    recalls = []
    warm_up()
    for seed in range(options.seeds):
        train, new, truth = Case(0.02, 4000).draw(seed)
        answers, _ = fit_and_predict(train, new, *recipe, f"--seed_everything={seed}", *flags)
        recalls.append(np.average(answers["prediction"] == "1", weights=truth))
    print(f"kept in {np.sum(np.array(recalls) >= 0.9)} of {len(recalls)}; the mean recall is {np.mean(recalls):.3f}")


if __name__ == "__main__":
    main()
