"""Several labels a row, against scikit-learn and the true probabilities."""

import json
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ALONE, FROZEN, LABELS, LOANS, assert_as_written, probabilities_of, trainer
from pytorch_lightning import LightningModule
from sklearn.metrics import average_precision_score, balanced_accuracy_score, roc_auc_score
from torch.testing import assert_close
from torch.utils.data import TensorDataset

from lit_cs import UserError
from lit_cs.callbacks import CostSensitive
from lit_cs.data import DatasetModule, TableDataModule
from lit_cs.data.requirements import DataRequirements
from lit_cs.images.labels_file import read_listing
from lit_cs.losses import Focal
from lit_cs.nn import MLP
from lit_cs.parts import require_part
from lit_cs.targets import Labels
from lit_cs.tasks import MultiLabelClassifier

NAMES = ["fire", "flood", "theft"]
LINEAR = {"network": partial(MLP, hidden_sizes=[]), "optimizer": partial(torch.optim.Adam, lr=0.1), "averaging": 0.95}


def labelled_rows(count, seed=0):
    """Labels on about 30%, 6% and 3% of the rows, and their true probabilities."""
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(count, 4, generator=generator)
    truth = (1.5 * x[:, :3] + torch.tensor([-1.2, -3.6, -4.5])).sigmoid()
    return x, torch.bernoulli(truth, generator=generator), truth


def fitted(x, y, *weight, data_options=None, **options):
    torch.manual_seed(0)
    task = MultiLabelClassifier(**LINEAR | options)
    data_options = {"val_fraction": 0.3, "batch_size": 256} | (data_options or {})
    data = DatasetModule(train=TensorDataset(x, y, *weight), class_names=NAMES, **data_options)
    (fitter := trainer(max_epochs=5)).fit(task, data)
    return task, fitter, data


def answers_of(task, x):
    return task.model.predictions(task.eval()(x).detach())["prediction"]


@pytest.mark.parametrize(
    ("options", "data_options"), [({}, {}), ({"loss": Focal()}, {"folds": 3, "val_fraction": None})]
)
def test_probabilities_are_the_true_ones_though_most_cells_are_unknown(options, data_options):
    x, y, _ = labelled_rows(12000)
    y[torch.rand(y.shape) < 0.6] = torch.nan
    new, _, truth = labelled_rows(5000, seed=1)
    found = probabilities_of(fitted(x, y, data_options=data_options, **options)[0], new)
    assert_close(found.mean(0).float(), truth.mean(0), rtol=0.25, atol=0)
    assert (found - truth).abs().mean() < 0.015


def test_figures_are_scikit_learn_s_on_the_known_cells():
    x, y, _ = labelled_rows(3000)
    y[::3, 1] = torch.nan
    weight = torch.rand(3000) + 0.5
    test = TensorDataset(x[2000:], y[2000:], weight[2000:])
    task, fitter, data = fitted(x[:2000], y[:2000], weight[:2000], data_options={"test": test})
    (figures,) = fitter.test(task, data, verbose=False)
    probabilities, answers = probabilities_of(task, x[2000:]), answers_of(task, x[2000:])
    for name, figure, values in (
        ("average_precision", average_precision_score, probabilities),
        ("auroc", roc_auc_score, probabilities),
        ("balanced_accuracy", balanced_accuracy_score, answers),
    ):
        each = [
            figure(true[~true.isnan()], own[~true.isnan()], sample_weight=weight[2000:][~true.isnan()])
            for true, own in zip(y[2000:].T, values.T, strict=True)
        ]
        assert figures[f"test/{name}"] == pytest.approx(np.mean(each), abs=1e-4)


def test_each_label_has_its_own_costs_or_required_recall():
    x, y, _ = labelled_rows(8000)
    task = fitted(x, y, costs={"flood": {"miss": 19, "false_alarm": 1}}, required_recall={"fire": 0.9})[0]
    new, new_y, _ = labelled_rows(20000, seed=1)
    answers = answers_of(task, new)
    assert torch.equal(answers[:, 1].bool(), probabilities_of(task, new)[:, 1] > 1 / 20)
    assert 0.89 < answers[new_y[:, 0] == 1, 0].float().mean() < 0.95
    with pytest.raises(UserError, match="not both"):
        fitted(x, y, costs={"fire": {"miss": 19}}, required_recall={"fire": 0.9})


