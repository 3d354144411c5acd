"""LightningCLI's parser, with short errors."""

import re
from numbers import Number
from typing import NoReturn

from jsonargparse.typing import register_type
from pytorch_lightning.cli import LightningArgumentParser

from lit_cs.errors import UserError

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
_TYPE_NOISE = re.compile(r"Type .* expects a function or a callable class: |\.* Got value: Namespace\(.*")

# torchvision annotates options such as `degrees` with this type, which the saved config could not hold otherwise.
register_type(Number, serializer=lambda number: number, deserializer=float, type_check=isinstance)


class Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """One line, without the pages of usage and of rejected types that would surround it."""
        if not self.exit_on_error:
            super().error(message, ex)
        lines = dict.fromkeys(_TYPE_NOISE.sub("", line.strip(" -")) for line in message.splitlines())
        raise UserError(" ".join(line for line in lines if not line.startswith(_NOISE))) from ex
