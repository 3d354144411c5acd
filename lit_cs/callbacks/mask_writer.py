"""Writing a predicted mask for each image."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from lit_cs._util import distributed
from lit_cs._util.files import write_whole
from lit_cs.batch import Batch
from lit_cs.data.images.files import checked_levels, read_whole_image
from lit_cs.data.masks.folder import by_stem
from lit_cs.data.masks.format import MaskFormat, is_predicted
from lit_cs.description import DataDescription
from lit_cs.errors import listed, require


class MaskWriter(Callback):
    """Serves one image at a time, and writes its mask as a PNG of the same name. Processes share the images out."""

    def __init__(self, source: Path, output: Path, trained: DataDescription) -> None:
        images = {source.stem: source} if source.is_file() else by_stem(source)
        folder = source.parent if source.is_file() else source
        require(
            output.resolve() != folder.resolve()
            and not (source.is_dir() and output.resolve().is_relative_to(folder.resolve())),
            f"--output would put masks among the images in {folder}: name another folder",
        )
        there = [path for stem in images if (path := output / f"{stem}.png").exists()]
        others = [path.name for path in there if not is_predicted(path)]
        require(not others, f"--output would overwrite {listed(others)} in {output}, which `predict` did not write")
        checked_levels(list(images.values()))
        self.images = list(images.items())
        self.output = output
        self.trained = trained
        self.format = MaskFormat(**trained.summary["masks"])

    def __iter__(self) -> Iterator[Batch]:
        for number in range(distributed.rank(), len(self.images), distributed.world_size()):
            x = read_whole_image(self.images[number][1], self.trained.white, self.trained.input_shape[0])
            yield Batch(x[None], torch.zeros(1), torch.ones(1), torch.tensor([number]))

    def on_predict_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        stem, _ = self.images[int(batch.index)]
        write_whole(self.output / f"{stem}.png", self.format.as_png(outputs[0]))
