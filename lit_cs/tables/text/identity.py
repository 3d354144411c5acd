"""Numbers by which equal texts are known. Their scores will not do: those depend on the other rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lit_cs.tables.table import Table
from lit_cs.tables.text.column import texts_of


def text_digests(table: Table, names: Sequence[str]) -> Tensor | None:
    """One number for each row's texts, if there are any."""
    if not names:
        return None
    columns = {}
    for name in names:
        text = texts_of(table, name)
        columns[name] = text.spread(pd.util.hash_array(text.values.to_numpy(object)).view(np.int64), 0)
    return torch.tensor(pd.util.hash_pandas_object(pd.DataFrame(columns), index=False).to_numpy().view(np.int64))


def halves(table: Table, name: str) -> list[np.ndarray]:
    """Two columns that number each text's halves. Shuffling one parts copies, even where the text is all there is."""
    text = texts_of(table, name)
    starts = pd.Series([value[: len(value) // 2] for value in text.values])
    ends = pd.Series([value[len(value) // 2 :] for value in text.values])
    return [text.spread(pd.factorize(half)[0], -1) for half in (starts, ends)]
