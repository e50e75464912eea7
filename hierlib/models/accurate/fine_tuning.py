"""Fine-tune a sentence encoder, so that a text's vector is close to its code's vector and to texts with that code.

Half of the loss is a cosine softmax over the codes. The other half is neighbourhood component analysis against a
memory bank of the texts' latest vectors (Wu et al., 2018), which lets one code have several separate clusters.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hierlib.models.accurate.model import COSINE_SCALE
from hierlib.models.encoder.encoder import Encoder
from hierlib.models.encoder.trainable import TrainableEncoder, choose_dtype_policy
from hierlib.models.examples import TrainingExamples
from hierlib.models.networks.batches import iterate_length_bucketed_batches
from hierlib.models.networks.optimizers import FusedAdam
from hierlib.models.networks.training import MASKED_LOGIT, compute_cross_entropy, create_cosine_decay, run_training_loop
from hierlib.runtime.progress import ProgressCallback
from hierlib.runtime.tensors import Batch, keras, tf

DEFAULT_EPOCHS = 3
BATCH_SIZE = 48
ENCODER_LEARNING_RATE = 2.2e-4  # For an encoder up to _REFERENCE_WIDTH. Above that, inversely proportional to width.
CODE_LEARNING_RATE = 2e-3
FROZEN_LAYER_FRACTION = 1 / 3  # Freezing the lowest layers saves a fifth of the time at the same accuracy.
_REFERENCE_WIDTH = 384
_MAX_MEMORY_BANK_SIZE = 16_000


class FineTuningResult(NamedTuple):
    encoder: Encoder
    code_vectors: np.ndarray  # [leaves, width], unit vectors.


def fine_tune(
    encoder: Encoder, examples: TrainingExamples, epoch_count: int, seed: int, report_progress: ProgressCallback
) -> FineTuningResult:
    """Train a copy of `encoder` and one vector per code on `examples`. The code vectors start at their centroids."""
    rng = np.random.default_rng(seed)
    bank_indices = _sample_memory_bank(examples, rng)
    initial_vectors = encoder.quantise(examples.rows.texts).encode(examples.rows[bank_indices].texts.to_pylist())
    noise = rng.normal(0, 1e-4, (len(examples.taxonomy.leaves), encoder.width))
    code_vectors = keras.Variable(compute_centroids(initial_vectors, examples.leaves[bank_indices], noise))
    frozen_layer_count = int(FROZEN_LAYER_FRACTION * encoder.architecture.layer_count)
    network = TrainableEncoder(encoder, choose_dtype_policy(), frozen_layer_count)
    memory_bank = _MemoryBank(examples, bank_indices, tf.cast(initial_vectors, network.compute_dtype))
    token_ids = encoder.tokenizer.tokenize(examples.rows.texts.to_pylist())
    token_counts = np.array(list(map(len, token_ids)))
    step_count = epoch_count * -(-len(examples) // BATCH_SIZE)

    def compute_loss(batch: Batch) -> tf.Tensor:
        """Return the mean of the code classification and neighbour losses of `batch`, and update `memory_bank`."""
        vectors = network(batch)
        code_logits = tf.matmul(COSINE_SCALE * vectors, tf.math.l2_normalize(code_vectors, 1), transpose_b=True)
        neighbour_loss = memory_bank.compute_loss_and_update(vectors, batch)
        return (compute_cross_entropy(code_logits, batch["target_mask"]) + neighbour_loss) / 2

    def iterate_epoch() -> Iterator[Batch]:
        """Yield one epoch of batches of texts with similar lengths, with the encoder's inputs and the targets."""
        for indices in iterate_length_bucketed_batches(token_counts, BATCH_SIZE, rng):
            target_mask = examples.get_target_mask(indices)
            inputs = network.build_inputs([token_ids[index] for index in indices])
            yield inputs | {"target_mask": target_mask} | memory_bank.build_targets(indices, target_mask)

    encoder_learning_rate = ENCODER_LEARNING_RATE * min(1, _REFERENCE_WIDTH / encoder.architecture.width)
    optimizer_groups = [
        (FusedAdam(create_cosine_decay(encoder_learning_rate, step_count)), network.trainable_weights),
        (FusedAdam(create_cosine_decay(CODE_LEARNING_RATE, step_count)), [code_vectors]),
    ]
    run_training_loop(compute_loss, optimizer_groups, iterate_epoch, epoch_count, step_count, report_progress)
    return FineTuningResult(network.to_encoder(), tf.math.l2_normalize(code_vectors, 1).numpy())


