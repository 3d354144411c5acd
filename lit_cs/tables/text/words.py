"""Which of a text's words move its scores."""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from lit_cs.tables.text.column import TextColumn
from lit_cs.tables.text.terms import blocks, spaced

_MOST_WORDS = 3
_LEAST_SHARE = 0.2
"""Of the most telling word's part."""


def telling_words(column: TextColumn, texts: pd.Series, directions: np.ndarray) -> list[list[str]]:
    """For each text, the few words that move its scores furthest along its row of (texts, scores) `directions`."""
    plain = spaced(texts)
    found: list[list[str]] = [[] for _ in plain]
    for block in blocks(plain):
        parts = word_parts(column, plain[block], directions[block]).sort_values(ascending=False, kind="stable")
        is_telling = (parts > 0) & (parts >= _LEAST_SHARE * parts.groupby(level=0).transform("max"))
        for row, word in parts[is_telling].groupby(level=0).head(_MOST_WORDS).index:
            found[block.start + row].append(word)
    return found


def word_parts(column: TextColumn, texts: list[str], directions: np.ndarray) -> pd.Series:
    """By text and word, parts that sum to the text's. A word has its own runs of letters, and half of each pair."""
    terms = column.terms
    slopes = column.slopes.cpu().float().numpy()
    counts = terms.counts(texts).sorted_indices()
    each = terms.vectors(counts)
    for row, (start, stop) in enumerate(pairwise(each.indptr)):
        each.data[start:stop] *= slopes[each.indices[start:stop]] @ directions[row] / counts.data[start:stop]

    by_text = [text.split() for text in texts]
    words = [word for own in by_text for word in own]
    owner = np.repeat(np.arange(len(texts)), [len(own) for own in by_text])
    alone = terms.counts(words)
    parts = _summed(alone, each, owner)
    first = np.flatnonzero(owner[:-1] == owner[1:])
    pairs = terms.counts([f"{words[place]} {words[place + 1]}" for place in first]) - alone[first] - alone[first + 1]
    half = _summed(pairs, each, owner[first]) / 2
    parts[first] += half
    parts[first + 1] += half
    return pd.Series(parts).groupby([owner, np.array(words, object)]).sum()


def _summed(counts: sparse.csr_matrix, each: sparse.csr_matrix, owner: np.ndarray) -> np.ndarray:
    """For each row of `counts`, the sum of what one occurrence of each of its terms adds to its owner."""
    if not counts.nnz:
        return np.zeros(len(owner))
    found = counts.tocoo()
    return np.bincount(found.row, found.data * np.asarray(each[owner[found.row], found.col]).ravel(), len(owner))
