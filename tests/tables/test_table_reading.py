"""A file as people save it gives the clean file's result, or a message that names the cause."""

import re
import unicodedata
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from lit_cs import DataWarning, UserError
from lit_cs.data import TableDataModule
from lit_cs.tables.names import Wanted
from lit_cs.tables.reading import read_chunks
from lit_cs.tables.table import Dialect

CLEAN = """\
id,größe,地域,member,joined,label
007,1234.5,東京,true,2024-01-02,NA
008,-0.25,None,false,2024-03-04,EU
009,,Orléans,true,2024-05-06,NA
010,17,東京,,2024-07-08,EU
"""
FRAME = pd.DataFrame(
    {
        "id": ["007", "008", "009", "010"],
        "größe": [1234.5, -0.25, None, 17],
        "地域": ["東京", "None", "Orléans", "東京"],
        "member": [True, False, True, None],
        "joined": pd.to_datetime(["2024-01-02", "2024-03-04", "2024-05-06", "2024-07-08"]),
        "label": ["NA", "EU", "NA", "EU"],
    }
)
# größe and its empty flag; three regions; member and its flag; days from the median date.
INPUTS = torch.tensor(
    [
        [1234.5, 0, 0, 0, 1, 1, 0, -93.5],
        [-0.25, 0, 1, 0, 0, 0, 0, -31.5],
        [17, 1, 0, 1, 0, 1, 0, 31.5],
        [17, 0, 0, 0, 1, 1, 1, 94.5],
    ]
)
SEMICOLONS = CLEAN.replace(",", ";")
DAY_FIRST = re.sub(r"(\d{4})-(\d\d)-(\d\d)", r"\3/\2/\1", CLEAN)


def read(content, **options):
    if isinstance(content, str | bytes):
        Path("table.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        content = Path("table.csv")
    defaults = {"target": "label", "id_column": "id", "val_fraction": 0, "test_fraction": 0}
    return TableDataModule(path=content, **defaults | options).splits


def assert_clean(splits):
    assert_close(splits.train.x, INPUTS)
    assert splits.class_names == ["EU", "NA"] and splits.train.y.tolist() == [1, 0, 1, 0]


SAME = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "blank line first": "\n" + CLEAN,
    "padded": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "no-break spaces": CLEAN.replace(",", "\xa0,"),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "a trailing separator on some rows": CLEAN.replace("EU\n", "EU,\n"),
    "quoted after a space": re.sub(r",([^,\n]+)", r', "\1"', CLEAN),
    "dollars": CLEAN.replace("1234.5", '"$1,234.50"').replace("-0.25", "-$0.25").replace(",17,", ",$17,"),
    "accounting": CLEAN.replace("1234.5", '"£ 1,234.50"').replace("-0.25", "£ (0.25)"),
    "parentheses around the sign": CLEAN.replace("1234.5", "R$1234.5").replace("-0.25", "(R$0.25)"),
    "currency behind": CLEAN.replace("1234.5", "1234.5 €").replace("-0.25", "-0.25 €"),
    "minus behind": CLEAN.replace("-0.25", "0.25-"),
    "percent": CLEAN.replace("1234.5", "123450%").replace("-0.25", "-25.0 %").replace(",17,", ",1700%,"),
    "trailing separators under the header": CLEAN.replace("\n", ",\n").replace("label,", "label"),
    "combining accents": unicodedata.normalize("NFD", CLEAN),
    "spreadsheet booleans": CLEAN.replace("true", "TRUE").replace("false", "FALSE"),
    "yes and no": CLEAN.replace("true", "Yes").replace("false", "no"),
    "NaN among numbers": CLEAN.replace("009,,", "009,NaN,"),
    "exponent and typographic minus": CLEAN.replace("1234.5", "1.2345E+03").replace("-0.25", "\u22120.25"),
    "slashed year first": CLEAN.replace("-0", "/0").replace("/0.25", "-0.25"),
    "formula error": CLEAN.replace("009,,", "009,#DIV/0!,"),
    "question mark": CLEAN.replace("009,,", "009,?,"),
    "euros": SEMICOLONS.replace("1234.5", "1.234,50 €").replace("-0.25", "-0,25 €"),
    "a slip in a short label": CLEAN.replace("08,EU", "08,eu"),
    "pandas index": "".join(f"{number or ''},{line}\n" for number, line in enumerate(CLEAN.splitlines())),
}


@pytest.mark.parametrize("name", SAME)
def test_these_give_the_clean_result(name):
    assert_clean(read(SAME[name]))


