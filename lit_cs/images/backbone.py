"""torchvision's and timm's classification networks."""

import pickle
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from lit_cs.errors import UserError, listed, require, warn
from lit_cs.images.timm_models import timm_config, timm_network

# Their auxiliary heads return a tuple in training.
_WITHOUT_AUXILIARY_HEADS = {name: {"aux_logits": False, "init_weights": True} for name in ("googlenet", "inception_v3")}
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def config_of(name: str, saved: dict[str, Any] | None = None) -> dict[str, Any] | None:
    """timm's config for a backbone's name, or None for one of torchvision's."""
    from torchvision import models  # here, so that importing `lit_cs.nn` needs torch alone

    if saved and saved["name"] == name:
        return saved
    if name in (known := models.list_models(models)):
        return None
    require(
        "/" in name or Path(name).is_dir(),
        f"unknown backbone {name!r}. Write timm's as timm/NAME; of torchvision's, the closest are "
        f"{listed(get_close_matches(name, known, 5, 0))}",
    )
    return timm_config(name)


def pin_backbone(config: Any) -> None:
    """Write timm's facts into a run's config: how to build the backbone, and its images' size unless one is given."""
    options = config.model.init_args.network.init_args
    data = config.data.get("init_args", {})
    if "name" in options:
        found = options.config = config_of(options.name, options.get("config"))
        if found and "image_size" in data and data.image_size is None:
            data.image_size = found["input_size"][-1]


