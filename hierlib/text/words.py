"""Splitting normalised texts into words: runs of letters and digits, single ideographs, and names such as `c++`."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hierlib.runtime.kernels import jit_inline, jit_kernel
from hierlib.text.characters import DIGIT, LETTER, SPACE, decode_character, get_buffers, get_character_classes
from hierlib.text.hashing import HASH_SEED, hash_segments, hash_texts, update_hash
from hierlib.text.unspaced import split_cluster_bigrams

_PLUS = ord("+")
_SHARP = ord("#")


class Words(NamedTuple):
    """The words of a batch, in row order. The last four arrays have shape [words]."""

    data: np.ndarray  # These are the UTF-8 bytes of the texts.
    text_offsets: np.ndarray  # Row `r` is `data[text_offsets[r]:text_offsets[r + 1]]`.
    row_offsets: np.ndarray  # Row `r` has the words `row_offsets[r]:row_offsets[r + 1]`.
    starts: np.ndarray  # Word `w` is `data[starts[w]:ends[w]]`.
    ends: np.ndarray
    hashes: np.ndarray
    has_letter: np.ndarray

    def select(self, indices: np.ndarray) -> "Words":
        """Return the same rows with only the words at the ascending `indices`."""
        word_arrays = (values[indices] for values in (self.starts, self.ends, self.hashes, self.has_letter))
        return Words(self.data, self.text_offsets, np.searchsorted(indices, self.row_offsets), *word_arrays)


def split_words(texts: pa.LargeStringArray, text_form: int) -> Words:
    """Split normalised `texts` into hashed words. From `text_form` 2, unspaced scripts and `c++` are recognised."""
    data, offsets = get_buffers(texts if text_form == 1 else split_cluster_bigrams(texts))
    classes = get_character_classes()
    words = Words(data, offsets, *_find_words(data, offsets, classes))
    if text_form > 1:
        _attach_symbol_suffixes(data, offsets, classes, words.starts, words.ends, words.hashes)
    return words


def hash_word_sequences(words: Words, texts: pa.LargeStringArray) -> np.ndarray:
    """Hash each row's sequence of `words`. A row with no words gets the hash of its entry in `texts`."""
    hashes = hash_segments(words.hashes, words.row_offsets)
    empty_rows = np.flatnonzero(words.row_offsets[1:] == words.row_offsets[:-1])
    if len(empty_rows):
        hashes[empty_rows] = hash_texts(texts.take(empty_rows))
    return hashes


@jit_kernel
def _find_words(data: np.ndarray, offsets: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the fields of `Words` from `row_offsets` on, for the texts in the buffers `data` and `offsets`.

    `classes` is the character class of each code point.
    """
    capacity = (offsets[-1] - offsets[0] + len(offsets)) // 2 + 1
    row_offsets = np.zeros(len(offsets), np.int64)
    starts = np.empty(capacity, np.int64)
    ends = np.empty(capacity, np.int64)
    hashes = np.empty(capacity, np.uint64)
    has_letter = np.empty(capacity, np.bool_)
    word_count = np.uint64(0)
    for row in range(len(offsets) - 1):
        offset = offsets[row]
        word_start = 0
        word_hash = HASH_SEED
        word_has_letter = False
        previous_class = np.uint8(SPACE)
        # Every character is stored as if it ended a word: a branch at each word's end would be mispredicted.
        while offset < offsets[row + 1]:
            code_point, byte_count = decode_character(data, offset)
            character_class = classes[np.uint64(code_point)]
            continues_word = _is_alphanumeric(previous_class) & _is_alphanumeric(character_class)
            word_count += np.uint64((previous_class >= DIGIT) & ~continues_word)
            word_start = word_start if continues_word else offset
            word_hash = update_hash(word_hash if continues_word else HASH_SEED, code_point)
            word_has_letter = (word_has_letter & continues_word) | (character_class != DIGIT)
            offset += byte_count
            previous_class = character_class
            starts[word_count] = word_start
            ends[word_count] = offset
            hashes[word_count] = word_hash
            has_letter[word_count] = word_has_letter
        word_count += np.uint64(previous_class >= DIGIT)
        row_offsets[row + 1] = word_count
    return row_offsets, starts[:word_count], ends[:word_count], hashes[:word_count], has_letter[:word_count]


@jit_kernel
def _attach_symbol_suffixes(
    data: np.ndarray, offsets: np.ndarray, classes: np.ndarray, starts: np.ndarray, ends: np.ndarray, hashes: np.ndarray
) -> None:
    """Extend each one-letter word over a following `#` or `++`. After a longer word they are punctuation.

    `data` and `offsets` are the texts' buffers. `ends` and `hashes`, which are fields of `Words`, are updated in place.
    """
    for word in range(len(hashes)):
        symbol = data[np.uint64(min(ends[word], len(data) - 1))]
        if symbol != _PLUS and symbol != _SHARP:
            continue
        code_point, byte_count = decode_character(data, starts[word])
        if classes[code_point] != LETTER or starts[word] + byte_count != ends[word]:
            continue
        suffix_end = ends[word] + (2 if symbol == _PLUS else 1)
        text_end = offsets[np.searchsorted(offsets, ends[word])]
        if suffix_end <= text_end and data[suffix_end - 1] == symbol:
            for _ in range(ends[word], suffix_end):
                hashes[word] = update_hash(hashes[word], symbol)
            ends[word] = suffix_end


@jit_inline
def _is_alphanumeric(character_class: np.uint8) -> np.bool_:
    return (character_class == DIGIT) | (character_class == LETTER)
