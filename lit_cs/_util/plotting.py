"""Figures in which users' text stays text."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_STYLE: Any = {
    "text.parse_math": False,  # a class may be named $5-$10
    "text.usetex": False,
    "svg.fonttype": "none",  # the browser then draws the text, in any script
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.use_mathtext": False,
    "legend.frameon": False,
    "font.size": 9,
}


@contextmanager
def drawing(width: float = 4.8, height: float = 3.4) -> Iterator[Axes]:
    """Axes to draw on and render inside the block. pyplot is not used, so no window or global state is involved."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield Figure((width, height), layout="constrained").subplots()


def rendered(axes: Axes, image_format: str) -> bytes:
    figure = axes.get_figure(root=True)
    buffer = io.BytesIO()
    assert figure is not None
    figure.savefig(buffer, format=image_format, dpi=140)
    return buffer.getvalue()


def short(name: str, length: int = 24) -> str:
    """A label that fits an axis, without the control characters that SVG cannot hold."""
    name = "".join(character if character.isprintable() else " " for character in name)
    return name if len(name) <= length else name[: length - 1] + "\N{HORIZONTAL ELLIPSIS}"
