"""Which rows of a file are data. None is lost or invented without a word."""

import bz2
import gzip
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlwt
from helpers import notes

from lit_cs import DataWarning, UserError
from lit_cs.tables.files import delimited
from lit_cs.tables.files.packed import Lines
from lit_cs.tables.names import Wanted
from lit_cs.tables.reading import read_chunks
from lit_cs.tables.table import Dialect

pytestmark = pytest.mark.filterwarnings("ignore:.*empty row")

ROWS = [[["South", "North"][number % 2], number * 7 % 23, 10 + number * 13 % 190] for number in range(30)]
HEADER = ["region", "visits", "sales"]
SUMS = [sum(row[place] for row in ROWS) for place in (1, 2)]
REVIEWS = [[f"parcel {number} came", ["good", "bad"][number % 2]] for number in range(30)]


def read(source, target="sales", chunk_rows=1000, dialect=None, **options):
    if isinstance(source, list):
        separator = options.pop("joined_by", ",")
        Path("table.csv").write_text("".join(separator.join(map(str, row)) + "\n" for row in source))
        source = "table.csv"
    chunks = read_chunks(source, dialect or Dialect(**options), Wanted([target]), chunk_rows)
    return pd.concat(chunk.frame for chunk in chunks)


def assert_rows(frame, rows, header=HEADER):
    assert list(frame) == header
    assert frame.fillna("").astype(str).to_numpy().tolist() == [list(map(str, row)) for row in rows]


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ([["sep=,"], HEADER, *ROWS], "the header is row 2"),
        ([["sales"], HEADER, *ROWS], "the header is row 2"),
        ([["Target", "sales"], [], HEADER, *ROWS], "the header is row 3"),
        ([["Shop", "", "sales"], ["region", "visits", ""], *ROWS], "the header is rows 1 and 2"),
        ([["region", "Figures", ""], ["", "visits", "sales"], *ROWS], "the header is rows 1 and 2"),
        ([HEADER, ["---"] * 3, ["text", "count", "EUR"], *ROWS], "row 3 explains"),
        ([["Report"], HEADER, *ROWS[:9], ["Report"], HEADER, *ROWS[9:]], "repeated header in rows 12, 13"),
        ([HEADER, *ROWS[:9], ["\ufeffregion", "visits", "sales"], *ROWS[9:]], "repeated header"),
        ([HEADER, *ROWS, ["Total", *SUMS]], "totals in row 32"),
        ([HEADER, *ROWS, ["", *SUMS]], "totals in row 32"),
        ([HEADER, *ROWS, ["Yhteensä", *SUMS], [], ["Source: ONS", " 2024"]], "totals in row 32; passed over remarks"),
        ([HEADER, ["Total", *SUMS], *ROWS], "totals in row 2"),
        ([HEADER, *ROWS, ["Total", "", SUMS[1]], ["Average", *(one / 30 for one in SUMS)]], "totals in rows 32, 33"),
        (
            [HEADER, *ROWS[:3], ["East Total", 21, 69], *ROWS[3:], ["West Total", SUMS[0] - 21, SUMS[1] - 69]],
            "totals in rows 5, 33",
        ),
        (
            [HEADER, *ROWS[:3], ["Total", "", 69], *ROWS[3:], ["Total", "", SUMS[1] - 69], ["Total", "", SUMS[1]]],
            "5, 33, 34",
        ),
        ([HEADER, *ROWS, ["Min", 0, 10], ["Max", 22, 197], ["Count", 30, 30]], "totals in rows 32, 33, 34"),
        ([HEADER, *ROWS, [], ["Note: region", " visits", " and sales are made up"]], "remarks in row 33"),
        ([HEADER, *ROWS, ["(30 rows)"]], "remarks in row 32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_data_is_passed_over_and_named_in_one_line(lines, said):
    with notes() as found:
        assert_rows(read(lines), ROWS)
    assert len(found) == 1 and said in found[0]


@pytest.mark.parametrize(
    "rows",
    [
        [*ROWS, ["Total", 12, 80]],
        [
            row
            for year in range(9)
            for row in (["Male", 2000 + year, 4], ["Female", 2000 + year, 5], ["Total", 2000 + year, 9])
        ],
        [*ROWS, ["South", *SUMS]],
        [*ROWS, ["West", "", ""]],
        [["West", "unknown", "n/a"], *ROWS],
        [["sales", 1, 2], *ROWS],
        [*ROWS, ["Max", 22, 80]],
        [["good", 1, 100], ["poor", 2, 150], ["average", 3, 170], ["good", 2, 200]],
        [["Aldi", 3, 100], ["Lidl", 4, 150], ["Total Wine", 7, 170], ["Spar", 2, 200]],
        [*ROWS, ["New York", "", 12]],
        [*ROWS, ["Isle of Man", "", 12]],
    ],
    ids=lambda rows: str(rows[-1]),
)
def test_rows_of_data_that_look_like_others_stay(rows):
    with notes() as found:
        assert_rows(read([HEADER, *rows]), rows)
    assert not found


def test_subtotals_are_found_in_a_later_column_and_the_flag_keeps_all_rows():
    rows = [
        [shop, item, visits, 10 * visits] for shop in "AB" for item, visits in (("x", 1), ("y", 2), ("Subtotal", 3))
    ]
    header = ["shop", *HEADER]
    assert_rows(read([header, *rows]), [row for row in rows if row[1] != "Subtotal"], header)
    assert_rows(read([header, *rows], all_rows=True), rows, header)


def test_years_may_name_the_columns_under_a_group():
    lines = [["region", "Visits", "", "sales"], ["", 2023, 2024, ""], *([*row, 5] for row in ROWS)]
    assert_rows(read(lines), lines[2:], ["region", "2023", "2024", "sales"])


def test_a_class_that_is_given_for_the_target_makes_no_row_the_header():
    assert list(read([HEADER, *ROWS], target="North")) == HEADER


def test_totals_are_found_at_the_end_of_a_file_of_many_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 4000)
    assert len(read([HEADER, *ROWS * 150, ["Total", *(150 * one for one in SUMS)]], chunk_rows=500)) == 4500


