"""Maximum Bayes boundary-ness: estimators of the posterior near a prototype classifier's boundary."""

from lit_cs.mbb.estimator import PosteriorEstimator
from lit_cs.mbb.oriented import Oriented
from lit_cs.mbb.parzen import Parzen

__all__ = ["Oriented", "Parzen", "PosteriorEstimator"]
