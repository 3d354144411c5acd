"""From a Dataset's items to a batch's inputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import default_collate

from lit_cs._util.nested import map_parts, parts_of
from lit_cs.errors import UserError, require

Collate = Callable[[list[Any]], Any]

TOKEN_ADVICE = (
    "One tensor as x becomes float32 and is standardized. Give token ids in a dict, as in ({'ids': ids}, y): "
    "its tensors reach network(x) as they are"
)


def as_given(x: Any) -> Any:
    """One tensor, or a dict or tuple of tensors, in the dtypes that they came in."""
    if isinstance(x, Mapping):
        return _parts(x)
    try:
        return torch.atleast_1d(_as_tensor(x))
    except UserError:
        if not isinstance(x, tuple | list):
            raise
        return _parts(x)


def as_input(x: Any) -> Any:
    """The same, where one tensor is float32."""
    x = as_given(x)
    return x.float() if isinstance(x, Tensor) else x


def stacked(inputs: Sequence[Any]) -> Any:
    """Rows' inputs as one batch."""
    if isinstance(inputs[0], Tensor):
        return torch.stack(list(inputs))
    try:
        return _parts(default_collate(list(inputs)))
    except (RuntimeError, KeyError) as error:
        raise UserError(f"rows differ in their parts or shapes: give a collate_fn that pads them ({error})") from error


def collated(collate_fn: Collate, items: list[Any]) -> tuple[Any, ...]:
    """x, y and perhaps the weight, as the user's function makes them."""
    batch = collate_fn(items)
    require(
        isinstance(batch, tuple | list) and len(batch) in (2, 3),
        f"collate_fn must return (x, y) or (x, y, weight), but returned a {type(batch).__name__}",
    )
    x = batch[0]
    return _parts(x) if isinstance(x, Mapping | tuple | list) else _as_tensor(x), *batch[1:]


def shape_of(x: Any) -> Any:
    return tuple(x.shape) if isinstance(x, Tensor) else map_parts(lambda part: str(tuple(part.shape)), x)


def _parts(x: Any) -> Any:
    if isinstance(x, Mapping):
        x = {key: _part(value) for key, value in x.items()}
    else:
        x = type(x)(*map(_part, x)) if hasattr(x, "_fields") else tuple(map(_part, x))
    require(any(True for _ in parts_of(x)), "x holds no tensor")
    return x


def _part(value: Any) -> Any:
    """Among the parts, a list of numbers is one tensor, as a tokenizer's list of ids is."""
    if isinstance(value, list | tuple) and all(isinstance(part, int | float) for part in parts_of(value)):
        return _as_tensor(value)
    return _parts(value) if isinstance(value, Mapping | tuple | list) else _as_tensor(value)


def _as_tensor(x: Any) -> Tensor:
    if isinstance(x, Image.Image):
        from torchvision.transforms.functional import to_tensor  # here, since it is slow to import

        return to_tensor(x)
    try:
        return torch.as_tensor(x)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(
            f"x must be a tensor, an array, a PIL image, or a dict or tuple of those, but holds a {type(x).__name__}. "
            "For anything else, such as text, give a collate_fn"
        ) from error
