"""Convert rows to the inputs of an embedding bag, and to shuffled training batches."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hierlib.data.text_batch import TextBatch
from hierlib.models.vocabulary import Vocabulary
from hierlib.runtime.kernels import jit_kernel

BagInputs = dict[str, np.ndarray]  # The arguments of `NgramBag.call` by name: `ids`, `rows` and `scale`.

BATCH_SIZE = 128
NGRAM_DROPOUT = 0.5
_BLOCK_SIZE = 2048  # The number of rows that are hashed together: a multiple of every batch size.
_BATCHES_PER_BUCKET = 40  # These batches' rows are sorted by length together, so that they need little padding.
_MAX_CACHED_TEXT_BYTES = 1 << 23  # The n-gram ids of a text take about 12 times its size.


def build_bag_inputs(vocabulary: Vocabulary, rows: TextBatch) -> BagInputs:
    """Return the id and row index of each in-vocabulary n-gram of `rows`, sorted by row, and each row's scale."""
    bags = vocabulary.extract_bags(rows)
    order = np.argsort(bags.row_indices, kind="stable") if rows.side else slice(None)
    return {"ids": bags.ids[order], "rows": bags.row_indices[order], "scale": bags.row_scales}


def iterate_shuffled_batches(row_count: int, batch_size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Split a random permutation of `range(row_count)` into index arrays of at most `batch_size` entries."""
    order = rng.permutation(row_count)
    return (order[start : start + batch_size] for start in range(0, row_count, batch_size))


def iterate_length_bucketed_batches(
    token_counts: np.ndarray, batch_size: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield one epoch of index arrays in random order, each for up to `batch_size` rows with similar `token_counts`."""
    for bucket in iterate_shuffled_batches(len(token_counts), _BATCHES_PER_BUCKET * batch_size, rng):
        sorted_indices = bucket[np.argsort(token_counts[bucket], kind="stable")]
        for start in rng.permutation(np.arange(0, len(sorted_indices), batch_size)):
            yield sorted_indices[start : start + batch_size]


class _HashedRows(NamedTuple):
    ids: np.ndarray  # The n-gram ids of all rows, concatenated.
    offsets: np.ndarray  # [rows + 1]: row `i` has `ids[offsets[i]:offsets[i + 1]]`.
    row_scales: np.ndarray  # [rows]


class BagBatches:
    """Shuffled training batches with n-gram dropout. The n-gram ids are cached unless the texts are too large."""

    def __init__(
        self, vocabulary: Vocabulary, rows: TextBatch, batch_size: int = BATCH_SIZE, dropout: float = NGRAM_DROPOUT
    ) -> None:
        self._vocabulary = vocabulary
        self._rows = rows
        self._batch_size = batch_size
        self._dropout = dropout
        self._cache = self._hash_rows(rows) if rows.texts.nbytes <= _MAX_CACHED_TEXT_BYTES else None

    def __len__(self) -> int:
        """Return the number of batches per epoch."""
        return -(-len(self._rows) // self._batch_size)

    def iterate_epoch(self, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, BagInputs]]:
        """Yield the row indices and the inputs of each batch of one epoch."""
        for block_indices in iterate_shuffled_batches(len(self._rows), _BLOCK_SIZE, rng):
            if self._cache is None:
                hashed_rows = self._hash_rows(self._rows[block_indices])
                hashed_indices = np.arange(len(block_indices))
            else:
                hashed_rows = self._cache
                hashed_indices = block_indices
            for start in range(0, len(block_indices), self._batch_size):
                batch_slice = slice(start, start + self._batch_size)
                inputs = _build_dropout_inputs(hashed_rows, hashed_indices[batch_slice], self._dropout, rng)
                yield block_indices[batch_slice], inputs

    def _hash_rows(self, rows: TextBatch) -> _HashedRows:
        """Return the concatenated n-gram ids of `rows`, with each row's offset into them and its scale factor."""
        id_chunks = []
        count_chunks = [np.zeros(1, np.intp)]
        scale_chunks = []
        for chunk in rows.iter_chunks(_BLOCK_SIZE):
            inputs = build_bag_inputs(self._vocabulary, rows[chunk])
            id_chunks.append(inputs["ids"])
            count_chunks.append(np.bincount(inputs["rows"], minlength=len(inputs["scale"])))
            scale_chunks.append(inputs["scale"])
        offsets = np.cumsum(np.concatenate(count_chunks))
        return _HashedRows(np.concatenate(id_chunks), offsets, np.concatenate(scale_chunks))


def _build_dropout_inputs(
    hashed_rows: _HashedRows, indices: np.ndarray, dropout: float, rng: np.random.Generator
) -> BagInputs:
    """Return the inputs for the rows at `indices`, with inverted `dropout` applied to their n-grams."""
    ids, offsets, row_scales = hashed_rows
    ngram_count = int(np.sum(offsets[indices + 1] - offsets[indices]))
    random_bytes = np.frombuffer(rng.bytes(ngram_count), np.uint8)
    kept_ids, row_indices = _apply_dropout(ids, offsets, indices, random_bytes, dropout)
    return {"ids": kept_ids, "rows": row_indices, "scale": row_scales[indices] / np.float32(1 - dropout)}


@jit_kernel
def _apply_dropout(
    ids: np.ndarray, offsets: np.ndarray, indices: np.ndarray, random_bytes: np.ndarray, dropout: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the n-gram ids that dropout keeps in the rows at `indices`, and each one's row index within the batch.

    `ids` and `offsets` are as in `_HashedRows`. `random_bytes` has one byte per n-gram of the selected rows.
    """
    kept_ids = np.empty(len(random_bytes), np.int32)
    row_indices = np.empty(len(random_bytes), np.int32)
    byte_index = 0
    kept_count = 0
    for row in range(len(indices)):
        for position in range(offsets[indices[row]], offsets[indices[row] + 1]):
            kept_ids[kept_count] = ids[position]
            row_indices[kept_count] = row
            kept_count += random_bytes[byte_index] >= 256 * dropout
            byte_index += 1
    return kept_ids[:kept_count], row_indices[:kept_count]
