import shutil
from multiprocessing.process import BaseProcess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import make_images
from PIL import Image
from torch.testing import assert_close
from torchvision.models import MobileNet_V3_Small_Weights, mobilenet_v3_small

import lit_cs
from lit_cs.data import ImageFolderDataModule
from lit_cs.images.files import Tones, read_image

RECIPE = ["--config=configs/image_folder.yaml", "--data.root=images", "--data.image_size=32", "--trainer.max_epochs=1"]
SMALL = [*RECIPE, "--model.network=lit_cs.nn.CNN"]


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P", "LA", "I;16", "CMYK"])
def test_every_pixel_format_gives_the_same_grey(mode):
    grey = Image.fromarray(np.full((10, 12), 51, np.uint8))
    (Image.fromarray(np.full((10, 12), 51 * 257, np.uint16)) if mode == "I;16" else grey.convert(mode)).save("a.tif")
    assert_close(read_image(Path("a.tif"), (3, 8, 8), Tones()), torch.full((3, 8, 8), 0.2))


def test_a_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 3  # upside down
    Image.fromarray(np.array([[255, 0], [0, 0]], np.uint8)).save("a.png", exif=exif)
    assert read_image(Path("a.png"), (1, 2, 2), Tones()).tolist() == [[[0, 0], [0, 1]]]


def test_a_folder_with_stray_files_trains_and_predicts(cli, images):
    for stray in (".DS_Store", "dark/.DS_Store", "dark/._0.png", "light/Thumbs.db", "light/notes.txt"):
        (images / stray).write_text("not an image")
    run = cli.fit(*SMALL, "--trainer.max_epochs=8", "--model.optimizer.lr=0.01", "--data.num_workers=0")
    assert cli.err.count("passed over") == 1 and "'notes.txt'" in cli.err
    table = cli.predict(run, "images")
    assert len(table) == 26 and table["prediction"].equals(table["path"].str.partition("/")[0].rename("prediction"))


def test_all_unreadable_images_are_named_before_training(cli, images):
    shutil.copytree(images, "later")
    Image.open(images / "dark/0.png").resize((200, 200)).save("later/dark/cut.jpg")
    broken = [Path("images/light/3.png"), Path("images/dark/7.png"), Path("later/dark/cut.jpg")]
    for path in broken:
        path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(SystemExit):
        cli.fit(*SMALL, "--data.test_path=later")
    assert all(str(path) in cli.err for path in broken) and not Path("runs").exists()


