"""TrainedModel's released members, which are now its target's."""

from typing import Any

from torch import Tensor


def forwarded(owner: str, name: str) -> Any:
    """A property for the attribute `name` of the object at the dotted path `owner`."""

    def holder(instance: Any) -> Any:
        for step in owner.split("."):
            instance = getattr(instance, step)
        return instance

    return property(lambda self: getattr(holder(self), name), lambda self, value: setattr(holder(self), name, value))


class ReleasedModel:
    target: Any

    calibrator = forwarded("target", "calibrator")
    rule = forwarded("target", "rule")
    costs = forwarded("target", "costs")
    priors = forwarded("target", "priors")
    rarest = forwarded("target", "rarest")

    def log_probabilities(self, scores: Tensor) -> Tensor:
        return self.target.log_probabilities(self.target.scores(scores))
