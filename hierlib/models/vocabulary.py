"""Map hashed n-grams to a model's ids and TF-IDF weights."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from hierlib.data.text_batch import TextBatch
from hierlib.runtime.kernels import jit_kernel
from hierlib.text.hashing import MISSING, HashIndex
from hierlib.text.negation import NO_CUES, remove_negated_words
from hierlib.text.ngrams import (
    BIGRAM,
    CHAR_NGRAM,
    SIDE_VALUE,
    WORD,
    Ngrams,
    extract_ngrams,
    get_ngram_types,
    get_word_ngrams,
)
from hierlib.text.words import Words

# A word has about twenty character n-grams, so each of them gets a lower weight.
_WEIGHT_BY_TYPE = {WORD: 2.0, BIGRAM: 1.5, CHAR_NGRAM: 1.0, SIDE_VALUE: 3.0}
_TYPE_WEIGHTS = np.array([_WEIGHT_BY_TYPE[ngram_type] for ngram_type in range(4)], np.float32)
_NORM_SMOOTHING = 100.0  # Added to each row's squared norm, so that a text of one common word gets small logits.
_CONSTANT_IDF = 8  # That of a typical n-gram, so that the smoothing keeps its effect in a vocabulary without IDF.
_MAX_COUNTED_NGRAMS = 6_000_000  # Above this many distinct n-grams, the rarest are dropped during counting.
_COUNTING_CHUNK_BYTES = 1 << 22


class Bags(NamedTuple):
    """The bags of n-grams of a batch in coordinate format: one entry per occurrence of an in-vocabulary n-gram."""

    ids: np.ndarray  # [occurrences]
    row_indices: np.ndarray  # [occurrences]
    squared_norms: np.ndarray  # [rows]: the sum of squared weights, including those of out-of-vocabulary n-grams.

    @property
    def row_scales(self) -> np.ndarray:
        """Return the factors [rows] that scale each row's TF-IDF vector to about unit length."""
        return 1 / np.sqrt(self.squared_norms + np.float32(_NORM_SMOOTHING))


@dataclass(frozen=True)
class Vocabulary:
    index: HashIndex  # Maps an n-gram's hash to its id. Words have the lowest ids, in descending order of frequency.
    squared_weights: np.ndarray  # [n-grams]
    unknown_squared_weights: np.ndarray  # [n-gram types]: what an out-of-vocabulary n-gram adds to its row's norm.
    negation_cues: np.ndarray = field(default_factory=lambda: NO_CUES)  # Word hashes. Their scopes give no n-grams.

    @classmethod
    def from_rows(cls, rows: TextBatch, max_size: int, extra_words: TextBatch | None = None) -> Self:
        """Build a vocabulary of the `max_size` most frequent n-grams of `rows`, and all words of `extra_words`."""
        hashes, counts = _select_top_ngrams(*_count_ngrams(rows), max_size)
        if extra_words is not None:
            extra_hashes = get_word_ngrams(extra_words.words)
            hashes, counts = _merge_counts(hashes, counts, extra_hashes, np.zeros(len(extra_hashes)))
        order = np.lexsort((-counts, get_ngram_types(hashes) != WORD))
        hashes = hashes[order]
        squared_weights = _compute_squared_weights(counts[order], len(rows), _TYPE_WEIGHTS[get_ngram_types(hashes)])
        return cls(HashIndex(hashes), squared_weights, _compute_squared_weights(0, len(rows), _TYPE_WEIGHTS))

    def without_idf(self) -> Self:
        """Return a copy in which an n-gram's weight depends only on its type."""
        type_weights = np.square(_CONSTANT_IDF * _TYPE_WEIGHTS)
        squared_weights = type_weights[get_ngram_types(self.index.keys)]
        return replace(self, squared_weights=squared_weights, unknown_squared_weights=type_weights)

    def __len__(self) -> int:
        return len(self.index)

    @property
    def weights(self) -> np.ndarray:
        """Return the weight [n-grams] by which each n-gram's embedding is multiplied in a row's sum."""
        return np.sqrt(self.squared_weights)

    @property
    def word_count(self) -> int:
        """Return the number of n-grams in the vocabulary that are single words."""
        return int(np.count_nonzero(get_ngram_types(self.index.keys) == WORD))

    def find_word_ids(self, words: Words) -> np.ndarray:
        """Return the id of each of `words`, or MISSING for an out-of-vocabulary word."""
        return self.index.find(get_word_ngrams(words))

    def extract_bags(self, rows: TextBatch, has_merged_words: bool = False) -> Bags:
        """Return the bags of `rows`. With `has_merged_words`, an in-vocabulary word gives no character n-grams."""
        words = remove_negated_words(rows.words, self.negation_cues)
        is_merged_word = self.find_word_ids(words) != MISSING if has_merged_words else None
        return self.build_bags(extract_ngrams(words, rows.side, skip_char_ngrams=is_merged_word), len(rows))

    def build_bags(self, ngrams: Ngrams, row_count: int) -> Bags:
        """Look up the `ngrams` of a batch of `row_count` rows."""
        ids = self.index.find(ngrams.hashes)
        known_ids, row_indices, squared_norms = _filter_known_ngrams(
            ids, ngrams.row_indices, ngrams.hashes, self.squared_weights, self.unknown_squared_weights, row_count
        )
        return Bags(known_ids, row_indices, squared_norms)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the n-gram hashes and squared weights by stored name. `energies` means squared weights."""
        return {
            "ngrams": self.index.keys,
            "energies": self.squared_weights,
            "unknown_energies": self.unknown_squared_weights,
        } | ({"negation_cues": self.negation_cues} if len(self.negation_cues) else {})

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        """Read the output of `to_arrays`, where `ngrams` has the hashes and `energies` the squared weights."""
        negation_cues = arrays.get("negation_cues", NO_CUES)
        return cls(HashIndex(arrays["ngrams"]), arrays["energies"], arrays["unknown_energies"], negation_cues)


def _count_ngrams(rows: TextBatch) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct n-gram hashes of `rows` and their counts, for at most `_MAX_COUNTED_NGRAMS` n-grams."""
    hashes = np.empty(0, np.uint64)
    counts = np.empty(0)
    for chunk in rows.iter_chunks(len(rows), max_bytes=_COUNTING_CHUNK_BYTES):
        batch = rows[chunk]
        chunk_hashes, chunk_counts = np.unique(extract_ngrams(batch.words, batch.side).hashes, return_counts=True)
        hashes, counts = _merge_counts(hashes, counts, chunk_hashes, chunk_counts)
        hashes, counts = _select_top_ngrams(hashes, counts, _MAX_COUNTED_NGRAMS)
    return hashes, counts


