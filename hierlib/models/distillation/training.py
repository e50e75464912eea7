"""Distil `accurate` into a student, on synthetic variants of the training texts and on any unlabelled texts.

Each fold has its own teacher, synthetic texts and student, none of which sees the fold's held-out rows, so those rows
can set the thresholds. Every text is labelled once: the final n-gram student learns from all folds' texts together.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hierlib.data.text_batch import TextBatch
from hierlib.models.accurate.encoder_selection import choose_encoder_name, open_encoder
from hierlib.models.accurate.fine_tuning import FineTuningResult
from hierlib.models.accurate.training import build_ensemble, choose_folds, derive_fast_settings, train_without_encoder
from hierlib.models.base import TrainingResult
from hierlib.models.distillation.model import DistilledModel
from hierlib.models.distillation.synthetic import TextGenerator
from hierlib.models.distillation.teacher import TransferSet, add_transfer_sets, train_teachers
from hierlib.models.distillation.transformer_student import build_initial_student, train_transformer_student
from hierlib.models.encoder.encoder import Encoder
from hierlib.models.examples import Fold, TrainingExamples, concatenate_held_out_indices
from hierlib.models.fast.model import FastModel
from hierlib.models.fast.negation_cues import find_negation_cues
from hierlib.models.fast.network import Hyperparameters
from hierlib.models.fast.training import fit_and_cross_validate
from hierlib.models.fast.word_vectors import WordVectors
from hierlib.runtime.progress import show_progress
from hierlib.settings.training import ModelSettings

# Synthetic texts are budgeted in words, so that they take under half the time of fine-tuning on texts of any length.
SYNTHETIC_WORDS_PER_TRAINING_WORD = 12
MAX_SYNTHETIC_WORDS = 3_000_000  # Over all folds.
_OVERHEAD_WORDS_PER_TEXT = 5  # The cost of the encoder's special tokens and of the student's dense layers.
NGRAM_STUDENT = Hyperparameters(
    default_epochs=7,
    # At higher rates, the embeddings memorise the texts before the residual layer learns how words interact.
    ngram_learning_rate=0.04,
    head_learning_rate=0.0015,
    use_idf=False,  # A frequent word such as "wholesale" must be able to outweigh many rare ones.
    batch_size=256,
    dropout=0.3,
    margin=1,
    residual_width=512,
)
NGRAM_INVERSE_TEMPERATURE = 0.7  # The teacher is overconfident on variants of its own training texts.
_MIN_MIX_STRIDE = 6  # At most every sixth held-out row fits the teachers' mix, and sets no threshold.
_TARGET_MIX_ROWS = 400


@dataclass(frozen=True)
class Distillation:
    """The training data of the students. `folds` and `transfer_sets` have one entry for each teacher."""

    examples: TrainingExamples
    folds: Sequence[Fold]
    transfer_sets: Sequence[TransferSet]
    word_vectors: WordVectors
    details: dict[str, Any]

    def fit_ngram_students(
        self, settings: ModelSettings, hyperparameters: Hyperparameters
    ) -> tuple[FastModel, list[np.ndarray]]:
        """Return the student of all texts, and each fold student's logits [held-out rows, leaves]."""
        student_folds = [
            Fold(add_transfer_sets(training, [transfer_set], NGRAM_INVERSE_TEMPERATURE), indices)
            for (training, indices), transfer_set in zip(self.folds, self.transfer_sets, strict=True)
        ]
        examples = add_transfer_sets(self.examples, self.transfer_sets, NGRAM_INVERSE_TEMPERATURE)
        fast_settings = derive_fast_settings(settings)
        return fit_and_cross_validate(examples, student_folds, fast_settings, self.word_vectors, hyperparameters)

    def fit_transformer_students(self, initial_student: Encoder, seed: int) -> list[FineTuningResult]:
        """Train a copy of `initial_student` for each fold."""
        students = []
        for index, (fold, transfer_set) in enumerate(zip(self.folds, self.transfer_sets, strict=True)):
            label = f"Training the transformer student ({index + 1} of {len(self.folds)})"
            with show_progress(label) as report_progress:
                students.append(
                    train_transformer_student(
                        initial_student, fold.training, transfer_set, seed + index, report_progress
                    )
                )
        return students


def train_distilled(
    examples: TrainingExamples, settings: ModelSettings, unlabelled: TextBatch | None = None
) -> TrainingResult:
    """Train the model `distilled`. No row of `unlabelled` may repeat a text of `examples`."""
    return _train_student(examples, settings, unlabelled, NGRAM_STUDENT, settings.student_layers)


def train_fast_student(examples: TrainingExamples, settings: ModelSettings, unlabelled: TextBatch) -> TrainingResult:
    """Train the model `fast` with --unlabelled: the n-gram student of `distilled`, without its residual layer."""
    result = _train_student(examples, settings, unlabelled, NGRAM_STUDENT._replace(residual_width=0), layer_count=0)
    assert isinstance(result.model, DistilledModel)
    return replace(result, model=result.model.fast)


