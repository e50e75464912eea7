"""Train the `fast` model on all examples and on each cross-validation fold, in parallel threads."""

from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import repeat
from threading import Event

import numpy as np
from threadpoolctl import threadpool_limits

from hierlib.data.text_batch import TextBatch
from hierlib.models.base import TrainingResult
from hierlib.models.examples import Fold, TrainingExamples, concatenate_held_out_indices
from hierlib.models.fast.export import export_model
from hierlib.models.fast.model import FastModel
from hierlib.models.fast.network import DEFAULT_HYPERPARAMETERS, Hyperparameters, fit_network
from hierlib.models.fast.word_vectors import WordVectors
from hierlib.models.taxonomy_texts import extract_note_sentences
from hierlib.models.vocabulary import Vocabulary
from hierlib.runtime.progress import ProgressCallback, show_progress, split_progress
from hierlib.runtime.resources import get_cpu_count
from hierlib.settings.training import ModelSettings
from hierlib.text.hashing import MISSING

MAX_NGRAMS = 1 << 18
# With fewer folds, the fold models are much less accurate than the final model, and the threshold is too strict.
FOLD_FRACTION = 1 / 9
MAX_HELD_OUT_ROWS = 30_000
_MAX_THREADS = 6
_ABLATION_HELD_OUT_FRACTION = 0.2
_ABLATION_EPOCHS = 3
_MIN_NOTES_RATIO_FOR_ABLATION = 0.05  # Below this ratio of note sentences to examples, notes cannot lower accuracy.


def train_fast(examples: TrainingExamples, settings: ModelSettings) -> TrainingResult:
    """Train on all `examples`, and compute the cross-validated logits on which the policy is fitted."""
    word_vectors = None
    if settings.encoder:
        from hierlib.models.encoder.encoder import Encoder

        word_vectors = WordVectors.from_encoder(examples.rows, Encoder.open(settings.encoder))
    folds = examples.split_folds(FOLD_FRACTION, MAX_HELD_OUT_ROWS)
    model, fold_logits = fit_and_cross_validate(examples, folds, settings, word_vectors)
    return TrainingResult(model, concatenate_held_out_indices(folds), np.concatenate(fold_logits))


def fit_and_cross_validate(
    examples: TrainingExamples,
    folds: Sequence[Fold],
    settings: ModelSettings,
    word_vectors: WordVectors | None = None,
    hyperparameters: Hyperparameters = DEFAULT_HYPERPARAMETERS,
) -> tuple[FastModel, list[np.ndarray]]:
    """Return the model of all `examples`, and for each fold the logits [held-out rows, leaves] of that fold's model."""
    options = word_vectors, hyperparameters
    with _open_thread_pool("Training the n-gram model", len(folds) + 1) as (executor, callbacks):
        model_future = executor.submit(fit_fast, examples, settings, callbacks[0], *options)
        logit_futures = [
            executor.submit(_fit_and_predict, training, examples.rows[indices], settings, callback, *options)
            for (training, indices), callback in zip(folds, callbacks[1:], strict=True)
        ]
        return model_future.result(), [future.result() for future in logit_futures]


def fit_fold_models(folds: Sequence[Fold], settings: ModelSettings) -> list[FastModel]:
    """Return a model of the training examples of each of `folds`."""
    with _open_thread_pool("Training the folds' n-gram models", len(folds)) as (executor, callbacks):
        return list(executor.map(fit_fast, [fold.training for fold in folds], repeat(settings), callbacks))


def fit_fast(
    examples: TrainingExamples,
    settings: ModelSettings,
    report_progress: ProgressCallback,
    word_vectors: WordVectors | None = None,
    hyperparameters: Hyperparameters = DEFAULT_HYPERPARAMETERS,
) -> FastModel:
    """Build a vocabulary from `examples`, train one network in this thread, and export it."""
    vocabulary = Vocabulary.from_rows(examples.rows, MAX_NGRAMS, word_vectors.words if word_vectors else None)
    vocabulary = replace(vocabulary, negation_cues=examples.negation_cues)
    if not hyperparameters.use_idf:
        vocabulary = vocabulary.without_idf()
    report_progress(0)  # A cancelled thread exits only at a progress report.
    aligned_vectors = word_vectors.align_with_vocabulary(vocabulary) if word_vectors else None
    network = fit_network(examples, vocabulary, aligned_vectors, settings, report_progress, hyperparameters)
    rows = (
        TextBatch.concatenate([examples.rows.with_empty_side_columns(0), word_vectors.words])
        if word_vectors
        else examples.rows
    )
    words = rows.extract_distinct_words()
    return export_model(network, vocabulary, words[vocabulary.find_word_ids(words.words) != MISSING])


