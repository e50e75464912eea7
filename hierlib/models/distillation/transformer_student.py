"""Cut a small transformer out of a pretrained encoder, and train it on a teacher's soft labels and sentence vectors.

As in DistilBERT (Sanh et al., 2019), the student starts from evenly spaced layers, and its loss adds the cosine
distance from the teacher's vector to the cross-entropy.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import polar

from hierlib.models.accurate.encoder_selection import choose_encoder_name, open_encoder
from hierlib.models.accurate.fine_tuning import FineTuningResult
from hierlib.models.accurate.model import COSINE_SCALE
from hierlib.models.distillation.teacher import TransferSet, add_transfer_sets
from hierlib.models.encoder.encoder import Encoder
from hierlib.models.encoder.trainable import TrainableEncoder, choose_dtype_policy
from hierlib.models.encoder.transformer import Weights, is_multilingual
from hierlib.models.examples import TrainingExamples
from hierlib.models.networks.bag import NgramBag
from hierlib.models.networks.batches import iterate_length_bucketed_batches
from hierlib.models.networks.optimizers import FusedAdam, RowwiseAdagrad
from hierlib.models.networks.training import compute_cross_entropy, create_cosine_decay, run_training_loop
from hierlib.runtime.errors import InputError
from hierlib.runtime.progress import ProgressCallback
from hierlib.runtime.tensors import Batch, keras, tf
from hierlib.settings.training import MULTILINGUAL_ENCODER, ModelSettings

EPOCHS = 2
BATCH_SIZE = 128
LEARNING_RATE = 8e-4
TOKEN_LEARNING_RATE = 0.01
COSINE_LOSS_WEIGHT = 10.0
MAX_WIDTH = 384  # A wider teacher's own layers would be no faster than all layers of the default encoder.
FEEDFORWARD_WIDTH = 768
_MAX_ALIGNMENT_ROWS = 3_000


def build_initial_student(teacher: Encoder, examples: TrainingExamples, layer_count: int) -> Encoder:
    """Return `layer_count` pruned layers of the pretrained `teacher`, or of a default encoder if that is too wide.

    All folds start from these same weights, so that their students can be averaged.
    """
    source = teacher
    if teacher.architecture.width > MAX_WIDTH:
        default_settings = ModelSettings(encoder=MULTILINGUAL_ENCODER if is_multilingual(teacher.weights) else None)
        source = open_encoder(choose_encoder_name(examples, default_settings))
    available_count = source.architecture.layer_count
    if layer_count > available_count:
        raise InputError(
            f"--student-layers {layer_count} exceeds the number of layers of the encoder {source.name}. "
            f"Pass at most {available_count}, or choose another --encoder."
        )
    weights = {name: values for name, values in source.weights.items() if not name[0].isdigit()}
    for layer, source_layer in enumerate(np.linspace(0, available_count - 1, layer_count, dtype=int)):
        layer_weights = {
            name.partition(".")[2]: values
            for name, values in source.weights.items()
            if name.startswith(f"{source_layer}.")
        }
        weights |= {f"{layer}.{name}": values for name, values in _prune_feedforward(layer_weights).items()}
    return replace(source, architecture=replace(source.architecture, layer_count=layer_count), weights=weights)


def _prune_feedforward(layer_weights: Weights) -> Weights:
    """Keep the FEEDFORWARD_WIDTH hidden units with the largest weights. The names have no layer number."""
    expand_kernel = layer_weights["expand.kernel"]
    contract_kernel = layer_weights["contract.kernel"]
    magnitudes = np.linalg.norm(expand_kernel, axis=0) * np.linalg.norm(contract_kernel, axis=1)
    units = np.sort(np.argsort(-magnitudes)[:FEEDFORWARD_WIDTH])
    return layer_weights | {
        "expand.kernel": expand_kernel.take(units, axis=1),
        "expand.bias": layer_weights["expand.bias"][units],
        "contract.kernel": contract_kernel[units],
    }


def train_transformer_student(
    initial_student: Encoder,
    labelled: TrainingExamples,
    transfer_set: TransferSet,
    seed: int,
    report_progress: ProgressCallback,
) -> FineTuningResult:
    """Train all weights of a copy of `initial_student`, and one vector per code, on `labelled` and `transfer_set`."""
    rng = np.random.default_rng(seed)
    examples = add_transfer_sets(labelled, [transfer_set])
    first_transfer_index = len(examples) - len(transfer_set.rows)
    projection = _fit_projection(initial_student, transfer_set)
    code_vectors = keras.Variable(transfer_set.code_vectors @ projection)
    network = TrainableEncoder(initial_student, choose_dtype_policy())
    token_ids = initial_student.tokenizer.tokenize(examples.rows.texts.to_pylist())
    token_counts = np.array(list(map(len, token_ids)))
    # Only the tokens that occur get a trainable offset, because a multilingual table has hundreds of megabytes.
    used_token_ids = np.unique(np.concatenate(token_ids))
    token_offsets = NgramBag(len(used_token_ids), initial_student.architecture.width)
    step_count = EPOCHS * -(-len(examples) // BATCH_SIZE)

    def compute_loss(batch: Batch) -> tf.Tensor:
        """Return each row's cross-entropy plus its cosine loss, which is constant where the teacher's vector is 0."""
        token_scales = tf.reshape(tf.cast(batch["token_mask"], tf.float32), [-1])
        offsets = token_offsets(batch["offset_ids"], batch["offset_positions"], token_scales)
        embeddings = batch["embeddings"] + tf.reshape(offsets, tf.shape(batch["embeddings"]))
        vectors = network(batch | {"embeddings": embeddings})
        logits = tf.matmul(COSINE_SCALE * vectors, tf.math.l2_normalize(code_vectors, 1), transpose_b=True)
        # Cross-entropy is linear in its targets, so soft labels only add a term.
        losses = compute_cross_entropy(logits, batch["target_mask"]) - tf.reduce_sum(batch["deltas"] * logits, 1)
        cosines = tf.reduce_sum(vectors * tf.math.l2_normalize(batch["teacher_vectors"] @ projection, 1), 1)
        return losses + COSINE_LOSS_WEIGHT * (1 - cosines)

    def iterate_epoch() -> Iterator[Batch]:
        """Yield one epoch of batches of texts with similar lengths, with the encoder's inputs and the targets."""
        for indices in iterate_length_bucketed_batches(token_counts, BATCH_SIZE, rng):
            sequences = [token_ids[index] for index in indices]
            inputs = network.build_inputs(sequences)
            target_mask = examples.get_target_mask(indices)
            deltas = np.zeros(target_mask.shape, np.float32)
            delta_rows, delta_leaves, delta_values = examples.get_soft_target_deltas(indices)
            deltas[delta_rows, delta_leaves] = delta_values
            teacher_vectors = np.zeros((len(indices), len(projection)), np.float32)
            is_transfer_row = indices >= first_transfer_index
            teacher_vectors[is_transfer_row] = transfer_set.vectors[indices[is_transfer_row] - first_transfer_index]
            yield inputs | {
                "offset_ids": np.searchsorted(used_token_ids, np.concatenate(sequences)).astype(np.int32),
                "offset_positions": np.flatnonzero(inputs["token_mask"]).astype(np.int32),
                "target_mask": target_mask,
                "deltas": deltas,
                "teacher_vectors": teacher_vectors,
            }

    token_optimizer = RowwiseAdagrad(create_cosine_decay(TOKEN_LEARNING_RATE, step_count), np.ones(len(used_token_ids)))
    optimizer_groups = [
        (FusedAdam(create_cosine_decay(LEARNING_RATE, step_count)), [*network.trainable_weights, code_vectors]),
        (token_optimizer, [token_offsets.table]),
    ]
    run_training_loop(compute_loss, optimizer_groups, iterate_epoch, EPOCHS, step_count, report_progress)
    student = network.to_encoder()
    token_table = student.weights["tokens"].copy()
    token_table[used_token_ids] += token_offsets.table.numpy()
    student = replace(student, weights=student.weights | {"tokens": token_table})
    return FineTuningResult(student, tf.math.l2_normalize(code_vectors, 1).numpy())


def _fit_projection(student: Encoder, transfer_set: TransferSet) -> np.ndarray:
    """Return [teacher width, student width]: the orthogonal map that best aligns the two encoders' vectors.

    This solves the orthogonal Procrustes problem (Schönemann, 1966) on a sample of `transfer_set`.
    """
    sample = slice(None, None, 1 + len(transfer_set.rows) // _MAX_ALIGNMENT_ROWS)
    student_vectors = student.encode(transfer_set.rows.texts[sample].to_pylist())
    return polar(transfer_set.vectors[sample].astype(np.float32).T @ student_vectors)[0]
