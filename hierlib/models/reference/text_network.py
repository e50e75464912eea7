"""The network that `flat`, `stacked`, `multi-output` and `hier-loss` share. It maps tokens and n-grams to a vector."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hierlib.data.text_batch import TextBatch
from hierlib.models.networks.bag import NgramBag
from hierlib.models.vocabulary import Vocabulary
from hierlib.runtime.tensors import Batch, keras, tf
from hierlib.text.hashing import MISSING

PADDING = -2  # This token id differs from MISSING, which is the id of an out-of-vocabulary word.
TOKEN_DROPOUT_RATE = 0.4
DROPOUT_RATE = 0.3


@dataclass(frozen=True)
class NetworkSizes:
    ngram_width: int
    max_tokens: int
    token_width: int
    attention_head_count: int
    hidden_width: int

    def to_dict(self) -> dict[str, int]:
        """Return the sizes under the keys that they have in network.json."""
        return {
            "width": self.ngram_width,
            "tokens": self.max_tokens,
            "embedding": self.token_width,
            "heads": self.attention_head_count,
            "hidden": self.hidden_width,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, int]) -> Self:
        return cls(stored["width"], stored["tokens"], stored["embedding"], stored["heads"], stored["hidden"])


class TextNetwork(keras.layers.Layer):
    """Concatenates a bag-of-n-grams embedding and a max-pooled transformer block, and applies a dense layer."""

    def __init__(self, vocabulary: Vocabulary, sizes: NetworkSizes, **options: Any) -> None:
        from keras_hub.layers import PositionEmbedding, TransformerEncoder

        super().__init__(**options)
        self.ngram_embedding = NgramBag(len(vocabulary), sizes.ngram_width)
        self.token_embedding = NgramBag(max(1, vocabulary.word_count), sizes.token_width)
        self.position_embedding = PositionEmbedding(sizes.max_tokens)
        self.transformer = TransformerEncoder(2 * sizes.token_width, sizes.attention_head_count, normalize_first=True)
        self.hidden_layer = keras.layers.Dense(sizes.hidden_width, "relu")
        self.dropout = keras.layers.Dropout(DROPOUT_RATE)
        self.built = True

    def get_layers_by_stored_name(self) -> dict[str, keras.layers.Layer]:
        """Return the sublayers under the names of their groups in network.weights.h5."""
        return {
            "multi_hot": self.ngram_embedding,
            "token_table": self.token_embedding,
            "positions": self.position_embedding,
            "block": self.transformer,
            "join": self.hidden_layer,
            "dropout": self.dropout,
        }

    def call(self, batch: Batch, extra_features: tf.Tensor | None = None, training: bool = False) -> tf.Tensor:
        """Map `batch` to [rows, hidden_width]. `extra_features` [rows, any] is a further input of the dense layer."""
        features = [
            self.ngram_embedding(batch["ids"], batch["rows"], batch["scale"]),
            self._encode_tokens(batch["tokens"]),
        ]
        if extra_features is not None:
            features.append(extra_features)
        return self.dropout(self.hidden_layer(tf.concat(features, 1)), training=training)

    def _encode_tokens(self, tokens: tf.Tensor) -> tf.Tensor:
        """Embed `tokens` [rows, length], apply the transformer block, and max-pool to [rows, token_width]."""
        flat_tokens = tf.reshape(tokens, [-1])
        is_token = tokens != PADDING
        known_indices = tf.cast(tf.where(flat_tokens >= 0)[:, 0], tf.int32)
        # Each token is a bag of its own, so an unknown word or padding is an empty bag and embeds as zeros.
        scale = tf.ones_like(flat_tokens, tf.float32)
        vectors = self.token_embedding(tf.gather(flat_tokens, known_indices), known_indices, scale)
        vectors = tf.reshape(vectors, [tf.shape(tokens)[0], tf.shape(tokens)[1], vectors.shape[1]])
        vectors = self.transformer(vectors + self.position_embedding(vectors), padding_mask=is_token)
        return tf.reduce_max(tf.where(is_token[..., None], vectors, -1e9), axis=1)


def build_token_matrix(
    vocabulary: Vocabulary, rows: TextBatch, max_tokens: int, dropout_rng: np.random.Generator | None = None
) -> np.ndarray:
    """Return int32 [rows, length]: the `vocabulary` ids of each row's first `max_tokens` words, padded with PADDING.

    In training, `dropout_rng` replaces random words with MISSING.
    """
    row_offsets = rows.words.row_offsets
    word_ids = vocabulary.find_word_ids(rows.words)
    if dropout_rng:
        word_ids = np.where(dropout_rng.random(len(word_ids)) < TOKEN_DROPOUT_RATE, MISSING, word_ids)
    word_counts = np.diff(row_offsets)
    positions = np.arange(min(max_tokens, word_counts.max(initial=1)))
    is_token = positions < word_counts[:, None]
    tokens = np.full(is_token.shape, PADDING, np.int32)
    tokens[:, 0] = MISSING  # A text with no words still needs one token to pool.
    tokens[is_token] = word_ids[(row_offsets[:-1, None] + positions)[is_token]]
    return tokens
