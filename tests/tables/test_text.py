"""Free text: its terms, its out-of-fold scores, and a model that reads it."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import blocks, notes, run_commands
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import FeatureUnion

import lit_cs
from lit_cs.data import TableDataModule
from lit_cs.data.requirements import DataRequirements
from lit_cs.data.seen import sampled_digests, trained_on
from lit_cs.errors import DataWarning, UserError
from lit_cs.tables.encoding import TableEncoding
from lit_cs.tables.text import fitting, regression
from lit_cs.tables.text.subtask import TextSubtask
from lit_cs.tables.text.terms import Terms, spaced
from lit_cs.tables.text.words import word_parts
from lit_cs.targets import Labels, Numbers, Totals

FILLER = ["".join(word) for word in np.random.default_rng(0).choice(list("abcdefghiklmnoprstu"), (150, 4))]
CUES = ("thanks", "broken", "refund")


def make_tickets(rows=240, cues=CUES, seed=0):
    """Each remark has its class's cue among four words that say nothing."""
    rng = np.random.default_rng(seed)
    kind = rng.integers(0, len(cues), rows)
    remarks = [" ".join(rng.permutation([cues[number], *rng.choice(FILLER, 4)])) for number in kind]
    return pd.DataFrame({"remarks": remarks, "target": kind})


def data(table, needs=None, **options):
    module = TableDataModule(**{"path": table, "target": "target", "text": ["remarks"], "folds": 3} | options)
    module.configure(needs or DataRequirements())
    return module


def text_column(module):
    return TableEncoding.from_dict(module.splits.encoding).text_columns["remarks"]


def auroc(rows, place=0):
    return roc_auc_score(rows.y, rows.x[:, place])


def test_the_vectors_and_the_out_of_fold_scores_are_scikit_learn_s(monkeypatch):
    table = make_tickets(90)
    texts, y, fold = table["remarks"].tolist(), table["target"].to_numpy(), np.arange(90) % 3
    options = {"sublinear_tf": True, "min_df": 5}
    words = TfidfVectorizer(ngram_range=(1, 2), **options)
    runs = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), **options)
    lengths = {"words": 0.6, "runs": 1.64**0.5}
    theirs = FeatureUnion([("words", words), ("runs", runs)], transformer_weights=lengths).fit_transform(texts)
    _, ours = Terms.learned(texts, 40_000)
    assert (ours @ ours.T).toarray() == pytest.approx((theirs @ theirs.T).toarray(), abs=0.02)  # hashes may collide

    monkeypatch.setattr(regression, "_C_GRID", [8.0])
    monkeypatch.setattr(regression, "_SCALES", [1.0])
    monkeypatch.setattr(regression, "_TOLERANCE", 0.01)
    _, scores = regression.cross_fitted(ours, TextSubtask(list("abc"), y, np.ones(90), 3), fold)
    peer = LogisticRegression(C=8, class_weight="balanced").fit(theirs[fold != 1], y[fold != 1])
    assert scores[fold == 1] == pytest.approx(peer.decision_function(theirs[fold == 1]), abs=0.1)


def test_words_keep_their_marks_and_chinese_is_cut_into_characters():
    found = spaced(pd.Series(["ＮＯＴ good!😡", "किताब खो", "退款ok"]))
    assert [text.split() for text in found] == [["not", "good", "!", "😡"], ["किताब", "खो"], ["退", "款", "ok"]]


@pytest.mark.parametrize("cues", [("谢谢", "退款"), ("ขอบคุณ", "คืนเงิน")], ids=["Chinese", "Thai"])
def test_a_script_without_spaces_is_read(cues):
    table = make_tickets(120, cues)
    assert auroc(data(table.assign(remarks=table["remarks"].str.replace(" ", ""))).splits.test) > 0.95


def test_noise_stays_noise_out_of_fold():
    table = make_tickets(1200).assign(target=np.random.default_rng(1).integers(0, 2, 1200))
    assert auroc(data(table, test_fraction=0).splits.train) == pytest.approx(0.5, abs=0.06)


