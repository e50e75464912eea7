"""Implement the transformer of `transformer.py` as a Keras model, for fine-tuning."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hierlib.models.encoder.encoder import Encoder
from hierlib.runtime.kernels import has_cpu_feature
from hierlib.runtime.tensors import Batch, keras, tf

# These are applied in NumPy and never trained. Updating the token table would cost more than all other weights.
_INPUT_WEIGHT_NAMES = ("tokens", "positions", "attention_bias")
_MASKED_VALUE = -1e9


def choose_dtype_policy() -> str:
    """Choose bfloat16 on a CPU with bfloat16 instructions. On other CPUs it is far slower than float32."""
    is_on_cpu = not tf.config.list_physical_devices("GPU")
    return "mixed_bfloat16" if is_on_cpu and has_cpu_feature("avx512bf16") else "float32"


class TrainableEncoder(keras.Model):
    """A sentence encoder with trainable weights.

    With the dtype policy `mixed_bfloat16`, only the products of the dense layers use bfloat16. There is no dropout,
    which costs time and does not improve accuracy in so few epochs.
    """

    def __init__(self, encoder: Encoder, dtype: str = "float32", frozen_layer_count: int = 0) -> None:
        """Copy the weights of `encoder`, and freeze its lowest `frozen_layer_count` layers."""
        super().__init__(dtype=dtype, autocast=False)
        self.encoder = encoder
        self.architecture = encoder.architecture
        layer_prefixes = [f"{layer}." for layer in range(frozen_layer_count)]
        frozen_prefixes = ("embedding_norm", *layer_prefixes) if frozen_layer_count else ()
        self.variable_by_name = {
            name: self.add_weight(
                values.shape,
                keras.initializers.Constant(values),
                trainable=not name.startswith(frozen_prefixes),
                autocast=False,
            )
            for name, values in encoder.weights.items()
            if name not in _INPUT_WEIGHT_NAMES
        }
        self.built = True

    def build_inputs(self, sequences: Sequence[np.ndarray]) -> Batch:
        """Pad `sequences` of token ids to equal length, and return the inputs of `call`.

        They are `embeddings` [texts, tokens, width], `token_mask` [texts, tokens], which is false for padding, and
        `attention_bias`, which broadcasts to [texts, heads, tokens, tokens].
        """
        lengths = np.array(list(map(len, sequences)))
        token_mask = np.arange(lengths.max()) < lengths[:, None]
        token_ids = np.zeros(token_mask.shape, np.int32)
        token_ids[token_mask] = np.concatenate(sequences)
        embeddings, *position_biases = self.encoder.transformer.build_inputs(token_ids)
        padding_bias = np.where(token_mask, np.float32(0), np.float32(_MASKED_VALUE))[:, None, None, :]
        attention_bias = sum(position_biases, padding_bias)
        return {"embeddings": embeddings, "token_mask": token_mask, "attention_bias": attention_bias}

    def call(self, batch: Batch) -> tf.Tensor:
        """Return unit vectors [texts, output width] for a `batch` from `build_inputs`."""
        # The tokens of all texts form one matrix, which TensorFlow multiplies faster than a batch of matrices.
        hidden = tf.reshape(batch["embeddings"], [-1, self.architecture.width])
        hidden = self._apply_layer_norm("embedding_norm", hidden)
        for layer in range(self.architecture.layer_count):
            hidden = self._apply_transformer_layer(layer, hidden, batch)
        hidden = tf.reshape(hidden, [tf.shape(batch["embeddings"])[0], -1, self.architecture.width])
        vectors = self._pool_tokens(hidden, batch["token_mask"][..., None])
        for layer, activation in enumerate(self.architecture.pooled_activations):
            vectors = keras.activations.get(activation)(self._apply_dense(f"pooled.{layer}", vectors))
        return tf.math.l2_normalize(vectors, 1)

    def to_encoder(self) -> Encoder:
        """Return the original encoder with the trained weights. Frozen weights are shared, not copied."""
        trained = {name: variable.numpy() for name, variable in self.variable_by_name.items() if variable.trainable}
        return replace(self.encoder, weights=self.encoder.weights | trained)

    def _apply_transformer_layer(self, layer: int, hidden: tf.Tensor, batch: Batch) -> tf.Tensor:
        """Apply self-attention and the feedforward block of `layer` to `hidden` [texts * tokens, width]."""
        context = self._apply_attention(self._apply_dense(f"{layer}.query_key_value", hidden), batch)
        if self.architecture.needs_only_first_token(layer):
            sequence_length = tf.shape(batch["embeddings"])[1]
            hidden = hidden[::sequence_length]
            context = context[::sequence_length]
        attention_output = self._apply_dense(f"{layer}.attended", context)
        hidden = self._apply_layer_norm(f"{layer}.attention_norm", hidden + attention_output)
        intermediate = tf.nn.gelu(self._apply_dense(f"{layer}.expand", hidden))
        feedforward_output = self._apply_dense(f"{layer}.contract", intermediate)
        return self._apply_layer_norm(f"{layer}.feedforward_norm", hidden + feedforward_output)

    def _apply_attention(self, query_key_value: tf.Tensor, batch: Batch) -> tf.Tensor:
        """Apply multi-head scaled dot-product attention to `query_key_value` [texts * tokens, 3 * width]."""
        head_width = self.architecture.head_width
        shape = [-1, tf.shape(batch["token_mask"])[1], 3, self.architecture.head_count, head_width]
        query, key, value = tf.unstack(tf.transpose(tf.reshape(query_key_value, shape), [2, 0, 3, 1, 4]), 3)
        scores = tf.matmul(query, key, transpose_b=True) * head_width**-0.5 + batch["attention_bias"]
        context = tf.nn.softmax(scores) @ value
        return tf.reshape(tf.transpose(context, [0, 2, 1, 3]), [-1, self.architecture.width])

    def _pool_tokens(self, hidden: tf.Tensor, token_mask: tf.Tensor) -> tf.Tensor:
        """Reduce `hidden` [texts, tokens, width] to [texts, width], over the tokens in `token_mask`."""
        if self.architecture.pooling == "first":
            return hidden[:, 0]
        if self.architecture.pooling == "max":
            return tf.reduce_max(tf.where(token_mask, hidden, _MASKED_VALUE), 1)
        token_weights = tf.cast(token_mask, tf.float32)
        return tf.reduce_sum(hidden * token_weights, 1) / tf.reduce_sum(token_weights, 1)

    def _apply_dense(self, name: str, inputs: tf.Tensor) -> tf.Tensor:
        """Apply the dense layer `name` to `inputs`, multiplying in `compute_dtype` and returning float32."""
        kernel = self.variable_by_name[f"{name}.kernel"]
        product = tf.cast(inputs, self.compute_dtype) @ tf.cast(kernel, self.compute_dtype)
        return tf.nn.bias_add(tf.cast(product, tf.float32), self.variable_by_name[f"{name}.bias"])

    def _apply_layer_norm(self, name: str, inputs: tf.Tensor) -> tf.Tensor:
        centred = inputs - tf.reduce_mean(inputs, 1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), 1, keepdims=True)
        standardised = centred * tf.math.rsqrt(variance + self.architecture.norm_epsilon)
        scaled = standardised * self.variable_by_name[f"{name}.scale"]
        return tf.nn.bias_add(scaled, self.variable_by_name[f"{name}.bias"])
