"""Layers and networks. This package needs torch alone, so it also serves a training loop of your own."""

from lit_cs.nn.backbone import Backbone
from lit_cs.nn.batch_norm import WeightedBatchNorm1d, WeightedBatchNorm2d, WeightedBatchNorm3d
from lit_cs.nn.conversion import convert_batchnorm, sample_weights
from lit_cs.nn.frozen import FrozenBackbone
from lit_cs.nn.networks import CNN, MLP, SmallResNet
from lit_cs.nn.recalibration import recalibrate
from lit_cs.nn.segmentation import SegmentationBackbone, UNet
from lit_cs.nn.standardizer import Standardizer
from lit_cs.nn.table_ensemble import TableEnsemble
from lit_cs.nn.table_net import TableNet

__all__ = [
    "CNN",
    "MLP",
    "Backbone",
    "FrozenBackbone",
    "SegmentationBackbone",
    "SmallResNet",
    "Standardizer",
    "TableEnsemble",
    "TableNet",
    "UNet",
    "WeightedBatchNorm1d",
    "WeightedBatchNorm2d",
    "WeightedBatchNorm3d",
    "convert_batchnorm",
    "recalibrate",
    "sample_weights",
]
