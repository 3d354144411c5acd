"""From a config to a trained task. The CLI and the estimators both go this way."""

from lit_cs.running.options import Options
from lit_cs.running.run import Run

__all__ = ["Options", "Run"]
