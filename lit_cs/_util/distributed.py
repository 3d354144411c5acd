"""Collectives over the default process group. Each is the identity in a single process.

NCCL takes only contiguous tensors on the GPU. It gives a pickled tensor back on its sender's GPU, so those must be on
the CPU.
"""

from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def summed(value: Tensor) -> Tensor:
    """The sum over processes, with no gradient."""
    if world_size() == 1:
        return value
    total = value.detach().clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total


def stacked(value: Tensor) -> Tensor:
    """Every process's `value`, of one shape, along a new first axis, with no gradient."""
    slots = [value if process == rank() else torch.zeros_like(value) for process in range(world_size())]
    return summed(torch.stack(slots))


def gathered(value: T) -> list[T]:
    """Every process's picklable `value`, in rank order."""
    values = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(values, value)
    return values


def of_first(value: T) -> T:
    """The first process's picklable `value`."""
    values = [value]
    if world_size() > 1:
        dist.broadcast_object_list(values, src=0)
    return values[0]


def copy_from_first(value: Tensor) -> None:
    """Overwrite `value` with the first process's."""
    if world_size() > 1:
        message = value.detach().contiguous()
        dist.broadcast(message, src=0)
        value.detach().copy_(message)
