"""The real tables of the MBB paper. README.md credits them."""

from pathlib import Path
from typing import Any, Literal

from lit_cs.tables.module import TableDataModule

_FOLDER = Path(__file__).parent


class BundledTableDataModule(TableDataModule):
    """A table that ships with the package.

    Args:
        name: abalone01 (rings 1-8 against 9-10) or german (1 is a good credit risk, 2 a bad one).
    """

    def __init__(self, *, name: Literal["abalone01", "german"], **kwargs: Any) -> None:
        super().__init__(path=_FOLDER / f"{name}.csv", target="target", **kwargs)
