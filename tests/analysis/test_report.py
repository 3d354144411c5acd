import base64
import inspect
import io
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from helpers import CLASSIFIER, PROTOTYPES, REGRESSOR
from matplotlib.figure import Figure
from PIL import Image
from scipy.stats import binomtest

from lit_cs._util.formatting import formatted
from lit_cs._util.plotting import drawing, rendered, short


class Page(HTMLParser):
    def __init__(self, run):
        super().__init__()
        self.tags, self.text, self.links, self.pictures = set(), "", [], {}
        self.feed((run.folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.tags.add(tag)
        self.links += [attrs[name] for name in ("src", "href") if name in attrs]
        if "alt" in attrs:
            self.pictures[attrs["alt"]] = base64.b64decode(attrs["src"].partition(",")[2])

    def handle_data(self, data):
        self.text += data


CLASS_PLOTS = {"Confusion matrix", "Precision and recall", "Calibration", "Cost against threshold", "Learning curves"}


@pytest.mark.parametrize(
    ("recipe", "plots", "baseline"),
    [
        (CLASSIFIER, CLASS_PLOTS, "always majority"),
        (REGRESSOR, {"Density and weights", "Error along the target", "Learning curves"}, "always median"),
        (
            [*PROTOTYPES, "--data.features=[income, amount]"],
            {"Decision boundary", "Boundary-ness", *CLASS_PLOTS},
            "always majority",
        ),
    ],
    ids=["classifier", "regressor", "mbb"],
)
def test_each_task_s_report_is_one_offline_file(recipe, plots, baseline, cli, loans):
    run = cli.fit(*recipe, "--report=true")
    page = Page(run)
    assert set(page.pictures) >= plots and all(link.startswith("data:") for link in page.links)
    assert baseline in page.text and formatted(run.results["test/loss"]) in page.text


def test_with_costs_it_opens_with_the_saving_and_lists_the_costliest_mistake(cli, loans):
    costs = "--model.costs={bad: {good: amount}, good: {bad: 100}}"
    run = cli.fit(*CLASSIFIER, costs, "--report=true", "--importance=true")
    page, held = Page(run), pd.read_csv(run.folder / "held_out.csv", dtype={"id": str}).merge(loans, on="id")
    assert list(page.pictures)[:3] == ["Cases found", "Money saved", "Importance"]
    text = " ".join(page.text.split())
    assert (
        f"What it saves {run.results['test/saved']:.3g} " in text and f"is {run.results['test/savings']:.0%} of" in text
    )
    headings = ["What it saves", "How sure that is", "What to worry about", "Metrics"]
    assert sorted(headings, key=page.text.index) == headings
    wrong = held.query("split == 'test' and truth != prediction")
    worst = wrong["id"][wrong["amount"].where(wrong["truth"] == "bad", 100).idxmax()]
    assert worst in page.text.partition("Costliest mistakes")[2]


def test_a_rare_class_s_recall_comes_with_its_interval(cli, loans):
    loans.assign(status=np.where(loans["income"].rank() <= 25, "bad", "good")).to_csv("loans.csv", index=False)
    run = cli.fit(*CLASSIFIER, "--report=true")
    low, high = binomtest(round(run.results["test/recall/bad"] * 5), 5).proportion_ci()
    assert f"({low:.2f}\N{EN DASH}{high:.2f})" in Page(run).text and "prove little" in Page(run).text


def test_a_plot_s_margins_hold_its_longest_labels(monkeypatch):
    monkeypatch.setattr(Figure, "set_layout_engine", inspect.unwrap(Figure.set_layout_engine))  # see shortcuts.py
    with drawing() as axes:
        axes.barh([short("W" * 99), "b"], [1, 2])
        is_inked = np.array(Image.open(io.BytesIO(rendered(axes, "png"))).convert("L")) < 255
    assert is_inked[:, :20].any() and not is_inked[:, [0, -1]].any() and not is_inked[[0, -1]].any()


def test_users_text_stays_text(cli, loans):
    names = ["<script>x</script>", r"$\bad{$", "[red]a[/b]", "_{{7*7}}"]
    loans.assign(status=np.resize(names, 300)).to_csv("loans.csv", index=False)
    page = Page(cli.fit(*CLASSIFIER, "--report=true"))
    drawn = set(ElementTree.fromstring(page.pictures["Precision and recall"]).itertext())
    assert "script" not in page.tags
    assert all(name in page.text and name in drawn and f"test/recall/{name}" in cli.out for name in names)
