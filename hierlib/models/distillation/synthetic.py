"""Generate variants of the training texts, on which a teacher shows a student what it knows about other words."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hierlib.data.text_batch import TextBatch
from hierlib.models.fast.word_vectors import WordVectors
from hierlib.runtime.ranges import expand_ranges
from hierlib.text.characters import build_string_array
from hierlib.text.hashing import MISSING, HashIndex
from hierlib.text.words import split_words

SPLICE_PROBABILITY = 0.5
# Similar texts mostly share a code. A random partner teaches the student how words of different codes interact.
RANDOM_PARTNER_PROBABILITY = 0.6
MIN_MUTATION_RATE = 0.2  # Per word.
MIN_MUTATIONS_PER_TEXT = 1.2  # The expected number, which raises the rate in short texts.
SIMILAR_TEXT_COUNT = 40
SIMILAR_WORD_COUNT = 30
# A mutated word becomes a similar word, a random word or a word of the partner text, or it is deleted.
_SIMILAR_WORD, _RANDOM_WORD, _PARTNER_WORD, _DELETION, _UNCHANGED = range(5)
_MUTATION_PROBABILITIES = (0.55, 0.15, 0.15, 0.15)
_MAX_COSINES_IN_MEMORY = 1 << 24
_MAX_WORDS_IN_MEMORY = 1 << 20
_UNSPLIT_TEXT_FORM = 1  # Later forms rewrite Thai as overlapping bigrams, which an encoder could not read.
# A longer source keeps its first 400 and last 200 characters, about what an encoder reads. This bounds the memory.
_LONG_TEXT_PATTERN = r"^(.{400}).+(.{200})$"
# Without a dictionary, three letters and their marks stand in for a word of a script that has no spaces.
_UNSPACED_WORD_PATTERN = r"(?:[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]\pM*){3}"
_ZERO_WIDTH_SPACE = "\u200b"  # It ends a word, and normalisation removes it.


@dataclass(frozen=True)
class TextGenerator:
    """Splices a text with a partner text, or mutates its words. The spacing and punctuation after each word are kept.

    `separators` and `word_ids` have one entry per word occurrence in `sources`.
    """

    sources: TextBatch  # Each has at least one word.
    row_offsets: np.ndarray  # [sources + 1]: the index of each source's first word occurrence.
    tokens: pa.LargeStringArray  # The word occurrences, followed by the words that may replace them.
    separators: pa.LargeStringArray  # The characters between a word and the next one, or the end of its text.
    word_ids: np.ndarray  # Indices into `similar_words`, or MISSING for a word without a vector.
    similar_words: np.ndarray  # [source words, count]: indices into `tokens`.
    similar_texts: np.ndarray  # [sources, count]: indices into `sources`.

    @classmethod
    def from_rows(cls, rows: TextBatch, text_vectors: np.ndarray, word_vectors: WordVectors) -> Self:
        """Index `rows`, whose sentence vectors are `text_vectors` [rows, width], and the words of `word_vectors`."""
        texts = pc.replace_substring_regex(rows.texts, _LONG_TEXT_PATTERN, r"\1 \2")
        texts = pc.replace_substring_regex(texts, _UNSPACED_WORD_PATTERN, rf"\0{_ZERO_WIDTH_SPACE}")
        texts = pc.binary_join_element_wise(texts, _to_scalar(" "), _to_scalar(""))  # A splice may follow a last word.
        words = split_words(texts, _UNSPLIT_TEXT_FORM)
        word_counts = np.diff(words.row_offsets)
        sources = rows[word_counts > 0]
        text_ends = np.repeat(words.text_offsets[1:], word_counts)
        separator_ends = np.minimum(np.append(words.starts[1:], len(words.data)), text_ends)
        boundaries = np.column_stack([words.starts, words.ends, separator_ends])
        # Each word gives three pieces: itself, its separator, and any punctuation that begins the next text.
        pieces = build_string_array(words.data, np.append(boundaries, text_ends.max(initial=0)))
        source_word_indices = np.flatnonzero(np.isin(word_vectors.words.words.hashes, words.hashes))
        unit_vectors = word_vectors.vectors / np.maximum(np.linalg.norm(word_vectors.vectors, axis=1)[:, None], 1e-9)
        return cls(
            sources=sources,
            row_offsets=np.unique(words.row_offsets),
            tokens=pa.concat_arrays([pieces[::3], word_vectors.words.texts]),
            separators=pieces[1::3],
            word_ids=HashIndex(word_vectors.words.words.hashes[source_word_indices]).find(words.hashes),
            similar_words=len(words.starts) + _find_nearest(unit_vectors, source_word_indices, SIMILAR_WORD_COUNT),
            similar_texts=_find_nearest(text_vectors[word_counts > 0], np.arange(len(sources)), SIMILAR_TEXT_COUNT),
        )

    @property
    def mean_word_count(self) -> float:
        """Return the mean number of words in a source, which is also about that of a generated text."""
        return len(self.separators) / max(len(self.sources), 1)

    def generate_texts(self, draw_count: int, excluded: TextBatch, rng: np.random.Generator) -> TextBatch:
        """Return the distinct results of `draw_count` draws, except those with the words of a row of `excluded`.

        A text has the side values of the source that it begins with.
        """
        if not len(self.sources):
            return self.sources
        source_indices = rng.integers(len(self.sources), size=draw_count)
        chunk_count = 1 + int(draw_count * self.mean_word_count) // _MAX_WORDS_IN_MEMORY
        chunks = np.array_split(source_indices, chunk_count)
        rows = TextBatch.concatenate([self._generate_variants(chunk, rng) for chunk in chunks])
        rows = rows[rows.has_text & ~np.isin(rows.word_keys, excluded.word_keys)]
        return rows[np.sort(np.unique(rows.keys, return_index=True)[1])]

    def _generate_variants(self, source_indices: np.ndarray, rng: np.random.Generator) -> TextBatch:
        """Return one random variant of each of the sources at `source_indices`."""
        draw_count = len(source_indices)
        partner_indices = np.where(
            rng.random(draw_count) < RANDOM_PARTNER_PROBABILITY,
            rng.integers(len(self.sources), size=draw_count),
            _choose_columns(self.similar_texts, source_indices, rng),
        )
        starts, ends = self.row_offsets[source_indices], self.row_offsets[source_indices + 1]
        partner_starts, partner_ends = self.row_offsets[partner_indices], self.row_offsets[partner_indices + 1]

        # Each draw is a prefix of its source and a suffix of its partner. Unless spliced, the suffix is empty.
        is_spliced = rng.random(draw_count) < SPLICE_PROBABILITY
        prefix_ends = np.where(is_spliced, rng.integers(starts + 1, np.maximum(ends, starts + 2)), ends)
        suffix_starts = rng.integers(np.minimum(partner_starts + 1, partner_ends - 1), partner_ends)
        range_indices, positions = expand_ranges(
            np.column_stack([starts, np.where(is_spliced, suffix_starts, partner_ends)]).ravel(),
            np.column_stack([prefix_ends, partner_ends]).ravel(),
        )
        draw_indices = range_indices // 2

        rates = np.where(is_spliced, 0, np.maximum(MIN_MUTATION_RATE, MIN_MUTATIONS_PER_TEXT / (ends - starts)))
        mutations = rng.choice(len(_MUTATION_PROBABILITIES), len(positions), p=_MUTATION_PROBABILITIES)
        mutations[rng.random(len(positions)) >= rates[draw_indices]] = _UNCHANGED
        token_indices = positions.copy()
        mask = (mutations == _SIMILAR_WORD) & (self.word_ids[positions] != MISSING)
        token_indices[mask] = _choose_columns(self.similar_words, self.word_ids[positions[mask]], rng)
        mask = mutations == _RANDOM_WORD
        token_indices[mask] = rng.integers(len(self.separators), len(self.tokens), size=mask.sum())
        mask = mutations == _PARTNER_WORD
        token_indices[mask] = rng.integers(partner_starts[draw_indices[mask]], partner_ends[draw_indices[mask]])

        is_kept = mutations != _DELETION
        tokens = self.tokens.take(token_indices[is_kept])
        pieces = pc.binary_join_element_wise(tokens, self.separators.take(positions[is_kept]), _to_scalar(""))
        offsets = np.searchsorted(draw_indices[is_kept], np.arange(draw_count + 1))
        texts = pc.binary_join(pa.LargeListArray.from_arrays(offsets, pieces), _to_scalar(""))
        side = tuple(values.take(source_indices) for values in self.sources.side)
        return replace(TextBatch.from_texts(texts, text_form=self.sources.text_form), side=side)


def _find_nearest(vectors: np.ndarray, query_indices: np.ndarray, count: int) -> np.ndarray:
    """Return [queries, at most `count`]: the indices of the unit `vectors` nearest to those at `query_indices`.

    A vector is its own neighbour only if there is no other.
    """
    count = max(1, min(count, len(vectors) - 1))
    neighbours = np.empty((len(query_indices), count), np.int32)
    chunk_size = max(1, _MAX_COSINES_IN_MEMORY // max(len(vectors), 1))
    for start in range(0, len(query_indices), chunk_size):
        indices = query_indices[start : start + chunk_size]
        cosines = vectors[indices] @ vectors.T
        cosines[np.arange(len(indices)), indices] = -np.inf
        neighbours[start : start + chunk_size] = np.argpartition(cosines, -count, axis=1)[:, -count:]
    return neighbours


def _choose_columns(matrix: np.ndarray, row_indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a random entry of each row of `matrix` at `row_indices`."""
    return matrix[row_indices, rng.integers(matrix.shape[1], size=len(row_indices))]


def _to_scalar(text: str) -> pa.LargeStringScalar:
    return pa.scalar(text, pa.large_string())
