"""Which quotes enclose a cell, and which are text."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow.compute as pc

from lit_cs.errors import UserError, note
from lit_cs.tables.files.packed import LONGEST_ROW, Lines

_LINE_END = re.compile(r"\r\n?|\n|\Z")
_UNCLOSED = re.compile(r'"[^"]*(?:""[^"]*)*\Z')


class Quotes:
    """Rewrites CSV text so that any parser reads it alike.

    A quote opens a cell only if its closing quote stands before a separator or a line end.

    Args:
        separator: The mark between cells.
        enclose: The option `quotes`.
    """

    def __init__(self, separator: str, enclose: bool | None) -> None:
        self.separator = separator
        self.enclose = enclose
        self.first_stray: int | None = None
        """The line of the first quote that starts a cell, and is text."""
        self._ends = f"{separator}\r\n"
        inside = f"[^{re.escape(separator)}\r\n]"
        on_one_line = r'"[^"\r\n]*(?:""[^"\r\n]*)*"'
        self._rest_of_cell = re.compile(f"{inside}*")
        self._closed = re.compile(rf'"[^"]*(?:""[^"]*)*"[ \xa0]*(?!{inside})')
        self._plain = re.compile(rf'(?:[^"]*(?<!{inside}){on_one_line}(?!{inside}))*[^"]*')
        mark = f"\\x{{{ord(separator):x}}}"
        cell = rf'(?:{on_one_line}|[^"{mark}\r\n]*)'
        self._all_plain = rf"^{cell}(?:[{mark}\r\n]{cell})*$"

    def of_preview(self, lines: Lines) -> str:
        return self._rewritten(lines, None, is_last=True)[0]

    def of_file(self, blocks: Iterable[Lines], path: Path, header: str, width: int) -> Iterator[str]:
        """The text in blocks of whole rows. `header` is its line, and `width` its number of cells."""
        rival = _RowsInACell(path, self.separator, header, width) if self.enclose is None else None
        rest = Lines("", 1)
        for block in blocks:
            text, rest = self._rewritten(Lines(rest.text + block.text, rest.first) if rest.text else block, rival)
            yield text
        yield self._rewritten(rest, rival, is_last=True)[0]
        if self.first_stray and self.enclose is not False:
            note(f"{path}: a quote that starts a cell and is never closed, as in line {self.first_stray}, is text")

    def _rewritten(self, lines: Lines, rival: "_RowsInACell | None", *, is_last: bool = False) -> tuple[str, Lines]:
        """The rows that are whole, and the lines of a last one whose quote a later block may close."""
        text = lines.text
        may_enclose = self.enclose is not False
        # Arrow's regular expressions tell several times faster than Python's that there is nothing to do.
        if '"' not in text or (may_enclose and pc.match_substring_regex(text, self._all_plain).as_py()):
            return text, Lines("", 0)
        rows: list[str] = []
        row: list[str] = []
        row_start = 0
        done = 0
        while (quote := self._next_quote(text, done)) < len(text):
            if line_start := max(text.rfind("\n", done, quote), text.rfind("\r", done, quote)) + 1:
                rows += [*row, text[done:line_start]]
                row = []
                row_start = done = line_start
            before = text[done:quote] if self.separator == " " else text[done:quote].rstrip(" ")
            start = done + len(before)
            end = self._rest_of_cell.match(text, quote).end()  # type: ignore[union-attr]
            if start and text[start - 1] not in self._ends:
                row.append(text[done:end])
            elif may_enclose and (closed := self._closed.match(text, quote)):
                end = closed.end()
                row += [before, closed[0]]
                if rival:
                    rival.refuse(lines, row_start, end, has_strays=self.first_stray is not None)
            elif may_enclose and not is_last and len(text) - quote < LONGEST_ROW and _UNCLOSED.match(text, quote):
                return "".join(rows), Lines(text[row_start:], lines.number_at(row_start))
            else:
                self.first_stray = self.first_stray or lines.number_at(quote)
                row += [before, '"', text[quote:end].replace('"', '""'), '"']
            done = end
        return "".join([*rows, *row, text[done:]]), Lines("", 0)

    def _next_quote(self, text: str, start: int) -> int:
        """The position of the next quote that needs a look, or else of the end."""
        if self.enclose is False:
            return quote if (quote := text.find('"', start)) >= 0 else len(text)
        return self._plain.match(text, start).end()  # type: ignore[union-attr]


class _RowsInACell:
    """The rival reading of a cell of several lines: two stray quotes, and whole rows between them."""

    def __init__(self, path: Path, separator: str, header: str, width: int) -> None:
        self.path = path
        self.separator = separator
        self.width = width
        self.is_padded = f"{separator} " in header

    def refuse(self, lines: Lines, start: int, end: int, *, has_strays: bool) -> None:
        if lines.text.find("\n", start, end) < 0 and lines.text.find("\r", start, end) < 0:
            return
        line_end = _LINE_END.search(lines.text, end).start()  # type: ignore[union-attr]
        parts = re.split(r"[\r\n]+", lines.text[start:line_end])
        rows = [part for part in parts if part.count(self.separator) == self.width - 1]
        if not has_strays:  # the file may well be written with care, so prose and single columns say nothing
            rows = [row for row in rows if self.width > 1 and (self.is_padded or f"{self.separator} " not in row)]
        if len(rows) >= 2 and len(rows) > len(parts) / 2:
            raise UserError(
                f"{self.path}, lines {lines.number_at(start)} to {lines.number_at(end)} are either one row with a "
                f"cell in quotes, or {len(parts):,} rows with stray quotes. For one row give --data.quotes true. "
                "Else remove those quotes, or give --data.quotes false to read all quotes as text"
            )