def add_notes_unless_harmful(examples: TrainingExamples, seed: int) -> TrainingExamples:
    """Append the sentences of the taxonomy's notes to `examples`, unless an ablation shows that they lower accuracy."""
    sentences = extract_note_sentences(examples.taxonomy)
    examples_with_notes = examples.add_texts(sentences)
    if len(sentences) < _MIN_NOTES_RATIO_FOR_ABLATION * len(examples):
        return examples_with_notes
    is_correct_without_notes, is_correct_with_notes = _run_ablation(examples, examples_with_notes, seed)
    regression_count = np.sum(is_correct_without_notes & ~is_correct_with_notes)
    improvement_count = np.sum(is_correct_with_notes & ~is_correct_without_notes)
    # One-sided McNemar test (McNemar, 1947), with a critical value of one standard deviation.
    is_harmful = regression_count - improvement_count > np.sqrt(regression_count + improvement_count)
    return examples if is_harmful else examples_with_notes


def _run_ablation(examples: TrainingExamples, extended_examples: TrainingExamples, seed: int) -> list[np.ndarray]:
    """Train briefly on each set, and return for each a mask of the held-out rows of `examples` that are correct."""
    settings = ModelSettings(seed=seed, epochs=_ABLATION_EPOCHS)
    baseline_training, indices = examples.split_holdout(_ABLATION_HELD_OUT_FRACTION, MAX_HELD_OUT_ROWS)
    extended_training, _ = extended_examples.split_holdout(_ABLATION_HELD_OUT_FRACTION, MAX_HELD_OUT_ROWS)
    with _open_thread_pool("Evaluating the taxonomy's notes", 2) as (executor, callbacks):
        logit_futures = [
            executor.submit(_fit_and_predict, training, examples.rows[indices], settings, callback)
            for training, callback in zip((baseline_training, extended_training), callbacks, strict=True)
        ]
        return [future.result().argmax(axis=1) == examples.leaves[indices] for future in logit_futures]


def _fit_and_predict(
    training: TrainingExamples,
    held_out_rows: TextBatch,
    settings: ModelSettings,
    report_progress: ProgressCallback,
    word_vectors: WordVectors | None = None,
    hyperparameters: Hyperparameters = DEFAULT_HYPERPARAMETERS,
) -> np.ndarray:
    """Fit a model on `training`, and return its logits for `held_out_rows`, or zeros if either is empty."""
    leaf_count = len(training.taxonomy.leaves)
    if not len(held_out_rows) or not len(training):
        report_progress(1)
        return np.zeros((len(held_out_rows), leaf_count), np.float32)
    fold_word_vectors = word_vectors.restrict_to_fold(training) if word_vectors else None
    model = fit_fast(training, settings, report_progress, fold_word_vectors, hyperparameters)
    return model.predict_logits_in_chunks(held_out_rows, leaf_count)


@contextmanager
def _open_thread_pool(label: str, task_count: int) -> Iterator[tuple[ThreadPoolExecutor, list[ProgressCallback]]]:
    """Yield an executor and `task_count` progress callbacks that share one progress bar.

    After the block exits, by Ctrl-C or an error, the callbacks raise `CancelledError` to stop the running tasks.
    """
    executor = ThreadPoolExecutor(min(get_cpu_count(), _MAX_THREADS))
    cancellation = Event()
    with show_progress(label) as report_progress, threadpool_limits(1):

        def report_or_cancel(completed_fraction: float) -> None:
            """Report the training progress `completed_fraction`, or raise CancelledError if `cancellation` is set."""
            if cancellation.is_set():
                raise CancelledError
            report_progress(completed_fraction)

        try:
            yield executor, split_progress(report_or_cancel, task_count)
        finally:
            cancellation.set()
            executor.shutdown(wait=False, cancel_futures=True)
