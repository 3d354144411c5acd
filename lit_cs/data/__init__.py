"""DataModules, and the parts that their configs can name."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lit_cs import parts
from lit_cs.batch import Batch
from lit_cs.data.imbalance import ClassCounts, Imbalance, LongTail, Step
from lit_cs.data.inputs import Chunk, Inputs
from lit_cs.data.rows import Rows, Splits
from lit_cs.data.samplers import Proportional, Sampler, Shuffled, Stratified

if TYPE_CHECKING:
    from lit_cs.data.base import WeightedDataModule
    from lit_cs.data.dataset import DatasetModule
    from lit_cs.data.streams.module import StreamModule
    from lit_cs.data.synthetic import GaussianMixtureDataModule
    from lit_cs.data.vision import VisionDataModule

__all__ = [
    "Batch",
    "Chunk",
    "ClassCounts",
    "DatasetModule",
    "GaussianMixtureDataModule",
    "Imbalance",
    "Inputs",
    "LongTail",
    "Proportional",
    "Rows",
    "Sampler",
    "Shuffled",
    "Splits",
    "Step",
    "Stratified",
    "StreamModule",
    "VisionDataModule",
    "WeightedDataModule",
]
__all__ += parts.names_in(__name__)

# These import Lightning, which reading a file for prediction does not need.
_DATA_MODULES = {
    "WeightedDataModule": "base",
    "DatasetModule": "dataset",
    "StreamModule": "streams.module",
    "VisionDataModule": "vision",
    "GaussianMixtureDataModule": "synthetic",
}


def __getattr__(name: str) -> Any:
    if name not in _DATA_MODULES:
        return parts.lookup_for(__name__)(name)
    # All at once: a config's short class name is looked up among the subclasses that have been imported.
    for one, module in _DATA_MODULES.items():
        globals()[one] = getattr(import_module(f"{__name__}.{module}"), one)
    return globals()[name]
