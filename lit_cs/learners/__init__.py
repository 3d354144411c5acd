"""Models beside the network, whose scores are blended with its own. It rests on `lit_cs.tables`."""

from lit_cs.learners.boosting import Boosting
from lit_cs.learners.linear import Linear
from lit_cs.model.learner import Examples, Learner

__all__ = ["Boosting", "Examples", "Learner", "Linear"]
