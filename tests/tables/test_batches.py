"""A file is read in batches, and its numbers end up in their own rows, whatever lies between those."""

from pathlib import Path

import numpy as np
import pytest

from lit_cs import UserError
from lit_cs.data import TableDataModule
from lit_cs.tables.files import delimited

pytestmark = pytest.mark.filterwarnings("ignore::lit_cs.DataWarning")

HEADER = "id,x,minus,label"
ROWS = [f"{number},{number / 2},{-number / 4},{'aab'[number % 3]}" for number in range(600)]


@pytest.fixture(autouse=True)
def many_batches(monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 512)
    monkeypatch.setattr("lit_cs.tables.layout.rows._HELD_BACK", 30)
    monkeypatch.setattr("lit_cs.tables.module.CHUNK_ROWS", 250)


def training_rows(lines, **options):
    Path("rows.csv").write_text("\n".join([*lines, ""]))
    options = {"target": "label", "id_column": "id", "val_fraction": 0, "test_fraction": 0} | options
    return TableDataModule(path="rows.csv", **options).splits.train


def amid(line):
    return [HEADER, *ROWS[:400], line, *ROWS[400:]]


FILES = {
    "clean": ([HEADER, *ROWS], {}),
    "no header": (ROWS, {"header": False, "target": "4", "id_column": "1"}),
    "titles of full width": (["Report,,,"] * 90 + [HEADER, *ROWS], {"skip_rows": 90}),
    "an empty row": (amid(",,,"), {}),
    "an empty line": (amid(""), {}),
    "no target": (amid("9,9,9,"), {}),
    "a name twice, of which the first is read": (["id,x,x,label", *ROWS], {}),
    "a short title": (["Report", HEADER, *ROWS], {"skip_rows": 1}),
    "a longer row": (amid("600,300,-150,a,"), {}),
    "a footer": ([HEADER, *ROWS, "(600 rows)"], {}),
    "a longer row before the last": ([HEADER, *ROWS, "600,300,-150,a,", "601,300.5,-150.25,b"], {}),
    "a sample": ([HEADER, *ROWS], {"max_rows": 300}),
}


@pytest.mark.parametrize(("lines", "options"), FILES.values(), ids=FILES)
def test_each_row_gets_its_own_numbers(lines, options):
    rows = training_rows(lines, **options)
    ids = rows.keys.iloc[:, 1].astype(int).to_numpy()
    assert len(ids) >= options.get("max_rows", 600)
    np.testing.assert_array_equal(rows.x, np.stack([ids / 2, -ids / 4], 1))


def test_a_late_word_is_named_by_its_row():
    with pytest.raises(UserError, match="row 402, column 'x': 'soon'"):
        training_rows(amid("9,soon,9,a"))
