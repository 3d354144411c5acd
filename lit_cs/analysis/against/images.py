"""Image files as the other model reads them."""

from dataclasses import replace

from lit_cs.data import Rows
from lit_cs.description import DataDescription
from lit_cs.images.files import ImageFiles, Tones


def image_rows(trained: DataDescription, rows: Rows) -> Rows | None:
    """The rows at that model's size and tones, or None if they are not image files."""
    if not isinstance(rows.x, ImageFiles):
        return None
    return replace(rows, x=replace(rows.x, shape=trained.input_shape, tones=Tones.of(trained)))
