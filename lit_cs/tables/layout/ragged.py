"""Lines with more or fewer cells than the header."""

import pandas as pd

from lit_cs.errors import UserError
from lit_cs.tables.layout.grid import PREVIEW_ROWS, Block, Grid, are_figures, as_text, column_of, is_figure


class Ragged:
    """Takes a line that leaves out empty cells at its end, and refuses one whose values may have shifted."""

    def __init__(self, grid: Grid, width: int, header_length: int) -> None:
        self.grid = grid
        self.width = width
        self.header_length = header_length
        self.short: dict[int, list[str]] = {}
        """The lines that are padded, and not yet checked."""
        self.count = 0
        self._long: set[int] = set()
        self._whole_rows: list[list[str]] = []
        self._known: dict[int, tuple[set[str], bool, bool]] = {}

    def padded(self, block: Block) -> pd.DataFrame:
        """All of the block's rows, at the header's width."""
        frame = block.frame
        if frame.shape[1] > max(self.width, self.header_length):
            beyond = frame.iloc[:, self.width :].apply(lambda cells: cells.str.strip().str.len() > 0)
            self._long.update(frame.index[beyond.any(axis=1)])
        if frame.shape[1] > self.width:
            frame = frame.iloc[:, : self.width]
        if not block.ragged:
            return frame
        for number, cells in block.ragged.items():
            if any(map(str.strip, cells[self.width :])):
                self._long.add(number)
            elif len(cells) < self.width and any(map(str.strip, cells)):
                self.short[number] = cells
        rows = [[cell or None for cell in (cells + [""] * self.width)[: self.width]] for cells in block.ragged.values()]
        return pd.concat([frame, pd.DataFrame(rows, list(block.ragged), dtype=str)]).sort_index()

    def check(self, frame: pd.DataFrame) -> None:
        """Refuse any of these rows, which are all data, that may be misread."""
        if len(long := frame.index.intersection(list(self._long))):
            advice = f"Name every column, and put quotes around a cell that holds {self.grid.separator!r}"
            if self.grid.separator == ",":
                advice += ", such as a number with a decimal comma or thousands marks"
            raise UserError(f"{self.grid.path}, row {long.min()} has more cells than the header. {advice}")
        short = frame.index.intersection(list(self.short))
        if len(short) and len(self._whole_rows) < PREVIEW_ROWS:
            self._whole_rows += as_text(frame.drop(index=short).head(PREVIEW_ROWS))
            self._known.clear()
        for number in short:
            if not self._ends_in_its_place(self.short.pop(number)):
                raise UserError(
                    f"{self.grid.path}, row {number} has fewer cells than the header. Its values may have shifted: "
                    f"mend or remove that line. An empty cell needs its {self.grid.separator!r} too"
                )
        self.count += len(short)

    def _ends_in_its_place(self, cells: list[str]) -> bool:
        """A cell lost in the middle would have moved the last value, so that must suit its column and no later one."""
        place, value = [(place, cell.strip()) for place, cell in enumerate(cells) if cell.strip()][-1]
        later = range(place + 1, place + 1 + self.width - len(cells))
        return self._fit(value, place) > max(self._fit(value, other) for other in later)

    def _fit(self, value: str, place: int) -> int:
        """2 if the column has that very word, 1 if it has values of that sort, and else 0."""
        if place not in self._known:
            column = [cell for cell in column_of(self._whole_rows, place) if cell]
            self._known[place] = set(column), are_figures(column), len(set(column)) > len(column) / 2
        values, has_figures, is_varied = self._known[place]
        if is_figure(value):
            return int(has_figures or value in values)
        return 2 if value in values else int(is_varied and not has_figures)