def test_a_row_s_score_ignores_the_targets_of_its_own_fold_of_the_run(monkeypatch):
    monkeypatch.setattr(regression, "_C_GRID", [8.0])
    monkeypatch.setattr(regression, "_SCALES", [1.0])
    table = make_tickets(90).assign(day=np.arange(90))
    options = {"time_column": "day", "val_fraction": 0, "test_fraction": 0, "numeric_target": True}
    first = data(table, **options)
    own = first.cross_fit.fold == 0
    shuffled = table["target"].to_numpy(copy=True)
    shuffled[:30] = shuffled[:30][::-1]
    second = data(table.assign(target=shuffled), **options)
    assert own[:30].all() and first.splits.train.x[own].allclose(second.splits.train.x[own], atol=1e-4)
    assert not first.splits.train.x[~own].allclose(second.splits.train.x[~own], atol=0.01)


@pytest.mark.filterwarnings("ignore::lit_cs.errors.DataWarning")
@pytest.mark.parametrize("grouped", [True, False], ids=["groups", "copies"])
def test_a_text_that_recurs_does_not_give_its_target_away(grouped):
    table = make_tickets(200).assign(target=np.random.default_rng(1).integers(0, 2, 200), customer=np.arange(200))
    table = pd.concat([table] * 3)
    module = data(table, test_fraction=0, **({"group_column": "customer"} if grouped else {"exclude": "customer"}))
    assert auroc(module.splits.train) < 0.62
    assert pd.Series(module.cross_fit.fold).groupby(module.splits.train.text_digest.numpy()).nunique().max() == 1


def test_the_weight_column_decides_what_a_word_means():
    table = make_tickets(120, CUES[:2])
    contrary = make_tickets(240, CUES[1::-1], seed=1)
    both = pd.concat([table.assign(w=50), contrary.assign(w=1)])
    assert auroc(data(both, weight_column="w", test_path=make_tickets(60, CUES[:2], 2).assign(w=1)).splits.test) > 0.95


def test_numbers_totals_and_labels_get_a_score_for_each_question():
    table = make_tickets()
    kind = table.pop("target")
    test = data(table.assign(target=1e4 + kind), DataRequirements(target=Numbers)).splits.test
    assert np.corrcoef(test.x[:, 0], test.y[:, 0])[0, 1] > 0.9
    test = data(table.assign(target=kind**4), DataRequirements(target=Totals)).splits.test
    occurs = test.y[:, 0] > 0
    assert roc_auc_score(occurs, test.x[:, 0]) > 0.95 and roc_auc_score(test.y[occurs] > 1, test.x[occurs, 1]) > 0.95
    labels = table.assign(a=1.0 * (kind == 0), b=(1.0 * (kind == 1)).mask(kind.index % 2 == 0))
    test = data(labels, DataRequirements(target=Labels), target=["a", "b"]).splits.test
    known = ~test.y[:, 1].isnan()
    assert min(roc_auc_score(test.y[:, 0], test.x[:, 0]), roc_auc_score(test.y[known, 1], test.x[known, 1])) > 0.95


def test_empty_cells_have_a_flag_and_one_score_in_every_fold():
    table = make_tickets(120, CUES[:2])
    table.loc[::4, "remarks"] = None
    table.loc[::8, "remarks"] = "NA"
    splits = data(table).splits
    x = torch.cat([splits.train.x, splits.test.x])
    assert x[:, 1].sum() == 30 and len(x[x[:, 1] == 1, 0].unique()) == 1


def test_texts_and_not_their_scores_identify_rows():
    table = make_tickets()
    module = data(table, test_fraction=0, test_path=table)
    splits, seen = module.splits, module.prepared_rows.seen
    assert "240 of the 240" in trained_on(seen, sampled_digests(splits.test, module.description), 240)
    module.test_path = make_tickets(seed=1)
    fresh = module.test_rows(replace(module.description, encoding=dict(splits.encoding)))
    assert trained_on(seen, sampled_digests(fresh, module.description), 240) is None
    rounded_otherwise = replace(splits, train=replace(splits.train, x=splits.train.x + 1e-6))
    assert rounded_otherwise.fingerprint() == splits.fingerprint()
    edited = table.assign(remarks=table["remarks"].mask(table.index == 5, "other words"))
    assert data(edited, test_fraction=0).splits.fingerprint() != splits.fingerprint()