def test_empty_rows_are_passed_over_and_counted():
    with pytest.warns(DataWarning, match="3 empty rows"):
        assert_clean(read(CLEAN.replace("008", "\n,,,,,\n  \n008")))


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx", None])
def test_typed_sources_give_the_clean_result(suffix):
    if suffix:
        (FRAME.to_parquet if suffix == ".parquet" else FRAME.to_excel)(f"table{suffix}", index=False)
    assert_clean(read(Path(f"table{suffix}") if suffix else FRAME))


AMBIGUOUS = {
    "utf-16": (CLEAN.encode("utf-16"), "--data.encoding", {"encoding": "utf-16"}),
    "gb18030": (CLEAN.encode("gb18030"), "--data.encoding", {"encoding": "gb18030"}),
    "day and month": (DAY_FIRST, "'02/01/2024'.*--data.date_format", {"date_format": "%d/%m/%Y"}),
    "a dash": (CLEAN.replace("009,,", "009,-,"), "row 4.*'-'.*--data.missing_values", {"missing_values": ["-"]}),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_an_ambiguous_file_names_the_option_that_settles_it(name):
    content, message, options = AMBIGUOUS[name]
    with pytest.raises(UserError, match=message):
        read(content)
    assert_clean(read(content, **options))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (CLEAN.splitlines()[0], "no rows"),
        (CLEAN.replace("1234.5", "1234,5"), "row 2 has more cells"),
        (CLEAN.replace("label", "labels"), "Did you mean 'labels'"),
        (CLEAN.replace("member", "label"), "several columns named 'label'"),
        (CLEAN.replace("1234.5", "$1234.5").replace(",17,", ",€17,"), r"row 5.*'€17' is not in \$"),
        (CLEAN.replace("1234.5", "12%"), "row 3.*is not in %"),
        (CLEAN.replace("1234.5", "€1.234").replace("-0.25", "€2.500"), "decimals or thousands"),
        (SEMICOLONS.replace("1234.5", "1,459 €").replace("-0.25", "1,529 €"), "decimals or thousands"),
        (CLEAN.replace("1234.5", "2").replace("-0.25", "2-"), "row 3.*is not a number"),
        (CLEAN.replace("1234.5", "1$234"), "row 2.*is not a number"),
        (CLEAN.replace("-0.25,", ""), "row 3 has fewer cells"),
        (CLEAN.replace("1234.5", "inf"), "row 2.*infinite"),
        (CLEAN.replace("2024-05-06", "soon"), "row 4.*'soon' is not a date"),
        (SEMICOLONS.replace("1234.5", "1.234").replace("-0.25", "2.500"), "decimals or thousands"),
        (CLEAN.replace("EU", "NA"), "at least two classes"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(content, message):
    with pytest.raises(UserError, match=message):
        read(content)


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx"])
def test_a_file_that_is_not_what_its_name_says_is_refused(suffix):
    Path(f"table{suffix}").write_text(CLEAN, encoding="utf-8")
    with pytest.raises(UserError, match="damaged"):
        read(Path(f"table{suffix}"))


def test_a_separator_outside_ascii_reads():
    assert_clean(read(CLEAN.replace(",", "§"), separator="§"))


def test_a_row_without_a_label_is_left_out_by_number():
    with pytest.warns(DataWarning, match="left out 1 of 5 rows.*row 6"):
        assert_clean(read(CLEAN + "011,3,東京,true,2024-01-01,\n"))


def large_file(last_rows):
    """Large enough for pandas to cut it up, and to guess each part's types alone."""
    rows = "".join(f"00{number % 3},true,{number % 7}.123456789,{'ab'[number % 2]}\n" for number in range(6))
    return "code,flag,x,label\n" + rows * 100_000 + last_rows


def test_a_large_file_s_column_is_read_alike_in_all_its_rows():
    Path("large.csv").write_text(large_file("000,,1,a,\nB12,false,1,b\n"))
    chunks = read_chunks("large.csv", Dialect(), Wanted(), 100_000)
    frame = pd.concat(chunk.frame for chunk in chunks)
    assert frame.index.tolist() == list(range(2, 600_004))
    assert frame["code"].value_counts().to_dict() == {"000": 200_001, "001": 200_000, "002": 200_000, "B12": 1}
    assert frame["flag"].value_counts().to_dict() == {"true": 600_000, "false": 1}


@pytest.mark.parametrize("row", ["000,true,1,5,a", "000,true,1,000,5,a"])
def test_a_long_row_late_in_a_large_file_is_named(row):
    with pytest.raises(UserError, match="row 600002 has more cells"):
        read(large_file(row + "\n"), id_column=None)
