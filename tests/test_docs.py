"""The manual's code and commands run as they are printed."""

import re
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, blocks, make_loans, run_commands

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "block",
    [blocks("README.md", "bash")[1], *blocks("docs/tables.md", "bash"), *blocks("docs/blend.md", "bash")],
    ids=lambda block: Path(block.split()[4]).stem,
)
def test_the_table_commands(block, cli, loans):
    make_loans(seed=1).drop(columns="status").to_csv("next_month.csv", index=False)
    assert run_commands(cli, block, "--trainer.max_epochs=2").results["val/loss"] > 0


def test_the_way_from_a_csv_to_a_review_list(cli):
    exec(blocks("docs/review-list.md", "python")[0], made := {})
    run = run_commands(cli, blocks("docs/review-list.md", "bash")[0])
    review = pd.read_csv("review.csv").merge(made["claims"], on="claim")
    saved = (review["amount"] * (review["status"] == "fraud") - 25).sum()
    assert (
        len(review) == 200 and saved > 0.6 * review["expected_saving"].sum() > 0 and run.results["test/savings"] > 0.2
    )
    new_customers = review[review["days_insured"] < 60]
    assert (new_customers["reason_1"] + new_customers["reason_2"]).str.contains("days_insured = ").all()


@pytest.mark.parametrize(
    "code",
    [
        *blocks("docs/tables.md", "python"),
        blocks("docs/images-and-networks.md", "python")[-1],
        *blocks("docs/blend.md", "python"),
    ],
    ids=["scikit-learn", "lightning", "plain pytorch", "own learner"],
)
def test_the_python_examples_pass_their_own_assertions(code, loans):
    assert "assert " in code
    exec(code, {})


def test_the_way_from_a_pytorch_script(cli):
    exec("\n".join(blocks("docs/from-pytorch.md", "python")), {"__name__": "script"})
    Path("more.yaml").write_text(blocks("docs/from-pytorch.md", "yaml")[0])
    assert (
        cli.fit("--config=configs/digits.yaml", "--config=more.yaml", "--trainer.max_epochs=2").results["test/mcc"] > 0
    )


def run_script(page):
    code = "\n".join(blocks(page, "python"))
    assert "assert " in code
    exec(code, {"__name__": "script"})


@pytest.mark.parametrize("page", ["own-module", "fine-tuning", "own-target", "labels", "segmentation"])
def test_a_page_s_script_passes_its_own_assertions(page):
    run_script(f"docs/{page}.md")


def test_the_two_stages(cli):
    run = run_commands(cli, blocks("docs/fine-tuning.md", "bash")[0], "--trainer.max_epochs=8")
    assert run.results["test/balanced_accuracy"] > 0.7 and "too good" not in cli.err


def test_tokens_and_several_inputs(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    from transformers import BertConfig, BertModel, BertTokenizerFast

    # A folder of the page's name stands in for the hub's model.
    (folder := Path("sentence-transformers/all-MiniLM-L6-v2")).mkdir(parents=True)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "my", "card", "fee"]
    (folder / "vocab.txt").write_text("\n".join(words))
    size = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    BertModel(BertConfig(vocab_size=len(words), **size)).save_pretrained(folder)
    BertTokenizerFast.from_pretrained(folder).save_pretrained(folder)
    pd.DataFrame({"text": ["my card", "my my fee"] * 20, "target": ["card", "fee"] * 20}).to_csv("questions.csv")
    run_script("docs/inputs.md")


def test_an_own_network_weighting_and_datamodule_plug_in(cli, monkeypatch):
    page = "docs/images-and-networks.md"
    Path("own.py").write_text(blocks(page, "python")[0])
    Path("own.yaml").write_text(blocks(page, "yaml")[0])
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delitem(sys.modules, "own", raising=False)
    run = run_commands(cli, blocks(page, "bash")[-1])
    assert run.results["test/balanced_accuracy"] > 0.9 and "test/recall/malignant" in cli.out


def test_ci_runs_the_readme_s_test_command():
    command = blocks("README.md", "bash")[0].splitlines()[1].split(" && ")[-1]
    assert command in (ROOT / ".ci/run").read_text().splitlines()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
