"""Convert a trained `FastNetwork` to a `FastModel`, which is quantised and runs without TensorFlow."""

from dataclasses import replace

import numpy as np

from hierlib.data.text_batch import TextBatch
from hierlib.models.fast.model import FastModel, sum_embeddings
from hierlib.models.fast.network import FastNetwork
from hierlib.models.vocabulary import Vocabulary
from hierlib.text.ngrams import BIGRAM, Ngrams, extract_ngrams, get_ngram_types

_MAX_INT8 = 127
_MIN_SCALE = np.float32(1e-20)


def export_model(network: FastNetwork, vocabulary: Vocabulary, words: TextBatch) -> FastModel:
    """Build the inference model. `words` has one row for each word of `vocabulary`.

    To save memory, the embedding table of `network` is overwritten, so the network is unusable afterwards.
    """
    vectors = network.merge_word_vectors()
    merged_vocabulary = _merge_char_ngrams_into_words(vectors, vocabulary, words)
    quantised_vectors, vector_scales = _quantise_vectors(vectors)
    return FastModel(
        merged_vocabulary, quantised_vectors, vector_scales, network.head.to_matrix(), network.head.to_residual_layer()
    )


def _merge_char_ngrams_into_words(vectors: np.ndarray, vocabulary: Vocabulary, words: TextBatch) -> Vocabulary:
    """Add the embeddings of each word's character n-grams to its row of `vectors` [n-grams, width], in place.

    Return a copy of `vocabulary` whose squared weights are merged in the same way.
    """
    ngrams = extract_ngrams(words.words)
    is_within_word = get_ngram_types(ngrams.hashes) != BIGRAM
    bags = vocabulary.build_bags(Ngrams(ngrams.row_indices[is_within_word], ngrams.hashes[is_within_word]), len(words))
    squared_weights = vocabulary.squared_weights.copy()
    sums = sum_embeddings(
        bags.ids, bags.row_indices, vectors, np.ones_like(squared_weights), np.ones_like(bags.squared_norms)
    )
    word_ids = vocabulary.find_word_ids(words.words)
    vectors[word_ids] = sums[:, :-1]
    squared_weights[word_ids] = bags.squared_norms
    return replace(vocabulary, squared_weights=squared_weights)


def _quantise_vectors(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `vectors` as int8, and each row's scale. `vectors` is overwritten to avoid a float32 copy."""
    max_magnitudes = np.maximum(vectors.max(axis=1), -vectors.min(axis=1))
    scales = np.maximum(max_magnitudes / _MAX_INT8, _MIN_SCALE)
    np.divide(vectors, scales[:, None], out=vectors)
    np.rint(vectors, out=vectors)
    return vectors.astype(np.int8), scales
