"""Decisions against known truths: three actions, an amount that is known later, and a number with costs and a range."""

import argparse
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from common import fitted, show, warm_up
from scipy.special import expit
from scipy.stats import norm

import lit_cs

NEW_ROWS = 100_000


class World(NamedTuple):
    table: pd.DataFrame
    expected: pd.DataFrame
    """Each action's true expected cost."""


def lending(rows: int, rng: np.random.Generator) -> World:
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"))
    amount = table["amount"] = rng.lognormal(7.5, 0.7, rows)
    bad = expit(1.3 * table["a"] + 0.8 * table["b"] + 0.5 * table["a"] * table["c"] - 2.8)
    table["target"] = np.where(rng.random(rows) < bad, "bad", "good")
    earned = (1 - bad) * 0.05 * amount
    return World(table, pd.DataFrame({"approve": bad * 0.6 * amount - earned, "refer": 40 - earned, "decline": 0.0}))


def mailing(rows: int, rng: np.random.Generator) -> World:
    """A letter that is not sent costs the gift."""
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"))
    chance = expit(0.9 * table["a"] - 0.5 * table["b"] - 2.4)
    size = np.exp(3.2 + 0.6 * table["b"] + 0.3 * table["c"])
    table["target"] = (rng.random(rows) < chance).astype(int)
    table["gift"] = table["target"] * size * rng.gamma(3, 1 / 3, rows)
    return World(table, pd.DataFrame({"0": chance * size, "1": 3.0}))


STORIES: dict[str, tuple[Callable[[int, np.random.Generator], World], str, list[str]]] = {
    "three actions": (
        lending,
        "approve",
        [
            "--model.actions=[approve, refer, decline]",
            "--model.costs={bad: {approve: 0.6 * amount, refer: 40, decline: 0}, "
            "good: {approve: -0.05 * amount, refer: 40 - 0.05 * amount, decline: 0}}",
        ],
    ),
    "a later amount": (mailing, "1", ["--model.costs={1: {0: gift, 1: 3}, 0: {1: 3}}"]),
}


def trained(table: pd.DataFrame, new: pd.DataFrame, *flags: str) -> tuple[dict[str, float], pd.DataFrame]:
    with TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "rows.csv"), index=False)
        with fitted(*flags, f"--data.path={path}", "--data.target=target") as fit:
            return fit.results, lit_cs.load(fit.folder / "checkpoints" / "best.ckpt").predict(new)


def of_classes(story: str, rows: int, seed: int) -> dict[str, Any]:
    make, policy, flags = STORIES[story]
    rng = np.random.default_rng(seed)
    new, expected = make(NEW_ROWS, rng)
    recipe = ["--config=configs/table.yaml", f"--model.policy={policy}"]
    results, answers = trained(make(rows, rng).table, new, *recipe, *flags)
    cost = expected.to_numpy()[np.arange(NEW_ROWS), expected.columns.get_indexer(answers["prediction"])].mean()
    least = expected.min(axis=1).mean()
    saved = expected[policy].mean() - cost
    return {
        "story": story,
        "cost above the true model's, in %": 100 * (cost - least) / abs(least),
        "the interval holds the real saving": results["low/test/saved"] <= saved <= results["high/test/saved"],
    }


def of_numbers(rows: int, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows + NEW_ROWS, 4)), columns=list("abcd"))
    mean = 100 + 20 * table["a"]
    spread = 8 * np.exp(0.6 * table["b"])
    table["target"] = rng.normal(mean, spread)
    flags = ["--config=configs/table_regression.yaml", "--model.costs={under: 4, over: 1}", "--model.coverage=0.9"]
    answers = trained(table[:rows], table[rows:], *flags)[1]
    y = table["target"][rows:]
    costs = [
        np.maximum(4 * (y - one), one - y).mean()
        for one in (answers["prediction"], (mean + norm.ppf(0.8) * spread)[rows:])
    ]
    covered = y.between(answers["lower"], answers["upper"]).groupby(pd.qcut(spread[rows:], 3, labels=False)).mean()
    thirds = dict(zip(["a 90% range covers: narrow", "middle", "wide"], covered, strict=True))
    return {"cost over the true model's": costs[0] / costs[1], **thirds}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--rows", type=int, default=20_000, help="For classes. Numbers get a quarter of them.")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    warm_up()
    numbers = pd.DataFrame([of_numbers(options.rows // 4, seed) for seed in seeds])
    show("Numbers", numbers.agg(["mean", "min", "max"]).T, 3)
    classes = pd.DataFrame([of_classes(story, options.rows, seed) for story in STORIES for seed in seeds])
    show("Classes", classes.groupby("story").agg(["mean", "max"]).T.astype(float), 3)