def _compute_squared_weights(counts: np.ndarray | int, row_count: int, type_weights: np.ndarray) -> np.ndarray:
    """Return (smoothed IDF * `type_weights`) squared, for n-grams that occur `counts` times in `row_count` rows."""
    idf = np.log((1 + row_count) / (1 + np.minimum(counts, row_count))) + 1
    return np.square(idf * type_weights).astype(np.float32)


def _merge_counts(
    hashes: np.ndarray, counts: np.ndarray, other_hashes: np.ndarray, other_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the union of two sets of hashes, and the total count of each hash."""
    merged_hashes, inverse_indices = np.unique(np.concatenate([hashes, other_hashes]), return_inverse=True)
    return merged_hashes, np.bincount(inverse_indices, np.concatenate([counts, other_counts]))


def _select_top_ngrams(hashes: np.ndarray, counts: np.ndarray, max_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the hashes and counts of the `max_size` most frequent n-grams. Ties are broken in favour of words."""
    if len(hashes) <= max_size:
        return hashes, counts
    priorities = counts + 0.5 * (get_ngram_types(hashes) == WORD)
    selected_indices = np.argsort(-priorities, kind="stable")[:max_size]
    return hashes[selected_indices], counts[selected_indices]


@jit_kernel
def _filter_known_ngrams(
    ids: np.ndarray,
    row_indices: np.ndarray,
    hashes: np.ndarray,
    squared_weights: np.ndarray,
    unknown_squared_weights: np.ndarray,
    row_count: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the ids and row indices of the occurrences whose id is not MISSING, and the squared norms [row_count].

    `ids`, `row_indices` and `hashes` have one entry per occurrence. The two lowest bits of a hash are its n-gram type.
    """
    known_ids = np.empty_like(ids)
    known_row_indices = np.empty_like(row_indices)
    squared_norms = np.zeros(row_count, np.float32)
    known_count = 0
    for i in range(len(ids)):
        is_known = ids[i] != MISSING
        squared_weight = squared_weights[ids[i]] if is_known else unknown_squared_weights[hashes[i] & np.uint64(3)]
        squared_norms[row_indices[i]] += squared_weight
        known_ids[known_count] = ids[i]
        known_row_indices[known_count] = row_indices[i]
        known_count += is_known
    return known_ids[:known_count], known_row_indices[:known_count], squared_norms