def test_a_remembered_option_yields_to_the_file_and_a_given_one_does_not():
    trained = Dialect(skip_rows=2, separator="~")
    assert_rows(read([HEADER, *ROWS], dialect=trained.after(trained)), ROWS)
    assert_rows(read([["a"], ["b"], HEADER, *ROWS], joined_by="~", dialect=trained.after(trained)), ROWS)
    assert "sales" not in read([HEADER, *ROWS], dialect=replace(trained, header=True), joined_by="~")


@pytest.mark.parametrize("block", [40, 2**22])
@pytest.mark.parametrize("later", ['"never again', 'a 15" screen', '"Great" she said', "fine"])
def test_a_quote_that_is_not_closed_before_a_separator_is_text(later, block, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", block)
    rows = [*REVIEWS[:5], ['"so late', "bad"], *REVIEWS[5:20], [later, "bad"], *REVIEWS[20:]]
    assert_rows(read([["text", "sales"], *rows], joined_by="\t"), rows, ["text", "sales"])


@pytest.mark.parametrize("block", [40, 2**22])
def test_cells_of_several_lines_are_read_as_pandas_wrote_them(block, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", block)
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(["a", ", ", "\n", '"', "\r\n"], rng.integers(12))) + "z" for _ in range(200)]
    table = pd.DataFrame({"text": texts, "more": texts[::-1], "sales": "good"})
    table.to_csv("written.csv", index=False)
    found = read("written.csv")
    assert_rows(found, table.to_numpy().tolist(), list(table))
    assert found.index.tolist() == list(range(2, 202))


def test_two_quotes_that_may_enclose_rows_stop_the_reading():
    rows = [*REVIEWS[:5], ['"so late', "bad"], *REVIEWS[5:20], ['a screen of 15"', "bad"], *REVIEWS[20:]]
    lines = [["text", "sales"], *rows]
    with pytest.raises(UserError, match=r"lines 7 to 23 .* 17 rows with stray quotes.*--data.quotes"):
        read(lines)
    assert_rows(read(lines, quotes=False), rows, lines[0])
    assert len(read(lines, quotes=True)) == len(rows) - 16


@pytest.mark.parametrize(
    ("short", "is_read"),
    [([3, "good"], True), ([3], True), (["good", "call back"], False), ([3, "call back"], False), ([3, "go"], False)],
)
def test_a_short_row_is_read_only_if_its_last_value_is_in_its_place(short, is_read):
    lines = [["x", "sales", "note"], *([number, *REVIEWS[number][::-1]] for number in range(30)), [1, "bad", "a b"]]
    lines.insert(9, short)
    if is_read:
        assert read(lines).loc[10].dropna().tolist() == list(map(str, short))
    else:
        with pytest.raises(UserError, match="row 10 has fewer cells"):
            read(lines)


