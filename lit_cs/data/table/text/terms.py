"""From texts to TF-IDF vectors of their terms: words, word pairs and runs of letters.

Terms are hashed, so that a checkpoint holds numbers in place of a vocabulary.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer

_HASHES = 2**22
"""For words and pairs. Runs of letters have as many, after those."""
_LEAST_ROWS = 2
_CHARACTERS_AT_ONCE = 2**20
# Marks belong to their word, as Hindi's vowels do. Chinese has no spaces, and a character is nearly a word.
_STANDS_ALONE = r"([^\pL\pM\pN\p{Cf}\s]|\p{Han})"

_COUNTING = {"n_features": _HASHES, "lowercase": False, "alternate_sign": False, "norm": None, "dtype": np.float32}
_WORDS = HashingVectorizer(tokenizer=str.split, token_pattern=None, ngram_range=(1, 2), **_COUNTING)
_RUNS = HashingVectorizer(analyzer="char_wb", ngram_range=(2, 5), **_COUNTING)


def spaced(texts: pd.Series) -> list[str]:
    """In lower case, and with spaces around each word, punctuation mark and emoji."""
    plain = pa.array(texts.str.normalize("NFKC").str.casefold(), pa.large_string())
    return pc.replace_substring_regex(plain, _STANDS_ALONE, r" \1 ").to_pylist()


def blocks(texts: Sequence[str]) -> Iterator[slice]:
    """Runs of texts that are short enough to work on at once."""
    block = np.cumsum([len(text) + 1 for text in texts]) // _CHARACTERS_AT_ONCE
    starts = np.unique(block, return_index=True)[1]
    return map(slice, starts, [*starts[1:], len(texts)])


class Terms(NamedTuple):
    """The terms that a model knows. Its methods take texts as `spaced` gives them."""

    hashes: np.ndarray
    idf: np.ndarray

    @classmethod
    def learned(cls, texts: Sequence[str], most: int) -> tuple[Self, sparse.csr_matrix]:
        """The commonest, half of them words and pairs, and half runs of letters; and the texts' vectors."""
        parts = [_hashed_counts(texts[block]) for block in blocks(texts)]
        rows = np.zeros(2 * _HASHES, np.int32)
        for part in parts:
            np.add.at(rows, part.indices, np.int32(1))
        found = np.flatnonzero(rows >= _LEAST_ROWS)
        by_rows = found[np.argsort(-rows[found], kind="stable")]
        is_run = by_rows >= _HASHES
        kept = np.sort(np.concatenate([by_rows[~is_run][: most // 2], by_rows[is_run][: most // 2]]))
        terms = cls(kept.astype(np.int32), (1 + np.log((1 + len(texts)) / (1 + rows[kept]))).astype(np.float32))
        for number, part in enumerate(parts):
            parts[number] = terms.vectors(part[:, terms.hashes])
        return terms, sparse.vstack(parts, format="csr")

    def counts(self, texts: Sequence[str]) -> sparse.csr_matrix:
        return _hashed_counts(texts)[:, self.hashes]

    def vectors(self, counts: sparse.csr_matrix) -> sparse.csr_matrix:
        """Sublinear TF-IDF. A text's words and pairs have the length 1, and so have its runs of letters."""
        vectors = counts.sorted_indices()  # sums then round alike, whatever texts stand beside this one
        values = (1 + np.log(vectors.data)) * self.idf[vectors.indices]
        row = np.repeat(np.arange(counts.shape[0]), np.diff(vectors.indptr))
        half = 2 * row + np.where(self.hashes < _HASHES, 0, 1)[vectors.indices]
        vectors.data = (values / np.sqrt(np.bincount(half, values**2))[half]).astype(np.float32)
        return vectors


def _hashed_counts(texts: Sequence[str]) -> sparse.csr_matrix:
    if not any(map(str.strip, texts)):
        return sparse.csr_matrix((len(texts), 2 * _HASHES), dtype=np.float32)
    # Runs lie within words, so each distinct word is cut up only once.
    counter = CountVectorizer(analyzer=str.split, dtype=np.float32)
    runs = counter.fit_transform(texts) @ _RUNS.transform(counter.get_feature_names_out())
    return sparse.hstack([_WORDS.transform(texts), runs], format="csr")
