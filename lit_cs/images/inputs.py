"""From a folder of images to a trained model's inputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from lit_cs.data.inputs import Chunk, Inputs, rows_per_chunk
from lit_cs.description import DataDescription
from lit_cs.errors import require
from lit_cs.images.checks import checked, warn_of_hidden
from lit_cs.images.files import Tones, find_images, read_whole_image
from lit_cs.images.rows import ImageFiles
from lit_cs.model import TrainedModel

_IMAGES_PER_CHUNK = 256


@dataclass
class ImageReader:
    """The `InputReader` of a model that takes images."""

    trained: DataDescription

    def inputs(self, source: Any, *, cells: bool, **reading: Any) -> Inputs:
        require(
            isinstance(source, str | PathLike),
            "this model was not trained on a table: give it a folder of images, or an array in Python",
        )
        return _Images(Path(source).expanduser())


@dataclass
class _Images(Inputs):
    source: Path

    def chunks(self, model: TrainedModel) -> Iterator[Chunk]:
        source = self.source
        require(source.suffix.lower() != ".txt", f"predict takes a folder of images, and no list such as {source}")
        paths, base = ([source], source.parent) if source.is_file() else (find_images(source), source)
        require(paths, f"there are no images in {source}")
        tones = Tones.of(model.description)
        found = checked(paths)
        warn_of_hidden(found, tones)
        if model.description.any_size:
            for path in paths:
                x = read_whole_image(path, tones, model.description.input_shape[0])
                yield Chunk(x[None], pd.Series([path.relative_to(base).as_posix()], name="path"))
            return
        files = ImageFiles(found, model.description.input_shape, tones, model.description.resize_size)
        for rows in torch.arange(len(paths)).split(rows_per_chunk(model, _IMAGES_PER_CHUNK)):
            names = [paths[row].relative_to(base).as_posix() for row in rows.tolist()]
            yield Chunk(files[rows], pd.Series(names, name="path"))
