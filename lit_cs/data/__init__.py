"""DataModules, and the parts that their configs can name."""

from lit_cs.batch import Batch
from lit_cs.data.base import WeightedDataModule
from lit_cs.data.dataset import DatasetModule
from lit_cs.data.image_folder import ImageFolderDataModule
from lit_cs.data.imbalance import ClassCounts, Imbalance, LongTail, Step
from lit_cs.data.inputs import Chunk, Inputs
from lit_cs.data.rows import Rows, Splits
from lit_cs.data.samplers import Proportional, Sampler, Shuffled, Stratified
from lit_cs.data.synthetic import GaussianMixtureDataModule
from lit_cs.data.table.bundled import BundledTableDataModule
from lit_cs.data.table.module import TableDataModule
from lit_cs.data.vision import VisionDataModule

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
    "Shuffled",
    "Splits",
    "Step",
    "Stratified",
    "TableDataModule",
    "VisionDataModule",
    "WeightedDataModule",
]
