"""Work that libraries would repeat with the same result in each of a thousand commands.

The tests that start a new interpreter take none of these shortcuts. One that no longer fits its library is left out.
"""

import pkgutil
from contextlib import ExitStack, suppress
from functools import cache, lru_cache, wraps
from unittest import mock

OBJECTS_BETWEEN_COLLECTIONS = 50_000


def once_for_a_class(function):
    remembered = cache(function)
    return lambda value: remembered(value) if isinstance(value, type) else function(value)


def once_for_a_parser(find):
    """It would go through all of the parser's options for each key. A parser that has grown counts as another."""
    remembered = lru_cache(2**13)(lambda parser, _, key, exclude: find(parser, key, exclude))
    return lambda parser, key, exclude=None: remembered(parser, len(parser._actions), key, exclude)


def unless_on_the_cpu(move):
    """Each `log` would search the metric for tensors, and move them to where they are."""

    def to(metric, *args, **kwargs):
        device = str(args[0] if args else kwargs.get("device"))
        return metric if device == str(metric.value.device) == "cpu" else move(metric, *args, **kwargs)

    return to


SHORTCUTS = {
    "lightning_fabric.utilities.registry.entry_points": cache,
    "pytorch_lightning.trainer.connectors.logger_connector.result._ResultMetric.to": unless_on_the_cpu,
    "torch.cuda._raw_device_count_nvml": cache,
    "traceback.format_stack": lambda _: list,  # torch notes where each seed was set, for each kind of device
    "jsonargparse._core.find_action_and_subcommand": once_for_a_parser,
    "jsonargparse._subcommands.find_action_and_subcommand": once_for_a_parser,
    "jsonargparse._util.get_import_path": once_for_a_class,
    "jsonargparse.typing.get_import_path": once_for_a_class,
    "jsonargparse._parameter_resolvers.parse_docs": lru_cache(2**10),
}


def with_stack_room(function):
    """CPython maps a new chunk of its stack, and frees it, in every call that crosses the end of the last one.

    A huge frame gets a chunk of twice its size, which holds all the calls under it.
    """

    @wraps(function)
    def call(*args, **kwargs):
        return function(*args, **kwargs)

    call.__code__ = call.__code__.replace(co_stacksize=2**16)
    return call


def taken():
    """They hold until the returned context ends."""
    patches = ExitStack()
    for name, shortened in SHORTCUTS.items():
        with suppress(AttributeError, ImportError):
            patches.enter_context(mock.patch(name, shortened(pkgutil.resolve_name(name))))
    return patches
