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
        ["18.00.00", "19.00.00", "20.00.00"],
        [*map(str, range(1, 13)), "A", "4C", "C D"],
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
    [["1.99."], ["1,5"], ["1.2.3"], ["12x"], ["inf", "-inf"], [np.inf], [3.4e38], ["it's"], [*"-*_=/!"]],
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
        (["1,5", "2,5", "3,5", "-"], [1.5, 2.5, 3.5, 2.5]),
        (["2", "4", "unknown"], [2, 4, 3]),
        (["22:20", "06:00", "closed"], [80400, 21600, 51000]),
        (["1970-01-03", "1970-01-05", "1970-02-30"], [2, 4, 3]),
    ],
    ids=str,
)
def test_following_the_advice_gives_these_values(cells, expected):
    assert values(following_advice(saved(cells)), cells) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("cells", "others", "expected"),
    [
        (["1,5", "2"], {"d": ["0.5", "1.5"]}, [1.5, 2]),
        (["1.234,5", "2"], {}, [1234.5, 2]),
        (["1 234,5", "2"], {}, [1234.5, 2]),
        (["1'234.5", "2"], {}, [1234.5, 2]),
        (["1,200 kg", "2.5 kg"], {}, [1200, 2.5]),
        (["1,976", "1,234,567"], {}, [1976, 1234567]),
        (["1,976", "2"], {"d": ["0.5", "1.5"]}, [1976, 2]),
        (["1,976", "2"], {"d": ["0,5", "1,5"]}, [1.976, 2]),
        (["1.976", "2"], {"d": ["0,5", "1,5"]}, [1976, 2]),
        (["1.976", "2"], {}, [1.976, 2]),
        (["1.976", "2"], {"d": ["192.168.100.101", "192.168.100.102"], "e": ["1,2", "3"]}, [1.976, 2]),
    ],
    ids=str,
)
def test_marks_are_read_as_the_file_proves_them(cells, others, expected):
    path = saved(cells, **others)
    assert inputs(fitted(path), path)[:2, -1].tolist() == pytest.approx(expected)


def test_a_mark_that_nothing_proves_needs_the_option_which_then_binds():
    with pytest.raises(UserError, match="'1,976' may have a mark for decimals or thousands"):
        fitted(saved(["1,976", "2"]))
    assert values(fitted(saved(["1,976", "2"]), decimal=","), ["1,976"]) == pytest.approx([1.976])
    assert values(fitted(saved(["1,976", "2"]), decimal="."), ["1,976"]) == [1976]
    with pytest.raises(UserError, match="Leave those options out"):
        fitted(saved(["1,5", "2"]), decimal=".")


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
def test_a_new_file_is_judged_on_its_own_and_by_training_where_it_proves_nothing(options):
    encoding = fitted(saved(["1,5", "2,25"]), **options)
    assert values(encoding, ["0.5", "1.976"]) == pytest.approx([0.5, 1.976])
    assert values(encoding, ["1,976"]) == pytest.approx([1.976])
    with pytest.raises(UserError, match="decimals or thousands"):
        values(encoding, ["1.976"])


def test_a_later_chunk_is_read_by_what_an_earlier_one_proved():
    encoding = fitted(saved([1, 2], d=["2024-01-02", "2024-03-04"]))
    path = saved(["1.234.567", "1.976"], "new.csv", 2, d=["31/01/2024", "01/02/2024"])
    first, second = (x[0] for _, x in encoding.encoded(encoding.chunks(path, encoding.dialect, 1)))
    assert second[-1] == 1976 and second[-2] - first[-2] == 1


def test_one_slip_does_not_make_thousands_of_decimals():
    with pytest.raises(UserError, match="'1,5' is not a number"):
        fitted(saved([*(f"1.{number}" for number in range(100, 199)), "1,5"], d=[0.5]))


DAYS = pd.date_range("2020-12-17", periods=30, freq="5D")


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (DAYS.strftime("%Y%m%d"), {}),
        (DAYS.strftime("%d%m%Y"), {"date_format": "%d%m%Y"}),
        (DAYS.strftime("%d/%b/%Y"), {}),
        (DAYS.strftime("%b. %dth, %Y").str.replace("Mar.", "March"), {}),
        (DAYS.strftime("%A, %B %d, %Y"), {}),
        (DAYS.strftime("%a %b %d %H:%M:%S +0000 %Y"), {}),
    ],
    ids=lambda value: str(value[0]) if isinstance(value, pd.Index) else "",
)
def test_these_are_dates(cells, options):
    assert values(fitted(saved(cells), **options), cells) == list(range(18613, 18763, 5))


