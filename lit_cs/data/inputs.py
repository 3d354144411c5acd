"""From new rows to a trained model's inputs, a bounded number of rows at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from lit_cs._util.nested import map_parts, parts_of, row_count
from lit_cs.data.items import Collate, as_input, collated, stacked
from lit_cs.data.resizing import resized
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, listed, require
from lit_cs.model import TrainedModel
from lit_cs.parts import tool

_ARRAY_ROWS_PER_CHUNK = 8192
_ITEMS_PER_CHUNK = 64
_VALUES_PER_CHUNK = 2**22


class Chunk(NamedTuple):
    """Some unstandardized input rows, and the named ids that go in front of their predictions."""

    x: Any
    ids: pd.Series | None = None
    amounts: Tensor | None = None
    """The rows' values of the model's `costs.columns`."""
    cells: pd.DataFrame | None = None
    """The feature columns as the file has them, if they were asked for."""
    rows: np.ndarray | None = None
    """The rows' numbers in the file."""
    weight: Tensor | None = None
    """Their values in training's weight column, if they have it. Only the check for drift uses them."""
    policy: Tensor | None = None
    """The numbers of their answers in the policy's column, if those were asked for."""

    @staticmethod
    def joined(chunks: Sequence["Chunk"], order: np.ndarray) -> "Chunk":
        """The rows that `order` numbers, of all the chunks together."""

        def taken(parts: Sequence[Any]) -> Any:
            if isinstance(parts[0], pd.Series | pd.DataFrame):
                return pd.concat(parts).iloc[order]
            if isinstance(parts[0], np.ndarray):
                return np.concatenate(parts)[order]
            # Inputs that a collate_fn padded cannot be joined. Only a table's are needed again, for its reasons.
            joins = isinstance(parts[0], Tensor) and len({part.shape[1:] for part in parts}) == 1
            return torch.cat(list(parts))[order] if joins else None

        return Chunk(*map(taken, zip(*chunks, strict=True)))


class Inputs(ABC):
    """A source of rows to predict. `lit_cs.load(...).predict` takes a subclass of your own too."""

    @abstractmethod
    def chunks(self, model: TrainedModel) -> Iterator[Chunk]:
        """The rows in order, as `model` takes them."""


class InputReader(Protocol):
    """The seam of inputs: it turns a model's raw inputs, such as a table's file, into its x."""

    def inputs(self, source: Any, *, cells: bool, policy: bool, **reading: Any) -> Inputs:
        """`cells` and `policy` ask for those fields of the chunks. `reading` overrules training's options."""


def reader_of(trained: DataDescription) -> InputReader:
    if trained.encoding:
        return tool("table reader", "reading a table")(trained)
    require(len(trained.input_shape) == 3, "this model was not trained on a table: give it an array, or a .npy file")
    return tool("image reader", "this model takes an array, a .npy file or images; and reading images")(trained)


def inputs_in_memory(source: Any, trained: DataDescription, collate_fn: Collate | None) -> Inputs | None:
    """For a source that already holds x, and so needs no reader."""
    if isinstance(source, Inputs):
        return source
    if isinstance(source, Dataset) or (isinstance(source, list) and (trained.collated or trained.inputs == "parts")):
        require(collate_fn or not trained.collated, "this model was trained with a collate_fn: pass it as collate_fn=")
        return _Items(source, collate_fn)
    if trained.inputs == "parts":
        kind = "dict" if isinstance(trained.part_shapes, dict) else "tuple"
        require(
            isinstance(source, Mapping if kind == "dict" else tuple),
            f"this model takes a {kind} of tensors, each with a first axis of rows; or a list or Dataset of items",
        )
        return _Parts(as_input(source) if kind == "dict" else map_parts(torch.as_tensor, source))
    if isinstance(source, Tensor | np.ndarray):
        return _Array(torch.as_tensor(source))
    if isinstance(source, str | PathLike) and Path(source).suffix == ".npy":
        return _Array(_read_array(Path(source).expanduser()))
    return None


def _read_array(path: Path) -> Tensor:
    try:
        return torch.from_numpy(np.load(path, allow_pickle=False))
    except (ValueError, TypeError, EOFError) as error:
        raise UserError(f"{path} holds no array of numbers ({error})") from error


def rows_per_chunk(model: TrainedModel, most: int) -> int:
    if model.description.any_size:
        return 1
    return max(1, min(most, _VALUES_PER_CHUNK // max(math.prod(model.description.input_shape), len(model.names))))


@dataclass
class _Array(Inputs):
    x: Tensor

    def chunks(self, model: TrainedModel) -> Iterator[Chunk]:
        for part in self.x.split(rows_per_chunk(model, _ARRAY_ROWS_PER_CHUNK)):
            x = _resized_for(model.description, part) if part.dim() == 4 else part
            check_shape(x, model.description)
            yield Chunk(x)


def _resized_for(trained: DataDescription, x: Any) -> Any:
    is_image = isinstance(x, Tensor) and x.dim() >= 3 and [x.shape[-3]] == trained.input_shape[:1]
    return resized(x, trained.input_shape[1:], trained.resize_size) if is_image and trained.resize_size else x


def check_shape(x: Any, trained: DataDescription) -> None:
    if trained.inputs == "parts":
        expected = trained.part_shapes
        require(not isinstance(x, Tensor), "this model takes a dict or tuple of tensors, and x is one tensor")
        absent = [key for key in expected if key not in x] if isinstance(expected, dict) else []
        require(not absent, f"x lacks {listed(absent)}, which the model was trained with")
        return
    require(isinstance(x, Tensor), f"this model takes one tensor as x, not a {type(x).__name__}")
    if trained.any_size:
        channels = trained.input_shape[0]
        require(
            x.dim() == 4 and x.shape[1] == channels, f"expected (rows, {channels}, height, width), got {tuple(x.shape)}"
        )
        return
    may_vary = trained.collated and trained.standardizer["scale"].numel() == 1
    require(
        may_vary or list(x.shape[1:]) == trained.input_shape,
        f"expected rows of shape {tuple(trained.input_shape)}, got {tuple(x.shape[1:])}",
    )


@dataclass
class _Parts(Inputs):
    x: Any

    def chunks(self, model: TrainedModel) -> Iterator[Chunk]:
        check_shape(self.x, model.description)
        lengths = {len(part) if part.dim() else 0 for part in parts_of(self.x)}
        require(len(lengths) == 1, "every tensor of x needs a first axis of rows, of the same length")
        for rows in torch.arange(row_count(self.x)).split(_ITEMS_PER_CHUNK):
            yield Chunk(map_parts(itemgetter(rows), self.x))


@dataclass
class _Items(Inputs):
    dataset: Any
    collate_fn: Collate | None

    def chunks(self, model: TrainedModel) -> Iterator[Chunk]:
        is_stream = isinstance(self.dataset, IterableDataset)
        unread = iter(self.dataset) if is_stream else (self.dataset[row] for row in range(len(self.dataset)))
        while items := list(islice(unread, rows_per_chunk(model, _ITEMS_PER_CHUNK))):
            if self.collate_fn:
                x = collated(self.collate_fn, items)[0]
            else:
                inputs = (as_input(item[0] if isinstance(item, tuple) else item) for item in items)
                x = stacked([_resized_for(model.description, one) for one in inputs])
            check_shape(x, model.description)
            yield Chunk(x)
