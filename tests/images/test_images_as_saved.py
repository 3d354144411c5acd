"""Images as cameras, drawing programs and satellites save them."""

import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from lit_cs import DataWarning
from lit_cs.images.checks import checked, tones_for, warn_of_hidden
from lit_cs.images.files import Tones, read_whole_image
from lit_cs.segmentation.format import read_mask

pytestmark = pytest.mark.filterwarnings("error::lit_cs.DataWarning")
NOISE = np.random.default_rng(0).integers(0, 200, (8, 12, 4), dtype=np.uint8)
STROKE = 255 * np.eye(8, 12, dtype=np.uint8)


def pixels(path):
    return (255 * read_whole_image(Path(path), Tones(255))).round().permute(1, 2, 0).numpy()


def test_a_tag_of_the_wrong_type_does_not_keep_an_image_or_its_mask_from_turning():
    orientation = struct.pack("<HHII", 274, 3, 1, 6)
    gps_offset = struct.pack("<HHII", 34853, 4, 1, 38)
    altitude_as_text = struct.pack("<HHI4s", 5, 2, 2, b"0")
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + orientation + gps_offset + bytes(4) + b"\1\0" + altitude_as_text + bytes(4)
    Image.fromarray(STROKE).save("a.png", exif=exif)
    assert (pixels("a.png")[..., 0] == np.rot90(STROKE, -1)).all()
    assert (read_mask(Path("a.png"), Path("a.png")).values == np.rot90(STROKE, -1)).all()


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_every_orientation_turns_as_pillow_turns_it(name):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        Image.fromarray(NOISE[..., :3]).save(name, exif=exif)
        with Image.open(name) as file:
            assert (pixels(name) == np.asarray(ImageOps.exif_transpose(file))).all()


@pytest.mark.parametrize(
    "bands",
    [[STROKE] * 4, [STROKE | 245, STROKE], [NOISE[..., :3], 0 * STROKE], [NOISE]],
    ids=["white ink", "pale ink", "a fourth band of zeros", "a fourth band"],
)
def test_images_that_transparency_hides_are_named_but_masks_are_not(bands):
    Image.fromarray(np.dstack(bands)).save("a.tif")
    with pytest.warns(DataWarning, match=r"transparency erases or veils 1 of 1 images, such as a\.tif"):
        warn_of_hidden(checked([Path("a.tif")]), Tones())


@pytest.mark.parametrize(
    "bands",
    [[0 * STROKE, STROKE], [NOISE[..., :3], STROKE], [NOISE[..., :3], STROKE | 255], [0 * NOISE]],
    ids=["black ink", "a cut-out", "opaque", "blank"],
)
def test_ordinary_transparency_gets_no_warning(bands):
    Image.fromarray(np.dstack(bands)).save("a.png")
    (found,) = checked([Path("a.png")])
    assert tones_for([found]) == Tones() and not found.is_hidden_on(Tones().ground)


@pytest.mark.parametrize(("inks", "ground"), [([0], 255), ([255], 0), ([0, 255], 128)])
def test_the_ground_is_one_on_which_all_strokes_show(inks, ground):
    paths = [Path(f"{ink}.png") for ink in inks]
    for path, ink in zip(paths, inks, strict=True):
        Image.fromarray(np.dstack([np.full_like(STROKE, ink), STROKE])).save(path)
    tones = tones_for(checked(paths))
    for path, ink in zip(paths, inks, strict=True):
        assert (255 * read_whole_image(path, tones)[0].numpy()).round() == pytest.approx(np.where(STROKE, ink, ground))
