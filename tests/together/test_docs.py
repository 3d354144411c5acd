"""The manual's code and commands run as they are printed."""

import json
import re
from pathlib import Path

import onnxruntime
import pandas as pd
import pytest
from helpers import ALONE, BLEND, MASKS, PLAIN, ROOT, TINY_BACKBONE, TWO_FOLDS, blocks, run_commands

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_script(*parts):
    code = "\n".join(parts)
    assert "assert " in code
    exec(code, {"__name__": "script"})


def write_the_files_of(page):
    exec(blocks(f"docs/{page}.md", "python")[0], {})


@pytest.mark.parametrize(
    "block",
    [blocks("README.md", "bash")[-1], *blocks("docs/tables.md", "bash"), blocks("docs/blend.md", "bash")[1]],
    ids=lambda block: Path(block.split()[4]).stem,
)
def test_the_table_commands(block, cli):
    write_the_files_of("tables")
    smaller = ["--model.estimator.prototypes=2"] if "mbb" in block else [BLEND]
    assert run_commands(cli, block, "--trainer.max_epochs=1", "--data.folds=2", *smaller).results["val/loss"] > 0


def test_a_test_on_the_training_file_gets_its_warning(cli):
    write_the_files_of("tables")
    run_commands(cli, blocks("docs/checks.md", "bash")[0], *ALONE)
    assert "rows that the model trained on" in cli.err


@pytest.mark.parametrize(
    ("page", "quicker", "output"),
    [
        ("text", ALONE, "predictions.csv"),
        ("labels", ["--trainer.max_epochs=1", *TWO_FOLDS], "predictions.csv"),
        ("images", [*TINY_BACKBONE[1:], "--trainer.max_epochs=1"], "predictions.csv"),
        ("segmentation", MASKS[2:], "masks/23.png"),
    ],
    ids=["text", "labels", "images", "segmentation"],
)
def test_a_guide_s_first_example(page, quicker, output, cli):
    write_the_files_of(page)
    run_commands(cli, blocks(f"docs/{page}.md", "bash")[0], *quicker)
    assert Path(output).stat().st_size


def test_the_way_from_new_labels_to_a_new_model_and_its_export(cli):
    write_the_files_of("monitoring")
    quicker = ["--trainer.max_epochs=4", "--data.folds=2", *PLAIN, BLEND]
    run_commands(cli, blocks("docs/monitoring.md", "bash")[0], *quicker)
    segments = pd.read_csv("autumn/segments.csv").set_index("value")
    autumn, december = (json.loads(Path(name, "results.json").read_text()) for name in ("autumn", "december"))
    assert autumn["test/savings"] > 0.2 > segments["savings"]["2025-11"]
    assert segments["is_worse"]["2025-11"] and segments["is_biased"]["web"]
    assert december["low/difference/savings"] > 0
    session = onnxruntime.InferenceSession("model.onnx")
    assert {one.name for one in session.get_inputs()} == {"amount", "days_insured", "channel"}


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
    [*blocks("docs/tables.md", "python")[1:], *blocks("docs/forking.md", "python")[2:]],
    ids=["scikit-learn", "lightning", "own target", "own learner"],
)
def test_the_python_examples_pass_their_own_assertions(code):
    write_the_files_of("tables")
    run_script(code)


def test_the_way_from_a_pytorch_script(cli):
    exec("\n".join(blocks("docs/from-pytorch.md", "python")), {"__name__": "script"})
    Path("more.yaml").write_text(blocks("docs/from-pytorch.md", "yaml")[0])
    assert (
        cli.fit("--config=configs/digits.yaml", "--config=more.yaml", "--trainer.max_epochs=2").results["test/mcc"] > 0
    )


@pytest.mark.parametrize(
    ("page", "first"), [("own-module", 0), ("fine-tuning", 0), ("batch-norm", 0), ("labels", 1), ("segmentation", 1)]
)
def test_a_page_s_script_passes_its_own_assertions(page, first):
    run_script(*blocks(f"docs/{page}.md", "python")[first:])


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
    run_script(*blocks("docs/inputs.md", "python"))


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


def test_the_readme_s_commands_of_the_template_parse(cli):
    for line in blocks("README.md", "bash")[1].splitlines():
        assert cli.parsed(*line.split()[3:])["model"]["class_path"].endswith("Classifier")