@pytest.mark.parametrize("rows", [0, 2])
def test_a_label_with_too_few_rows_is_named_and_harms_no_other(rows):
    x, y, _ = labelled_rows(4000)
    y[:, 2] = (torch.arange(4000) < rows).float()
    with pytest.warns(match="label 'theft' has under 10"):
        task = fitted(x, y)[0]
    new, _, truth = labelled_rows(3000, seed=1)
    found = probabilities_of(task, new)
    assert (found - truth)[:, :2].abs().mean() < 0.02 and found[:, 2].mean() < 0.003


def test_folds_spread_each_rare_label_evenly():
    x, y, _ = labelled_rows(600)
    data = DatasetModule(train=TensorDataset(x, y), folds=5)
    trainer(max_epochs=1).fit(MultiLabelClassifier(**LINEAR), data)
    counts = torch.stack([data.splits.train.y[data.cross_fit.fold == fold].sum(0) for fold in range(5)])
    assert counts[:, 2].max() - counts[:, 2].min() <= 1 and counts[:, 1].min() >= 0.6 * counts[:, 1].mean()


def test_a_column_for_each_label_and_one_with_a_separator_give_one_model(cli, tagged):
    joined = cli.fit(*LABELS, "--seed_everything=0", "--report=true", "--importance=true")
    expected = cli.predict(joined)
    assert list(expected) == ["id", "prediction_late", "prediction_rich", "probability_late", "probability_rich"]
    assert "late" in (joined.folder / "report.html").read_text(encoding="utf-8")
    columns = {"late": np.where(tagged["status"] == "bad", "Yes", "no"), "rich": (tagged["income"] > 62).astype(float)}
    tagged.drop(columns="tags").assign(**columns).to_csv("loans.csv", index=False)
    flags = [LABELS[0], *LOANS, "--data.target=[late, rich]", *ALONE, "--seed_everything=0"]
    assert_as_written(expected, cli.fit(*flags).predict())
    assert np.allclose(joined.predict(tagged)["probability_rich"], expected["probability_rich"])


def test_an_empty_cell_is_unknown_in_its_own_column_and_no_label_beside_a_separator():
    def read(text, target, **options):
        Path("t.csv").write_text(text)
        data = TableDataModule(path="t.csv", target=target, val_fraction=0, test_fraction=0, **options)
        with warnings.catch_warnings(action="ignore"):
            trainer(max_epochs=1).fit(MultiLabelClassifier(**LINEAR), data)
        return data.splits.train.y[data.splits.train.keys["row"].to_numpy().argsort()]

    nan = torch.nan
    y = read("x,a,b\n1.5,1,\n2.5,0,1\n3.5,,0\n", ["a", "b"])
    assert_close(y, torch.tensor([[1, nan], [0, 1], [nan, 0]]), equal_nan=True)
    y = read("x,tags\n1.5,b; a\n2.5,\n3.5,b;\n", "tags", label_separator=";")
    assert y.tolist() == [[1, 1], [0, 0], [0, 1]]
    with pytest.raises(UserError, match="'-1' is not 1, 0"):
        read("x,a,b\n1.5,1,0\n2.5,-1,1\n", ["a", "b"])


def labels_in(path, **options):
    splits = TableDataModule(path=path, target="tags", id_column="id", **options)
    splits.configure(DataRequirements(target=Labels))
    return splits.splits.class_names, splits.splits.train.y.tolist()


PRINTED = {
    "python": str,
    "json": json.dumps,
    "numpy": lambda tags: str(np.array(tags)),
    "tuple": lambda tags: str(tuple(tags)),
    "set": lambda tags: str(set(tags)),
    "sql": lambda tags: "{" + ",".join(tags) + "}",
    "semicolons": "; ".join,
    "stored": list,
}


@pytest.mark.parametrize("form", PRINTED)
def test_a_list_of_labels_needs_no_separator(form, tagged):
    lists = [PRINTED[form]([tag for tag in cell.split("|") if tag]) for cell in tagged["tags"]]
    tagged.assign(tags=lists).to_parquet("lists.parquet")
    assert labels_in("lists.parquet") == labels_in("tagged.csv", label_separator="|")


@pytest.mark.parametrize("form", ["python", "numpy", "stored"])
def test_lists_of_0_and_1_mark_labels_by_position_and_other_numbers_name_them(form, tagged):
    expected = labels_in("tagged.csv")[1]
    flags = [[float(name in cell) for name in ("late", "rich")] for cell in tagged["tags"]]
    tagged.assign(tags=list(map(PRINTED[form], flags))).to_parquet("flags.parquet")
    assert labels_in("flags.parquet") == (["0", "1"], expected)
    numbers = [[number for number, has in zip((12, 7), row, strict=True) if has] for row in flags]
    tagged.assign(tags=list(map(PRINTED[form], numbers))).to_parquet("numbers.parquet")
    assert labels_in("numbers.parquet", label_separator=",") == (["12", "7"], expected)


