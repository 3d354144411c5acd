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

from lit_cs._util.privacy import SMALL_CROWD, least_groups

_HASHES = 2**22
"""For words and pairs. Runs of letters have as many, after those."""
WORD_LENGTH = 0.6
"""Runs of letters get the rest. A rare word has no term of its own, but shares runs with commoner ones."""
_CHARACTERS_AT_ONCE = 2**20
# Marks belong to their word, as Hindi's vowels do. Chinese has no spaces, and a character is nearly a word.
_STANDS_ALONE = r"([^\pL\pM\pN\p{Cf}\s]|\p{Han})"

_COUNTING = {"n_features": _HASHES, "lowercase": False, "alternate_sign": False, "norm": None, "dtype": np.float32}
_WORDS = HashingVectorizer(tokenizer=str.split, token_pattern=None, ngram_range=(1, 2), **_COUNTING)
_RUNS = HashingVectorizer(analyzer="char_wb", ngram_range=(2, 5), **_COUNTING)


def spaced(texts: pd.Series) -> list[str]:
    """The texts in lower case, with spaces around each word, punctuation mark and emoji."""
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
    word_length: float
    """Of the part of a text's vector that holds its words and pairs. The whole has the length √2."""

    @classmethod
    def learned(
        cls, texts: Sequence[str], most: int, groups: np.ndarray | None = None
    ) -> tuple[Self, sparse.csr_matrix]:
        """The commonest, half of them words and pairs, and half runs of letters; and the texts' vectors.

        A term that few rows or `groups` share is left out, or the model could be asked for a rare name's target.
        """
        parts = [_hashed_counts(texts[block]) for block in blocks(texts)]
        rows = np.zeros(2 * _HASHES, np.int32)
        for part in parts:
            np.add.at(rows, part.indices, np.int32(1))
        found = np.flatnonzero(rows >= SMALL_CROWD)
        if groups is not None:
            found = found[_groups_with(parts, found, groups) >= least_groups(SMALL_CROWD, groups)]
        by_rows = found[np.argsort(-rows[found], kind="stable")]
        is_run = by_rows >= _HASHES
        kept = np.sort(np.concatenate([by_rows[~is_run][: most // 2], by_rows[is_run][: most // 2]]))
        idf = 1 + np.log((1 + len(texts)) / (1 + rows[kept]))
        terms = cls(kept.astype(np.int32), idf.astype(np.float32), WORD_LENGTH)
        for number, part in enumerate(parts):
            parts[number] = terms.vectors(part[:, terms.hashes])
        return terms, sparse.vstack(parts, format="csr")

    def counts(self, texts: Sequence[str]) -> sparse.csr_matrix:
        return _hashed_counts(texts)[:, self.hashes]

    def vectors(self, counts: sparse.csr_matrix) -> sparse.csr_matrix:
        """Sublinear TF-IDF. A text's words and pairs have a fixed length, and so have its runs of letters."""
        vectors = counts.sorted_indices()  # sums then round alike, whatever texts stand beside this one
        values = (1 + np.log(vectors.data)) * self.idf[vectors.indices]
        row = np.repeat(np.arange(counts.shape[0]), np.diff(vectors.indptr))
        half = 2 * row + np.where(self.hashes < _HASHES, 0, 1)[vectors.indices]
        lengths = np.array([self.word_length, np.sqrt(2 - self.word_length**2)])[half % 2]
        vectors.data = (lengths * values / np.sqrt(np.bincount(half, values**2))[half]).astype(np.float32)
        return vectors


def _groups_with(parts: Sequence[sparse.csr_matrix], hashes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each of these terms, how many groups have a text with it."""
    counts = sparse.vstack([part[:, hashes] for part in parts], format="csr")
    membership = sparse.csr_matrix((np.ones(len(groups), np.float32), (groups, np.arange(len(groups)))))
    return (membership @ counts).getnnz(axis=0)


def _hashed_counts(texts: Sequence[str]) -> sparse.csr_matrix:
    if not any(map(str.strip, texts)):
        return sparse.csr_matrix((len(texts), 2 * _HASHES), dtype=np.float32)
    # Runs lie within words, so each distinct word is cut up only once.
    counter = CountVectorizer(analyzer=str.split, dtype=np.float32)
    runs = counter.fit_transform(texts) @ _RUNS.transform(counter.get_feature_names_out())
    return sparse.hstack([_WORDS.transform(texts), runs], format="csr")