def test_twelve_bit_scans_keep_their_levels_and_their_brightness(cli):
    for number in range(20):
        Path(f"images/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((8, 8), 4000 + 9 * (number % 2), np.uint16)).save(f"images/{number % 2}/{number}.png")
    Image.fromarray(np.full((8, 8), 100, np.uint16)).save("dim.png")
    x = ImageFolderDataModule(root="images", image_size=4).splits.train.x
    assert x[torch.arange(len(x))].unique().tolist() == pytest.approx([4000 / 4095, 4009 / 4095])
    model = lit_cs.load(best := cli.fit(*SMALL, "--data.num_workers=0").best)
    assert next(model.chunks("dim.png")).x.unique().item() == pytest.approx(100 / 4095)
    Image.fromarray(np.full((8, 8), 60_000, np.uint16)).save("bright.png")
    with pytest.warns(lit_cs.DataWarning, match="past 4,095"):
        model.predict("bright.png")
    cli("export", f"--ckpt_path={best}", "--output=model.pt2")
    assert '"white": 4095' in Path("model.json").read_text()


def test_training_leaves_out_the_test_images_and_their_copies(images):
    Path("later/dark").mkdir(parents=True)
    shutil.copy(images / "dark/3.png", "later/dark/copy.png")
    Path("later/light").mkdir()
    shutil.copy(images / "light/1.png", "later/light/1.png")
    splits = ImageFolderDataModule(root=images, test_path="later").splits
    used = {*splits.train.keys["path"], *splits.val.keys["path"]}
    assert len(used) == 24 and not used & {"dark/3.png", "light/1.png"} and len(splits.test) == 2
    with pytest.raises(lit_cs.UserError, match="26 of the 26 images"):
        ImageFolderDataModule(root=images, test_path=images).load_splits()


def test_an_avif_image_reads():
    Image.new("RGB", (16, 16), (51, 51, 51)).save("a.avif")
    assert_close(read_image(Path("a.avif"), (3, 8, 8), Tones()), torch.full((3, 8, 8), 0.2), atol=0.02, rtol=0)


def test_workers_start_as_often_in_many_epochs_as_in_one(cli, images, monkeypatch):
    started, start = [], BaseProcess.start
    monkeypatch.setattr(BaseProcess, "start", lambda process: (started.append(process), start(process)))
    cli.fit(*SMALL, "--data.num_workers=1")
    once = len(started)
    cli.fit(*SMALL, "--data.num_workers=1", "--trainer.max_epochs=4")
    assert len(started) == 2 * once > 0


@pytest.fixture
def listing(images):
    paths = [path.relative_to(images) for path in sorted(images.rglob("*.png"))]
    table = pd.DataFrame({"path": map(str, paths), "label": [f"is {path.parent}" for path in paths]})
    return table.assign(patient=np.arange(26) // 2, w=np.arange(26) % 3 + 1)


def test_a_table_gives_labels_weights_and_groups(listing, cli):
    listing.assign(path=listing["path"].str.replace("/", "\\")).to_csv("labels.csv", sep=";", index=False)
    options = {"labels": "labels.csv", "group_column": "patient", "weight_column": "w"}
    splits = ImageFolderDataModule(root="images", **options).splits
    parts = [rows.keys.merge(listing, on="path") for rows in (splits.train, splits.val, splits.test)]
    assert sum(part["patient"].nunique() for part in parts) == 13 and splits.class_names == ["is dark", "is light"]
    assert splits.train.weight.tolist() == parts[0]["w"].tolist()
    run = cli.fit(*SMALL, "--data.num_workers=0", *(f"--data.{name}={value}" for name, value in options.items()))
    held = pd.read_csv(run.folder / "held_out.csv")
    assert held["truth"].tolist() == listing["label"][held["row"] - 2].tolist()


@pytest.mark.parametrize(
    ("path", "problem"),
    [("dark/none.png", "is not a file"), ("light/../dark/0.png", "is listed twice"), ("../a.png", "lies outside")],
)
def test_a_wrong_path_in_the_table_is_named(path, problem, listing, cli):
    shutil.copy("images/dark/0.png", "a.png")
    listing.assign(path=[*listing["path"][:-1], path]).to_csv("labels.csv", index=False)
    assert f"row 27, column 'path': {path!r} {problem}" in cli.refusal("fit", *SMALL, "--data.labels=labels.csv")


def test_the_report_has_thumbnails_and_recall_by_size(cli, tmp_path):
    make_images(tmp_path / "images", [("a", 130), ("b", 40), ("c", 10)])
    run = cli.fit(*SMALL, "--data.num_workers=0", "--data.val_fraction=0", "--report=true")
    page = (run.folder / "report.html").read_text(encoding="utf-8")
    assert page.count("data:image/jpeg") == min(15, round(36 * run.results["test/error"])) > 0
    for size, name in (("many (over 100)", "a"), ("medium (20 to 100)", "b"), ("few (under 20)", "c")):
        assert f"<td>{size}</td><td>1</td><td>{run.results[f'test/recall/{name}']:.3f}</td>" in page


@pytest.mark.parametrize("source", ["file", "torchvision's cache"])
def test_a_backbone_starts_from_given_weights_and_its_checkpoint_needs_none(source, cli, images, monkeypatch):
    saved, cache = mobilenet_v3_small().state_dict(), Path("home/hub/checkpoints").resolve()
    cache.mkdir(parents=True)
    monkeypatch.setenv("TORCH_HOME", str(cache.parents[1]))
    monkeypatch.setattr(torch.hub, "download_url_to_file", lambda *args, **kwargs: pytest.fail("it downloads"))
    path = Path("own.pt") if source == "file" else cache / Path(MobileNet_V3_Small_Weights.DEFAULT.url).name
    torch.save(saved, path)
    given = [f"--model.network.weights_file={path}"] if source == "file" else []
    still = ["--model.optimizer=SGD", "--model.optimizer.lr=0"]
    run = cli.fit(*RECIPE, *still, "--data.num_workers=0", "--model.network.name=mobilenet_v3_small", *given)
    assert_close(run.state()["model.network.body.features.12.0.weight"], saved["features.12.0.weight"])
    path.unlink()
    assert len(cli.predict(run, "images")) == 26


def test_weights_of_another_network_and_an_unknown_backbone_are_refused(cli, images):
    torch.save(torch.nn.Linear(2, 2).state_dict(), "own.pt")
    assert "not a state_dict of resnet18" in cli.refusal("fit", *RECIPE, "--model.network.weights_file=own.pt")
    assert "'resnet18'" in cli.refusal("fit", *RECIPE, "--model.network.name=resnet-18")
