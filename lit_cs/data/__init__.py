"""DataModules, and the parts that their configs can name."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lit_cs.batch import Batch
from lit_cs.data.images.imbalance import ClassCounts, Imbalance, LongTail, Step
from lit_cs.data.inputs import Chunk, Inputs
from lit_cs.data.rows import Rows, Splits
from lit_cs.data.samplers import Proportional, Sampler, Shuffled, Stratified

if TYPE_CHECKING:
    from lit_cs.data.base import WeightedDataModule
    from lit_cs.data.dataset import DatasetModule
    from lit_cs.data.images.folder import ImageFolderDataModule
    from lit_cs.data.images.vision import VisionDataModule
    from lit_cs.data.masks.folder import SegmentationDataModule
    from lit_cs.data.synthetic import GaussianMixtureDataModule
    from lit_cs.data.table.bundled import BundledTableDataModule
    from lit_cs.data.table.module import TableDataModule

__all__ = [
    "Batch",
    "BundledTableDataModule",
    "Chunk",
    "ClassCounts",
    "DatasetModule",
    "GaussianMixtureDataModule",
    "ImageFolderDataModule",
    "Imbalance",
    "Inputs",
    "LongTail",
    "Proportional",
    "Rows",
    "Sampler",
    "SegmentationDataModule",
    "Shuffled",
    "Splits",
    "Step",
    "Stratified",
    "TableDataModule",
    "VisionDataModule",
    "WeightedDataModule",
]

# These import Lightning, which reading a file for prediction does not need.
_DATA_MODULES = {
    "WeightedDataModule": "base",
    "DatasetModule": "dataset",
    "ImageFolderDataModule": "images.folder",
    "SegmentationDataModule": "masks.folder",
    "VisionDataModule": "images.vision",
    "GaussianMixtureDataModule": "synthetic",
    "BundledTableDataModule": "table.bundled",
    "TableDataModule": "table.module",
}


def __getattr__(name: str) -> Any:
    if name not in _DATA_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # All at once: a config's short class name is looked up among the subclasses that have been imported.
    for one, module in _DATA_MODULES.items():
        globals()[one] = getattr(import_module(f"{__name__}.{module}"), one)
    return globals()[name]
