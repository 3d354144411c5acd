"""What a run changes about its loggers, of whatever kind."""

from collections.abc import Iterator
from contextlib import contextmanager

from pytorch_lightning import Trainer
from pytorch_lightning.loggers import Logger

from lit_cs.errors import warn


@contextmanager
def errors_as_warnings() -> Iterator[None]:
    """Tracking is never worth a run."""
    try:
        yield
    except Exception as error:
        warn(f"tracking failed, and the run goes on: {error}")


def tolerate_errors(logger: Logger) -> None:
    for name in ("log_hyperparams", "log_metrics", "save", "finalize"):
        setattr(logger, name, errors_as_warnings()(getattr(logger, name)))


@contextmanager
def silenced(trainer: Trainer) -> Iterator[None]:
    """For scoring the best model, which Lightning would log as one more epoch. A step can still reach `self.logger`."""
    methods = [(logger, logger.log_metrics) for logger in trainer.loggers]
    for logger, _ in methods:
        logger.log_metrics = lambda *_, **__: None  # type: ignore[method-assign]
    try:
        yield
    finally:
        for logger, method in methods:
            logger.log_metrics = method  # type: ignore[method-assign]
