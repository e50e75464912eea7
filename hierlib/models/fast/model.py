"""Run the `fast` model: a weighted sum of n-gram embeddings and a head, without TensorFlow."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from hierlib.data.text_batch import TextBatch
from hierlib.files.model_files import load_arrays, save_arrays
from hierlib.models.base import Cost, Model
from hierlib.models.vocabulary import Vocabulary
from hierlib.runtime.kernels import jit_kernel

_RESIDUAL_ARRAY_NAMES = ("residual_input", "residual_output")  # The stored names of the fields of `ResidualLayer`.


class ResidualLayer(NamedTuple):
    """A hidden layer with ReLU, whose output is added to its input. Inputs end with a constant 1, for the biases."""

    input_kernel: np.ndarray  # [width + 1, hidden width]. The last row is the bias.
    output_kernel: np.ndarray  # [hidden width, width]

    def apply_in_place(self, sums: np.ndarray) -> None:
        """Add the layer's output to `sums` [rows, width + 1]."""
        _add_relu_product(sums @ self.input_kernel, self.output_kernel, sums)


@dataclass(frozen=True)
class FastModel(Model):
    """An embedding bag with a linear head, and in the model `distilled` a residual layer between them.

    An in-vocabulary word's embedding and weight include those of its character n-grams, so only out-of-vocabulary
    words are split into character n-grams.
    """

    model_type = "fast"
    cost = Cost.LOW

    vocabulary: Vocabulary
    vectors: np.ndarray  # int8 [n-grams, width]. Summing is memory-bound, so int8 is three times as fast as float32.
    vector_scales: np.ndarray  # [n-grams]: the dequantisation scale of each vector.
    head: np.ndarray  # [width + 1, leaves]. The last row is the bias.
    residual_layer: ResidualLayer | None = None

    def predict_logits(self, rows: TextBatch) -> np.ndarray:
        """Return logits [rows, leaves]: the head applied to the sum of each row's n-gram embeddings."""
        bags = self.vocabulary.extract_bags(rows, has_merged_words=True)
        sums = sum_embeddings(bags.ids, bags.row_indices, self.vectors, self.vector_scales, bags.row_scales)
        if self.residual_layer:
            self.residual_layer.apply_in_place(sums)
        return sums @ self.head

    def save(self, directory: Path) -> None:
        """Write the vocabulary and weights to `directory`. The embeddings' quantization scales are named `steps`."""
        weights = {"vectors": self.vectors, "steps": self.vector_scales, "head": self.head}
        if self.residual_layer:
            weights |= dict(zip(_RESIDUAL_ARRAY_NAMES, self.residual_layer, strict=True))
        save_arrays(directory, self.vocabulary.to_arrays() | weights)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Load the arrays that `save` wrote to `directory`, where `steps` has the embeddings' quantization scales."""
        arrays = load_arrays(directory)
        has_residual_layer = any(name in arrays for name in _RESIDUAL_ARRAY_NAMES)
        residual_layer = (
            ResidualLayer(*(arrays[name] for name in _RESIDUAL_ARRAY_NAMES)) if has_residual_layer else None
        )
        return cls(Vocabulary.from_arrays(arrays), arrays["vectors"], arrays["steps"], arrays["head"], residual_layer)


@jit_kernel
def sum_embeddings(
    ids: np.ndarray, row_indices: np.ndarray, vectors: np.ndarray, vector_scales: np.ndarray, row_scales: np.ndarray
) -> np.ndarray:
    """Return [rows, width + 1]: each row's scaled sum of embeddings, and a constant 1 that multiplies the head's bias.

    `ids` and `row_indices` have one entry per n-gram occurrence. Each occurrence adds its row of `vectors`
    [n-grams, width], multiplied by its entries in `vector_scales` [n-grams] and `row_scales` [rows].
    """
    sums = np.zeros((len(row_scales), vectors.shape[1] + 1), np.float32)
    sums[:, -1] = 1
    for i in range(len(ids)):
        row = np.uint32(row_indices[i])
        ngram_id = np.uint32(ids[i])
        scale = vector_scales[ngram_id] * row_scales[row]
        for j in range(vectors.shape[1]):
            sums[row, j] += scale * np.float32(vectors[ngram_id, j])
    return sums


@jit_kernel
def _add_relu_product(hidden: np.ndarray, kernel: np.ndarray, sums: np.ndarray) -> None:
    """Add `relu(hidden) @ kernel` to the first columns of `sums`, for `hidden` [rows, units] and `kernel` [units, any].

    About a fifth of the units are positive, so skipping the others is several times as fast as a dense product. Four
    units are added in each pass over a row of `sums`, and the last pass is padded with zeros.
    """
    units = np.zeros(hidden.shape[1] + 4, np.uint32)
    values = np.zeros(len(units), np.float32)
    for row in range(len(hidden)):
        count = np.uint32(0)
        for unit in range(hidden.shape[1]):
            units[count] = unit
            values[count] = hidden[row, unit]
            count = np.uint32(count + (hidden[row, unit] > 0))
        values[count : count + 4] = 0
        for i in range(0, count, 4):
            unit_0, unit_1, unit_2, unit_3 = units[i], units[i + 1], units[i + 2], units[i + 3]
            value_0, value_1, value_2, value_3 = values[i], values[i + 1], values[i + 2], values[i + 3]
            for j in range(kernel.shape[1]):
                sums[row, j] += (
                    value_0 * kernel[unit_0, j]
                    + value_1 * kernel[unit_1, j]
                    + value_2 * kernel[unit_2, j]
                    + value_3 * kernel[unit_3, j]
                )
