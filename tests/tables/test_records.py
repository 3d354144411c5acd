"""Dicts and Arrow's tables give what the same rows give in a file."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from every_kind import make_orders, orders_checkpoint
from helpers import doubts

import lit_cs
from lit_cs import UserError

ORDERS, _ = make_orders(70, seed=1)
RECORD = ORDERS.to_dict("records")[0]

# A column, its value in a record, and its cell in a file.
CELLS = [
    *[("größe", value, "") for value in (None, "", np.nan, pd.NA, "NA", -999, "-999", "?")],
    *[("größe", value, "2") for value in (2, 2.0, "2", " 2 ", "2e0", np.int64(2), np.float32(2), Decimal(2))],
    ("serial", 1_000_000_007, "1000000007"),
    ("serial", None, ""),
    ("discount", "12%", "12%"),
    ("parcel", "12 kg", "12 kg"),
    ("called", dt.time(9, 30), "09:30"),
    ("called", dt.timedelta(hours=9), "09:00"),
    *[("member", value, "yes") for value in (True, np.True_, 1, 1.0, "Yes", "true")],
    ("member", None, ""),
    *[("placed", value, "2022-03-06") for value in ("2022-03-06", dt.date(2022, 3, 6), np.datetime64("2022-03-06"))],
    *[("placed", value, "2022-03-06 04:30:00") for value in ("2022-03-06T04:30", pd.Timestamp("2022-03-06 04:30"))],
    ("placed", "2022-03-06T04:30:00+02:00", "2022-03-06T04:30:00+02:00"),
    *[("placed", value, "") for value in (None, pd.NaT, "1900-01-01", dt.date(1900, 1, 1))],
    *[("lit_cs/cells", value, "") for value in (None, "", np.nan, "?", "null")],
    ("lit_cs/cells", " su\N{COMBINING DIAERESIS}d", "süd"),
    ("lit_cs/cells", "east", "east"),
    *[("val_0", value, "3") for value in (3, 3.0, "3", "3.0", np.int8(3))],
    *[("zip", value, "01037") for value in ("01037", 1037, 1037.0)],
    ("zip", "99999", "99999"),
    *[("garage", value, "") for value in (None, "")],
    *[("garage", value, "None") for value in ("None", np.nan)],  # pandas makes NaN of the word
]


@pytest.fixture(scope="module")
def model():
    return lit_cs.load(orders_checkpoint())


def in_a_file(model, rows):
    pd.DataFrame(rows, dtype=object).to_csv("rows.csv", index=False)
    return model.predict("rows.csv")


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected.reset_index(drop=True), rtol=0, atol=1e-5)


@pytest.mark.filterwarnings("ignore::lit_cs.DataWarning")
def test_a_record_gives_what_its_row_gives_in_a_file(model):
    records = [RECORD | {column: value} for column, value, _ in CELLS]
    expected = in_a_file(model, [RECORD | {column: cell} for column, _, cell in CELLS])
    assert_same(pd.concat(map(model.predict, records), ignore_index=True), expected)
    assert_same(model.predict(records), expected)


def test_every_form_of_a_table_gives_the_same_and_no_warning(model):
    expected = in_a_file(model, ORDERS)
    records = ORDERS.to_dict("records")
    arrow = pa.Table.from_pandas(ORDERS.astype({"zip": "category", "placed": "datetime64[s]"}))
    with doubts() as warned:
        for table in (
            records,
            ORDERS.to_dict("list"),
            arrow,
            arrow.to_reader(),
            pa.concat_tables([arrow[:9], arrow[9:]]),
        ):
            assert_same(model.predict(table), expected)
        for rows in range(1, 8):
            assert_same(model.predict(records[:rows]), expected[:rows])
        for record in (ORDERS.iloc[0], RECORD | {"unused": [1, 2], 7: {}}):
            assert_same(model.predict(record), expected[:1])
    assert not warned
    assert_same(model.predict(RECORD, reasons=1).drop(columns="reason_1"), expected[:1])


def test_polars(model):
    polars = pytest.importorskip("polars")
    expected = in_a_file(model, ORDERS)
    table = polars.read_csv(
        "rows.csv", try_parse_dates=True, schema_overrides={"id": str, "garage": polars.Categorical}
    )
    assert_same(model.predict(table), expected)


@pytest.mark.filterwarnings("ignore:.*read as fractions")
def test_a_record_may_hold_bare_numbers_for_cells_with_units(model):
    expected = in_a_file(model, [RECORD | {"discount": "12%", "parcel": "12 kg"}])
    assert_same(model.predict(RECORD | {"discount": 0.12, "parcel": 12}), expected)


def test_a_record_s_unseen_level_is_named(model):
    with pytest.warns(lit_cs.DataWarning, match="'garage' has 'carport'"):
        model.predict(RECORD | {"garage": "carport"})


def without(key):
    return {name: value for name, value in RECORD.items() if name != key}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (without("zip") | {"zips": "01037"}, "the record has no column 'zip'.*Did you mean 'zips'"),
        ([RECORD, without("größe")], "record 1 has no key 'größe'"),
        (without("fee"), "no column 'fee'"),
        (RECORD | {"fee": None}, "'fee': an empty cell is no cost"),
        (RECORD | {"größe": "tall"}, "'größe': 'tall'"),
        (RECORD | {"größe": np.inf}, "infinite"),
        (RECORD | {"größe": [1, 2]}, "not a single value"),
        (RECORD | {"discount": 12}, "no percent sign"),
        ([RECORD, RECORD | {"discount": 12}], "'12' is not in %"),
        (RECORD | {"member": 2}, "not true, false"),
        (RECORD | {"placed": "2022-02-30"}, "not a date"),
        (RECORD | {"placed": 1_646_524_800}, "not a date"),
        (ORDERS.to_dict("list") | {"zip": ["01037"]}, "differ in length"),
        ([list(RECORD.values())], "record 0 is a list"),
        ([], "is empty"),
        (pa.chunked_array([[1]]), "cannot be read as a table"),
        (iter([RECORD]), "not a list_iterator"),
    ],
)
def test_a_mistake_is_named(source, message, model):
    with pytest.raises(UserError, match=message):
        model.predict(source)
