"""Models beside the network, whose scores are blended with its own. One class adds another."""

from lit_cs.learners.base import Examples, Learner
from lit_cs.learners.boosting import Boosting
from lit_cs.learners.linear import Linear

__all__ = ["Boosting", "Examples", "Learner", "Linear"]
