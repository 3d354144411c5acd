"""A random table, and the forms in which people save it. Each form keeps its meaning."""

import csv
import datetime as dt
import io
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import openpyxl

KINDS = {
    "amount": lambda rng: round(float(rng.normal(3000, 9000)), 2),
    "rate": lambda rng: round(float(rng.random()), 3),
    "visits": lambda rng: int(rng.integers(3000)) if rng.random() > 0.1 else None,
    "region": lambda rng: str(rng.choice(["South", "North", "Orléans"])),
    "note": lambda rng: rng.choice(["late, again", 'a 15" screen', "two\nlines", "a;b", "fine", None]),
    "day": lambda rng: dt.datetime(2023, 1, 1) + dt.timedelta(days=int(rng.integers(700)), hours=int(rng.integers(2))),
}


def random_columns(rng):
    names = [*rng.permutation(list(KINDS))[: rng.integers(1, len(KINDS) + 1)], "status"]
    count = rng.integers(25, 60)
    kinds = KINDS | {"status": lambda rng: str(rng.choice(["good", "bad"]))}
    return {str(name): [kinds[name](rng) for _ in range(count)] for name in rng.permutation(names)}


@dataclass
class Saved:
    """How a table is written. A form changes it, and may add rows around or among the data."""

    columns: dict
    separator: str = ","
    decimal: str = "."
    thousands: str = ""
    date_format: str = "%Y-%m-%d %H:%M"
    quoting: int = csv.QUOTE_MINIMAL
    line_end: str = "\n"
    pads_rows: bool = False
    drops_empty_ends: bool = False
    is_workbook: bool = False
    header: list = field(default_factory=list)
    titles: list = field(default_factory=list)
    groups: list = field(default_factory=list)
    units: list = field(default_factory=list)
    amid: list = field(default_factory=list)
    totals: list = field(default_factory=list)
    remarks: list = field(default_factory=list)

    def __post_init__(self):
        self.columns = {name: list(cells) for name, cells in self.columns.items()}
        self.header += self.columns

    def write(self, stem):
        data = [list(row) for row in zip(*self.columns.values(), strict=True)]
        rows = [*self.titles, *self.groups, self.header, *self.units, *data[:12], *self.amid, *data[12:]]
        rows += [*self.totals, *self.remarks]
        if self.is_workbook:
            book = openpyxl.Workbook()
            for row in rows:
                book.active.append(row)
            book.save(f"{stem}.xlsx")
            return f"{stem}.xlsx"
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self.separator, quoting=self.quoting, lineterminator="\r\n")
        for row in rows:
            cells = [self._text(cell) for cell in row]
            if self.pads_rows:
                cells += [""] * (len(self.header) - len(cells))
            while self.drops_empty_ends and cells and not cells[-1]:
                cells.pop()
            writer.writerow(cells)
        Path(f"{stem}.csv").write_bytes(text.getvalue().replace("\r\n", self.line_end).encode())
        return f"{stem}.csv"

    def _text(self, cell):
        if isinstance(cell, dt.datetime):
            return cell.strftime(self.date_format).removesuffix(" 00:00")
        if isinstance(cell, int | float):
            return f"{cell:_}".replace(".", self.decimal).replace("_", self.thousands)
        return "" if cell is None else str(cell)


def setting(**options):
    return lambda saved: vars(saved).update(options)


def marks(decimal, thousands):
    return setting(decimal=decimal, thousands=thousands, separator=";" if decimal == "," else ",")


def header_case(saved):
    saved.header[:] = [name.upper() for name in saved.header]


def slips(saved):
    for name in {"status", "region"} & set(saved.columns):
        cells = saved.columns[name]
        cells[3] = cells[3].upper()
        cells[8] += "."
        cells[9] = re.sub("[a-z]", lambda letter: chr(ord(letter[0]) + 0xFEE0), cells[9])


def units(saved):
    row = [{"amount": "EUR", "rate": "%", "visits": "per year"}.get(name) for name in saved.columns]
    saved.units = [row] if any(row) else []


def totals(saved):
    numbers = {"amount", "rate", "visits"}
    row = [round(sum(filter(None, cells)), 3) if name in numbers else None for name, cells in saved.columns.items()]
    if any(row) and None in row:
        row[row.index(None)] = "Total"
        saved.totals = [row]


def fence(saved):
    saved.titles = [["```csv"], *saved.titles]
    saved.remarks = [*saved.remarks, ["```"]]


FORMS = {
    "semicolons": setting(separator=";"),
    "tabs": setting(separator="\t"),
    "bars": setting(separator="|"),
    "decimal commas": marks(",", ""),
    "thousands commas": marks(".", ","),
    "thousands points": marks(",", "."),
    "thousands spaces": marks(",", "\N{NARROW NO-BREAK SPACE}"),
    "day first": setting(date_format="%d/%m/%Y %H:%M"),
    "month first": setting(date_format="%m/%d/%Y %H:%M"),
    "weekdays": setting(date_format="%a, %d %b %Y %H:%M"),
    "dash before the time": setting(date_format="%Y-%m-%d-%H:%M:%S"),
    "all quoted": setting(quoting=csv.QUOTE_ALL),
    "crlf": setting(line_end="\r\n"),
    "cr": setting(line_end="\r"),
    "padded rows": setting(pads_rows=True),
    "no empty last cells": setting(drops_empty_ends=True),
    "title": setting(titles=[["Loans by status, 2024"], []]),
    "metadata": setting(titles=[["Exported:", "2024-05-06"], ["Source:", "the ledger"]]),
    "groups of columns": setting(groups=[["Details"]]),
    "remarks": setting(remarks=[[], ["Source: the ledger"]]),
    "an empty row": lambda saved: saved.amid.append([]),
    "a repeated header": lambda saved: saved.amid.append(saved.header),
    "header case": header_case,
    "slips of case": slips,
    "units": units,
    "totals": totals,
    "fence": fence,
    "workbook": setting(is_workbook=True),
}


def saved_in(names, columns, stem):
    saved = Saved(columns)
    for name in FORMS:
        if name in names:
            FORMS[name](saved)
    return saved.write(stem)


def sample_columns():
    rng = np.random.default_rng(0)
    columns = {name: [KINDS[name](rng) for _ in range(40)] for name in ("region", "amount", "rate", "visits", "day")}
    return columns | {"status": ["good", "bad"] * 20, "note": [KINDS["note"](rng) for _ in range(40)]}
