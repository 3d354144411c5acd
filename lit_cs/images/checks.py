"""Decoding every file once before it is used, and what that shows of it."""

import os
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from lit_cs._util import distributed
from lit_cs._util.files import file_digest
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, note, require, warn
from lit_cs.images import check_cache
from lit_cs.images.files import Tones, on_ground, opened, upright

_NEARLY_OPAQUE = 6
_GROUNDS = {255: "white", 0: "black", 128: "grey"}
_FAULTS_NAMED = 100
_FILES_AT_ONCE = 256


class Checked(NamedTuple):
    path: str
    stamp: int = 0
    """It changes when the file does."""
    size: int = 0
    digest: int = 0
    """Equal for files with the same bytes."""
    level: int = 0
    """A 16-bit image's highest."""
    hiding_grounds: int = 0
    """A bit for each ground on which its transparency leaves next to nothing to see."""
    has_deep_colour: bool = False
    fault: str = ""

    def is_hidden_on(self, ground: int) -> bool:
        return bool(self.hiding_grounds and self.hiding_grounds >> list(_GROUNDS).index(ground) & 1)


def checked(paths: Sequence[Path | str], kept_for: Path | None = None) -> list[Checked]:
    """What each file is, or one error that names those that cannot be read."""
    found = examined(paths, kept_for, shared=False)
    require_readable(found)
    return found


def examined(paths: Sequence[Path | str], kept_for: Path | None, *, shared: bool) -> list[Checked]:
    """What each file is, or its fault.

    Args:
        paths: The files.
        kept_for: The folder or list that they are from. The findings are kept under its name, for the next start.
        shared: All processes are calling this with the same files, and each takes a part.
    """
    names = [str(path) for path in paths]
    earlier = check_cache.read(kept_for) if kept_for else {}
    processes = distributed.world_size() if shared else 1
    own = _found(names[distributed.rank() :: processes] if shared else names, earlier)
    found = [Checked("")] * len(names)
    for rank, part in enumerate(distributed.gathered(own) if shared else [own]):
        found[rank::processes] = part
    good = [one for one in found if not one.fault]
    if kept_for and any(one.stamp not in earlier for one in good):
        check_cache.write(kept_for, [one[1:-1] for one in good])
    return found


def require_readable(found: Sequence[Checked]) -> None:
    bad = [f"{one.path} ({one.fault})" for one in found if one.fault]
    rest = [f"and {len(bad) - _FAULTS_NAMED:,} more"] if len(bad) > _FAULTS_NAMED else []
    heading = f"cannot read {len(bad):,} of {len(found):,} images; mend or remove them:"
    require(not bad, "\n  ".join([heading, *bad[:_FAULTS_NAMED], *rest]))
    if any(one.has_deep_colour for one in found):
        warn("Pillow reads 16-bit colour images at 8 bits; only grey ones keep all their levels")


def _found(paths: list[str], earlier: check_cache.Findings) -> list[Checked]:
    def of_part(start: int) -> list[Checked]:
        return [_checked(path, earlier) for path in paths[start : start + _FILES_AT_ONCE]]

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return [one for part in pool.map(of_part, range(0, len(paths), _FILES_AT_ONCE)) for one in part]


def _checked(path: str, earlier: check_cache.Findings) -> Checked:
    try:
        status = os.stat(path)
        stamp = hash((zlib.crc32(os.fsencode(os.path.basename(path))), *_identity(status)))
        if known := earlier.get(stamp):
            return Checked(path, *known)
        digest = int.from_bytes(file_digest(Path(path))[:8], signed=True)
        return _decoded(Checked(path, stamp, status.st_size, digest))
    except OSError as error:
        return Checked(path, fault=error.strerror or str(error))
    except UserError as error:
        return Checked(path, fault=str(error.__cause__))


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _decoded(found: Checked) -> Checked:
    with opened(found.path) as file:
        found = found._replace(has_deep_colour=not file.mode.startswith("I") and ";16" in str(file.tile[:1]))
        file.draft(file.mode, (1, 1))  # a JPEG is then decoded at an eighth of its size
        image = upright(file)
        if image.mode.startswith("I"):
            return found._replace(level=int(np.asarray(image).max()))
        grounds = _hiding_grounds(image) if image.has_transparency_data else ()
        return found._replace(hiding_grounds=sum(1 << bit for bit, ground in enumerate(_GROUNDS) if ground in grounds))


def _hiding_grounds(image: Image.Image) -> tuple[int, ...]:
    """Any ground veils an image whose alpha is a picture of its own, and no outline."""
    image = image.convert("RGBA")
    alpha = np.array(image.getchannel("A").histogram())
    if alpha[-1] == alpha.sum():
        return ()
    is_a_band = alpha[1:-_NEARLY_OPAQUE].sum() > 0.9 * alpha.sum() and np.count_nonzero(alpha) > 1
    if is_a_band and _contrast(image.convert("RGB")):
        return tuple(_GROUNDS)
    return tuple(ground for ground in _GROUNDS if _contrast(on_ground(image, ground)) < 0.1 * _contrast(image))


def _contrast(image: Image.Image) -> int:
    return int(np.ptp(image.getextrema(), axis=1).max())


def tones_for(images: Sequence[Checked]) -> Tones:
    """A 12-bit scan is saved in 16 bits, and would be nearly black. One white for all keeps their levels apart."""
    highest = max((one.level for one in images), default=0)
    white = 2 ** max(8, highest.bit_length()) - 1 if highest else DataDescription.white
    transparent = [one for one in images if one.hiding_grounds]
    ground = min(_GROUNDS, key=lambda ground: sum(one.is_hidden_on(ground) for one in transparent))
    if ground != DataDescription.ground:
        note(f"What is transparent is read as {_GROUNDS[ground]}, since white would erase some of the images")
    return Tones(white, ground)


def warn_of_hidden(images: Sequence[Checked], tones: Tones) -> None:
    if hidden := [one.path for one in images if one.hiding_grounds and one.is_hidden_on(tones.ground)]:
        warn(
            f"transparency erases or veils {len(hidden):,} of {len(images):,} images, such as {hidden[0]}, since "
            f"this model reads what is transparent as {_GROUNDS[tones.ground]}. If the alpha channel is a fourth "
            "band, such as infrared, save three bands as RGB, or give all four to a DatasetModule"
        )
