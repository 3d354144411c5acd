"""No held-out row is known to the model through a person who repeats, an id or a row number."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_images, notes, rare_table
from sklearn.metrics import recall_score

from lit_cs import UserError
from lit_cs.data import ImageFolderDataModule, TableDataModule
from lit_cs.estimators import NetClassifier

QUICK = {"trainer.max_epochs": 3, "data.folds": 3, "model.network.members": 3, "model.required_recall": {"bad": 0.9}}


def customers(count=400, seed=0, rows=8):
    """Each has one label, and features that barely change from row to row."""
    people, _ = rare_table(count, seed)
    people["status"] = np.where(np.random.default_rng(seed).logistic(size=count) < people["x0"] - 2, "bad", "good")
    table = people.loc[people.index.repeat(rows)].rename_axis("number").reset_index()
    table.iloc[:, 1:7] += np.random.default_rng(seed).normal(0, 0.05, (len(table), 6)).astype("float32")
    return table.assign(customer=f"c{seed}-" + table.pop("number").astype(str))


def loaded(table, **options):
    data = TableDataModule(path=table, **{"target": "status", "folds": 3} | options)
    with notes() as said:
        data.setup()
    return data, said


def features(data):
    return {column["name"]: column["kind"] for column in data.description.encoding["columns"]}


def is_whole(data, person):
    """Whether each person's rows lie in one split and one fold."""
    place = pd.Series(-9, range(len(person)))
    for number, rows in enumerate((data.splits.val, data.splits.test)):
        place[rows.keys["row"]] = 100 + number
    place[data.splits.train.keys["row"]] = data.cross_fit.fold.numpy() if data.cross_fit else 0
    return place.groupby(np.asarray(person)).nunique().max() == 1


