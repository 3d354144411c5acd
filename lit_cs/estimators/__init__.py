"""The table recipes as scikit-learn estimators."""

from lit_cs.estimators.sklearn_api import MBBClassifier, NetClassifier, NetRegressor, NetTotalsRegressor

__all__ = ["MBBClassifier", "NetClassifier", "NetRegressor", "NetTotalsRegressor"]
