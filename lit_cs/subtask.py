"""What a learner beside the network is asked to learn."""

from typing import Literal, NamedTuple

from torch import Tensor


class Subtask(NamedTuple):
    """One thing to learn of each row. `lit_cs.model.Examples` has more on each field."""

    kind: Literal["classes", "labels", "number", "size"]
    y: Tensor
    known: Tensor
    """The rows to learn it from."""
    outputs: int = 1
