"""Writing a predicted mask for each image."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from lit_cs._util import distributed
from lit_cs._util.files import write_whole
from lit_cs._util.outputs import require_replaceable
from lit_cs.batch import Batch
from lit_cs.callbacks.workarounds import callbacks_of
from lit_cs.description import DataDescription
from lit_cs.errors import require
from lit_cs.images.checks import checked, warn_of_hidden
from lit_cs.images.files import Tones, read_whole_image
from lit_cs.running.run import Run
from lit_cs.segmentation.format import MaskFormat, is_predicted
from lit_cs.segmentation.pairing import by_stem, require_few_enough_pixels

log = logging.getLogger(__name__)


def write_masks(run: Run, source: str, output: Path, options: dict[str, Any]) -> None:
    """The `predict` command, for a model of masks."""
    require(not any(options.values()), "--top, --reasons and --contributions are not for masks")
    require(output.suffix not in (".csv", ".tsv", ".parquet"), "this model predicts masks: give --output FOLDER")
    writer = MaskWriter(Path(source).expanduser(), output, run.task.model.description)
    callbacks_of(run.trainer).append(writer)
    run.trainer.predict(run.task, writer, return_predictions=False)
    log.info("Wrote %s masks into %s", f"{len(writer.images):,}", output)


class MaskWriter(Callback):
    """Serves one image at a time, and writes its mask as a PNG of the same name. Processes share the images out."""

    def __init__(self, source: Path, output: Path, trained: DataDescription) -> None:
        images = {source.stem: source} if source.is_file() else by_stem(source)
        require(
            output.resolve() != source.resolve().parent or source.is_dir(),
            f"--output would put masks among the images in {source.parent}: name another folder",
        )
        require_replaceable({output / f"{stem}.png": is_predicted for stem in images}, "predict")
        require_few_enough_pixels(images.values())
        self.tones = Tones.of(trained)
        warn_of_hidden(checked(list(images.values())), self.tones)
        self.images = list(images.items())
        self.output = output
        self.trained = trained
        self.format = MaskFormat(**trained.summary["masks"])

    def __iter__(self) -> Iterator[Batch]:
        for number in range(distributed.rank(), len(self.images), distributed.world_size()):
            x = read_whole_image(self.images[number][1], self.tones, self.trained.input_shape[0])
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
