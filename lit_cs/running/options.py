"""Parsing a run's options with LightningCLI."""

import os
import re
from numbers import Number
from pathlib import Path
from typing import Any, NoReturn

import yaml
from jsonargparse import Namespace
from jsonargparse.typing import register_type
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI

from lit_cs import parts
from lit_cs.errors import UserError
from lit_cs.running.checkpointing import BestAndLast
from lit_cs.tasks import WeightedTask

_TRAINER_DEFAULTS = {
    "default_root_dir": "runs",
    "devices": 1,  # more devices mean a larger batch, so they are never taken unasked
    "logger": False,
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
}
_NOISE = (
    "Does not validate against",
    "Subtypes:",
    "Errors:",
    "Expected a <class 'NoneType'>",
    "Given value type:",
    "Given value: Namespace(",
    "Given value: NestedArg(",
    "Expected a path but",
)
_FORMS = {
    "costs": (
        "costs by true class and then by predicted class, such as '{bad: {good: 5}}', or for labels "
        "'{fire: {miss: 20, false_alarm: 1}}', or for numbers '{under: 4, over: 1}'"
    ),
    "actions": "a list of names, such as '[approve, refer]', with yes and no in quotes",
    "class_priors": "each class's share, such as '{bad: 0.01}'",
    "required_recall": "a class and its recall, such as '{bad: 0.9}'",
    "required_precision": "a class and its precision, such as '{bad: 0.5}'",
    "monotone": "columns and their directions, such as '{debt: 1, income: -1}'",
    "blend": "a list of learners, such as '[boosting, linear]'",
}
_TYPE_NOISE = re.compile(r"Type .* expects a function or a callable class: |\.* Got value: Namespace\(.*")

# torchvision annotates options such as `degrees` with this type, which the saved config could not hold otherwise.
register_type(Number, serializer=lambda number: number, deserializer=float, type_check=isinstance)


class _Parser(LightningArgumentParser):
    def dump(self, *args: Any, **kwargs: Any) -> str:
        return parts.with_public_paths(super().dump(*args, **kwargs))

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """One line, without the pages of usage and of rejected types that would surround it."""
        if not self.exit_on_error:
            super().error(message, ex)
        lines = dict.fromkeys(_TYPE_NOISE.sub("", line.strip(" -")) for line in message.splitlines())
        said = " ".join(line for line in lines if not line.startswith(_NOISE))
        raise UserError(_right_form(said) or said) from ex


def _right_form(message: str) -> str | None:
    """For a nested option, the parser names only the type of the part that is wrong."""
    if re.search(r"SequentialLR|ChainedScheduler|\bschedulers\b", message):
        return (
            "SequentialLR and ChainedScheduler take schedulers that are already made, which a config cannot give. "
            "Write a function from the optimizer to the scheduler, and name it: --model.scheduler my_module.schedule"
        )
    found = re.search(r'Parser key "model".*?Parser key "(\w+)": +Expected a <class', message)
    if not found or found[1] not in _FORMS:
        return None
    return f"--model.{found[1]} takes {_FORMS[found[1]]}; not {message.rpartition('Given value: ')[2]}"


def _with_configs(text: str, words: list[str], folder: Path) -> str:
    """The text, and that of each config among its words, and of those that they name in turn, without comments."""
    for word in words:
        if word.endswith((".yaml", ".yml", ".json")) and os.path.isfile(path := folder / word):
            inner = re.sub(r"(?m)(^|\s)#.*", "", path.read_text(encoding="utf-8", errors="replace"))
            text += " " + _with_configs(inner, re.findall(r"(?m):\s+(\S+\.ya?ml)$", inner), path.parent)
    return text


class Options(LightningCLI):
    """Parses `trainer`, `model` and `data` into `self.config`, and `checkpoints` if it `fits`. `Run` makes them."""

    def __init__(self, args: list[str], *, prog: str, fits: bool) -> None:
        self.fits = fits
        super().__init__(
            WeightedTask,
            subclass_mode_model=True,
            trainer_defaults=_TRAINER_DEFAULTS,
            seed_everything_default=0,
            parser_class=_Parser,
            parser_kwargs={"prog": prog, "description": type(self).__doc__},
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            args=args,
            run=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        if self.fits:
            parser.add_class_arguments(BestAndLast, "checkpoints")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        if any(word in ("-h", "--help") or word.partition("=")[0].endswith(".help") for word in args):
            parts.load_all_classes()
        parts.load_classes_named_in(
            _with_configs(" ".join(args), [word.partition("=")[2] or word for word in args], Path())
        )
        super().parse_arguments(parser, args)

    def instantiate_classes(self) -> None:
        pass

    def as_plain_values(self, config: Namespace) -> dict[str, Any]:
        # Parsing has checked it, and a second check takes as long.
        return yaml.safe_load(self.parser.dump(config, skip_unset=False, skip_validation=True))