def test_labels_may_be_on_lines_of_their_own(tagged):
    tagged.assign(tags=tagged["tags"].str.replace("|", "\n")).to_csv("lines.csv", index=False)
    assert labels_in("lines.csv", label_separator=r"\n") == labels_in("tagged.csv")


@pytest.mark.parametrize(
    ("text", "separator"),
    [
        ("path,label\ndark/0.png,a|b\ndark/1.png,\ndark/2.png,b\n", "|"),
        ("path,label\ndark/0.png,a\ndark/1.png,\ndark/2.png,b\ndark/0.png,b\n", None),
        ("path,a,b\ndark/0.png,1,1\ndark/1.png,0,0\ndark/2.png,0,1\n", None),
    ],
)
def test_images_are_listed_in_any_of_three_ways(text, separator, images):
    Path("labels.csv").write_text(text)
    listing = read_listing("labels.csv", images, {}, Labels, separator, None, None, None)
    assert [Path(path).name for path in listing.paths] == ["0.png", "1.png", "2.png"]
    assert listing.class_names == ["a", "b"] and listing.y.tolist() == [[1, 1], [0, 0], [0, 1]]


def test_a_frozen_backbone_learns_labels_and_a_classifier_warns_of_joined_names(cli, images):
    paths = sorted(path.relative_to(images).as_posix() for path in images.rglob("*.png"))
    tags = [
        ("light|" if "light" in path else "") + ("odd" if number % 2 else "even") for number, path in enumerate(paths)
    ]
    pd.DataFrame({"path": paths, "label": tags}).to_csv("labels.csv", index=False)
    flags = [*FROZEN, "--data.labels=labels.csv", "--data.folds=2"]
    run = cli.fit(*flags, "--model=MultiLabelClassifier", "--data.label_separator=|", "--report=true")
    found = cli.predict(run, "images")
    assert roc_auc_score(found["path"].str.contains("light"), found["probability_light"]) == 1
    cli.fit(*flags, "--trainer.max_epochs=1")
    assert "--data.label_separator '|'" in cli.err


class Tagger(LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 3)

    def forward(self, x):
        return self.layer(x)

    def training_step(self, batch, batch_idx):
        return torch.nn.functional.binary_cross_entropy_with_logits(self(batch.x), batch.y)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.1)


def test_your_own_module_gets_labels_through_the_callback():
    x, y, truth = labelled_rows(4000)
    module, callback = Tagger(), CostSensitive(target=Labels)
    trainer(max_epochs=5, callbacks=[callback]).fit(module, DatasetModule(train=TensorDataset(x, y), val_fraction=0.3))
    assert np.abs(callback.predict(x).filter(like="probability").to_numpy() - truth.numpy()).mean() < 0.02


@pytest.mark.parametrize("costs", [None, {"flood": {"miss": 20, "false_alarm": 1}}], ids=["ranks", "costs"])
def test_the_measure_for_peers_is_the_full_metric_where_rows_are_left_out(costs):
    require_part("analysis", "this test")
    from lit_cs.analysis.views import view_of

    x, y, _ = labelled_rows(1000)
    y[torch.rand(y.shape) < 0.2] = torch.nan
    task = fitted(x, y, costs=costs, other_costs=costs and 1, class_priors={"fire": 0.1})[0]
    view = view_of(task.model.target)
    rows = task.evaluations["val"].rows
    is_kept = (rows.y[:, 2] != 1) & (rows.scores[:, 0] < rows.scores[:, 0].max())  # nor is any theft left
    fewer = rows._replace(weight=is_kept * torch.rand(len(is_kept), dtype=torch.float64))
    metric = view.metric_for_peers(rows)
    assert view.measure_for_peers(rows)(fewer)[metric] == pytest.approx(view.target.figures(fewer)[metric])
    known = is_kept & ~rows.y[:, 0].isnan()
    of_fire = average_precision_score(
        rows.y[known, 0], rows.scores[known, 0], sample_weight=view.target.counted_cells(fewer)[known, 0]
    )
    assert view.target.figures(fewer)["average_precision/fire"] == pytest.approx(of_fire)
