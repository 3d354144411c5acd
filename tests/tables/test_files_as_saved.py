"""Tables that went through a spreadsheet, a database or a keyboard, in training or only afterwards."""

import datetime as dt
import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lit_cs import DataWarning, UserError
from lit_cs.data import TableDataModule
from lit_cs.tables.encoding import TableEncoding

pytestmark = pytest.mark.filterwarnings("error::lit_cs.DataWarning")
ROWS = 120
MEASUREMENTS = [f"{number}.25" for number in range(40)]


def module(path, **options):
    return TableDataModule(path=path, **{"target": "label", "test_fraction": 0, "folds": 2} | options)


def saved(cells, name="table.csv", rows=ROWS, **others):
    """A table whose last feature, `c`, repeats `cells`."""
    columns = {"x": [1, 2, 4]} | others | {"c": cells, "label": ["a", "b"]}
    table = pd.DataFrame({key: ([*values] * rows)[:rows] for key, values in columns.items()})
    if name is None:
        return table
    {".csv": table.to_csv, ".xlsx": table.to_excel, ".parquet": table.to_parquet}[Path(name).suffix](name, index=False)
    return name


def fitted(path, **options):
    return TableEncoding.from_dict(module(path, **options).splits.encoding)


def inputs(encoding, path):
    ((_, x),) = encoding.encoded(encoding.chunks(path, encoding.dialect, 10_000))
    return x.double().numpy()


def values(encoding, cells, name="new.csv"):
    """What a model with this encoding makes of new cells."""
    column, span = encoding.spans()[-1]
    return (inputs(encoding, saved(cells, name, len(cells)))[:, span.start] + column.offset).tolist()


def levels(encoding, cells, name="new.csv"):
    column, span = encoding.spans()[-1]
    found = inputs(encoding, saved(cells, name, len(cells)))[:, span]
    return [column.categories[row.argmax()] if row.any() else None for row in found]


@pytest.mark.parametrize(
    ("trained", "new"),
    [
        (["01234", "00501", "90210"], ["1234", "501", "90210"]),
        (["01234", "00501", "90210"], [1234.0, 501.0, 90210.0]),
        (["1234", "501", "90210"], ["01234", "00501", "90210"]),
        (["+81", "250.10", "000"], ["81", "250.1", "0"]),
    ],
)
@pytest.mark.parametrize("name", ["new.csv", None])
def test_a_code_that_a_spreadsheet_made_a_number_is_the_same_level(trained, new, name):
    assert levels(fitted(saved(trained), categorical="c"), new, name) == trained


def test_a_code_is_not_matched_where_that_is_in_doubt():
    with pytest.warns(DataWarning, match="never saw.*'1', '2.10'"):
        assert levels(fitted(saved(["01", "001", "2.1"]), categorical="c"), ["1", "2.10"]) == [None, None]


def test_resaved_codes_of_many_levels_keep_their_effects_and_rounded_ones_are_pointed_out():
    codes = [f"{number:05}" for number in range(150)]
    encoding = fitted(saved(codes, rows=1500), categorical="c")
    effects = encoding.columns[-1].effects
    assert values(encoding, ["7", "148"]) == pytest.approx([effects["00007"][0], effects["00148"][0]])
    with pytest.warns(DataWarning, match=r"never saw.*1\.23457E\+11"):
        values(encoding, ["7", "1.23457E+11"])


@pytest.mark.parametrize("name", ["new.csv", "new.xlsx", None])
def test_percentages_without_their_sign_are_refused_unless_they_are_fractions(name):
    encoding = fitted(saved(["6.5%", "8%", "23.5%"]))
    with pytest.raises(UserError, match="no percent sign, and training's cells had one"):
        values(encoding, [6.5, 0.9, 23.5], name)
    with pytest.warns(DataWarning, match="read as fractions"):
        assert values(encoding, [0.065], name) == pytest.approx([0.065])
    assert values(encoding, ["6.5%", "0"], name) == pytest.approx([0.065, 0])


def test_a_percent_sign_that_training_lacked_is_refused_unless_it_had_fractions():
    with pytest.raises(UserError, match="has a percent sign"):
        values(fitted(saved([6.5, 8, 23.5])), ["6.5%"])
    assert values(fitted(saved([0.065, 0.08, 0.235])), ["6.5%"]) == pytest.approx([0.065])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([f"{900 + 37 * number} CC" for number in range(30)], [900 + 37 * number for number in range(30)]),
        ([f"{number}.5km/h" for number in range(30)], [number + 0.5 for number in range(30)]),
        (["1 year", "2 years", "10 years"], [1, 2, 10]),
        (["-3.5 °C", "20 ℃"], [-3.5, 20]),
        (["45 m²", "120 m2"], [45, 120]),
        (["$1E-3", "2.5e-2", "1e3"], [0.001, 0.025, 1000]),
        (["22:20", "0:05", "09:30:15"], [80400, 300, 34215]),
        (["10:20 PM", "12:05 am", "12:30 p.m.", "9:30:15 AM"], [80400, 300, 45000, 34215]),
        ([dt.time(22, 20), dt.time(0, 5)], [80400, 300]),
        (["37:30", "8:00"], [135000, 28800]),
    ],
    ids=lambda cells: str(cells[0]),
)
def test_quantities_and_clock_times_are_numbers(cells, expected):
    assert values(fitted(saved(cells, None)), cells) == pytest.approx(expected)


