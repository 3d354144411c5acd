"""Work that libraries would repeat in each of a thousand commands.

A new interpreter that a test starts takes none of these shortcuts. One that no longer fits its library is left out.
"""

import os
import pickle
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


def once_for_all_instances(class_method):
    return staticmethod(cache(class_method))


def once_for_the_same_gpus(count):
    remembered = cache(lambda _: count())
    return lambda: remembered(os.environ.get("CUDA_VISIBLE_DEVICES"))


def are_numbers(value):
    inner = list(value.values()) if hasattr(value, "values") else value
    return all(map(are_numbers, inner)) if isinstance(inner, list | tuple) else isinstance(inner, int | float | None)


def once_for_the_same_numbers(parse):
    """A network's or an optimizer's options are checked a dozen times in a command. A string may name a file."""
    from jsonargparse._common import lenient_check

    remembered = {}

    def parse_object(parser, options, **context):
        if not are_numbers([options, context]):
            return parse(parser, options, **context)
        if (key := (parser, lenient_check.get(), repr([options, context]))) not in remembered:
            remembered[key] = parse(parser, options, **context)
        return remembered[key].clone()

    return parse_object


def unless_on_the_cpu(move):
    """Each `log` would search the metric for tensors, and move them to where they are."""

    def to(metric, *args, **kwargs):
        device = str(args[0] if args else kwargs.get("device"))
        return metric if device == str(metric.value.device) == "cpu" else move(metric, *args, **kwargs)

    return to


def with_fixed_margins(set_layout_engine):
    """To fit its margins, a figure would be measured twice and then drawn twice. test_report.py has one that is."""
    return wraps(set_layout_engine)(lambda figure, layout=None: set_layout_engine(figure, "none"))


def without_the_stack(_):
    """torch notes where each seed was set, for each kind of device."""
    return lambda *args, **kwargs: []


def in_c_once_it_has_passed(load):
    """The unpickler of `weights_only` is written in Python, and commands read one checkpoint several times."""
    passed = set()

    def checked_once(archive, map_location, unpickler, *args, **kwargs):
        key = unpickler, hash(archive.get_record("data.pkl"))
        content = load(archive, map_location, pickle if key in passed else unpickler, *args, **kwargs)
        passed.add(key)
        return content

    return checked_once


SHORTCUTS = {
    "torch.serialization._load": in_c_once_it_has_passed,
    "lightning_fabric.utilities.registry.entry_points": cache,
    "pytorch_lightning.trainer.connectors.logger_connector.result._ResultMetric.to": unless_on_the_cpu,
    "lit_cs.data.vision.load_digits": cache,
    "torch.cuda._device_count_nvml": once_for_the_same_gpus,
    "matplotlib.figure.Figure.set_layout_engine": with_fixed_margins,
    "traceback.format_stack": without_the_stack,
    "jsonargparse._core.find_action_and_subcommand": once_for_a_parser,
    "jsonargparse._subcommands.find_action_and_subcommand": once_for_a_parser,
    "lit_cs.running.options._Parser.parse_object": once_for_the_same_numbers,
    "jsonargparse._util.get_import_path": once_for_a_class,
    "jsonargparse.typing.get_import_path": once_for_a_class,
    "jsonargparse._parameter_resolvers.parse_docs": lru_cache(2**10),
}
OF_EXPORTS = {"torch.onnx._internal.exporter._registration.ONNXRegistry.from_torchlib": once_for_all_instances}
"""Apart, since the import takes a second."""


def with_stack_room(function):
    """CPython maps a new chunk of its stack, and frees it, in every call that crosses the end of the last one.

    A huge frame gets a chunk of twice its size, which holds all the calls under it.
    """

    @wraps(function)
    def call(*args, **kwargs):
        return function(*args, **kwargs)

    call.__code__ = call.__code__.replace(co_stacksize=2**16)
    return call


def taken(shortcuts=SHORTCUTS):
    """They hold until the returned context ends."""
    patches = ExitStack()
    for name, shortened in shortcuts.items():
        with suppress(AttributeError, ImportError):
            patches.enter_context(mock.patch(name, shortened(pkgutil.resolve_name(name))))
    return patches