def average_fine_tunings(results: Sequence[FineTuningResult]) -> FineTuningResult:
    """Average the weights of several fine-tunings of one encoder: a uniform model soup (Wortsman et al., 2022)."""
    encoder = results[0].encoder
    mean_weights = {
        name: _compute_mean([result.encoder.weights[name] for result in results])
        for name, values in encoder.weights.items()
        if values is not results[-1].encoder.weights[name]  # Frozen weights are shared, and some are very large.
    }
    code_vector_sums = np.sum([result.code_vectors for result in results], axis=0)
    code_vectors = code_vector_sums / np.linalg.norm(code_vector_sums, axis=1)[:, None]
    return FineTuningResult(replace(encoder, weights=encoder.weights | mean_weights), code_vectors)


def _compute_mean(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Return the float32 mean of `arrays` without stacking them. A token table is large, and may be in bfloat16."""
    total = np.zeros(arrays[0].shape, np.float32)
    for array in arrays:
        total += array
    return np.divide(total, len(arrays), out=total)


def compute_centroids(vectors: np.ndarray, leaves: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return [leaves, width]: the normalised sum of each leaf's row of `prior` and its `vectors` [examples, width].

    `leaves` [examples] gives the leaf of each vector.
    """
    sums = prior.astype(np.float32)
    np.add.at(sums, leaves, vectors)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


class _MemoryBank:
    """The latest sentence vectors of a subset of the examples, which serve as neighbours in the loss."""

    def __init__(self, examples: TrainingExamples, bank_indices: np.ndarray, initial_vectors: tf.Tensor) -> None:
        """Store `initial_vectors` [bank size, width], which belong to the `examples` at `bank_indices`."""
        self._vectors = tf.Variable(initial_vectors, trainable=False)
        self._bank_leaves = examples.leaves[bank_indices]
        self._example_keys = examples.rows.keys
        self._bank_keys = self._example_keys[bank_indices]
        self._slot_by_example = np.full(len(examples), -1)
        self._slot_by_example[bank_indices] = np.arange(len(bank_indices))

    def build_targets(self, indices: np.ndarray, target_mask: np.ndarray) -> Batch:
        """Return the loss inputs for the examples at `indices`, whose targets are `target_mask` [rows, leaves].

        A positive is a bank entry with a target leaf and a different text. A slot is an index in the bank, or -1.
        """
        is_same_text = self._example_keys[indices, None] == self._bank_keys
        is_positive = target_mask.take(self._bank_leaves, axis=1) & ~is_same_text
        return {
            "is_same_text": is_same_text,
            "is_positive": is_positive,
            "has_positive": is_positive.any(axis=1),
            "slots": self._slot_by_example[indices],
        }

    def compute_loss_and_update(self, vectors: tf.Tensor, batch: Batch) -> tf.Tensor:
        """Return the neighbourhood component analysis loss [rows] of `vectors`, and store them in their slots."""
        vectors = tf.cast(vectors, self._vectors.dtype)
        logits = COSINE_SCALE * tf.cast(tf.matmul(vectors, self._vectors, transpose_b=True), tf.float32)
        has_slot = batch["slots"] >= 0
        self._vectors.scatter_update(tf.IndexedSlices(tf.stop_gradient(vectors)[has_slot], batch["slots"][has_slot]))
        losses = compute_cross_entropy(tf.where(batch["is_same_text"], MASKED_LOGIT, logits), batch["is_positive"])
        return tf.where(batch["has_positive"], losses, 0)


def _sample_memory_bank(examples: TrainingExamples, rng: np.random.Generator) -> np.ndarray:
    """Return the indices of a class-balanced sample of the `examples` that are labelled with a leaf."""
    leaf_labelled_indices = np.flatnonzero(examples.taxonomy.is_leaf[examples.nodes])
    return leaf_labelled_indices[examples[leaf_labelled_indices].sample_balanced(_MAX_MEMORY_BANK_SIZE, rng)]
