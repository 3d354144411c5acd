"""A finished picture of the report. Naming one needs no matplotlib."""

from typing import NamedTuple


class Plot(NamedTuple):
    title: str
    caption: str
    image: bytes
    image_type: str = "svg+xml"
