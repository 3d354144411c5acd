"""The one place where the core names the parts that rest on it. A fork may delete any part's folder.

Nothing here imports a part before it is used.
"""

import pkgutil
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from lit_cs.errors import UserError

T = TypeVar("T")

RESTS_ON = {
    "tables": (),
    "learners": ("tables",),
    "estimators": ("tables",),
    "images": (),
    "multilabel": (),
    "segmentation": ("images",),
    "analysis": (),
    "exporting": (),
}

CATALOGUE = {
    "lit_cs.data.BundledTableDataModule": "tables.bundled",
    "lit_cs.data.ImageFolderDataModule": "images.folder",
    "lit_cs.data.SegmentationDataModule": "segmentation.folder",
    "lit_cs.data.TableDataModule": "tables.module",
    "lit_cs.losses.DiceCrossEntropy": "segmentation.loss",
    "lit_cs.losses.FrequencyAndSeverity": "tables.totals.loss",
    "lit_cs.nn.Backbone": "images.backbone",
    "lit_cs.nn.FrozenBackbone": "images.frozen",
    "lit_cs.nn.SegmentationBackbone": "segmentation.networks",
    "lit_cs.nn.TableEnsemble": "tables.ensemble",
    "lit_cs.nn.TableNet": "tables.table_net",
    "lit_cs.nn.UNet": "segmentation.networks",
    "lit_cs.targets.Labels": "multilabel.target",
    "lit_cs.targets.Pixels": "segmentation.target",
    "lit_cs.targets.Totals": "tables.totals.target",
    "lit_cs.tasks.MultiLabelClassifier": "multilabel.task",
    "lit_cs.tasks.Segmenter": "segmentation.task",
    "lit_cs.tasks.TotalsRegressor": "tables.totals.task",
}
"""The parts' public classes, by the paths that users and configs know, and the modules that define them."""

LEARNERS = {"boosting": "lit_cs.learners.Boosting", "linear": "lit_cs.learners.Linear"}

TOOLS = {
    # Inputs.
    "table reader": "tables.inputs:TableReader",
    "image reader": "images.inputs:ImageReader",
    # Scores.
    "blend": "tables.blend.model:Blend",
    "blend fitting": "tables.blend.fitting:Blending",
    "side model": "learners.side:SideModel",
    "side fitting": "learners.side_fitting:fitted_side_model",
    # After scoring.
    "analysis": "analysis.running",
    "tracker panels": "analysis.tracking:panels",
    "top": "analysis.top:Top",
    "reasons": "analysis.explaining:reasons_of",
    "drift": "analysis.drift:watched",
    # Commands.
    "export": "exporting.command",
}

_ALSO_NEEDED = {"drift": "tables"}
"""A second part, for a tool that joins two."""

OPTIONS_OF_ANALYSIS = {
    "report": False,
    "intervals": False,
    "peers": False,
    "importance": False,
    "by": True,
    "against": True,
}
"""Without that part, configs may still hold these. Those that ask for something are refused."""

_WITH_SHORT_NAMES = ("lit_cs.data.", "lit_cs.losses.", "lit_cs.tasks.")


class MissingPart(UserError, ImportError):
    """A part is needed whose folder has been deleted."""


def missing(part: str) -> list[str]:
    """Those that are deleted, of this part and the parts that it rests on."""
    folder = Path(__file__).parent
    return [name for name in (*RESTS_ON[part], part) if not (folder / name / "__init__.py").exists()]


def require_part(part: str, needed_for: str) -> None:
    if absent := missing(part):
        folders = " and ".join(f"lit_cs/{name}" for name in absent)
        noun = "parts" if len(absent) > 1 else "part"
        raise MissingPart(f"{needed_for} needs the {noun} {folders}, which this copy of lit_cs does not have")


def tool(name: str, needed_for: str | None = None) -> Any:
    """One of `TOOLS`. If its part is missing, that is an error where it is `needed_for` something, and else None."""
    own = TOOLS[name].partition(".")[0]
    for part in (own, _ALSO_NEEDED.get(name, own)):
        if needed_for:
            require_part(part, needed_for)
        if missing(part):
            return None
    return pkgutil.resolve_name(f"lit_cs.{TOOLS[name]}")


def public_class(path: str) -> Any:
    """The class of that path in `CATALOGUE`."""
    name = path.rpartition(".")[2]
    require_part(CATALOGUE[path].partition(".")[0], name)
    return pkgutil.resolve_name(f"lit_cs.{CATALOGUE[path]}:{name}")


def names_in(package: str) -> list[str]:
    """What the parts that are present add to a package's `__all__`."""
    paths = [path for path, module in CATALOGUE.items() if not missing(module.partition(".")[0])]
    return [path.rpartition(".")[2] for path in paths if path.startswith(f"{package}.")]


def lookup_for(package: str) -> Callable[[str], Any]:
    """The `__getattr__` of a package that lists the parts' classes."""

    def lookup(name: str) -> Any:
        if f"{package}.{name}" not in CATALOGUE:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return public_class(f"{package}.{name}")

    return lookup


def load_classes_named_in(text: str) -> None:
    """Before a config is parsed. The parser finds a short name only among the classes that have been imported."""
    for part in re.findall(r"\blit_cs\.(\w+)\.", text):
        if part in RESTS_ON:
            require_part(part, "this config")
    words = set(re.findall(r"[\w.]+", text))
    for path in CATALOGUE:
        if path in words or (path.startswith(_WITH_SHORT_NAMES) and path.rpartition(".")[2] in words):
            public_class(path)


def load_all_classes() -> None:
    for path, module in CATALOGUE.items():
        if not missing(module.partition(".")[0]):
            public_class(path)


def with_public_paths(text: str) -> str:
    """Configs and checkpoints name a part's class as the catalogue does, which outlives a move within the part."""
    for path, module in CATALOGUE.items():
        text = re.sub(rf"\blit_cs\.{module}\.{path.rpartition('.')[2]}\b", path, text)
    return text


def for_kind(kind: type, role: str, stock: Mapping[type, T]) -> T:
    """What a part does for a kind of target: from its own `stock`, or from the kind's `extensions`, by nearest base."""
    for base in kind.__mro__:
        if base in stock:
            return stock[base]
        if path := vars(base).get("extensions", {}).get(role):
            return pkgutil.resolve_name(path)
    raise TypeError(f"{kind.__name__} is no kind of Target")
