"""What leaves the run folder gives no person away."""

import io
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import wandb
from helpers import ALONE, ANALYSED, BLEND, PLAIN, ROOT, make_loans

import lit_cs
from lit_cs.estimators import NetClassifier

MARK = "zqxj"
ROWS = 1500


def marked_table():
    """Each person has three rows, and a marked value in each column that is no number and no small category."""
    rng = np.random.default_rng(0)
    table = make_loans(ROWS)[["income", "region", "opened"]]
    person = pd.Series(rng.permutation(ROWS) // 3).astype(str)
    shop = rng.integers(0, 30, ROWS)
    is_rare = person.astype(int) < 100
    table["ssn"] = MARK + "-ssn-" + table.index.astype(str)
    table["email"] = MARK + person + "@example.org"
    table["name"] = "Ms " + MARK + table.index.astype(str)
    table["shop"] = (MARK + "shop" + person).where(is_rare, pd.Series(shop).map("shop {}".format))
    table["note"] = rng.choice(["came in with a cough", "feels well today"], ROWS)
    risk = (50 - table["income"]) / 8 + 3 * (shop % 3 == 0) + table["note"].str.contains("cough")
    table["status"] = np.where(risk + rng.logistic(size=ROWS) > 3, "ill", "well")
    table.loc[table.index[table["status"] == "ill"][:4], "note"] += " says Vwbkq"
    return table


def contents(path):
    """A file's bytes, and those of what it packs."""
    content = Path(path).read_bytes()
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            content += b"".join(map(archive.read, archive.namelist()))
    return content


def marked_among(paths, marks=(MARK, "vwbkq")):
    paths = [path for path in paths if path.is_file()]
    assert paths
    return [path for path in paths if any(mark.encode().lower() in contents(path).lower() for mark in marks)]


@pytest.fixture
def table(monkeypatch, tmp_path):
    for name in ("HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    marked_table().to_csv("patients.csv", index=False)
    wandb.teardown()
    yield marked_table()
    wandb.teardown()


FIT = ["--data.path=patients.csv", "--data.target=status", "--data.id_column=ssn"]
TRACKED = ["--config=configs/overlays/wandb.yaml", "--trainer.logger.log_model=true", "--report=true", *ANALYSED]
TRACKED += ["--by=email", "--by=shop", "--by=region"]


def test_no_rare_value_is_in_a_checkpoint_an_export_a_pickle_or_a_tracked_run(cli, table):
    run = cli.fit("--config=configs/table.yaml", *FIT, "--data.exclude=note", *ALONE, *PLAIN, BLEND, *TRACKED)
    assert "shop 3" in lit_cs.load(run.best).model.description.encoding["columns"][-1]["effects"]
    assert marked_among([run.folder / "report.html"]) and "tracking failed" not in cli.err
    assert marked_among((run.folder / "wandb").rglob("segments*"), ["north"])
    assert not marked_among([run.best, run.last, *(run.folder / "wandb").rglob("*")])

    Path("out").mkdir()
    for flags in (["--output=out/a.onnx", "--columns=true"], ["--output=out/b.pt2"]):
        cli("export", f"--ckpt_path={run.best}", *flags)
    assert len(marked_among(Path("out").iterdir(), ["lit_cs.exporting"])) == 2  # by which `export` replaces them
    assert not marked_among(Path("out").iterdir(), [MARK, str(ROOT), sys.prefix, str(Path.cwd())])

    options = {"trainer.max_epochs": 1, "data.folds": 2, "data.text": ["note"], "model.blend": ["linear"]}
    model = NetClassifier(options=options).fit(table.drop(columns="status"), table["status"], groups=table["email"])
    Path("model.pickle").write_bytes(pickle.dumps(model))
    assert not marked_among([Path("model.pickle")])

    # Nor can a rare value be asked for: it gets the answer that a new one gets.
    asked = (
        table.drop(columns="status")
        .loc[[0] * 2]
        .assign(shop=[f"{MARK}shop1", "new"], email=[f"{MARK}1@example.org", "new"])
    )
    asked["note"] = ["feels well says Vwbkq", "feels well says Jjjjj"]
    first, second = model.predict_proba(asked)
    assert first == pytest.approx(second, abs=1e-12)


def test_a_tracked_run_of_prototypes_names_no_row_unless_it_may(cli, table):
    flags = ["--config=configs/table_mbb.yaml", *FIT, "--model.estimator.steps=5", "--data.folds=2", *TRACKED[:3]]
    flags.append("--data.text=note")
    assert not marked_among((cli.fit(*flags).folder / "wandb").rglob("*"))
    uploaded = marked_among((cli.fit(*flags, "--upload_rows=true").folder / "wandb").rglob("*"))
    assert {path.name.split("_")[0] for path in uploaded} >= {"mistakes", "prototypes", "report"}


def test_no_image_goes_to_a_tracker(cli, images, table):
    (images / "dark/0.png").rename(images / "light/mislabelled.png")
    small = ["--data.root=images", "--data.image_size=4", "--model.network=lit_cs.nn.MLP", "--trainer.max_epochs=1"]
    run = cli.fit("--config=configs/image_folder.yaml", *small, "--model.costs={dark: {light: 0}}", *TRACKED[:3])
    assert marked_among([run.folder / "report.html"], ["image/jpeg"])
    assert not marked_among((run.folder / "wandb").rglob("*"), ["image/jpeg", "dark/"])


def test_nothing_in_a_checkpoint_links_a_row_s_digest_to_its_target(cli, table):
    entry = torch.load(cli.fit("--config=configs/table.yaml", *FIT, *ALONE).best, weights_only=True)["lit_cs"]
    for values in (entry["seen"]["digest"], entry["model"]["kept"]["scores"][:, -1]):
        assert values.equal(values.sort().values)
