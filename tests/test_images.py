from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from torchvision.models import ResNet18_Weights, resnet18

from lit_cs.data.images import read_image

RECIPE = ["--config=configs/image_folder.yaml", "--data.root=images", "--data.image_size=32", "--trainer.max_epochs=1"]
SMALL = [*RECIPE, "--model.network=lit_cs.nn.CNN"]


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P", "LA", "I;16", "CMYK"])
def test_every_pixel_format_gives_the_same_grey(mode):
    grey = Image.fromarray(np.full((10, 12), 51, np.uint8))
    (Image.fromarray(np.full((10, 12), 51 * 257, np.uint16)) if mode == "I;16" else grey.convert(mode)).save("a.tif")
    assert_close(read_image(Path("a.tif"), (3, 8, 8)), torch.full((3, 8, 8), 0.2))


def test_a_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 3  # upside down
    Image.fromarray(np.array([[255, 0], [0, 0]], np.uint8)).save("a.png", exif=exif)
    assert read_image(Path("a.png"), (1, 2, 2)).tolist() == [[[0, 0], [0, 1]]]


def test_a_folder_with_stray_files_trains_and_predicts(cli, images):
    for stray in (".DS_Store", "dark/.DS_Store", "dark/._0.png", "light/Thumbs.db", "light/notes.txt"):
        (images / stray).write_text("not an image")
    run = cli.fit(*SMALL, "--trainer.max_epochs=8", "--model.optimizer.lr=0.01", "--data.num_workers=0")
    assert cli.err.count("passed over") == 1 and "'notes.txt'" in cli.err
    table = cli.predict(run, "images")
    assert len(table) == 26 and table["prediction"].equals(table["path"].str.partition("/")[0].rename("prediction"))


@pytest.mark.parametrize("workers", [0, 1])
def test_an_unreadable_image_is_named(workers, cli, images):
    broken = images / "light" / "3.png"
    broken.write_bytes(broken.read_bytes()[:200])
    assert str(Path("light", "3.png")) in cli.refusal("fit", *SMALL, f"--data.num_workers={workers}")


@pytest.mark.parametrize("source", ["file", "torchvision's cache"])
def test_a_backbone_starts_from_given_weights_and_its_checkpoint_needs_none(source, cli, images, monkeypatch):
    saved, cache = resnet18().state_dict(), Path("home/hub/checkpoints").resolve()
    cache.mkdir(parents=True)
    monkeypatch.setenv("TORCH_HOME", str(cache.parents[1]))
    monkeypatch.setattr(torch.hub, "download_url_to_file", lambda *args, **kwargs: pytest.fail("it downloads"))
    path = Path("own.pt") if source == "file" else cache / Path(ResNet18_Weights.DEFAULT.url).name
    torch.save(saved, path)
    run = cli.fit(*RECIPE, "--model.optimizer.lr=0", *[f"--model.network.weights_file={path}"] * (source == "file"))
    assert_close(run.state()["model.network.body.layer3.0.conv1.weight"], saved["layer3.0.conv1.weight"])
    path.unlink()
    assert len(cli.predict(run, "images")) == 26


def test_weights_of_another_network_and_an_unknown_backbone_are_refused(cli, images):
    torch.save(torch.nn.Linear(2, 2).state_dict(), "own.pt")
    assert "not a state_dict of resnet18" in cli.refusal("fit", *RECIPE, "--model.network.weights_file=own.pt")
    assert "'resnet18'" in cli.refusal("fit", *RECIPE, "--model.network.name=resnet-18")
