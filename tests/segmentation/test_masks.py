"""Masks as people save them give the classes of the clean ones."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import spotted
from PIL import ExifTags, Image
from torchvision.transforms import v2

from lit_cs import UserError
from lit_cs.data import SegmentationDataModule
from lit_cs.data.samplers import Proportional
from lit_cs.images.files import Tones, read_whole_image, upright_size
from lit_cs.segmentation.format import MaskFormat, Tally, read_mask
from lit_cs.segmentation.target import IGNORED
from lit_cs.weighting import InverseClassFrequency

COLOURS = np.array([[0, 0, 0], [0, 128, 0], [128, 0, 0]], np.uint8)


def with_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette(COLOURS[[0, 2, 1]].tobytes())  # the positions count, not the colours' order
    return image


def on_a_clear_layer(mask):
    return Image.fromarray(np.dstack([0 * mask] * 3 + [100 * mask]))


SAVED = {
    "0 and 255": (2, lambda mask: Image.fromarray(mask * 255)),
    "one bit": (2, lambda mask: Image.fromarray(mask.astype(bool))),
    "white in RGB": (2, lambda mask: Image.fromarray(mask * 255).convert("RGB")),
    "clear layer": (2, on_a_clear_layer),
    "numbers": (3, Image.fromarray),
    "16 bits": (3, lambda mask: Image.fromarray(mask.astype(np.uint16) * 300)),
    "palette": (3, with_palette),
    "colours": (3, lambda mask: Image.fromarray(COLOURS[mask])),
}


def save(root, to_image, classes=2, suffix="png", change=None):
    masks = []
    for folder in ("images", "masks"):
        (root / folder).mkdir()
    for number, (image, mask) in enumerate(spotted(6)):
        mask[-3:, -3:] = classes - 1
        masks.append(mask)
        Image.fromarray(image).save(root / f"images/{number}.png")
        to_image(change(mask) if change else mask).save(root / f"masks/{number}.{suffix}")
    return masks


def read(root, **options):
    data = SegmentationDataModule(root=root, val_fraction=0, test_fraction=0, crop_size=8, **options)
    rows = data.splits.train
    order = rows.keys["row"].to_numpy().argsort()
    return data, [rows.x.pair(row)[1].tolist() for row in order]


@pytest.mark.parametrize("way", SAVED)
def test_each_way_to_save_a_mask_gives_its_classes_and_is_written_back(way, tmp_path):
    classes, to_image = SAVED[way]
    masks = save(tmp_path, to_image, classes)
    data, found = read(tmp_path)
    assert found == [mask.tolist() for mask in masks]
    written = Image.open(io.BytesIO(MaskFormat(**data.description.summary["masks"]).as_png(torch.tensor(found[0]))))
    expected = Image.fromarray(masks[0] * 255) if classes == 2 else to_image(masks[0])
    assert written.mode == expected.mode and np.array_equal(written, expected)


def test_jpeg_strays_count_as_the_nearer_of_two_classes_and_more_classes_are_refused(tmp_path):
    masks = save(tmp_path, SAVED["0 and 255"][1], suffix="jpg")
    with pytest.warns(match="stray grey values"):
        assert read(tmp_path)[1] == [mask.tolist() for mask in masks]
    for number, mask in enumerate(masks):
        Image.fromarray(mask).save(tmp_path / f"masks/{number}.jpg")
    with pytest.raises(UserError, match="save them as PNG"):
        read(tmp_path)


@pytest.mark.parametrize("resampling", [Image.Resampling.BILINEAR, Image.Resampling.BOX])
def test_smoothed_edges_are_no_classes(resampling):
    def format_of(to_image, size):
        tallies = []
        for number, (_, mask) in enumerate(spotted(6)):
            to_image(mask.repeat(3, 0).repeat(3, 1)).resize(size, resampling).save(path := Path(f"{number}.png"))
            tallies.append(Tally.of(read_mask(path, path)))
        return MaskFormat.of(tallies, None)

    with pytest.warns(match="stray grey values"):
        assert format_of(SAVED["0 and 255"][1], (48, 36)).values == [0, 255]
    with pytest.raises(UserError, match="smoothing"):
        format_of(SAVED["colours"][1], (48, 36))


def test_a_grey_class_or_small_numbers_among_jpeg_masks_are_refused(tmp_path):
    masks = save(tmp_path, SAVED["0 and 255"][1], suffix="jpg")
    Image.fromarray(masks[0] * 128).save(tmp_path / "masks/0.jpg")
    with pytest.raises(UserError, match="save them as PNG"):
        read(tmp_path)
    (tmp_path / "masks/0.jpg").unlink()
    Image.fromarray(masks[0]).save(tmp_path / "masks/0.png")
    with pytest.raises(UserError, match=r"0\.png has small numbers"), pytest.warns(match="stray"):
        read(tmp_path)


def test_a_palette_in_another_order_is_read_by_its_colours(tmp_path):
    mask = save(tmp_path, with_palette, 3)[0]
    trained = MaskFormat(**read(tmp_path)[0].description.summary["masks"])
    other = Image.fromarray(np.uint8([0, 2, 1])[mask])
    other.putpalette(COLOURS.tobytes())
    other.save(path := Path("other.png"))
    assert trained.classes(read_mask(path, path), path).tolist() == mask.tolist()


def test_an_ignore_value_that_no_mask_has_is_named(scans):
    with pytest.warns(match="no mask has the value 25 "):
        read(scans, ignore_value=25)


def test_255_beside_small_numbers_needs_a_word_from_the_user(tmp_path):
    masks = save(tmp_path, Image.fromarray, change=lambda mask: np.where(np.arange(len(mask))[:, None] < 2, 255, mask))
    with pytest.raises(UserError, match=r"--data\.ignore_value 255"):
        read(tmp_path)
    data, found = read(tmp_path, ignore_value=255)
    assert np.unique(found[0][:2]).tolist() == [IGNORED] and found[0][2:] == masks[0][2:].tolist()
    assert data.description.class_counts == np.bincount(np.concatenate([mask[2:].ravel() for mask in masks])).tolist()
    assert read(tmp_path, ignore_value=-1)[0].description.class_names == ["0", "1", "255"]


@pytest.mark.parametrize("is_upright", [False, True])
def test_a_mask_turns_with_its_image(is_upright, tmp_path):
    ((image, mask),) = spotted(1)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(image).save(tmp_path / "image.jpg", exif=exif)
    Image.fromarray(np.rot90(mask, -1) if is_upright else mask).save(tmp_path / "mask.png")
    assert np.array_equal(read_mask(tmp_path / "mask.png", tmp_path / "image.jpg").values, np.rot90(mask, -1))


def test_one_message_names_every_image_without_a_mask_of_its_size(scans):
    for number in range(8):
        (scans / f"masks/{number}.png").unlink()
    shutil.copy(scans / "masks/9.png", scans / "masks/8.png")
    with pytest.raises(UserError, match="9 of 14 images") as refusal:
        read(scans)
    assert all(f"{number}.png has no mask" in str(refusal.value) for number in range(8))
    assert "8.png is 33 by 26, and its mask 32 by 24" in str(refusal.value)


def test_augmentation_moves_an_image_and_its_mask_together(scans):
    for path in (scans / "masks").iterdir():
        shutil.copy(path, scans / "images")
    moves = [v2.RandomHorizontalFlip(), v2.RandomRotation(30)]
    data = SegmentationDataModule(root=scans, crop_size=16, augmentation=moves, standardize=False)
    batch = next(iter(data.train_dataloader()))
    counted = batch.y != IGNORED
    assert not counted.all() and batch.y.max() == 1
    assert torch.equal(batch.x[:, 0][counted], batch.y[counted].float())


def test_crops_favour_the_rare_class_and_their_weights_undo_that(tmp_path):
    rng = np.random.default_rng(0)
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
        for number in range(4):
            mask = np.zeros((128, 128), np.uint8)
            mask[40 : 44 + 4 * number, 50:60] = 255
            Image.fromarray(mask if folder == "masks" else rng.permutation(mask)).save(
                tmp_path / f"{folder}/{number}.png"
            )
    options = {"sampler": Proportional(min_steps=12), "batch_size": 64, "weighting": InverseClassFrequency()}
    data, _ = read(tmp_path, temper=0.5, **options)
    weights = torch.tensor(data.description.summary["pixel_weights"])
    _, y, weight, _ = map(torch.cat, zip(*data.train_dataloader(), strict=True))
    rate = 10 * 10 / 128**2
    assert y.float().mean() > 10 * rate
    mass = torch.stack([(y == number).sum((1, 2)).float() @ weight.float() for number in (0, 1)]) * weights
    assert mass[1] / mass[0] == pytest.approx((rate / (1 - rate)) ** 0.5, rel=0.25)


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("images/{}.png", "masks/{}_mask.png"),
        ("images/2{}_training.png", "masks/2{}_manual1.png"),
        ("images/c_{}_0000.png", "labels/c_{}.png"),
        ("image/{}.png", "label/{}.png"),
        ("Images/img_1{}.png", "GT/mask_1{}.png"),
        ("images/{}_left_photo.png", "annotations/{}_left_gt.png"),
        ("imgs/a{}0_leftImg8bit.png", "masks/a{}0_gtFine.png"),
    ],
)
def test_masks_are_paired_under_the_usual_names(images, masks, tmp_path):
    (clean := tmp_path / "clean").mkdir()
    save(clean, Image.fromarray)
    for number in range(6):
        for folder, name in (("images", images), ("masks", masks)):
            (new := tmp_path / "renamed" / name.format(number)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(clean / folder / f"{number}.png", new)
    found, expected = (SegmentationDataModule(root=root, crop_size=8).splits for root in (new.parents[1], clean))
    assert found.train.y.equal(expected.train.y) and found.train.x.digests == expected.train.x.digests


def test_masks_of_floats_are_classes_if_they_are_whole(tmp_path):
    masks = save(tmp_path, lambda mask: Image.fromarray(mask.astype(np.float32)), 3, "tif")
    assert np.array_equal(read_mask(tmp_path / "masks/0.tif", tmp_path / "images/0.png").values, masks[0])
    assert SegmentationDataModule(root=tmp_path, crop_size=8).splits.class_names == ["0", "1", "2"]
    Image.fromarray(masks[0] / np.float32(3)).save("masks/0.tif")
    with pytest.raises(UserError, match="no whole numbers"):
        read(tmp_path)


def test_the_highest_of_16_bits_is_asked_about_as_255_is(tmp_path):
    save(tmp_path, lambda mask: Image.fromarray(np.where(mask == 2, 65535, mask.astype(np.uint16))), 3)
    with pytest.raises(UserError, match="ignore_value 65535"):
        read(tmp_path)
    assert SegmentationDataModule(root=tmp_path, ignore_value=65535, crop_size=8).splits.class_names == ["0", "1"]


@pytest.mark.parametrize("orientation", [3, 5, 6, 7, 8])
@pytest.mark.parametrize(("name", "has_tag"), [("mask.png", False), ("mask.tif", False), ("mask.tif", True)])
@pytest.mark.filterwarnings("ignore::lit_cs.DataWarning")
def test_a_tiff_on_its_side_turns_once_with_its_mask(orientation, name, has_tag):
    pixels = np.arange(24, dtype=np.uint8).reshape(4, 6)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels).save("image.tif", exif=exif)
    Image.fromarray(pixels).save(name, **({"exif": exif} if has_tag else {}))
    expected = {3: np.rot90(pixels, 2), 5: pixels.T, 6: np.rot90(pixels, -1), 7: np.rot90(pixels, 2).T}
    expected = expected.get(orientation, np.rot90(pixels))
    assert upright_size(Path("image.tif")) == expected.T.shape
    np.testing.assert_allclose(read_whole_image("image.tif", Tones(), 1)[0] * 255, expected, atol=1e-3)
    assert np.array_equal(read_mask(Path(name), Path("image.tif")).values, expected)


def test_an_image_past_the_limit_is_refused_by_its_header(scans):
    Image.new("1", (13_000, 13_000)).save(scans / "images/huge.png")
    with pytest.raises(UserError, match=r"huge\.png is 13,000 by 13,000, and the limit"):
        read(scans)
