"""Cost-sensitive learning with PyTorch Lightning."""

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from lit_cs.errors import DataWarning, UserError
from lit_cs.migrations import modules as _moved_modules

if TYPE_CHECKING:
    from torch import nn

    from lit_cs.inference.predictor import Predictor
    from lit_cs.inference.scores import ScorePredictor

__all__ = ["DataWarning", "UserError", "from_scores", "load"]

_moved_modules.install()

# The functions below import what they need when they are called, so that `lit_cs.nn` needs torch alone.


def load(
    checkpoint: str | PathLike[str],
    *,
    allow_modules: Sequence[str] = (),
    module: "nn.Module | None" = None,
    **options: Any,
) -> "Predictor":
    """Open a checkpoint for prediction: `lit_cs.load("best.ckpt").predict(dataframe)`.

    Args:
        checkpoint: A file written by `fit`, or by a Trainer with a task or `CostSensitive`.
        allow_modules: Modules of your own that the checkpoint may import, such as your network's.
        module: For a LightningModule of your own, a new one, which gets the checkpoint's weights.
        options: Task options to change, such as `costs`; and `map_location`, a device to predict on.
    """
    from lit_cs.loading import open_checkpoint

    device = options.pop("map_location", None)
    predictor = open_checkpoint(checkpoint, options, allow_modules, module)
    return predictor.to(device) if device else predictor


def from_scores(
    scores: Any,
    y: Any,
    weight: Any = None,
    *,
    groups: Any = None,
    class_names: Sequence[Any] | None = None,
    **decisions: Any,
) -> "ScorePredictor":
    """Calibrate any model's scores, and decide by them: `lit_cs.from_scores(held_out, y).predict(new_scores)`.

    Args:
        scores: Logits of rows that the model did not train on: (rows, classes), or (rows,) for the second of two.
        y: Those rows' classes, as numbers from 0 or as names.
        weight: How much each row counts.
        groups: Rows with the same id are not independent, which a required recall allows for.
        class_names: The classes in the order of the scores' columns. By default they are sorted, as in scikit-learn.
        decisions: The Classifier's `costs`, `class_priors`, `required_recall` and its other options for decisions.
    """
    from lit_cs.inference.scores import ScorePredictor

    return ScorePredictor(scores, y, weight, groups, class_names, decisions)
