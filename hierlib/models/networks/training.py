"""Define the loss, the learning rate schedule and the training loop that all networks share."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from hierlib.runtime.progress import ProgressCallback
from hierlib.runtime.tensors import Batch, compile_function, keras, tf

OptimizerGroups = Sequence[tuple[keras.optimizers.Optimizer, Sequence[keras.Variable]]]

MASKED_LOGIT = -1e9
MAX_EPOCHS_WITHOUT_IMPROVEMENT = 3
_WARMUP_FRACTION = 0.1
_MAX_SMALL_DATASET_EPOCHS = 100
_MIN_LARGE_DATASET_EPOCHS = 2


def compute_cross_entropy(logits: tf.Tensor, target_mask: tf.Tensor) -> tf.Tensor:
    """Return each row's negative log of the total softmax probability of its target classes.

    `logits` and the boolean `target_mask` are [rows, classes]. A leaf label has one target; an inner node has several.
    """
    target_logits = tf.where(target_mask, logits, MASKED_LOGIT)
    return tf.reduce_logsumexp(logits, axis=1) - tf.reduce_logsumexp(target_logits, axis=1)


def compute_cross_entropy_gradient(logits: tf.Tensor, target_mask: tf.Tensor) -> tf.Tensor:
    """Return the gradient [rows, classes] of the mean of `compute_cross_entropy` with respect to `logits`.

    The closed form takes a third of the operations of automatic differentiation.
    """
    differences = tf.nn.softmax(logits) - tf.nn.softmax(tf.where(target_mask, logits, MASKED_LOGIT))
    return differences / tf.cast(tf.shape(logits)[0], tf.float32)


def create_linear_decay(initial_rate: float, step_count: int) -> keras.optimizers.schedules.LearningRateSchedule:
    """Create a learning rate schedule that decays linearly from `initial_rate` to zero in `step_count` steps."""
    return keras.optimizers.schedules.PolynomialDecay(initial_rate, step_count, 0.0)


def create_cosine_decay(peak_rate: float, step_count: int) -> keras.optimizers.schedules.LearningRateSchedule:
    """Create a schedule with a linear warmup to `peak_rate` and a cosine decay, over `step_count` steps in total."""
    warmup_steps = max(1, round(_WARMUP_FRACTION * step_count))
    return keras.optimizers.schedules.CosineDecay(
        peak_rate / 25, max(1, step_count - warmup_steps), warmup_target=peak_rate, warmup_steps=warmup_steps
    )


def choose_epoch_count(row_count: int, default_epochs: int, min_rows_seen: int, max_rows_seen: int) -> int:
    """Adjust `default_epochs` so that epochs times `row_count` lies between `min_rows_seen` and `max_rows_seen`.

    A small dataset needs more epochs to reach enough steps, and a large one converges in fewer.
    """
    min_epochs = min(-(-min_rows_seen // row_count), _MAX_SMALL_DATASET_EPOCHS)
    max_epochs = max(_MIN_LARGE_DATASET_EPOCHS, max_rows_seen // row_count)
    return min(max(default_epochs, min_epochs), max_epochs)


def run_training_loop(
    compute_loss: Callable[[Batch], tf.Tensor],
    optimizer_groups: OptimizerGroups,
    iterate_epoch: Callable[[], Iterable[Batch]],
    epoch_count: int,
    step_count: int,
    report_progress: ProgressCallback,
    compute_validation_score: Callable[[], float] | None = None,
) -> None:
    """Minimise the mean of `compute_loss` over the batches of `iterate_epoch`.

    Each optimizer in `optimizer_groups` updates the variables that it is paired with. Training ends after `epoch_count`
    epochs or `step_count` batches. `compute_validation_score` enables early stopping: when the score stops increasing,
    training ends and the weights of the best epoch are restored.
    """
    report_progress(0)  # A cancelled thread exits at its next progress report, here before it builds the graph.
    train_step = _compile_training_step(compute_loss, optimizer_groups)
    early_stopping = _EarlyStopping([variable for _, variables in optimizer_groups for variable in variables])
    completed_steps = 0
    for _ in range(epoch_count):
        for batch in iterate_epoch():
            train_step(batch)
            completed_steps += 1
            report_progress(completed_steps / step_count)
            if completed_steps == step_count:
                break
        if compute_validation_score:
            early_stopping.record_epoch(compute_validation_score())
        if completed_steps == step_count or early_stopping.should_stop():
            break
    early_stopping.restore_best_weights()
    report_progress(1)


def _compile_training_step(
    compute_loss: Callable[[Batch], tf.Tensor], optimizer_groups: OptimizerGroups
) -> Callable[[Batch], None]:
    """Build the optimizers, and return a compiled function that applies one gradient step for a batch."""
    for optimizer, variables in optimizer_groups:
        optimizer.build(list(variables))

    def train_step(batch: Batch) -> None:
        with tf.GradientTape() as tape:
            mean_loss = tf.reduce_mean(compute_loss(batch))
        group_gradients = tape.gradient(mean_loss, [list(variables) for _, variables in optimizer_groups])
        for (optimizer, variables), gradients in zip(optimizer_groups, group_gradients, strict=True):
            optimizer.apply(gradients, list(variables))

    return compile_function(train_step)


class _EarlyStopping:
    """The best validation score so far, and the values of `variables` at that score. Inactive without a score."""

    def __init__(self, variables: Sequence[keras.Variable]) -> None:
        self._variables = variables
        self._best_score = -np.inf
        self._best_values: list[np.ndarray] = []
        self._epochs_without_improvement = 0

    def record_epoch(self, score: float) -> None:
        """Save the variables' values if the validation `score` is the best so far, or else count the epoch."""
        if score >= self._best_score:
            self._best_score = score
            self._best_values = [variable.numpy() for variable in self._variables]
            self._epochs_without_improvement = 0
        else:
            self._epochs_without_improvement += 1

    def should_stop(self) -> bool:
        return self._epochs_without_improvement >= MAX_EPOCHS_WITHOUT_IMPROVEMENT

    def restore_best_weights(self) -> None:
        for variable, value in zip(self._variables, self._best_values, strict=False):
            variable.assign(value)