class Backbone(nn.Module):
    """A torchvision or timm classifier whose last layer fits the data.

    A task calls `load_pretrained` before it first trains, so opening a checkpoint never needs the original weights.

    Args:
        input_shape: The channels, height and width of one image.
        num_outputs: The number of classes or targets. With 0, it returns the features in front of the last layer.
        name: One of torchvision's, such as resnet18; timm/NAME; or a folder or hub repository in timm's format.
        pretrained: Start from the network's published weights, which are downloaded once.
        weights_file: Start from this saved state_dict of the same architecture instead.
        trained_stages: Train the head and only this many of the last stages. By default, all.
        lr_factor: The stages' learning rate, over the head's.
        config: What timm said of `name`. `fit` fills it in, so that a checkpoint opens without the source.
    """

    takes_one_tensor = True
    complete_config = staticmethod(pin_backbone)

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        *,
        name: str = "resnet18",
        pretrained: bool = False,
        weights_file: str | None = None,
        trained_stages: int | None = None,
        lr_factor: float = 1.0,
        config: dict[str, Any] | None = None,
    ) -> None:
        from torchvision import models

        super().__init__()
        require(len(input_shape) == 3, f"a backbone needs images, but a row has shape {tuple(input_shape)}")
        require((trained_stages or 0) >= 0 and lr_factor > 0, "trained_stages is 0 or more, and lr_factor above 0")
        self.name = name
        self.pretrained = pretrained
        self.weights_file = weights_file
        self.lr_factor = lr_factor
        self._frozen_names: list[str] = []
        self.config = config_of(name, config)
        self.size = tuple(input_shape[1:])
        self.outputs = num_outputs
        self.standardizes = bool(not num_outputs or (self.config and (pretrained or weights_file)))
        """Whether it takes pixels from 0 to 1, and scales them as its weights expect."""
        for key, usual in IMAGENET.items():
            self.register_buffer(key, torch.tensor((self.config or {}).get(key, usual)).view(-1, 1, 1), False)
        try:
            if self.config:
                self.body = timm_network(self.config, self.size, num_outputs, pretrained=False)
            else:
                options = _WITHOUT_AUXILIARY_HEADS.get(name, {})
                self.body = models.get_model(name, num_classes=num_outputs or 1000, **options)
                linear = [key for key, layer in self.body.named_modules() if isinstance(layer, nn.Linear)]
                for key in [] if num_outputs else linear[-1:]:
                    self.body.set_submodule(key, nn.Identity())
            with torch.no_grad():
                self.width = self.eval()(torch.zeros(1, *input_shape)).shape[1]
        except (AssertionError, RuntimeError, ValueError) as error:
            raise UserError(
                f"{name} cannot take images of shape {tuple(input_shape)}: change --data.image_size ({error})"
            ) from error
        if hasattr(self.body, "pos_embed") and (patch := getattr(self.body, "patch_embed", None)):
            side = getattr(patch, "patch_size", [1])[0]
            require(
                not any(length % side for length in self.size),
                f"{name} would not see the images' edges: make --data.image_size a multiple of {side}",
            )
        self._freeze(trained_stages)

    def _freeze(self, trained_stages: int | None) -> None:
        names, parts = map(list, zip(*_parts(self.body, "body"), strict=True))
        self._head_name = names.pop() if self.outputs else None
        parts = parts[: len(names)]
        large = [number for number, part in enumerate(parts) if any(one.dim() > 1 for one in part.parameters())]
        large = [number for number in large if names[number] != "body.conv_head"]  # EfficientNet's is no stage
        if trained_stages is not None and trained_stages < len(large):
            first_trained = large[-trained_stages] if trained_stages else len(parts)
            self._frozen_names = names[:first_trained]
            self.requires_grad_(False)
            trained = [one for part in parts[first_trained:] for one in part.parameters()]
            for parameter in [*trained, *self.head_parameters()]:
                parameter.requires_grad_(True)
        self.train()

    def lr_factors(self) -> dict[Tensor, float]:
        return dict.fromkeys(self.parameters(), self.lr_factor) | dict.fromkeys(self.head_parameters(), 1.0)

    def head_parameters(self) -> list[nn.Parameter]:
        return list(self.get_submodule(self._head_name).parameters()) if self._head_name else []

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for name in self._frozen_names:  # its batch norm keeps the statistics that its weights were trained with
            self.get_submodule(name).eval()
        return self

    def forward(self, x: Tensor) -> Tensor:
        x = x.expand(-1, 3, -1, -1) if len(self.mean) == 3 else x.mean(1, keepdim=True)
        return self.body((x - self.mean) / self.std if self.standardizes else x)

    def load_pretrained(self) -> None:
        """Load the chosen weights into every layer but the last, and into that too if it fits."""
        if not (self.pretrained or self.weights_file):
            if self._frozen_names and self.outputs:
                warn("the frozen stages keep their random weights: give --model.network.pretrained true")
            return
        saved = self._read_file(self.weights_file) if self.weights_file else self._download()
        own = self.body.state_dict()
        fitting = {key: saved[key] for key in own if getattr(saved.get(key), "shape", None) == own[key].shape}
        last_layer = list(own)[-1].rpartition(".")[0] + "."
        missing = [
            key for key in own if key not in fitting and not key.startswith(last_layer) and "num_batches" not in key
        ]
        require(
            not missing, f"{self.weights_file} is not a state_dict of {self.name}: nothing in it fits {listed(missing)}"
        )
        self.body.load_state_dict(fitting, strict=False)

    def _download(self) -> dict[str, Tensor]:
        from torchvision import models

        try:
            if self.config:
                return timm_network(self.config, self.size, self.outputs, pretrained=True).state_dict()
            return models.get_model(self.name, weights="DEFAULT").state_dict()
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"could not get the weights of {self.name} ({error}). "
                "Give --model.network.weights_file, or --model.network.pretrained false"
            ) from error

    @staticmethod
    def _read_file(path: str) -> dict[str, Tensor]:
        try:
            return dict(torch.load(path, map_location="cpu", weights_only=True))
        except (pickle.UnpicklingError, RuntimeError, EOFError, TypeError, ValueError, LookupError) as error:
            raise UserError(f"{path} is not a file written by torch.save(network.state_dict())") from error


def _parts(network: nn.Module, name: str) -> Iterator[tuple[str, nn.Module]]:
    """The children that have parameters, in order. One that holds nearly all, such as `blocks`, is opened up."""

    def size(module: nn.Module) -> int:
        return sum(parameter.numel() for parameter in module.parameters())

    children = [(f"{name}.{key}", child) for key, child in network.named_children() if size(child)]
    without_last = size(network) - size(children[-1][1]) * (name == "body")
    for key, child in children:
        is_head = name == "body" and child is children[-1][1]
        opened = not is_head and size(child) > 0.8 * without_last and sum(map(bool, map(size, child.children()))) > 1
        yield from _parts(child, key) if opened else [(key, child)]
