"""What a network must return."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from lit_cs.errors import UserError


def checked_scores(outputs: Any) -> Tensor:
    if isinstance(outputs, Mapping) and "out" in outputs:  # as torchvision's segmentation models give them
        return outputs["out"]
    if not isinstance(outputs, Tensor):
        raise UserError(
            f"the network must return a tensor of scores, but returned a {type(outputs).__name__}. "
            "Of a Hugging Face model's output, return its .logits. For a second output, give the network another "
            "method, and call that from training_step by self.model.call('method', batch.x)"
        )
    return outputs
