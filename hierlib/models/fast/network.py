"""Define and train the network of the `fast` model: an n-gram embedding table in Numba, and a Keras head."""

from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

import numpy as np

from hierlib.models.examples import TrainingExamples
from hierlib.models.fast.initialisation import initialise_code_vectors
from hierlib.models.fast.model import ResidualLayer, sum_embeddings
from hierlib.models.fast.sampling import CandidateSampler
from hierlib.models.networks.batches import BATCH_SIZE, NGRAM_DROPOUT, BagBatches, BagInputs
from hierlib.models.networks.ngram_table import NgramTable
from hierlib.models.networks.optimizers import FusedAdam, RowwiseAdagrad
from hierlib.models.networks.training import choose_epoch_count, compute_cross_entropy_gradient, create_linear_decay
from hierlib.models.vocabulary import Vocabulary
from hierlib.runtime.progress import ProgressCallback
from hierlib.runtime.tensors import Batch, compile_function, keras, tf
from hierlib.settings.training import ModelSettings

PROJECTION_LEARNING_RATE = 0.02
RESIDUAL_LEARNING_RATE = 0.01
MIN_ROWS_SEEN = 150_000  # In all epochs together.
MAX_ROWS_SEEN = 3_000_000


class Hyperparameters(NamedTuple):
    """The network's settings that no flag changes. The defaults suit hard labels."""

    default_epochs: int = 10
    ngram_learning_rate: float = 0.1
    head_learning_rate: float = 0.004
    use_idf: bool = True
    batch_size: int = BATCH_SIZE
    dropout: float = NGRAM_DROPOUT
    margin: float = 4  # The target logit must exceed the others by this much, as in a support vector machine.
    # Training adds this times a code's log frequency to its logit, to favour rare codes (Menon et al., 2021).
    logit_adjustment: float = 0.2
    residual_width: int = 0  # The units of the residual hidden layer, or 0 for a linear model.


DEFAULT_HYPERPARAMETERS = Hyperparameters()


class Head(keras.Model):
    """The layers from a batch's `ngram_sums` to the logits of its candidate `leaves`.

    Given `word_vector_width`, it also adds a learned projection of `word_sums`, the sums of an encoder's word vectors.
    Given `residual_kernel` [width, hidden width], that initialises a residual layer before the output layer.
    """

    def __init__(
        self, code_vectors: np.ndarray, word_vector_width: int | None, residual_kernel: np.ndarray | None
    ) -> None:
        super().__init__()
        leaf_count, width = code_vectors.shape
        self.code_vectors = self.add_weight((leaf_count, width), "zeros", name="code_vectors")
        self.code_vectors.assign(code_vectors)
        self.bias = self.add_weight((leaf_count, 1), "zeros", name="bias")
        self.projection = (
            self.add_weight((word_vector_width, width), "zeros", name="projection") if word_vector_width else None
        )
        self.residual_weights = []  # The input kernel, its bias and the output kernel.
        if residual_kernel is not None:
            shapes = residual_kernel.shape, residual_kernel.shape[1:], residual_kernel.T.shape
            self.residual_weights = [self.add_weight(shape, "zeros") for shape in shapes]
            self.residual_weights[0].assign(residual_kernel)
        self.built = True

    def call(self, batch: Batch) -> tf.Tensor:
        """Return the logits [rows, candidates] of the candidate leaves `batch["leaves"]`, from the embedding sums."""
        hidden = batch["ngram_sums"]
        if self.projection is not None:
            hidden += batch["word_sums"] @ self.projection
        if self.residual_weights:
            input_kernel, input_bias, output_kernel = self.residual_weights
            hidden += tf.nn.relu(tf.nn.bias_add(hidden @ input_kernel, input_bias)) @ output_kernel
        code_vectors = tf.gather(self.code_vectors.value, batch["leaves"])
        bias = tf.gather(self.bias.value, batch["leaves"])
        return tf.matmul(hidden, code_vectors, transpose_b=True) + tf.transpose(bias)

    def to_matrix(self) -> np.ndarray:
        """Return [width + 1, leaves] in C order: the code vectors as columns, with the bias as the last row."""
        return np.vstack([np.ascontiguousarray(self.code_vectors.numpy().T), self.bias.numpy()[:, 0]])

    def to_residual_layer(self) -> ResidualLayer | None:
        if not self.residual_weights:
            return None
        input_kernel, input_bias, output_kernel = (variable.numpy() for variable in self.residual_weights)
        return ResidualLayer(np.vstack([input_kernel, input_bias]), output_kernel)


