"""The images of the worst mistakes."""

import io

import torch
from PIL import Image

from lit_cs.analysis.findings import DetailedFindings
from lit_cs.running.held_out import source_rows

_SIDE = 128


def thumbnails(findings: DetailedFindings) -> list[bytes]:
    """One JPEG for each row of the table of mistakes, as the model saw it, or none if the rows are no images."""
    shape = findings.task.model.description.input_shape
    found = []
    if not findings.data.can_read_rows_again:
        return []
    if not (findings.split and findings.mistakes and len(shape) == 3 and shape[0] in (1, 3)):
        return []
    for x in source_rows(findings.data, findings.split).x[torch.tensor(findings.mistakes)]:
        low = x.min().clamp(max=0)  # a Dataset's images may be on any scale
        high = x.max().clamp(min=1)
        pixels = (255 * (x - low) / (high - low)).round().byte().expand(3, -1, -1).permute(1, 2, 0)
        size = _SIDE, max(1, round(_SIDE * shape[1] / shape[2]))
        buffer = io.BytesIO()
        Image.fromarray(pixels.numpy()).resize(size).save(buffer, "JPEG", quality=85)
        found.append(buffer.getvalue())
    return found
