"""The classes' real frequencies, where they are not the training rows'."""

from typing import Any

import torch
from torch import Tensor

from lit_cs._util.class_names import by_class_number
from lit_cs.description import DataDescription
from lit_cs.errors import listed, require


def real_priors(given: dict[Any, float] | None, data: DataDescription) -> Tensor:
    """Classes that are left out share the rest, as they do in training."""
    priors = torch.tensor(data.class_priors, dtype=torch.float64)
    if not given:
        return priors
    shares = by_class_number(given, data.class_names, "model.class_priors")
    unseen = [data.class_names[number] for number in shares if not priors[number]]
    require(not unseen, f"model.class_priors: the model has not learned the class {listed(unseen)}")
    priors[list(shares)] = 0
    rest = 1 - sum(shares.values())
    require(
        all(share > 0 for share in shares.values()) and (rest > 0 if priors.any() else abs(rest) < 0.011),
        f"model.class_priors are positive shares that add up to 1 over all classes, but are {given}",
    )
    priors *= rest / (float(priors.sum()) or 1)
    priors[list(shares)] = priors.new_tensor(list(shares.values()))
    return priors / priors.sum()