def test_a_column_of_thousands_of_quantities_is_read_and_checked_in_all_its_rows():
    cells = [f"{3 * number} kg" for number in range(5000)]
    assert values(fitted(saved(cells, None, 5000)), ["7 kg"]) == [7]
    with pytest.raises(UserError, match="'3 lb' is not in kg"):
        fitted(saved([*cells[:-1], "3 lb"], None, 5000))


@pytest.mark.parametrize("name", ["table.csv", "table.xlsx"])
@pytest.mark.parametrize("odd", ["3 lb", 3])
def test_mixed_units_are_refused(odd, name):
    with pytest.raises(UserError, match="is not in kg"):
        fitted(saved([*(f"{number} kg" for number in range(39)), odd], name))


def test_a_unit_may_be_left_off_later_unless_it_multiplies():
    encoding = fitted(saved(["12 kg", "30 kg"]))
    assert values(encoding, [14]) == [14]
    with pytest.raises(UserError, match=r"not in kg, as the training rows are\. Use one unit$"):
        values(encoding, ["14 lb"])
    with pytest.raises(UserError, match="training's cells were in k"):
        values(fitted(saved([f"{number}k" for number in range(30)])), [14000])


def test_clock_times_in_doubt_are_pointed_out():
    with pytest.raises(UserError, match="'59:30' may be hours or minutes"):
        fitted(saved(["59:30", "1:02:10"]))
    with pytest.warns(DataWarning, match="read as seconds"):
        values(fitted(saved(["22:20", "06:00"])), [2220])


@pytest.mark.parametrize(
    "cells",
    [
        ["192.0.2.12", "192.168.100.200", "10.0.0.1"],
        ["2.10.3", "2.10.13", "2.11.12", "2.9.1", "3.0"],
        ["555 123 4567", "+81 90 1234 5678"],
        ["1,2,3", "2", "1, 4"],
        ["2", "4", "more"],
        ["2", "3", "4", "5more"],
        ["0.5", "1", "多い"],
        ["3G", "4G", "5G"],
    ],
    ids=str,
)
def test_these_are_categories(cells):
    assert fitted(saved(cells)).columns[-1].categories == sorted(cells)


def following_advice(path, **options):
    """The encoding, after giving the first flags of each message. A flag replaces what was given before."""
    for _ in range(4):
        try:
            return fitted(path, **options)
        except UserError as error:
            advice = re.search(r"(?:give|add them:) (--data.*?)(?:;|$)", str(error).splitlines()[-1])
        words = shlex.split(advice[1])
        for flag, value in zip(words[::2], words[1::2], strict=True):
            options[flag.removeprefix("--data.")] = json.loads(value) if re.match(r"[\[\d]", value) else value
    pytest.fail(f"the advice goes in circles: {options}")


@pytest.mark.parametrize("name", ["table.csv", None])
@pytest.mark.parametrize(
    "stray",
    [["1.99."], ["1,5"], ["1.2.3"], ["12x"], ["inf", "-inf"], [np.inf], [3.4e38], ["it's"], [*"?-*_=/!"]],
    ids=str,
)
def test_following_the_advice_empties_stray_cells_and_keeps_the_others(stray, name):
    path = saved([*MEASUREMENTS, *stray], name)
    found = inputs(following_advice(path, missing_values=["gone"]), path)[: len(MEASUREMENTS) + len(stray), 1:]
    assert found[: len(MEASUREMENTS)].tolist() == [[number + 0.25, 0] for number in range(40)]
    assert found[len(MEASUREMENTS) :, 1].all()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "2"], [1.5, 2]),
        (["1.234,5", "2"], [1234.5, 2]),
        (["1 234,5", "2"], [1234.5, 2]),
        (["1'234.5", "2"], [1234.5, 2]),
        (["1,200 kg", "2.5 kg"], [1200, 2.5]),
        (["1,5", "2,5", "3,5", "?"], [1.5, 2.5, 3.5, 2.5]),
        (["2", "4", "unknown"], [2, 4, 3]),
        (["22:20", "06:00", "closed"], [80400, 21600, 51000]),
        (["1970-01-03", "1970-01-05", "1970-02-30"], [2, 4, 3]),
    ],
    ids=str,
)
def test_following_the_advice_gives_these_values(cells, expected):
    assert values(following_advice(saved(cells)), cells) == pytest.approx(expected)


def test_advice_on_two_columns_with_different_marks_does_not_go_back_and_forth():
    encoding = following_advice(saved(["1,5", "2,5"], d=["0.5", "1.5"]))
    assert [column.name for column in encoding.columns] == ["x", "c"]


def test_advice_keeps_the_columns_that_were_already_listed():
    path = saved([*(f"{number % 20} kg" for number in range(39)), "3 lb"])
    assert [column.kind for column in following_advice(path, categorical="x").columns] == ["category", "category"]


