"""The scores of a table's free text, as they are."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lit_cs.description import DataDescription
from lit_cs.model.learner import Examples, Fitted, Learner


class TextScores(Learner):
    """A learner that passes on the text model's scores. With many classes, no other could match them to the classes.

    Args:
        inputs: For each class that is learned, the inputs that hold its scores: one for each column of text.
    """

    keeps_directions = True
    name = "text"
    title = "the text model"

    def __init__(self, inputs: Sequence[Sequence[int]]) -> None:
        self.inputs = inputs

    @classmethod
    def of(cls, data: DataDescription) -> list[Learner]:
        """A list of this learner for a table with text and classes, or else an empty one."""
        if "text_inputs" not in data.profile:
            return []
        classes = zip(data.profile["text_inputs"], data.class_priors, data.class_weights, strict=True)
        return [cls([inputs for inputs, prior, weight in classes if prior and weight])]

    def fit(self, train: Examples, held_out: Examples) -> Fitted:
        used = sorted(place for own in self.inputs for place in own)
        slopes = torch.tensor([[place in own for own in self.inputs] for place in used]).float()
        bias = train.y.bincount(train.weight).log().float()  # the scores are shifts from the classes' shares
        if train.outputs == 1:
            slopes = slopes.diff()
            bias = bias.diff()
        return {"used": torch.tensor(used), "slopes": slopes, "bias": bias - bias.mean() if len(bias) > 1 else bias}

    def scores(self, fitted: Fitted, x: Tensor) -> Tensor:
        return x[:, fitted["used"]] @ fitted["slopes"] + fitted["bias"]
