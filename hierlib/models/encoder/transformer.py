"""Build the OpenVINO graph of a BERT-style transformer (Devlin et al., 2019) from plain arrays.

The weights have these names in every model family. They are also the file names in a saved model, so they are fixed.

    tokens, positions      the embedding tables
    attention_bias         [heads, tokens, tokens], added to every layer's attention scores; only in MPNet
    embedding_norm         layer normalisation, with `.scale` and `.bias`
    N.attention_norm       the layer normalisation after attention in layer N
    N.feedforward_norm     the layer normalisation after the feedforward block
    N.query_key_value      the input projection of attention: a dense layer, with `.kernel` [in, out] and `.bias`
    N.attended             the output projection of attention
    N.expand, N.contract   the two dense layers of the feedforward block
    pooled.N               a dense layer after pooling
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from hierlib.models.encoder.layouts import MatrixLayout, choose_int8_layout
from hierlib.runtime.inference import compile_graph, ops, ov

Weights = dict[str, np.ndarray]
Pooling = Literal["mean", "first", "max"]
Activation = Literal["linear", "tanh"]

_DENSE_LAYER_SUFFIXES = ("query_key_value", "attended", "expand", "contract")  # In order of execution.
_LARGE_VOCABULARY_SIZE = 100_000


@dataclass(frozen=True)
class Architecture:
    layer_count: int
    head_count: int
    width: int
    norm_epsilon: float
    pooling: Pooling
    pooled_activations: Sequence[Activation] = ()  # One for each dense layer after pooling.

    @property
    def head_width(self) -> int:
        """Return the number of channels of one attention head."""
        return self.width // self.head_count

    @property
    def dense_layer_names(self) -> list[str]:
        """Return the names, of the form "LAYER_INDEX.SUFFIX", of the dense layers of all transformer layers."""
        return [f"{layer}.{suffix}" for layer in range(self.layer_count) for suffix in _DENSE_LAYER_SUFFIXES]

    def needs_only_first_token(self, layer: int) -> bool:
        """Return True if only the first token is used after the attention of `layer`, so the rest can be dropped."""
        return self.pooling == "first" and layer == self.layer_count - 1

    def to_dict(self) -> dict[str, Any]:
        return {
            "layers": self.layer_count,
            "heads": self.head_count,
            "width": self.width,
            "norm_epsilon": self.norm_epsilon,
            "pooling": self.pooling,
            "pooled_activations": list(self.pooled_activations),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            layer_count=stored["layers"],
            head_count=stored["heads"],
            width=stored["width"],
            norm_epsilon=stored["norm_epsilon"],
            pooling=stored["pooling"],
            pooled_activations=stored["pooled_activations"],
        )


def is_multilingual(weights: Weights) -> bool:
    """Return whether the token table of `weights` is larger than one language needs."""
    return len(weights["tokens"]) > _LARGE_VOCABULARY_SIZE


class Transformer:
    """The graph from token embeddings to token vectors, with the NumPy steps before and after it.

    Dense layers with int8 kernels run in integer arithmetic.
    """

    def __init__(self, architecture: Architecture, weights: Weights) -> None:
        self.architecture = architecture
        self.weights = weights
        self._embeddings = ops.parameter([-1, -1, architecture.width], np.float32)
        self._attention_bias = ops.parameter([1, architecture.head_count, -1, -1], np.float32)
        self._dense_inputs: list[ov.Node] = []
        is_quantised = any(weights[f"{name}.kernel"].dtype == np.int8 for name in architecture.dense_layer_names)
        self._layout = choose_int8_layout() if is_quantised else MatrixLayout()
        # The tokens of all texts share one axis, because per-channel input ranges require it.
        hidden = self._apply_layer_norm("embedding_norm", self._flatten_texts(self._embeddings))
        for layer in range(architecture.layer_count):
            hidden = self._apply_transformer_layer(layer, hidden)
        self._output = self._split_texts(hidden, [-1, architecture.width])

    def compile(self, return_dense_inputs: bool = False) -> ov.CompiledModel:
        """Compile a graph that outputs the last layer's token vectors [texts, tokens, width].

        With `return_dense_inputs`, it outputs the input of each dense layer instead, to calibrate quantisation.
        """
        inputs = [self._embeddings, *([self._attention_bias] if "attention_bias" in self.weights else [])]
        outputs = self._dense_inputs if return_dense_inputs else [self._output]
        # A multilingual tokenizer takes 300 MB, which leaves less of a worker's gigabyte for cached kernels.
        kernel_cache_capacity = 64 if is_multilingual(self.weights) else 320
        return compile_graph(inputs, outputs, kernel_cache_capacity)

    def build_inputs(self, token_ids: np.ndarray) -> list[np.ndarray]:
        """Return the graph's inputs for `token_ids` [texts, tokens]: the embeddings, and the attention bias if any.

        The token table stays outside the graph, so that a worker reads only the rows that it needs.
        """
        length = token_ids.shape[1]
        embeddings = self.weights["tokens"][token_ids].astype(np.float32, copy=False)
        if "tokens.scale" in self.weights:
            embeddings *= self.weights["tokens.scale"][token_ids, None]
        embeddings += self.weights["positions"][:length]
        if "attention_bias" not in self.weights:
            return [embeddings]
        return [embeddings, np.ascontiguousarray(self.weights["attention_bias"][None, :, :length, :length])]

    def pool_tokens(self, hidden: np.ndarray) -> np.ndarray:
        """Reduce the graph's output `hidden` [texts, tokens, width] to unit vectors [texts, output width].

        With first-token pooling, `hidden` has one token. BLAS is avoided because its rounding depends on the batch.
        """
        vectors = hidden.max(axis=1) if self.architecture.pooling == "max" else hidden.mean(axis=1)
        for layer, activation in enumerate(self.architecture.pooled_activations):
            vectors = np.einsum("ri,io->ro", vectors, self.weights[f"pooled.{layer}.kernel"])
            vectors += self.weights[f"pooled.{layer}.bias"]
            vectors = np.tanh(vectors) if activation == "tanh" else vectors
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-12))

    def _apply_transformer_layer(self, layer: int, hidden: ov.Node) -> ov.Node:
        """Apply self-attention and the feedforward block of `layer` to the flattened tokens `hidden`."""
        context = self._apply_attention(self._apply_split_dense(f"{layer}.query_key_value", hidden, 3))
        if self.architecture.needs_only_first_token(layer):
            hidden = self._select_first_tokens(hidden)
            context = self._select_first_tokens(context)
        attention_output = self._apply_dense(f"{layer}.attended", context)
        hidden = self._apply_layer_norm(f"{layer}.attention_norm", hidden + attention_output)
        intermediate = ops.gelu(self._apply_dense(f"{layer}.expand", hidden), "erf")
        feedforward_output = self._apply_dense(f"{layer}.contract", intermediate)
        return self._apply_layer_norm(f"{layer}.feedforward_norm", hidden + feedforward_output)

    def _apply_attention(self, query_key_value: list[ov.Node]) -> ov.Node:
        """Apply multi-head scaled dot-product attention to the flattened queries, keys and values."""
        text_shape = [-1, self.architecture.head_count, self.architecture.head_width]
        query, key, value = (
            ops.transpose(self._split_texts(projection, text_shape), [0, 2, 1, 3]) for projection in query_key_value
        )
        scores = ops.matmul(query, key, False, True) * np.array(self.architecture.head_width**-0.5, np.float32)
        if "attention_bias" in self.weights:
            scores += self._attention_bias
        context = ops.matmul(ops.softmax(scores, 3), value, False, False)
        return self._flatten_texts(ops.transpose(context, [0, 2, 1, 3]))

    def _flatten_texts(self, texts: ov.Node) -> ov.Node:
        """Merge the text and token axes of `texts`, and convert the result to the graph's layout."""
        return self._layout.from_matrix(ops.reshape(texts, [-1, self.architecture.width], special_zero=False))

    def _split_texts(self, tokens: ov.Node, text_shape: list[int]) -> ov.Node:
        """Reshape flattened `tokens` to [texts, *text_shape]."""
        text_count = ops.gather(ops.shape_of(self._embeddings), [0], 0)
        shape = ops.concat([text_count, ops.constant(text_shape, np.int64)], 0)
        return ops.reshape(self._layout.to_matrix(tokens), shape, special_zero=False)

    def _select_first_tokens(self, tokens: ov.Node) -> ov.Node:
        """Keep only each text's first token of the flattened `tokens`."""
        texts = self._split_texts(tokens, [-1, self.architecture.width])
        return self._flatten_texts(ops.gather(texts, 0, 1))

    def _apply_dense(self, name: str, inputs: ov.Node) -> ov.Node:
        """Add the dense layer `name` on `inputs` to the graph, and return its output as one unsplit node."""
        return self._apply_split_dense(name, inputs, 1)[0]

    def _apply_split_dense(self, name: str, inputs: ov.Node, split_count: int) -> list[ov.Node]:
        """Apply the dense layer `name`, and return its output channels in `split_count` equal groups.

        One product per group is faster than splitting a single product.
        """
        self._dense_inputs.append(inputs)
        kernel = self.weights[f"{name}.kernel"]
        bias = self.weights[f"{name}.bias"]
        channel_groups = np.split(np.arange(len(bias)), split_count)
        if kernel.dtype != np.int8:
            return [
                ops.matmul(inputs, kernel.take(channels, axis=1), False, False) + bias[channels]
                for channels in channel_groups
            ]
        scales = self.weights[f"{name}.scale"]
        quantised_inputs = self._layout.quantise_inputs(inputs, self.weights[f"{name}.range"])
        return [
            self._layout.apply_int8_kernel(quantised_inputs, kernel[:, channels], scales[channels])
            + self._layout.expand_channel_vector(bias[channels])
            for channels in channel_groups
        ]

    def _apply_layer_norm(self, name: str, inputs: ov.Node) -> ov.Node:
        """Add the layer normalisation `name` over the channel axis of `inputs` to the graph, and return its output."""
        scale = self._layout.expand_channel_vector(self.weights[f"{name}.scale"])
        bias = self._layout.expand_channel_vector(self.weights[f"{name}.bias"])
        return ops.mvn(inputs, [1], True, self.architecture.norm_epsilon, "inside_sqrt") * scale + bias
