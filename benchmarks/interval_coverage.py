"""How often the 95% intervals hold the truth, and how often --by names a segment where none differs."""

import argparse

import numpy as np
import pandas as pd
import torch
from common import show
from scipy.stats import norm

import lit_cs
from lit_cs.analysis.intervals import intervals_of
from lit_cs.analysis.views import view_of
from lit_cs.batch import Scored

SEGMENTS = 12


def scored(count: int, rng: np.random.Generator) -> Scored:
    """The true model's scores for a class of about 5%, and a lognormal amount at stake."""
    logit = torch.from_numpy(rng.normal(-3.8, 1.5, count))
    y = (torch.from_numpy(rng.random(count)) < logit.sigmoid()).long()
    amounts = torch.from_numpy(rng.lognormal(2.5, 1, (count, 1)))
    scores = torch.stack([torch.zeros_like(logit), logit], 1)
    return Scored(scores, y, torch.ones(count).double(), torch.arange(count), amounts=amounts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--tests", type=int, default=200)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    population = scored(1_000_000, rng)
    target = lit_cs.from_scores(
        population.scores[:20_000], population.y[:20_000], costs={1: {0: "amount"}, 0: {1: 1}}
    ).target
    view = view_of(target)
    truth = target.figures(population)
    held = []
    named = 0
    for _ in range(options.tests):
        rows = scored(options.rows, rng)
        intervals = intervals_of(view, rows, target.figures(rows))
        held.append({name: low <= truth[name] <= high for name, (low, high) in intervals.items()})
        harm = view.harm(rows, target.default_loss())
        scores = harm.scores(rows, rng.integers(SEGMENTS, size=options.rows))
        named += scores.max() > norm.isf(0.05 / 4 / SEGMENTS)
    show("The share of the intervals that hold the truth", pd.DataFrame(held).mean(), 2)
    print(f"One of {SEGMENTS} like segments was worse than the rest in {named} of {options.tests} tests")


if __name__ == "__main__":
    main()
