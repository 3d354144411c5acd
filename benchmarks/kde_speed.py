"""InverseKDE against the denseweight package, on 1,000,000 one-dimensional targets."""

import numpy as np
import torch
from common import race
from denseweight import DenseWeight

from lit_cs.weighting import InverseKDE


def main() -> None:
    y = np.random.default_rng(0).lognormal(size=1_000_000)
    x, targets = torch.empty(len(y), 0), torch.from_numpy(y)
    race("1,000,000 targets", lambda: InverseKDE().fit_weights(x, targets), lambda: DenseWeight().fit(y), rounds=5)


if __name__ == "__main__":
    main()