class FastNetwork:
    """The n-gram embedding table and the head.

    The table is kept outside the Keras model, whose reference cycles would keep every fold's table in memory.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        code_vectors: np.ndarray,
        word_vectors: np.ndarray | None,
        residual_kernel: np.ndarray | None,
    ) -> None:
        """Start from the initial weights that `Head` takes, and frozen `word_vectors` [vocabulary words, any]."""
        self.table = NgramTable(vocabulary.weights, code_vectors.shape[1])
        self.head = Head(code_vectors, None if word_vectors is None else word_vectors.shape[1], residual_kernel)
        self.word_vectors = None
        if word_vectors is not None:
            self.word_vectors = word_vectors * vocabulary.weights[: len(word_vectors), None]
        self._unit_scales = np.ones(len(vocabulary), np.float32)

    def compute_head_inputs(self, bag_inputs: BagInputs) -> Batch:
        """Return `ngram_sums` [rows, width] and, if there are word vectors, `word_sums` [rows, word vector width]."""

        def sum_selected(vectors: np.ndarray, selection: np.ndarray | slice) -> np.ndarray:
            """Return each row's scaled sum of `vectors` over the n-grams of `bag_inputs` that `selection` selects."""
            ids = bag_inputs["ids"][selection]
            row_indices = bag_inputs["rows"][selection]
            return sum_embeddings(ids, row_indices, vectors, self._unit_scales, bag_inputs["scale"])[:, :-1]

        head_inputs = {"ngram_sums": sum_selected(self.table.vectors, slice(None))}
        if self.word_vectors is not None:
            is_word = bag_inputs["ids"] < len(self.word_vectors)
            head_inputs["word_sums"] = sum_selected(self.word_vectors, is_word)
        return head_inputs

    def merge_word_vectors(self) -> np.ndarray:
        """Add the projected word vectors to the embedding table in place, and return the table [n-grams, width]."""
        vectors = self.table.vectors
        if self.word_vectors is not None and self.head.projection is not None:
            vectors[: len(self.word_vectors)] += self.word_vectors @ self.head.projection.numpy()
        return vectors


def fit_network(
    examples: TrainingExamples,
    vocabulary: Vocabulary,
    word_vectors: np.ndarray | None,
    settings: ModelSettings,
    report_progress: ProgressCallback,
    hyperparameters: Hyperparameters = DEFAULT_HYPERPARAMETERS,
) -> FastNetwork:
    """Train a new network on `examples`. `word_vectors` has an encoder's vector for each word of `vocabulary`."""
    rng = np.random.default_rng(settings.seed)
    code_vectors = initialise_code_vectors(examples, vocabulary, settings.width, rng)
    residual_kernel = None
    if hyperparameters.residual_width:
        residual_kernel = rng.normal(0, settings.width**-0.5, (settings.width, hyperparameters.residual_width))
    network = FastNetwork(vocabulary, code_vectors, word_vectors, residual_kernel)
    report_progress(0)  # A cancelled thread exits only at a progress report.
    epoch_count = settings.epochs or choose_epoch_count(
        len(examples), hyperparameters.default_epochs, MIN_ROWS_SEEN, MAX_ROWS_SEEN
    )
    batches = BagBatches(vocabulary, examples.rows, hyperparameters.batch_size, hyperparameters.dropout)
    sampler = CandidateSampler(examples)
    step_count = epoch_count * len(batches)
    train_head = _compile_head_step(network.head, examples, step_count, hyperparameters)
    all_batches = chain.from_iterable(batches.iterate_epoch(rng) for _ in range(epoch_count))
    for step, (indices, bag_inputs) in enumerate(all_batches):
        report_progress(step / step_count)
        candidates = sampler.sample_candidates(indices, rng)
        logits, sum_gradients = train_head(network.compute_head_inputs(bag_inputs) | candidates)
        network.table.update(
            bag_inputs, sum_gradients.numpy(), hyperparameters.ngram_learning_rate * (1 - step / step_count)
        )
        sampler.update_hard_negatives(indices, candidates, logits.numpy())
    report_progress(1)
    return network