AS_NUMBERS = {
    "text": lambda table: table["customer"],
    "numbers": lambda table: table.index // 8 + 1000,
    "padded": lambda table: (table.index // 8).map("{:06}".format),
}


@pytest.mark.parametrize("spelling", AS_NUMBERS)
@pytest.mark.parametrize("options", [{}, {"id_column": "customer"}, {"exclude": "customer"}], ids=str)
def test_people_who_repeat_stay_together_and_are_no_feature(spelling, options):
    table = customers()
    table = table.assign(customer=AS_NUMBERS[spelling](table)).sample(frac=1, random_state=0, ignore_index=True)
    data, (said,) = loaded(table, **options)
    assert is_whole(data, table["customer"]) and "customer" not in features(data) and "'customer'" in said


@pytest.mark.parametrize("how", ["id", "feature", "groups"])
def test_a_promised_recall_holds_for_new_customers(how):
    table = customers()
    new = customers(3000, seed=1, rows=1)
    columns = [name for name in table if name != "status" and (name != "customer" or how != "groups")]
    model = NetClassifier(options=QUICK | ({"data.id_column": "customer"} if how == "id" else {}))
    model.fit(table[columns], table["status"], groups=table["customer"] if how == "groups" else None)
    assert recall_score(new["status"], model.predict(new[columns]), pos_label="bad") >= 0.9


def test_an_id_that_repeats_is_a_group_whatever_its_targets_and_an_empty_one_is_not():
    table = rare_table(900)[0].assign(id=pd.Series(np.arange(900) // 3).where(np.arange(900) < 600))
    data, (said,) = loaded(table, id_column="id")
    assert is_whole(data, table["id"]) and "repeats" in said
    assert data.splits.test.keys["id"].isna().mean() == pytest.approx(1 / 3, abs=0.1)


def test_people_are_found_by_a_numeric_target_and_among_customers_sorted_by_theirs():
    table = customers().assign(status=lambda rows: rows.groupby("customer")["x1"].transform("mean"))
    assert is_whole(loaded(table, numeric_target=True)[0], table["customer"])
    table = customers().sort_values("status", kind="stable", ignore_index=True)
    data, _ = loaded(table.assign(customer=table.index // 8))
    assert is_whole(data, table.index // 8) and "customer" not in features(data)


def test_a_fact_of_each_person_stays_a_feature():
    table = customers().assign(income=lambda rows: np.random.default_rng(0).integers(2e4, 2e5, 400).repeat(8))
    for data, said in (loaded(table), loaded(table.drop(columns="customer"))):
        assert is_whole(data, table["customer"]) and "income" in features(data) and len(said) == 1


@pytest.mark.parametrize("seed", range(3))
def test_merchants_thresholds_and_columns_that_are_known_afterwards_are_no_people(seed):
    rng = np.random.default_rng(seed)
    table = rare_table(4000, seed)[0].assign(shop=rng.integers(0, 200, 4000), age=rng.integers(18, 90, 4000))
    is_bad = rng.random(4000) < np.where(table["shop"] % 10 == 0, 0.6, 0.01)
    days = np.where(is_bad, rng.integers(0, 60, 4000), np.nan)
    data, said = loaded(table.assign(status=is_bad, shop="s" + table["shop"].astype(str), claimed=days))
    assert not said and {"shop", "claimed"} <= set(features(data)) and data.splits.train.group is None
    data, said = loaded(table.assign(status=table["age"] > 80).sort_values("age"))
    assert not said and "age" in features(data)


def test_the_flag_that_the_note_names_keeps_the_column():
    table = customers(rows=15)
    assert "--data.categorical '[\"customer\"]'" in loaded(table)[1][0]
    data, said = loaded(table, categorical="customer")
    assert not said and "customer" in features(data)


def test_in_time_a_person_lies_in_the_period_of_the_first_row():
    table = customers()
    data, _ = loaded(table.assign(day=table.index // 8 + table.index % 8 * 20), time_column="day")
    assert is_whole(data, table["customer"]) and len(data.splits.test) == 640
    with pytest.raises(UserError, match=r"--data\.group_column customer.*--data\.categorical"):
        loaded(table.assign(day=table.index % 8), time_column="day")


def test_people_in_a_separate_test_file_do_not_train():
    table = customers()
    data, said = loaded(table, id_column="customer", test_path=table[2800::8])
    assert len(data.splits.train) == 2800 and len(data.splits.test) == 50 and "leaves out the 400 of" in said[-1]
    with pytest.raises(UserError, match="3,200 of the 3,200 rows"):
        loaded(table, group_column="customer", test_path=table[::8])


def test_people_in_a_labels_file_stay_together(tmp_path):
    make_images(tmp_path / "scans", (("dark", 90), ("light", 30)))
    paths = [f"{name}/{number}.png" for name, count in (("dark", 90), ("light", 30)) for number in range(count)]
    table = pd.DataFrame({"path": paths, "label": np.repeat(["well", "ill"], [90, 30])})
    table["patient"] = [f"p{number // 3}" for number in range(120)]
    assert is_whole(ImageFolderDataModule(root="scans", labels=table, image_size=4, folds=3), table["patient"])


SORTED = rare_table(1000)[0].sort_values("status", ignore_index=True)
STEPS = np.random.default_rng(0).integers(1, 10_000, 1000)


@pytest.mark.parametrize(
    "numbers", [np.arange(1, 1001), (STEPS % 9 + 1).cumsum(), STEPS.cumsum()], ids=["1 to n", "gaps", "wide gaps"]
)
def test_a_number_that_rises_through_a_sorted_file_is_left_out(numbers):
    data, (said,) = loaded(SORTED.assign(ref=numbers))
    assert "ref" not in features(data) and "--data.numbers '[\"ref\"]'" in said
    assert "ref" in features(loaded(SORTED.assign(ref=numbers), numbers="ref")[0])


def test_it_is_left_out_after_a_shuffle_too_and_so_is_an_index_that_pandas_saved_twice():
    assert "ref" not in features(loaded(SORTED.assign(ref=SORTED.index).sample(frac=0.8, random_state=0))[0])
    SORTED.to_csv("once.csv")
    pd.read_csv("once.csv").to_csv("twice.csv")
    assert list(features(loaded("twice.csv")[0])) == [f"x{number}" for number in range(6)]


@pytest.mark.parametrize("scale", [None, 10, 1e7])
def test_a_file_that_is_sorted_by_a_real_quantity_keeps_it(scale):
    table = rare_table(1000)[0].sort_values("x0").assign(day=range(1000))
    data, said = loaded(table if scale is None else table.assign(x0=(table["x0"] * scale).round()))
    assert not said and {"x0", "day"} <= set(features(data))


def test_codes_with_leading_zeros_are_categories_unless_they_are_called_numbers():
    rng = np.random.default_rng(0)
    codes = rng.choice(99_999, 300, replace=False)[rng.integers(0, 300, 6000)]
    table = rare_table(6000)[0].assign(zip=[f"{code:05}" for code in codes])
    table.assign(status=rng.random(6000) < np.where(codes % 3, 0.03, 0.4), n=codes).to_csv("zips.csv", index=False)
    assert [features(loaded("zips.csv")[0])[name] for name in ("zip", "n")] == ["category", "number"]
    assert features(loaded("zips.csv", numbers="zip")[0])["zip"] == "number"


def test_a_whole_number_that_decides_the_target_is_a_quantity():
    rng = np.random.default_rng(0)
    table = rare_table(2000)[0].assign(grade=rng.integers(1, 41, 2000), air_quality_index=rng.integers(0, 200, 2000))
    for target, numeric in ((table["grade"] * 850.0, True), (table["air_quality_index"] > 150, False)):
        data, said = loaded(table.assign(status=target), numeric_target=numeric)
        assert not said and {"grade", "air_quality_index"} <= set(features(data))
    assert not loaded(rare_table(2000)[0].assign(odometer=rng.integers(20, 120, 2000).cumsum()))[1]


def test_people_whose_labels_vary_are_grouped_where_that_costs_no_feature():
    table = customers()
    table.loc[np.random.default_rng(0).random(len(table)) < 0.35, "status"] = "good"
    assert is_whole(loaded(table)[0], table["customer"])
    table["day"] = np.random.default_rng(0).integers(0, 900, len(table))
    assert is_whole(loaded(table, id_column="customer", time_column="day")[0], table["customer"])
    data, (said,) = loaded(table.assign(day=table.index % 8), id_column="customer", time_column="day")
    assert "for ids that return" in said and not is_whole(data, table["customer"])


def test_a_leak_that_is_excluded_forms_no_groups():
    code = np.random.default_rng(0).integers(0, 30, 2000)
    table = rare_table(2000)[0].assign(status=code < 6, closing=[f"c{one}" for one in code])
    assert not loaded(table, exclude="closing")[1]


def test_row_numbers_are_found_among_copies_corrected_labels_and_batches():
    numbered = SORTED.assign(loan=SORTED.index + 1)
    corrected = numbered.assign(status=numbered["status"].mask(numbered.index.isin([300, 700]), "bad"))
    batches = pd.concat([SORTED[::2], SORTED[1::2]]).assign(loan=STEPS.cumsum())
    for table in (pd.concat([numbered, numbered[::200]]), corrected.sample(frac=1, random_state=0), batches):
        assert "loan" not in features(loaded(table)[0])
    patients = customers().sort_values("status", kind="stable", ignore_index=True).drop(columns="customer")
    assert is_whole(loaded(patients.assign(mrn=patients.index // 8))[0], patients.index // 8)


def test_rare_levels_beside_common_ones_are_not_stored_and_padded_times_are_not_lost():
    rng = np.random.default_rng(0)
    employers = np.append(rng.choice(["a", "b", "c"], 1920), [f"name {number}" for number in range(80)])
    times = [f"{minute // 60:02}{minute % 60:02}" for minute in rng.integers(0, 1440, 2000)]
    data, _ = loaded(rare_table(2000)[0].assign(employer=employers, departure=times))
    employer, departure = data.description.encoding["columns"][-2:]
    assert employer["categories"] == ["a", "b", "c"] and departure["kind"] == "number"