@pytest.mark.parametrize("name", ["new.csv", "new.xlsx", None])
def test_a_spreadsheet_s_serial_numbers_are_the_dates_of_a_trained_column(name):
    encoding = fitted(saved(DAYS.strftime("%d/%m/%Y")))
    assert values(encoding, [44182, 44183.5], name) == [18613, 18614.5]
    for wrong in (18613, 2020):
        with pytest.raises(UserError, match="not a date"):
            values(encoding, [wrong], name)


def test_two_digit_years_that_seem_to_come_first_are_asked_about():
    with pytest.raises(UserError, match="may have its year first"):
        fitted(saved(DAYS.strftime("%y-%m-%d")))


@pytest.mark.parametrize(
    "options", [{"date_format": "%-d"}, {"date_format": "%d%d"}, {"separator": '"'}, {"encoding": "hex"}]
)
def test_an_option_that_cannot_work_is_named(options):
    with pytest.raises(UserError, match=f"--data.{next(iter(options))}"):
        fitted(saved([1, 2]), **options)


def test_a_new_file_may_spell_its_dates_otherwise():
    encoding = fitted(saved(DAYS.strftime("%d/%m/%Y")))
    assert values(encoding, ["12/17/2020", "01/02/2021"]) == [18613, 18629]
    assert values(encoding, ["02/01/2021"]) == [18629]


def test_a_level_matches_in_any_case_unless_the_model_is_older_or_told_not_to():
    encoding = fitted(saved(["South", "North"]))
    assert levels(encoding, ["south", "NORTH."]) == ["South", "North"]
    older = replace(encoding, columns=[replace(column, ignores_case=False) for column in encoding.columns])
    for other in (older, fitted(saved(["South", "North"]), ignore_case=False)):
        with pytest.warns(DataWarning, match="never saw"):
            assert levels(other, ["south"]) == [None]


def test_ids_that_differ_in_case_stay_apart_and_short_codes_are_asked_about():
    ids = [f"{start}{number}{end}" for number in range(6) for start in "aA" for end in "xX"]
    assert fitted(saved([*ids, "z"], rows=500)).columns[-1].categories == sorted([*ids, "z"])
    for codes in (["AA", "Aa", "aa"], ["a", "A", "b"], ["aBc", "Abc", "abc"]):
        with pytest.raises(UserError, match="differ only in case"):
            fitted(saved(codes))


def test_a_cell_past_the_limit_is_refused_unless_its_column_is_left_out():
    table = saved(["a", "b" * 1_000_001], None, rows=6)
    with pytest.raises(UserError, match=r"row 1 .*limit of 1,000,000 characters"):
        fitted(table)
    assert len(fitted(table, exclude="c").columns) == 1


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
    splits = module(workbook(rows, "A1:C1", "A3:A4", "A5:A6", "A7:A8", "C3:C4")).splits
    assert splits.train.x[:, :3].tolist() == [[1, 0, 0]] * 2 + [[0, 1, 0]] * 2 + [[0, 0, 1]] * 2
    assert splits.train.y.tolist() == [0, 0, 1, 1, 0, 1]


def test_a_merged_header_names_each_column_under_it():
    with pytest.warns(DataWarning, match=r"named 'place\.1'"):
        assert len(fitted(workbook([["place", None, "label"], *BRANCHES], "A1:B1")).columns) == 2
    path = workbook([["place", None, "label"], ["branch", "x"], *BRANCHES], "A1:B1", "C1:C2")
    assert [column.name for column in fitted(path).columns] == ["branch", "x"]


def test_a_note_across_a_row_does_not_become_a_class():
    path = workbook([["branch", "x", "label"], *BRANCHES[:4], ["Checked in May"], *BRANCHES[4:]], "A6:C6")
    with pytest.warns(DataWarning) as caught:
        assert module(path).splits.class_names == ["a", "b"]
    assert "row 6 are merged across" in str(caught[0].message)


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


def test_sentences_are_read_as_text_where_there_is_nothing_else():
    table = pd.DataFrame(
        {"id": range(60), "review": [f"parcel {number} was {'late' if number % 2 else 'fine'}" for number in range(60)]}
    )
    table["label"] = ["a", "b"] * 30
    assert [column.kind for column in fitted(table).columns] == ["text"]
    assert [column.name for column in fitted(table.assign(x=[1, 2, 4] * 20)).columns] == ["x"]