def test_init_from_keeps_each_class_s_input_and_learns_its_words_anew():
    def tickets(names, cues):
        table = make_tickets(120, cues)
        return table.assign(target=np.array(names)[table["target"]])

    needs = DataRequirements(starts_from=data(tickets(["b", "c", "d"], CUES)).description)
    module = data(tickets(["a", "b", "d", "e"], ("late", "cold", "rude", "slow")), needs, text=None)
    with pytest.warns(DataWarning, match="no input for what column 'remarks' says of 'e'"):
        test = module.splits.test
    assert text_column(module).scored == ["b", "a", "d"]
    assert roc_auc_score(test.y == 1, test.x[:, 0]) > 0.95
    with pytest.raises(UserError, match="does not read 'more' as text"):
        data(tickets(["b", "c", "d"], CUES).assign(more="x"), needs, text=["remarks", "more"]).setup()


def test_the_words_parts_sum_to_the_text_s_score():
    module = data(make_tickets(120), test_path=(new := make_tickets(9, seed=1)))
    column = text_column(module)
    directions = np.random.default_rng(0).normal(size=(9, 3))
    parts = word_parts(column, spaced(new["remarks"]), directions).groupby(level=0).sum()
    assert parts.to_numpy() == pytest.approx(((module.splits.test.x - column.bias).numpy() * directions).sum(1), 1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": ["remark"]}, "no column 'remark' .--data.text.. Did you mean 'remarks'"),
        ({"text": ["target"]}, "'target' is in both --data.text and --data.target"),
        ({"categorical": ["remarks"]}, "in both --data.text and --data.categorical"),
        ({"features": ["n"]}, "not in --data.features"),
        ({"target": "n", "exclude": ["target"], "test_fraction": 0}, "at most 200 classes"),
        ({}, "has .* characters in its training rows.*--data.max_rows"),
    ],
)
@pytest.mark.filterwarnings("ignore::lit_cs.errors.DataWarning")
def test_refusals(options, message, monkeypatch):
    monkeypatch.setattr(fitting, "MOST_CHARACTERS", 1000)
    with pytest.raises(UserError, match=message):
        data(make_tickets(420).assign(n=np.arange(420) // 2), **options).setup()


def test_text_is_read_only_when_asked_and_only_if_it_has_words():
    table = make_tickets(60).assign(n=np.arange(60) % 7)
    with notes() as said:
        assert data(table, text=None).splits.train.x.shape[1] == 1
    assert "nearly unique" in said[0] and "name it in --data.text" in said[0]
    with pytest.warns(DataWarning, match="'remarks' is left out: no word"):
        assert data(table.assign(remarks=None)).splits.train.x.shape[1] == 1


def test_the_manual_s_model_explains_itself_notices_drift_resumes_and_refuses_export(cli):
    def tickets(seed):
        table = make_tickets(300, seed=seed).rename(columns={"target": "status"})
        return table.assign(remarks=table["remarks"].mask(table.index % 2 == 1, "nothing to add"))

    tickets(0).to_csv("tickets.csv", index=False)
    (new := tickets(1)).to_csv("new.csv", index=False)
    quick = ["--trainer.max_epochs=1", "--model.blend=[linear]", "--data.folds=3", "--importance=true"]
    run = run_commands(cli, blocks("docs/text.md", "bash")[0], *quick)
    assert "spread very differently" not in cli.err and run.results["blend/text"] > 0
    assert pd.read_csv(run.folder / "importance.csv")["importance"][0] > 0
    found = pd.read_csv("predictions.csv")[::2]
    assert (found["prediction"] == new["status"][::2]).mean() > 0.95
    expected = [f"remarks = '{CUES[number]}'" for number in new["status"][::2]]
    assert np.mean(list(map(str.startswith, found["reason_1"], expected))) > 0.95

    model = lit_cs.load(run.best)
    with warnings.catch_warnings(action="ignore"):
        reasons = model.predict(pd.DataFrame({"remarks": [None, "жж"]}), reasons=1)["reason_1"]
    assert reasons[0].startswith("remarks = (empty)") and reasons[1].startswith("remarks = (no telling word)")
    with pytest.warns(DataWarning, match="'remarks' are spread very differently"):
        model.predict(new.assign(remarks="совсем другой язык"))
    assert "reads 'remarks' as free text" in cli.refusal("export", f"--ckpt_path={run.best}", "--output=model.pt2")
    cli("fit", f"--config={run.folder / 'config.yaml'}", f"--ckpt_path={run.last}", "--trainer.max_epochs=2")
    assert len(run.history) == 2
