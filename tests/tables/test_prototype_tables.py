"""Prototypes with learned relevance, as a person reads them."""

import contextlib

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import NO_ANALYSIS, PROTOTYPES, QUIET, only_run
from scipy.special import expit

import lit_cs
from lit_cs.cli import main
from lit_cs.mbb.relevance import Start, log_loss_gradient


def make_parts(rows, seed):
    """Parts fail when they are hot and from the north, or very old. Two columns mean nothing."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "heat": rng.normal(300, 40, rows).round(1),
            "hours": np.exp(rng.normal(6, 2, rows)).round(),
            "plant": rng.choice(["north", "south", "west"], rows),
            "noise": rng.standard_cauchy(rows).round(2),
            "batch": rng.choice([f"b{number}" for number in range(40)], rows),
        }
    )
    causes = pd.DataFrame({"hot": (table["heat"] > 335) & (table["plant"] == "north"), "old": table["hours"] > 12_000})
    truth = expit(7 * causes.any(axis=1) - 5)
    return table.assign(target=np.where(rng.random(rows) < truth, "failed", "fine")), causes, truth


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("parts")):
        make_parts(4000, 0)[0].to_csv("parts.csv", index=False)
        flags = ["--data.path=parts.csv", "--data.target=target", *NO_ANALYSIS, "--report=true"]
        main(["fit", "--config=configs/table_mbb.yaml", *QUIET, *flags])
    return only_run(folder / "runs")


def test_it_finds_the_columns_that_matter_and_calibrated_probabilities(run):
    (table, _, truth), loaded = make_parts(5000, 1), lit_cs.load(run.best)
    scales = loaded.model.network.scales[[0, 1, 2, 5, 6]]
    assert scales[:3].min() > 2 * scales[3:].max()
    found = loaded.predict(table)["probability_failed"]
    assert found.mean() == pytest.approx(truth.mean(), rel=0.15) and (found - truth).abs().mean() < 0.05
    assert run.results["val/balanced_accuracy"] == pytest.approx(run.results["test/balanced_accuracy"], abs=0.04)


def test_the_prototypes_are_in_the_table_s_units_and_win_the_rows_that_they_claim(run):
    prototypes, (table, _, _) = pd.read_csv(run.folder / "prototypes.csv"), make_parts(4000, 0)
    by_relevance = pd.read_csv(run.folder / "relevance.csv")["column"].tolist()
    assert list(prototypes) == ["prototype", "class", "rows", *table.columns[:-1], "purity", "nearest_row"]
    assert set(by_relevance[:3]) == {"heat", "hours", "plant"} and prototypes["heat"].isin(table["heat"]).all()
    failed = prototypes.query("`class` == 'failed'")
    assert len(failed.query("heat > 335 and plant == 'north'")) and len(failed.query("hours > 12000"))
    assert table["target"][prototypes["nearest_row"] - 2].tolist() == prototypes["class"].tolist()
    train = table.loc[pd.read_csv(run.folder / "held_out.csv").query("split == 'val'")["row"] - 2]
    loaded = lit_cs.load(run.best)
    model, x = loaded.model, next(loaded.chunks(train)).x
    nearest = torch.cdist(model.network.embed(model.standardizer(x)), model.network.centres[model.network.kept]).argmin(
        1
    )
    assert prototypes["rows"].tolist() == nearest.bincount().tolist() and prototypes["rows"].min() > 0
    pure = (train["target"] == prototypes["class"][nearest.numpy()].to_numpy()).groupby(nearest.numpy()).mean()
    for number, rows in train[train["target"] == prototypes["class"][nearest.numpy()].to_numpy()].groupby(
        pd.Series(nearest.numpy(), train.index)
    ):
        assert prototypes["plant"][number] in rows["plant"].mode().tolist()
    assert prototypes["purity"].tolist() == pytest.approx(pure.tolist())
    assert (
        "Prototypes</h2>" in (page := (run.folder / "report.html").read_text(encoding="utf-8")) and "Relevance" in page
    )


def test_reasons_name_the_prototype_and_the_true_cause(run):
    (table, causes, _), prototypes = make_parts(3000, 1), pd.read_csv(run.folder / "prototypes.csv", index_col=0)
    answers = lit_cs.load(run.best).predict(table, reasons=2)
    assert prototypes["class"][answers["prototype"]].tolist() == answers["prediction"].tolist()
    both = answers["reason_1"] + answers["reason_2"]
    assert both[causes["old"] & (table["heat"] < 300)].str.contains("hours = ").mean() > 0.9
    assert answers["reason_1"][causes["hot"] & (table["hours"] < 1000)].str.match("heat|plant").mean() > 0.9
    assert not lit_cs.load(run.best).predict(table[:50], reasons=5).to_csv().count("batch = ")  # whose scale is 0


def test_the_closed_form_gradient_is_autograd_s():
    at = Start(*(torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in ((2, 5), (2, 3, 4, 5))))
    x, y, shares = torch.randn(9, 5).double(), torch.arange(9) % 3, torch.rand(2, 9).double()
    distances = ((x - at.centres[..., None, :]) * at.scales[:, None, None, None]).square().sum(4)
    losses = torch.nn.functional.cross_entropy((-3 * distances / 2).logsumexp(2) / 3, y.expand(2, -1), reduction="none")
    with torch.no_grad():
        found = log_loss_gradient(at, x, torch.eye(3).double()[:, y], shares, 3)
    torch.testing.assert_close(found, torch.autograd.grad((losses * shares).sum(), at))


def test_a_few_stray_labels_do_not_spoil_the_other_classes(cli):
    rng, y = np.random.default_rng(0), np.arange(600) % 3
    table = pd.DataFrame(rng.normal(size=(600, 6))).add_prefix("x").assign(y=y)
    table[["x0", "x1"]] += 6 * np.eye(3)[y, :2]
    table.assign(y=[3, 4, 4, *y[3:]]).to_csv("stray.csv", index=False)
    flags = ["--data.path=stray.csv", "--data.target=y", "--model.estimator.prototypes=8"]
    assert cli.fit("--config=configs/table_mbb.yaml", *flags).results["test/error"] < 0.1


def test_a_fold_s_prototypes_never_see_its_labels(cli):
    rng = np.random.default_rng(0)
    pd.DataFrame(rng.normal(size=(300, 40))).add_prefix("x").assign(y=np.arange(300) % 2).to_csv(
        "noise.csv", index=False
    )
    flags = ["--config=configs/table_mbb.yaml", "--data.path=noise.csv", "--data.target=y"]
    assert cli.fit(*flags).results["val/auroc"] < 0.62


def test_under_a_holdout_no_prototypes_are_added_to_memorise_groups(cli):
    rng, patient = np.random.default_rng(0), np.arange(800) // 20
    x = rng.normal(size=(40, 6))[patient] + 0.01 * rng.normal(size=(800, 6))
    pd.DataFrame(x).add_prefix("x").assign(patient=patient, y=patient % 2).to_csv("visits.csv", index=False)
    flags = ["--data.path=visits.csv", "--data.target=y", "--data.group_column=patient", "--data.val_fraction=0.2"]
    run = cli.fit("--config=configs/table_mbb.yaml", *flags, "--model.estimator.steps=0")
    assert len(pd.read_csv(run.folder / "prototypes.csv")) <= 8  # one for each training patient would be 24


@pytest.mark.parametrize("flags", [["--data.folds=0"], ["--model.relevance=false"]], ids=["holdout", "plain"])
def test_a_recall_and_a_review_list_work_and_every_kind_of_column_reads(flags, cli, loans):
    run = cli.fit(*PROTOTYPES, "--model.required_recall={bad: 0.8}", *flags)
    assert run.results["val/recall/bad"] >= 0.8 and len(cli.predict(run, "loans.csv", "--top=5", "--reasons=1")) == 5
    prototypes = pd.read_csv(run.folder / "prototypes.csv")
    assert prototypes["opened"].between("2020", "2023").all() and prototypes["owner"].dtype == bool
    assert prototypes["income"].between(loans["income"].min(), loans["income"].max()).all()
