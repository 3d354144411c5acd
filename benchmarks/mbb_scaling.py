"""How MBB training grows from 10,000 to 100,000 rows of 24 features, and one SVC fit beside it."""

from functools import partial

import numpy as np
import torch
from isolated import measured
from pytorch_lightning import Trainer
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from lit_cs.data import GaussianMixtureDataModule
from lit_cs.mbb import Oriented
from lit_cs.tasks import PrototypeClassifier

SVC_LIMIT_SECONDS = 60


def mixture(rows: int, folds: int = 0) -> GaussianMixtureDataModule:
    means = np.random.default_rng(0).normal(0, 0.4, (2, 4, 24)).tolist()
    return GaussianMixtureDataModule(means=means, sigma=1.0, train_size=rows, test_size=0, folds=folds)


def fit(rows: int, relevance: bool = False) -> None:
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    estimator = Oriented(prototypes=32, steps=30, step_size=0.1) if relevance else Oriented()  # as in the recipes
    task = PrototypeClassifier(relevance=relevance, estimator=estimator)
    Trainer(accelerator="cpu", max_epochs=-1, **quiet).fit(task, mixture(rows, 5 * relevance))


def main() -> None:
    # The SVC has one thread too, and a process forked after OpenMP has started its threads would hang.
    torch.set_num_threads(1)
    threadpool_limits(1)
    fit(300)  # the first fit pays for imports
    for relevance in (False, True):
        runs = [[measured(partial(fit, rows, relevance)) for rows in (10_000, 100_000)] for _ in range(3)]
        small, large = np.median(runs, axis=0)
        for rows, (seconds, megabytes) in ((10_000, small), (100_000, large)):
            print(f"{rows:,} rows, relevance {relevance}: {seconds:.1f} s, {megabytes:.0f} MB added")
        print(f"ten times the rows take {large[0] / small[0]:.1f} times as long")
    train = mixture(100_000).splits.train
    svc = measured(partial(SVC().fit, train.x.numpy(), train.y.numpy()), SVC_LIMIT_SECONDS)
    print(f"SVC on 100,000 rows: {f'{svc[0]:.1f} s' if svc else f'stopped after {SVC_LIMIT_SECONDS} s'}")


if __name__ == "__main__":
    main()