def _train_student(
    examples: TrainingExamples,
    settings: ModelSettings,
    unlabelled: TextBatch | None,
    hyperparameters: Hyperparameters,
    layer_count: int,
) -> TrainingResult:
    """Train the n-gram student with `hyperparameters`, and mix it with a student of `layer_count` layers, if any."""
    encoder = open_encoder(choose_encoder_name(examples, settings))
    initial_student = build_initial_student(encoder, examples, layer_count) if layer_count else None
    distillation = label_transfer_sets(examples, unlabelled, encoder, settings, keep_vectors=bool(layer_count))
    if distillation is None:
        result = train_without_encoder(examples, settings, DistilledModel)
        return replace(result, details=result.details | encoder.details)
    ngram_student, fold_logits = distillation.fit_ngram_students(settings, hyperparameters)
    model = DistilledModel(ngram_student)
    indices = concatenate_held_out_indices(distillation.folds)
    result = TrainingResult(model, indices, np.concatenate(fold_logits))
    if initial_student:
        students = distillation.fit_transformer_students(initial_student, settings.seed)
        ensemble_result = build_ensemble(model, fold_logits, students, examples, distillation.folds, settings.seed)
        result = ensemble_result or replace(result, details={"encoder_weight": 0})
        student_details = result.details | initial_student.details
        result = replace(result, details={f"student_{key}": value for key, value in student_details.items()})
    return replace(result, details=distillation.details | result.details | encoder.details)


def choose_draw_count(example_count: int, mean_word_count: float, fold_count: int) -> int:
    """Return how many synthetic texts to draw for one of `fold_count` folds, which has `example_count` examples."""
    training_word_count = example_count * mean_word_count
    word_budget = min(SYNTHETIC_WORDS_PER_TRAINING_WORD * training_word_count, MAX_SYNTHETIC_WORDS / fold_count)
    return int(word_budget / (mean_word_count + _OVERHEAD_WORDS_PER_TEXT))


def label_transfer_sets(
    examples: TrainingExamples,
    unlabelled: TextBatch | None,
    encoder: Encoder,
    settings: ModelSettings,
    keep_vectors: bool,
) -> Distillation | None:
    """Train the folds' teachers, and have each label its own synthetic texts and its part of `unlabelled`.

    `keep_vectors` retains the texts' sentence vectors. Return None if `encoder` does not improve the teachers.
    """
    examples, folds = _add_negation_cues(examples, choose_folds(examples, encoder), settings.seed)
    mix_slice = slice(None, None, max(_MIN_MIX_STRIDE, len(concatenate_held_out_indices(folds)) // _TARGET_MIX_ROWS))
    mix_folds = [Fold(training, indices[mix_slice]) for training, indices in folds]
    teachers = train_teachers(examples, mix_folds, encoder, settings)
    if not teachers:
        return None
    unlabelled = examples.rows[:0] if unlabelled is None else unlabelled
    real_rows = TextBatch.concatenate([examples.rows, unlabelled])
    word_vectors = WordVectors.from_encoder(real_rows, encoder)
    rng = np.random.default_rng(settings.seed)
    transfer_sets = []
    for index, (fold, teacher) in enumerate(zip(folds, teachers, strict=True)):
        with show_progress(f"Labelling texts for the student ({index + 1} of {len(folds)})") as report_progress:
            prototypes = teacher.prototypes
            fold_word_vectors = word_vectors.restrict_to_fold(fold.training)
            generator = TextGenerator.from_rows(prototypes.sample_rows, prototypes.sample_vectors, fold_word_vectors)
            draw_count = choose_draw_count(len(fold.training), generator.mean_word_count, len(folds))
            synthetic_rows = generator.generate_texts(draw_count, real_rows, rng)
            rows = TextBatch.concatenate([synthetic_rows, unlabelled[index :: len(folds)]])
            transfer_sets.append(teacher.label_rows(rows, examples.taxonomy, keep_vectors, report_progress))
    details = {
        "encoder_weight": teachers[0].fit.mix.encoder_share,
        "synthetic_texts": sum(len(transfer_set.rows) for transfer_set in transfer_sets) - len(unlabelled),
    }
    calibration_folds = [Fold(training, np.delete(indices, mix_slice)) for training, indices in folds]
    return Distillation(examples, calibration_folds, transfer_sets, word_vectors, details)


def _add_negation_cues(
    examples: TrainingExamples, folds: Sequence[Fold], seed: int
) -> tuple[TrainingExamples, list[Fold]]:
    """Learn each fold's negation cues from its training set, and give `examples` those of at least half the folds."""
    folds_with_cues = []
    with show_progress("Learning negation cues") as report_progress:
        for training, indices in folds:
            folds_with_cues.append(Fold(replace(training, negation_cues=find_negation_cues(training, seed)), indices))
            report_progress(len(folds_with_cues) / len(folds))
    cues, counts = np.unique(np.hstack([fold.training.negation_cues for fold in folds_with_cues]), return_counts=True)
    return replace(examples, negation_cues=cues[2 * counts >= len(folds)]), folds_with_cues
