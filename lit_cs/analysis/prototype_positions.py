"""Where a model's prototypes lie among the raw inputs."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from lit_cs.model import TrainedModel
from lit_cs.nn.prototypes import Prototypes, RelevantPrototypes


def positions_by_class(model: TrainedModel) -> tuple[Tensor, ...]:
    """The kept prototypes as unstandardized inputs. An input whose scale is 0 has its mean."""
    network = cast(Prototypes, model.network)
    state = model.description.standardizer
    centres = network.centres.detach()[network.kept].cpu().float()
    if isinstance(network, RelevantPrototypes):
        centres = (centres / (network.unit * network.scales).cpu().float()).nan_to_num(0.0, 0.0, 0.0)
    inputs = centres * state["scale"] + state["mean"]
    for number, place in enumerate(state.get("ranked", ())):
        inputs[:, place] = torch.tensor(np.interp(centres[:, place], state["levels"][number], state["knots"][number]))
    return inputs.split(network.kept.sum(1).tolist())
