"""Cost-sensitive learning with PyTorch Lightning."""

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from lit_cs.errors import DataWarning, UserError

if TYPE_CHECKING:
    from lit_cs.inference import Predictor

__all__ = ["DataWarning", "UserError", "load"]


def load(checkpoint: str | PathLike[str], *, allow_modules: Sequence[str] = (), **options: Any) -> "Predictor":
    """Open a checkpoint for prediction: `lit_cs.load("best.ckpt").predict(dataframe)`.

    Args:
        checkpoint: A file written by `fit`.
        allow_modules: Modules of your own that the checkpoint may import, such as your network's.
        options: Task options to change, such as `costs`.
    """
    # Imported here, so that `lit_cs.nn` needs torch alone.
    from lit_cs.inference import Predictor
    from lit_cs.tasks import WeightedTask

    return Predictor(WeightedTask.load_from_checkpoint(checkpoint, allow_modules=allow_modules, **options))
