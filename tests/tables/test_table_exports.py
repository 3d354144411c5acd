"""Tables as other programs export them."""

import datetime as dt
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import CLASSIFIER, notes
from torch.testing import assert_close

import lit_cs
from lit_cs import UserError
from lit_cs.data import TableDataModule

ROWS = 60


def splits(path, **options):
    return TableDataModule(path=path, **{"target": "label", "test_fraction": 0, "folds": 2} | options).splits


def column(cells, name="table.csv", **options):
    """The encoding of a column that repeats `cells`, and the values of its first rows."""
    table = pd.DataFrame({"x": np.arange(ROWS) % 7, "c": [*cells] * (ROWS // len(cells)), "label": ["a", "b"] * 30})
    getattr(table, {"csv": "to_csv", "xlsx": "to_excel", "parquet": "to_parquet"}[name.split(".")[1]])(
        name, index=False
    )
    found = splits(name, **options)
    encoding = found.encoding["columns"][-1]
    return encoding, (found.train.x[: len(cells), -1].double() + encoding["offset"]).tolist()


def days(*dates):
    return [(dt.date(*date) - dt.date(1970, 1, 1)).days for date in dates]


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["$97,531", "$1,097,531.25", "($12)", "$ -"], {}, [97531, 1097531.25, -12, 0]),
        (["₹1,23,456", "₹7"], {}, [123456, 7]),
        (["1,200円", "５０円"], {}, [1200, 50]),
        (["17.29%", "-0.5%", "0"], {}, [0.1729, -0.005, 0]),
        (["17,29 %", "3 %"], {"decimal": ","}, [0.1729, 0.03]),
        (["Apr-2020", "Feb-2017"], {}, days((2020, 4, 1), (2017, 2, 1))),
        (["September 2020", "May 1999"], {}, days((2020, 9, 1), (1999, 5, 1))),
        (["04/2020", "12/2017"], {}, days((2020, 4, 1), (2017, 12, 1))),
        (["Apr-20", "Dec-99"], {}, days((2020, 4, 1), (1999, 12, 1))),
        (["22APR1939", "01JAN2001"], {}, days((1939, 4, 22), (2001, 1, 1))),
        (["22APR78", "01JAN01"], {}, days((1978, 4, 22), (2001, 1, 1))),
        (["22APR39", "01JAN78", "29FEB04"], {"first_year": 1930}, days((1939, 4, 22), (1978, 1, 1), (2004, 2, 29))),
        (["22APR39", "01JAN78"], {"first_year": 2000}, days((2039, 4, 22), (2078, 1, 1))),
    ],
)
def test_these_cells_have_these_values(cells, options, values):
    assert column(cells, **options)[1] == pytest.approx(values)


@pytest.mark.parametrize("name", ["table.csv", "table.parquet"])
def test_a_duration_is_its_seconds(name):
    assert column(pd.to_timedelta(["1 days 02:00:00", "-90s", "0s"]), name)[1] == [93600, -90, 0]


@pytest.mark.parametrize("cells", [["0", "1", "2", "3+"], ["1", "2", "<1", ">20"], ["1", "2", "3-5", "6 or more"]])
def test_numbers_beside_an_open_ended_level_are_categories(cells):
    assert column(cells)[0]["categories"] == sorted(cells)


def test_codes_that_are_mostly_digits_are_nearly_unique_text():
    with notes() as said:
        assert column([f"{'AB ' * (number % 9 == 0)}{7000 + 13 * number}" for number in range(ROWS)])[0]["name"] == "x"
    assert "'c' is left out: its text is nearly unique" in said[0]


@pytest.mark.parametrize("options", [{}, {"date_format": "%d%b%y"}])
def test_two_digit_years_far_ahead_ask_for_their_century(options):
    with pytest.raises(UserError, match=r"column 'c'.*1978 to 2068.*--data\.first_year"):
        column(["22APR68", "01JAN78"], **options)


def test_a_month_beside_a_number_that_may_be_its_day_asks_for_the_format():
    with pytest.raises(UserError, match="'%b-%y' or '%b-%d'"):
        column(["Apr-20", "Dec-11"])


@pytest.mark.parametrize("cell", [[1, 2], {"a": 1}])
def test_a_list_or_struct_column_is_named_and_can_be_left_out(cell):
    with pytest.raises(UserError, match=r"column 'c'.*not a single value.*--data\.exclude"):
        column([cell], "table.parquet")
    assert column([cell], "table.parquet", exclude="c")[0]["name"] == "x"


