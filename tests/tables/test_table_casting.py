"""Numbers that are cast while a file is being read end up in their own rows, whatever lies between those."""

import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from lit_cs import UserError
from lit_cs.data import TableDataModule
from lit_cs.tables import casting, delimited, numbers

pytestmark = pytest.mark.filterwarnings("ignore::lit_cs.DataWarning")

HEADER = "id,x,minus,label"
ROWS = [f"{number},{number / 2},{-number / 4},{'aab'[number % 3]}" for number in range(600)]


@pytest.fixture(autouse=True)
def many_batches(monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 512)
    monkeypatch.setattr(casting, "_ROWS_WORTH_A_CALL", 100)
    monkeypatch.setattr("lit_cs.tables.module.CHUNK_ROWS", 250)


def training_rows(lines, **options):
    Path("rows.csv").write_text("\n".join([*lines, ""]))
    options = {"target": "label", "id_column": "id", "val_fraction": 0, "test_fraction": 0} | options
    return TableDataModule(path="rows.csv", **options).splits.train


def amid(line):
    return [HEADER, *ROWS[:400], line, *ROWS[400:]]


FILES = {
    "clean": ([HEADER, *ROWS], {}, True),
    "no header": (ROWS, {"header": False, "target": "4", "id_column": "1"}, True),
    "titles of full width": (["Report,,,"] * 90 + [HEADER, *ROWS], {"skip_rows": 90}, True),
    "an empty row": (amid(",,,"), {}, True),
    "an empty line": (amid(""), {}, True),
    "no target": (amid("9,9,9,"), {}, True),
    "a name twice, of which the first is read": (["id,x,x,label", *ROWS], {}, False),
    "a short title": (["Report", HEADER, *ROWS], {"skip_rows": 1}, False),
    "a longer row": (amid("600,300,-150,a,"), {}, False),
    "a footer": ([HEADER, *ROWS, "(600 rows)"], {}, True),
    "a longer row before the last": ([HEADER, *ROWS, "600,300,-150,a,", "601,300.5,-150.25,b"], {}, False),
    "a sample": ([HEADER, *ROWS], {"max_rows": 300}, False),
}


@pytest.mark.parametrize(("lines", "options", "cast_once"), FILES.values(), ids=FILES)
def test_each_row_gets_its_own_numbers(lines, options, cast_once, monkeypatch):
    if cast_once:
        monkeypatch.delattr(numbers, "cast")
    rows = training_rows(lines, **options)
    ids = rows.keys.iloc[:, 1].astype(int).to_numpy()
    assert len(ids) >= options.get("max_rows", 600)
    np.testing.assert_array_equal(rows.x, np.stack([ids / 2, -ids / 4], 1))


def test_a_late_word_is_named_by_its_row():
    with pytest.raises(UserError, match="row 402, column 'x': 'soon'"):
        training_rows(amid("9,soon,9,a"))


def test_a_refused_file_leaves_no_thread_though_its_error_is_kept():
    before = set(threading.enumerate())
    with pytest.raises(UserError, match="more cells") as kept:
        training_rows([*amid("9,9,9,a,9"), *ROWS])
    started = [thread for thread in set(threading.enumerate()) - before if not thread.daemon]
    for thread in started:
        thread.join(30)
    assert kept.traceback and not any(thread.is_alive() for thread in started)


def test_rows_may_be_asked_for_in_any_order():
    with casting.CastAhead(None, None, wanted=lambda name: True, most_rows=None) as ahead:
        ahead.start(["x"], above=1)
        ahead.add(pa.record_batch({"0": ["x", "2", "3", "4"]}))
    for rows in ([2, 3, 4], [4, 3, 2], [2, 2, 4], [3]):
        assert ahead.numbers("x", pd.Index(rows)).tolist() == rows
    assert ahead.numbers("x", pd.Index([5, 2])) is None
