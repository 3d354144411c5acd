"""What runs around the steps. `CostSensitive` serves any module; the CLI adds the others to every run."""

from lit_cs.callbacks.cost_sensitive import CostSensitive

__all__ = ["CostSensitive"]
