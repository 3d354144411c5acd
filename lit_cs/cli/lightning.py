"""What the commands that run a Trainer share."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from jsonargparse import Namespace
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.cli import LightningArgumentParser
from pytorch_lightning.utilities import rank_zero_only

from lit_cs.cli import arguments
from lit_cs.cli.stopping import end_with_this_process
from lit_cs.errors import require
from lit_cs.running.hardware import check_processes
from lit_cs.running.options import Options
from lit_cs.running.run import Run

log = logging.getLogger(__name__)

SOURCE_OPTIONS = ("path", "val_path", "test_path", "unlabeled_path", "labels")
"""The options of a DataModule that name files or folders of rows."""
_HARMLESS_WARNINGS = (
    "LightningCLI's args parameter",
    "The number of training batches",
    "`isinstance.treespec, LeafSpec.`",
    "Total length of `list`",
    r"Found \d+ module\(s\) in eval mode",
    "You requested to overfit but enabled",
    "Be aware that when using `ckpt_path`",
)


class Command(Options):
    """A command's options, on top of its checkpoint's."""

    def __init__(self, args: list[str]) -> None:
        self.command = args[0]
        super().__init__(args[1:], prog=f"lit-cs {self.command}", fits=self.command == "fit")

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--ckpt_path", type=str | None, help="A checkpoint. Its config applies unless flags override it."
        )
        arguments.add_checkpoint_options(parser)
        super().add_arguments_to_parser(parser)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        with arguments.completed(self.command, args) as completed:
            super().parse_arguments(parser, completed)
        arguments.prefer_folds(self.config, args)
        arguments.name_functions(self.config.model.init_args)
        require(self.config.get("data") or self.command == "predict", "no data is configured: give --config, or --data")

    def make_run(self, callbacks: Callable[[Namespace], Sequence[Callback]] | None = None) -> Run:
        run = Run(self.parser, self.config, callbacks)
        trainer = run.trainer
        end_with_this_process(lambda: getattr(trainer.strategy.launcher, "procs", ()))
        # Lightning would first answer SIGTERM with a broadcast, which hangs where the others are in another collective.
        trainer._signal_connector._sigterm_notifier_fn = lambda *_: None  # type: ignore[method-assign]
        check_processes(trainer, str(self.config.trainer.strategy))
        # Lightning took the number of the SLURM task, even of one that runs alone.
        rank_zero_only.rank = trainer.global_rank  # type: ignore[attr-defined]
        log.info("Running on %(processes)s x %(accelerator)s, at precision %(precision)s", devices_of(trainer))
        return run


def devices_of(trainer: Trainer) -> dict[str, Any]:
    kind = trainer.strategy.root_device.type
    return {"accelerator": kind, "processes": trainer.world_size, "precision": str(trainer.precision)}


@contextmanager
def quiet_and_fast() -> Iterator[None]:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger("pytorch_lightning.profilers").setLevel(logging.INFO)  # that is how it prints its table
    for harmless in _HARMLESS_WARNINGS:
        warnings.filterwarnings("ignore", message=harmless)
    # Once the common class is learned, gradients underflow, and a CPU is over ten times slower on subnormal numbers.
    # Set before any thread starts, because threads inherit it.
    torch.set_flush_denormal(True)
    # Lightning sets this so that it can fork, which we never do. Each step or traced operator would look for a library.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "0"
    try:
        yield
    finally:
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
        torch.set_flush_denormal(False)
