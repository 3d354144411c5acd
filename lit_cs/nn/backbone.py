"""torchvision's classification networks."""

import pickle
from collections.abc import Sequence
from difflib import get_close_matches

import torch
from torch import Tensor, nn

from lit_cs.errors import UserError, listed, require

# Their auxiliary heads return a tuple in training.
_WITHOUT_AUXILIARY_HEADS = {name: {"aux_logits": False, "init_weights": True} for name in ("googlenet", "inception_v3")}


class Backbone(nn.Module):
    """A torchvision classifier whose last layer fits the data.

    A task calls `load_pretrained` before it first trains, so opening a checkpoint never needs the original weights.

    Args:
        input_shape: The channels, height and width of one image.
        num_outputs: The number of classes or targets.
        name: One of `torchvision.models.list_models(torchvision.models)`.
        pretrained: Start from torchvision's default weights, which are downloaded once.
        weights_file: Start from this saved state_dict of the same architecture instead.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        *,
        name: str = "resnet18",
        pretrained: bool = False,
        weights_file: str | None = None,
    ) -> None:
        from torchvision import models  # here, so that importing `lit_cs.nn` needs torch alone

        super().__init__()
        require(len(input_shape) == 3, f"a backbone needs images, but a row has shape {tuple(input_shape)}")
        known = models.list_models(models)
        require(
            name in known, f"unknown backbone {name!r}; the closest are {listed(get_close_matches(name, known, 5, 0))}"
        )
        self.name, self.pretrained, self.weights_file = name, pretrained, weights_file
        self.body = models.get_model(name, num_classes=num_outputs, **_WITHOUT_AUXILIARY_HEADS.get(name, {}))

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x.expand(-1, 3, -1, -1))

    def load_pretrained(self) -> None:
        """Load the chosen weights into every layer but the last, and into that too if it fits."""
        if not (self.pretrained or self.weights_file):
            return
        saved, own = (
            self._read_file(self.weights_file) if self.weights_file else self._download(),
            self.body.state_dict(),
        )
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
            return models.get_model(self.name, weights="DEFAULT").state_dict()
        except OSError as error:
            raise UserError(
                f"could not download the weights of {self.name} ({error}). "
                "Give --model.network.weights_file, or --model.network.pretrained false"
            ) from error

    @staticmethod
    def _read_file(path: str) -> dict[str, Tensor]:
        try:
            return dict(torch.load(path, map_location="cpu", weights_only=True))
        except (pickle.UnpicklingError, RuntimeError, EOFError, TypeError, ValueError, LookupError) as error:
            raise UserError(f"{path} is not a file written by torch.save(network.state_dict())") from error
