"""Layers and networks. This package needs torch alone, so it also serves a training loop of your own."""

from lit_cs import parts
from lit_cs.nn.batch_norm import WeightedBatchNorm1d, WeightedBatchNorm2d, WeightedBatchNorm3d
from lit_cs.nn.conversion import convert_batchnorm, joined_views, sample_weights
from lit_cs.nn.cosine import CosineLinear
from lit_cs.nn.networks import CNN, MLP, SmallResNet
from lit_cs.nn.recalibration import recalibrate
from lit_cs.nn.standardizer import Standardizer

__all__ = [
    "CNN",
    "MLP",
    "CosineLinear",
    "SmallResNet",
    "Standardizer",
    "WeightedBatchNorm1d",
    "WeightedBatchNorm2d",
    "WeightedBatchNorm3d",
    "convert_batchnorm",
    "joined_views",
    "recalibrate",
    "sample_weights",
]
__all__ += parts.names_in(__name__)

__getattr__ = parts.lookup_for(__name__)