def test_a_trained_model_does_not_advise_categories():
    with pytest.raises(UserError, match="missing_values") as refusal:
        values(fitted(saved(MEASUREMENTS)), ["1.5", "soon"])
    assert "categorical" not in str(refusal.value)


@pytest.mark.parametrize("name", ["table.csv", "table.parquet", None])
def test_a_second_column_of_one_name_is_named_as_pandas_names_it(name):
    table = saved([5, 7], None, d=[8, 6, 9]).set_axis(["x", "x", "x.1", "label"], axis=1)
    if name == "table.csv":
        table.to_csv(name, index=False)
    elif name:
        pq.write_table(pa.table([cells for _, cells in table.items()], names=list(table)), name)
    with pytest.warns(DataWarning, match=r"several columns named 'x'.*named 'x\.2'"):
        encoding = fitted(name or table, exclude="x.1")
    with pytest.warns(DataWarning, match="several columns"):
        assert inputs(encoding, name or table)[:2].tolist() == [[1, 8], [2, 6]]


def workbook(rows, *merged):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for area in merged:
        book.active.merge_cells(area)
    book.save("book.xlsx")
    return "book.xlsx"


BRANCHES = [["north", 1, "a"], ["north", 5, "a"], ["south", 2, "b"], ["south", 7, "b"], [None, 3, "a"], [None, 4, "b"]]


def test_cells_that_are_merged_down_a_column_all_have_the_value():
    rows = [["Title"], ["branch", "x", "label"], *BRANCHES]
    splits = module(workbook(rows, "A1:C1", "A3:A4", "A5:A6", "A7:A8", "C3:C4"), skip_rows=1).splits
    assert splits.train.x[:, :3].tolist() == [[1, 0, 0]] * 2 + [[0, 1, 0]] * 2 + [[0, 0, 1]] * 2
    assert splits.train.y.tolist() == [0, 0, 1, 1, 0, 1]


def test_a_merged_header_names_each_column_under_it():
    with pytest.warns(DataWarning, match=r"named 'place\.1'"):
        assert len(fitted(workbook([["place", None, "label"], *BRANCHES], "A1:B1")).columns) == 2
    path = workbook([["place", None, "label"], ["branch", "x"], *BRANCHES], "A1:B1", "C1:C2")
    assert [column.name for column in following_advice(path).columns] == ["branch", "x"]


def test_a_note_across_a_row_does_not_become_a_class():
    path = workbook([["branch", "x", "label"], *BRANCHES, ["Checked in May"]], "A8:C8")
    with pytest.warns(DataWarning) as caught:
        assert module(path).splits.class_names == ["a", "b"]
    assert "'A8:C8' are merged across" in str(caught[0].message)


@pytest.mark.parametrize("dtype", [object, "category"])
def test_text_that_is_stored_as_bytes_is_text(dtype):
    table = saved(["東京".encode(), b"Paris"], None, id=[b"k1", b"k2"]).assign(label=[b"good", b"bad"] * 60)
    table.astype({"c": dtype, "label": dtype}).to_parquet("table.parquet")
    splits = module("table.parquet", id_column="id").splits
    assert splits.class_names == ["bad", "good"] and splits.encoding["columns"][-1]["categories"] == ["Paris", "東京"]
    assert splits.train.keys["id"].head(2).tolist() == ["k1", "k2"]


def test_bytes_in_another_encoding_name_the_option():
    table = saved(["東京".encode("cp932"), b"Paris"], None)
    with pytest.warns(DataWarning, match=r"--data\.encoding"):
        fitted(table)
    assert fitted(table, encoding="cp932").columns[-1].categories == ["Paris", "東京"]


@pytest.mark.parametrize("name", ["table.csv", None])
def test_a_time_zone_that_comes_or_goes_is_pointed_out(name):
    zoned = pd.date_range("1970-01-02 09:00", periods=2, tz="Asia/Tokyo")
    encoding = fitted(saved(zoned, name))
    assert values(encoding, zoned.tz_convert("UTC"), name) == [1, 2]
    with pytest.warns(DataWarning, match="had a time zone, and these have none"):
        values(encoding, zoned.tz_localize(None), name)
    with pytest.warns(DataWarning, match="had no time zone"):
        values(fitted(saved(zoned.tz_localize(None), name)), zoned, name)


def as_in_format_2(encoding):
    return replace(encoding, dialect=replace(encoding.dialect, legacy=True))


def test_a_model_of_format_2_reads_bytes_as_it_did():
    encoding = as_in_format_2(fitted(saved(["b'no'", "b'rth'"], None)))
    assert levels(encoding, [b"no", b"rth"], None) == ["b'no'", "b'rth'"]


def test_for_a_model_of_format_2_merged_cells_stay_empty():
    path = workbook([["branch", "x", "label"], *BRANCHES * 4], "A2:A3")
    encoding = as_in_format_2(fitted(path))
    with pytest.warns(DataWarning, match="Unmerge them"):
        (table,) = encoding.chunks(path, encoding.dialect, 100)
    assert table.frame["branch"][:2].isna().tolist() == [False, True]
