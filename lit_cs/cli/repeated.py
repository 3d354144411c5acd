"""A flag that collects names, given twice: both count, where the parser would keep the last alone."""

import re
from typing import Any

import yaml

from lit_cs.errors import UserError

_COLLECTING = re.compile(
    r"--(?:by"
    r"|data\.(?:init_args\.)?(?:features|exclude|categorical|numbers|text|known_later|missing_values)"
    r"|model\.(?:init_args\.)?(?:costs|class_priors|required_recall|required_precision|monotone|blend|train_only))"
)


def joined_flags(flags: list[str]) -> list[str]:
    """Each such flag with the values of the earlier ones too. An empty value, such as `[]` or `null`, starts anew."""
    so_far: dict[str, str] = {}
    result = []
    remaining = iter(flags)
    for flag in remaining:
        name, equals, value = flag.partition("=")
        if not _COLLECTING.fullmatch(name):
            result.append(flag)
            continue
        value = value if equals else next(remaining, "")
        if not value:
            raise UserError(f"{name} needs a value")
        option = name.replace(".init_args", "")
        so_far[option] = _joined(name, so_far[option], value) if option in so_far else value
        result.append(f"{name}={so_far[option]}")
    return result


def _joined(name: str, earlier: str, later: str) -> str:
    """As YAML nodes, which keep each value's spelling: 010 is not 8."""
    try:
        first = _node(earlier)
        second = _node(later)
    except yaml.YAMLError as error:
        raise UserError(f"{name} cannot be read: {error}") from error
    if not (first.value and second.value):
        return later
    return yaml.serialize(_merged(first, second), allow_unicode=True)


def _node(value: str) -> Any:
    if value.lstrip().startswith(("[", "{")):
        return yaml.compose(value)
    names = [] if value == "null" else [yaml.ScalarNode("tag:yaml.org,2002:str", value, style='"')]
    return yaml.SequenceNode("tag:yaml.org,2002:seq", names, flow_style=True)


def _merged(first: yaml.Node, second: yaml.Node) -> yaml.Node:
    """Of two values under one key, the later holds."""
    if isinstance(first, yaml.SequenceNode) and isinstance(second, yaml.SequenceNode):
        known = [item.value for item in first.value]
        first.value += [item for item in second.value if item.value not in known]
        return first
    if not (isinstance(first, yaml.MappingNode) and isinstance(second, yaml.MappingNode)):
        return second
    pairs = {key.value: (key, value) for key, value in first.value}
    for key, value in second.value:
        pairs[key.value] = key, _merged(pairs[key.value][1], value) if key.value in pairs else value
    first.value = list(pairs.values())
    return first
