"""init_from and train_only."""

import numpy as np
import pandas as pd
import pytest
from helpers import CLASSIFIER, ROOT, make_loans
from tasks.test_fine_tuning import SMALL, changed, fit, no_doubt_of_the_scores

import lit_cs
from lit_cs import DataWarning, UserError
from lit_cs.data import TableDataModule
from lit_cs.tasks import Classifier


def test_the_old_file_with_new_rows_keeps_each_old_row_s_part_and_fold():
    def places(data):
        train = pd.Series(data.cross_fit.fold.numpy(), data.splits.train.keys["id"])
        return pd.concat([train, pd.Series(-1, data.splits.test.keys["id"])])

    table = make_loans(900).assign(
        shop=lambda rows: "s" + (rows.index % 70 * 2 + (rows["status"] == "bad") * (rows.index % 2)).astype(str)
    )
    options = {"target": "status", "id_column": "id", "folds": 3, "categorical": "shop"}
    fit(Classifier(network=SMALL), first := TableDataModule(path=table[:700], **options))
    second = TableDataModule(path=table.sample(frac=1, random_state=0), **options)
    fit(Classifier(init_from="first.ckpt"), second, "second.ckpt")
    before, after = places(first), places(second)
    assert after[before.index].equals(before)
    assert after.drop(before.index).value_counts()[[-1, 0, 1, 2]].tolist() == pytest.approx([40, 53, 53, 53], abs=18)


def test_directions_are_inherited_unless_they_are_dropped():
    def data():
        return TableDataModule(path=make_loans(), target="status", id_column="id", folds=2)

    fit(Classifier(network=SMALL, blend=["linear"], monotone={"income": -1}), data())
    fit(Classifier(init_from="first.ckpt"), data(), "second.ckpt")
    blend = lit_cs.load("second.ckpt").model.blend
    assert blend.monotone == {"income": -1} and blend.shares["network"] == [0, 0]
    assert fit(Classifier(init_from="first.ckpt"), data(), "third.ckpt", 2, "second.ckpt").model.blend.monotone
    assert fit(Classifier(init_from="first.ckpt", monotone={}), data(), "third.ckpt").model.blend is None


def test_a_table_keeps_its_encoding_and_learns_its_level_effects_anew():
    def shops(seed, risky):
        rng = np.random.default_rng(seed)
        shop = rng.permutation(3000) % 120
        table = pd.DataFrame({"shop": [f"s{one}" for one in shop], "size": rng.normal(size=3000) + seed})
        return table.assign(
            y=rng.random(3000) < np.where(shop % 2 == risky, 0.6, 0.05), kind=rng.choice(["a", "b"], 3000)
        )

    first = fit(Classifier(network=SMALL), TableDataModule(path=shops(0, 0), target="y"))
    later = shops(1, 1).assign(extra=1.5).replace({"kind": {"b": "c"}}).iloc[:, ::-1]
    with pytest.warns(DataWarning, match="'kind' has 'c'"), no_doubt_of_the_scores():
        second = fit(Classifier(init_from="first.ckpt"), TableDataModule(path=later, target="y"), "second.ckpt")
    (old_shop, *old), (new_shop, *new) = (task.description.encoding["columns"] for task in (first, second))
    assert old == new and old_shop["categories"] == new_shop["categories"]
    assert (
        np.corrcoef([[shop["effects"][f"s{one}"][0] for one in range(120)] for shop in (old_shop, new_shop)])[0, 1]
        < -0.7
    )
    three = later.assign(y=later["y"].astype(int) + (later["size"] > 2))
    assert (
        len(fit(Classifier(init_from="first.ckpt"), TableDataModule(path=three, target="y"), "third.ckpt").model.names)
        == 3
    )
    with pytest.raises(UserError, match="'size'"):
        fit(Classifier(init_from="first.ckpt"), TableDataModule(path=later.drop(columns="size"), target="y"))


def test_the_cli_starts_a_new_run_that_stands_alone(cli, loans):
    first = cli.fit(*CLASSIFIER, "--data.weighting=Uniform")
    stage = [*CLASSIFIER, f"--model.init_from={first.best}", "--model.train_only=last"]
    second = cli.fit(*stage, "--seed_everything=7")
    assert "too good" not in cli.err and second.history["epoch"].tolist() == [0, 1]
    before, after = (pd.read_csv(run.folder / "held_out.csv")[["split", "id"]] for run in (first, second))
    moved = {key for key, value in second.state("best").items() if not value.equal(first.state("best")[key])}
    assert before.equals(after) and moved == {"model.network.weights.2", "model.network.bias"}
    first.best.unlink()
    cli("fit", f"--ckpt_path={second.last}", "--trainer.max_epochs=4")
    cli("test", f"--ckpt_path={second.best}")
    assert len(second.history) == 4 and len(cli.predict(second)) == 300


def test_a_released_checkpoint_can_be_started_from():
    released = ROOT / "tests/released"
    data = TableDataModule(path=make_loans(seed=5), target="status", id_column="id", folds=5)
    options = {"init_from": released / "format-2/classifier/checkpoints/best.ckpt", "train_only": "last"}
    with pytest.raises(UserError, match="too old or too large"):
        fit(Classifier(**options), data)
    task = fit(Classifier(**options, rows_are_new=True), data)
    earlier = lit_cs.load(released / "format-2/classifier/checkpoints/best.ckpt").model
    assert {key for key in changed(earlier, task.model) if "num_batches" not in key} == {
        "network.weights.1",
        "network.bias",
    }
