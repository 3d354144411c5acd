"""Inputs that are one tensor, or dicts and tuples of tensors."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_cs._util.per_device import moved


def map_parts(function: Callable[[Any], Any], x: Any) -> Any:
    """`x`, with each tensor, or whatever else is no dict, tuple or list, replaced by `function`'s result."""
    if isinstance(x, Mapping):
        return {key: map_parts(function, part) for key, part in x.items()}
    if isinstance(x, tuple) and hasattr(x, "_fields"):
        return type(x)(*(map_parts(function, part) for part in x))
    if isinstance(x, tuple | list):
        return tuple(map_parts(function, part) for part in x)
    return function(x)


def parts_of(x: Any) -> Iterator[Any]:
    if isinstance(x, Mapping | tuple | list):
        for part in x.values() if isinstance(x, Mapping) else x:
            yield from parts_of(part)
    else:
        yield x


def row_count(x: Any) -> int:
    return len(next(parts_of(x)))


def moved_like(x: Any, example: Tensor) -> Any:
    """`x` on the example's device. One tensor takes its dtype too.

    The parts of a dict or tuple keep theirs, unless the whole model runs at another precision. Integers always do.
    """
    if isinstance(x, Tensor):
        return moved(x, example.device, example.dtype)

    def moved_part(part: Tensor) -> Tensor:
        is_cast = part.is_floating_point() and example.dtype != torch.float32
        return moved(part, example.device, example.dtype if is_cast else None)

    return map_parts(moved_part, x)


def plain(value: Any) -> Any:
    """With lists and numbers in place of NumPy's, which a checkpoint cannot hold."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {plain(key): plain(inner) for key, inner in value.items()}
    return type(value)(map(plain, value)) if type(value) in (list, tuple) else value
