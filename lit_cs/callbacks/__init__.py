"""What runs around the steps. `CostSensitive` serves any module."""

from lit_cs.callbacks.cost_sensitive import CostSensitive

__all__ = ["CostSensitive"]