@pytest.mark.parametrize("end", ["\n", "\r", "\r" * 999 + "\n"], ids=["LF", "CR", "mixed"])
def test_a_wide_header_over_very_many_short_lines_is_refused_whatever_ends_them(end, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 200_000)
    names = ["sales", *(f"x{number}" for number in range(999))]
    whole = [",".join(names), *[",".join("1" * 1000)] * 100]
    Path("table.csv").write_bytes(("\n".join(whole) + "\n" + f"1{end}" * (200_000 // len(end))).encode())
    with pytest.raises(UserError, match=r"very many lines with fewer cells .* from line 10\d on"):
        read("table.csv")


@pytest.mark.parametrize("text", ["", "é\n\n", "é\r\r", "é\r\n\r\n", "\n\r\r\né\r"], ids=ascii)
def test_lines_are_counted_as_python_splits_them(text):
    assert Lines(text, 1).count == len(text.splitlines())


def test_a_short_row_of_numbers_may_have_lost_any():
    with pytest.raises(UserError, match="row 5 has fewer cells"):
        read([HEADER, *ROWS[:3], ROWS[3][:2], *ROWS[4:]])


def test_a_header_that_comes_again_in_another_order_is_refused():
    with pytest.raises(UserError, match="row 7 is the header again"):
        read([HEADER, *ROWS[:5], HEADER[::-1], *ROWS[5:]])


def test_a_line_of_thousands_of_columns_and_a_long_cell_are_read():
    header = [*(f"a_long_name_of_column_{number}" for number in range(7000)), "sales"]
    assert read([header, *([number] * 7001 for number in range(3))]).shape == (3, 7001)
    assert len(read([HEADER, ["a" * 200_000, 1, 2], *ROWS]).iloc[0, 0]) == 200_000


def test_nul_is_padding_after_a_cell_and_is_named_inside_one():
    assert_rows(read([HEADER, *([f"{row[0]}\0\0", *row[1:]] for row in ROWS)]), ROWS)
    with pytest.raises(UserError, match="line 3 has a NUL"):
        read([HEADER, ROWS[0], ["So\0uth", 1, 2]])


def test_files_past_a_limit_are_refused():
    Path("line.csv.gz").write_bytes(gzip.compress(b"a,sales\n1," + b"x" * 40_000_000, 1))
    with pytest.raises(UserError, match="line 2 is longer than the limit"):
        read("line.csv.gz")
    Path("rows.csv.bz2").write_bytes(bz2.compress(b"a,sales\n" + (b"x" * 9999 + b",1\n") * 4000))
    with pytest.raises(UserError, match="unpacks to over 300 times"):
        read("rows.csv.bz2")
    with zipfile.ZipFile("book.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sharedStrings.xml", b" " * 60_000_000)
    with pytest.raises(UserError, match="unpacks to over 300 times"):
        read("book.xlsx")


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.active = len(sheets) - 1
    return book


def test_the_sheet_is_the_visible_one_that_has_the_columns():
    explained = [["column", "meaning"], ["sales", "in EUR"], ["visits", "a year"]]
    workbook(hidden=[HEADER, *ROWS[:5]], about=[["See the next"]], names=explained, data=[HEADER, *ROWS]).save("a.xlsx")
    with notes() as found:
        assert_rows(read("a.xlsx"), ROWS)
    assert "reading the sheet 'data'" in found[0]
    assert len(read("a.xlsx", sheet="hidden")) == 5
    with pytest.raises(UserError, match="no sheet 'May'"):
        read("a.xlsx", sheet="May")
    assert_rows(read("a.xlsx", dialect=Dialect(sheet="May").after(Dialect(sheet="May"))), ROWS)


def test_of_two_sheets_with_the_same_columns_the_first_is_read_with_a_warning():
    workbook(May=[HEADER, *ROWS], June=[HEADER, *ROWS[:5]]).save("a.xlsx")
    with pytest.warns(DataWarning, match="'May', and not 'June'"):
        assert_rows(read("a.xlsx"), ROWS)


def test_a_far_cell_costs_nothing_if_it_is_empty_and_is_refused_if_not():
    book = workbook(data=[HEADER, *ROWS])
    book.active["XFD1048576"].number_format = "0.0"
    book.save("a.xlsx")
    assert_rows(read("a.xlsx"), ROWS)
    book.active["XFD1048576"] = 1
    book.save("a.xlsx")
    with pytest.raises(UserError, match="stray cell"):
        read("a.xlsx")


def test_xls_and_ods_are_read():
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    for number, row in enumerate([HEADER, *ROWS]):
        for place, cell in enumerate(row):
            sheet.write(number + 2, place, cell)
    book.save("a.xls")
    pd.DataFrame(ROWS, columns=HEADER).to_excel("a.ods", index=False, startrow=2)
    for name in ("a.xls", "a.ods"):
        assert_rows(found := read(name), ROWS)
        assert found.index[0] == 4