class _SqrtScaledSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """A schedule multiplied by the square root of the step, so that Adagrad divides by the gradients' root mean square.

    The result resembles Adam without momentum, but updates only the rows that have a gradient.
    """

    def __init__(self, schedule: keras.optimizers.schedules.LearningRateSchedule) -> None:
        self._schedule = schedule

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        """Return the wrapped schedule's learning rate at the zero-based `step`, times the square root of `step + 1`."""
        return self._schedule(step) * tf.sqrt(tf.cast(step + 1, tf.float32))


def _build_head_optimizers(
    head: Head, learning_rate: float, step_count: int
) -> list[tuple[keras.optimizers.Optimizer, keras.Variable]]:
    """Return one (optimizer, variable) pair per weight of `head`, with rates that decay over `step_count` steps.

    `learning_rate` is that of the output layer.
    """
    optimizers: list[tuple[keras.optimizers.Optimizer, keras.Variable]] = []
    for variable in (head.code_vectors, head.bias):
        schedule = _SqrtScaledSchedule(create_linear_decay(learning_rate, step_count))
        optimizers.append((RowwiseAdagrad(schedule, np.ones(variable.shape[0])), variable))
    if head.projection is not None:
        adam = keras.optimizers.Adam(create_linear_decay(PROJECTION_LEARNING_RATE, step_count), epsilon=1e-9)
        optimizers.append((adam, head.projection))
    for variable in head.residual_weights:
        optimizers.append((FusedAdam(create_linear_decay(RESIDUAL_LEARNING_RATE, step_count)), variable))
    for optimizer, variable in optimizers:
        optimizer.build([variable])
    return optimizers


def _compile_head_step(
    head: Head, examples: TrainingExamples, step_count: int, hyperparameters: Hyperparameters
) -> Callable[[Batch], tuple[tf.Tensor, tf.Tensor]]:
    """Return a compiled step that updates `head`, and returns the logits and the gradient of `ngram_sums`."""
    leaf_counts = np.bincount(examples.leaves, minlength=len(examples.taxonomy.leaves))
    logit_adjustments = tf.constant(hyperparameters.logit_adjustment * np.log1p(leaf_counts), tf.float32)
    optimizers = _build_head_optimizers(head, hyperparameters.head_learning_rate, step_count)
    variables = [variable for _, variable in optimizers]

    def train_head(batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        """Update `head` on `batch`, and return the logits and the loss gradient with respect to `ngram_sums`."""
        logit_offsets = tf.gather(logit_adjustments, batch["leaves"]) + batch["log_sampling_weights"]
        with tf.GradientTape() as tape:
            tape.watch(batch["ngram_sums"])
            logits = head(batch)
        logit_gradients = _compute_margin_loss_gradient(logits + logit_offsets, batch, hyperparameters.margin)
        sum_gradients, *gradients = tape.gradient(logits, [batch["ngram_sums"], *variables], logit_gradients)
        for (optimizer, variable), gradient in zip(optimizers, gradients, strict=True):
            optimizer.apply([gradient], [variable])
        return logits, sum_gradients

    return compile_function(train_head)


def _compute_margin_loss_gradient(logits: tf.Tensor, candidates: Batch, margin: float) -> tf.Tensor:
    """Return the gradient of the mean additive-`margin` cross-entropy with respect to `logits` [rows, candidates].

    `candidates` holds the targets, under the keys of `CandidateSampler.sample_candidates`.
    """
    target_mask = candidates["target_mask"]
    margin_logits = logits - margin * tf.cast(target_mask, tf.float32)
    if "target_deltas" not in candidates:
        return compute_cross_entropy_gradient(margin_logits, target_mask)
    # Cross-entropy is linear in its targets, so soft labels only shift its gradient.
    deltas = tf.scatter_nd(candidates["delta_indices"], candidates["target_deltas"], tf.shape(logits))
    gradients = compute_cross_entropy_gradient(margin_logits - margin * deltas, target_mask)
    return gradients - deltas / tf.cast(tf.shape(logits)[0], tf.float32)
