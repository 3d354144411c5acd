"""Image files as the other model reads them."""

from dataclasses import replace

from lit_cs.data import Rows
from lit_cs.description import DataDescription
from lit_cs.images.files import Tones
from lit_cs.images.rows import ImageFiles


def image_rows(trained: DataDescription, rows: Rows) -> Rows | None:
    """The rows at that model's size and tones, or None if they are not image files."""
    if not isinstance(rows.x, ImageFiles):
        return None
    return replace(rows, x=ImageFiles(rows.x.files, trained.input_shape, Tones.of(trained), trained.resize_size))
