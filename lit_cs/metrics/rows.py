"""Collecting a split's outputs from all processes."""

import torch

from lit_cs import distributed
from lit_cs.batch import PADDING, Batch


def collected(batches: list[Batch]) -> Batch:
    """All processes' batches as one, on the CPU, in input order and without padding."""
    own = _joined(batches)
    rows = _joined(distributed.gathered(Batch(*(values.cpu() for values in own))))
    order = rows.index.argsort()
    order = order[rows.index[order] != PADDING]
    return Batch(*(values[order] for values in rows))


def _joined(batches: list[Batch]) -> Batch:
    return Batch(*(torch.cat(parts) for parts in zip(*batches, strict=True)))
