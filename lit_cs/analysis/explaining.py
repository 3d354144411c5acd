"""The start of --reasons and --contributions: it refuses a model that cannot have them, before tables is loaded."""

from collections.abc import Callable

import pandas as pd
import torch

from lit_cs.analysis.explained import explained_of
from lit_cs.data import Chunk
from lit_cs.errors import UserError, require
from lit_cs.model import TrainedModel
from lit_cs.parts import require_part


def reasons_of(
    model: TrainedModel, scorer: torch.nn.Module, count: int, *, with_contributions: bool
) -> Callable[[Chunk, pd.DataFrame], pd.DataFrame]:
    """A function that adds their columns to a chunk's table of predictions."""
    option = "reasons" if count else "contributions"
    require(model.description.encoding, f"{option} name a table's columns, and this model was not trained on a table")
    explained = explained_of(model.target)
    if explained is None:
        raise UserError(f"{option} are for one class or numbers a row, not for {type(model.target).__name__.lower()}")
    require_part("tables", f"--{option}")
    from lit_cs.analysis.reasons import Reasons

    return Reasons(model, scorer, explained, count, with_contributions=with_contributions)