def test_a_file_without_a_header_asks_for_the_option_and_then_trains(cli, loans):
    Path("loans.data").write_text(loans[["age", "region", "income", "status"]].to_csv(index=False, header=False))
    recipe = ["--config=configs/table.yaml", "--data.path=loans.data", "--trainer.max_epochs=1"]
    for target in ("4", "good"):
        assert "--data.header false" in cli.refusal("fit", *recipe, f"--data.target={target}")
    assert len(cli.predict(cli.fit(*recipe, "--data.target=4", "--data.header=false"), "loans.data")) == 300


def test_one_message_has_every_column_s_problem_and_the_flags_that_settle_them(cli, loans):
    loans.assign(
        opened=np.resize(["05/07/2024", "01/02/2024"], 300),
        age=np.resize(["-", "31", "47", "60"], 300),
        code=np.resize(["V75", "V76", *map(str, range(250, 272))], 300),
        status=np.resize(["a", "A", "b"], 300),
    ).to_csv("loans.csv", index=False)
    recipe = [*CLASSIFIER, "--data.categorical=owner"]
    with pytest.raises(SystemExit):
        cli("fit", *recipe)
    assert all(f"column {name!r}" in cli.err for name in ("opened", "age", "code", "status"))
    flags = shlex.split(cli.err.rpartition("add them: ")[2])
    assert '["owner", "code"]' in flags and cli.fit(*recipe, *flags).results["test/loss"] > 0


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip", "zst"])
def test_a_packed_file_reads_and_a_cut_one_is_refused(suffix, loans):
    path, options = Path(f"loans.csv.{suffix}"), {"target": "status", "id_column": "id"}
    if suffix == "zst":
        with pa.output_stream(path) as file:
            file.write(Path("loans.csv").read_bytes())
    else:
        loans.to_csv(path, index=False)
    assert splits(path, **options).fingerprint() == splits("loans.csv", **options).fingerprint()
    path.write_bytes(path.read_bytes()[:-900])
    with pytest.raises(UserError, match="damaged"):
        splits(path, **options)


def test_a_partitioned_folder_is_one_table(loans):
    table = loans.assign(region=loans.pop("region").replace("west", "west/east")).sort_values("region", kind="stable")
    table.to_parquet("parts", partition_cols=["region"], index=False)
    Path("parts/_SUCCESS").touch()
    options = {"target": "status", "id_column": "id"}
    assert_close(splits("parts", **options).train.x, splits(table, **options).train.x)
    table.drop(columns="age").to_parquet("parts/z.parquet")
    with pytest.raises(UserError, match=r"z\.parquet differs.*'age'"):
        splits("parts", **options)


@pytest.mark.parametrize("trained_on", ["the file", "its DataFrame"])
@pytest.mark.filterwarnings("error:.*never saw")
def test_the_category_none_means_the_same_in_a_file_and_in_its_dataframe(trained_on, cli, loans):
    loans.replace("west", "None").to_csv("new.csv", index=False)
    frame = pd.read_csv("new.csv", dtype={"id": str})
    frame.to_parquet("new.parquet")
    model = lit_cs.load(
        cli.fit(*CLASSIFIER, f"--data.path=new.{'csv' if trained_on == 'the file' else 'parquet'}").best
    )
    pd.testing.assert_frame_equal(model.predict(frame), model.predict("new.csv"))


def test_a_test_file_s_label_with_a_full_stop_names_the_option(cli, loans):
    loans.assign(status=loans["status"] + ".").to_csv("later.csv", index=False)
    cli.refusal("fit", *CLASSIFIER, "--data.test_path=later.csv", "--data.ignore_case=false")
    assert cli.fit(*CLASSIFIER, "--data.test_path=later.csv").results["test/auroc"] > 0.7


def test_another_currency_at_prediction_is_refused(cli, loans):
    loans.assign(amount=loans["amount"].map("${}".format)).to_csv("loans.csv", index=False)
    with pytest.raises(UserError, match=r"is not in \$"):
        lit_cs.load(cli.fit(*CLASSIFIER).best).predict(loans.assign(amount="€12"))


def test_free_text_is_said_to_be_that(loans):
    sentences = [f"the customer called about bill {number}" for number in range(300)] * 4
    table = pd.concat([loans] * 4).assign(note=sentences)
    with notes() as said:
        assert splits(table, target="status", id_column="id").train.x.shape[1] < 20
    assert any("'note' looks like free text" in one for one in said)
