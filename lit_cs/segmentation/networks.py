"""Networks that give scores for each pixel."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d

from lit_cs._util.per_device import channels_last
from lit_cs.errors import UserError, listed, require
from lit_cs.images.backbone import IMAGENET


class UNet(nn.Module):
    """A small U-Net (Ronneberger et al. 2015), with batch norm and padded convolutions.

    Args:
        input_shape: The channels, height and width of a training crop. It takes other sizes too.
        num_outputs: The number of classes.
        channels: The width at each resolution, each half the one before.
    """

    def __init__(
        self, input_shape: Sequence[int], num_outputs: int, *, channels: Sequence[int] = (8, 16, 32, 64)
    ) -> None:
        super().__init__()
        require(len(input_shape) == 3, f"UNet needs images, but a row has shape {tuple(input_shape)}")
        require(channels and min(channels) > 0, f"channels must be positive, got {list(channels)}")
        self.down = nn.ModuleList(_block(before, after) for before, after in pairwise([input_shape[0], *channels]))
        upwards = list(pairwise(reversed(channels)))
        self.narrow = nn.ModuleList(nn.Conv2d(before, after, 1, bias=False) for before, after in upwards)
        self.up = nn.ModuleList(_block(2 * after, after) for _, after in upwards)
        self.head = nn.Conv2d(channels[0], num_outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        first, *others = self.down
        skips = [first(channels_last(x))]
        for block in others:
            skips.append(block(max_pool2d(skips[-1], 2, ceil_mode=True)))
        x = skips.pop()
        for narrow, block in zip(self.narrow, self.up, strict=True):
            skip = skips.pop()
            x = block(torch.cat([interpolate(narrow(x), skip.shape[2:]), skip], 1))
        return self.head(x)


def _block(before: int, after: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs in (before, after):
        layers += [nn.Conv2d(inputs, after, 3, padding=1, bias=False), nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class SegmentationBackbone(nn.Module):
    """One of torchvision's segmentation models, whose last layer fits the data.

    Args:
        input_shape: The channels, height and width of a training crop.
        num_outputs: The number of classes.
        name: Such as lraspp_mobilenet_v3_large, deeplabv3_resnet50 or fcn_resnet50.
        pretrained: Start its encoder from the ImageNet weights, which are downloaded once.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        *,
        name: str = "lraspp_mobilenet_v3_large",
        pretrained: bool = False,
    ) -> None:
        from torchvision import models  # here, so that importing `lit_cs.nn` needs torch alone

        super().__init__()
        known = models.list_models(models.segmentation)
        require(name in known, f"torchvision has no segmentation model {name!r}. It has {listed(known)}")
        require(len(input_shape) == 3 and input_shape[0] in (1, 3), f"{name} needs grey or colour images")
        self.name = name
        self.standardizes = pretrained
        self.body = models.get_model(name, num_classes=num_outputs, weights_backbone=None)
        for key, values in IMAGENET.items():
            self.register_buffer(key, torch.tensor(values).view(3, 1, 1), persistent=False)

    def load_pretrained(self) -> None:
        from torchvision import models

        if not self.standardizes:
            return
        try:
            published = models.get_model(self.name, weights_backbone="DEFAULT")
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"could not get the weights of {self.name} ({error}). Give --model.network.pretrained false"
            ) from error
        self.body.backbone.load_state_dict(published.backbone.state_dict())

    def forward(self, x: Tensor) -> Tensor:
        x = x.expand(-1, 3, -1, -1)
        return self.body((x - self.mean) / self.std if self.standardizes else x)["out"]
