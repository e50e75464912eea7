"""Removing the words in the scope of a negation cue, such as `toy` in `rifles (except toy) manufacturing`.

Only a cue in brackets has a scope. Elsewhere nothing marks its end: even the next text column follows after a space.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hierlib.runtime.kernels import jit_inline, jit_kernel
from hierlib.text.words import Words

MAX_SCOPE_WORDS = 12  # This bounds the loss if a bracket is never closed.
NO_CUES = np.empty(0, np.uint64)

_OPENING_BRACKETS = tuple(b"([")
_CLOSING_BRACKETS = tuple(b")]")


def has_opening_bracket(texts: pa.LargeStringArray) -> np.ndarray:
    """Return a mask of the `texts` that can contain a scope."""
    return np.asarray(pc.match_substring_regex(texts, f"[{re.escape(bytes(_OPENING_BRACKETS).decode())}]"), bool)


def remove_negated_words(words: Words, cues: np.ndarray) -> Words:
    """Return `words` without those between one of the word hashes `cues` and the bracket that closes around it."""
    if not len(cues):
        return words
    is_cue = np.isin(words.hashes, cues)
    return words.select(
        _find_unnegated_words(words.data, words.text_offsets, words.row_offsets, words.starts, words.ends, is_cue)
    )


@jit_kernel
def _find_unnegated_words(
    data: np.ndarray,
    text_offsets: np.ndarray,
    row_offsets: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    is_cue: np.ndarray,
) -> np.ndarray:
    """Return the indices of the words outside every scope, given fields of `Words` and the mask `is_cue` [words]."""
    indices = np.empty(len(starts), np.int64)
    count = 0
    for row in range(len(row_offsets) - 1):
        gap_start = text_offsets[row]
        depth = cue_depth = scope_end = 0
        for word in range(row_offsets[row], row_offsets[row + 1]):
            for offset in range(gap_start, starts[word]):
                depth = max(0, depth + _get_depth_change(data[offset]))
                if depth < cue_depth:
                    scope_end = 0
            gap_start = ends[word]
            if word >= scope_end:
                indices[count] = word
                count += 1
                if is_cue[word] and depth:
                    cue_depth = depth
                    scope_end = word + 1 + MAX_SCOPE_WORDS
    return indices[:count]


@jit_inline
def _get_depth_change(byte: np.uint8) -> int:
    """Return 1 for an opening bracket, -1 for a closing one, and otherwise 0."""
    return int(byte in _OPENING_BRACKETS) - int(byte in _CLOSING_BRACKETS)
