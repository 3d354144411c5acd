"""The images that were segmented worst, with the truth and the prediction drawn on them."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image

from lit_cs.analysis.report.plot import Plot
from lit_cs.running.findings import Findings
from lit_cs.running.held_out import held_out_table, source_rows
from lit_cs.segmentation.target import Pixels

_IMAGES_SHOWN = 6
_SIDE = 480
_KEY = "Green was found, orange missed or given another class, and blue is a false alarm."
_FOUND = (0, 158, 115)
_MISSED = (213, 94, 0)
_FALSE_ALARM = (0, 114, 255)


@torch.no_grad()
def overlays(findings: Findings, split: str, target: Pixels) -> Iterator[Plot]:
    task = findings.task.eval()
    rows = task.evaluations[split].rows
    table = held_out_table(task.model, findings.data, split, rows).assign(place=rows.index.numpy())
    confusions = target.confusions(rows)
    table["wrong"] = (confusions.sum((1, 2)) - confusions.diagonal(dim1=1, dim2=2).sum(1)).numpy()
    images: Any = source_rows(findings.data, split).x
    for worst in (
        table.dropna(subset="dice")
        .sort_values(["dice", "wrong"], ascending=[True, False])
        .head(_IMAGES_SHOWN)
        .to_dict("records")
    ):
        image, truth = images.pair(worst["place"])
        predicted = target.masks(lambda tile: task(task.model.moved(tile)), image[None])[0]
        caption = f"Dice {worst['dice']:.2f}. {_KEY}"
        yield Plot(
            str(worst.get("path", f"Row {worst['row']}")),
            caption,
            _drawn(image, truth, predicted, target.commonest),
            "jpeg",
        )


def _drawn(image: torch.Tensor, truth: torch.Tensor, predicted: torch.Tensor, background: int) -> bytes:
    grey = image.mean(0)
    low = grey.min().clamp(max=0)  # a Dataset's images may be on any scale
    pixels = (255 * (grey - low) / (grey.max().clamp(min=1) - low))[..., None].repeat(1, 1, 3)
    is_object = (truth >= 0) & (truth != background)
    for colour, where in (
        (_FOUND, is_object & (predicted == truth)),
        (_MISSED, is_object & (predicted != truth)),
        (_FALSE_ALARM, (truth == background) & (predicted != background)),
    ):
        pixels[where] = 0.25 * pixels[where] + 0.75 * torch.tensor(colour)
    picture = Image.fromarray(pixels.numpy().astype(np.uint8))
    scale = _SIDE / max(picture.size)
    size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
    buffer = io.BytesIO()
    picture.resize(size, Image.Resampling.BOX).save(buffer, "JPEG", quality=88, subsampling=0)
    return buffer.getvalue()
