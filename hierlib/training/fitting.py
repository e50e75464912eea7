"""Train a model on a `TrainingDataset`, and calibrate it into a `Coder`."""

from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter

import numpy as np

from hierlib.data.metric_types import TrainingRecord
from hierlib.data.sources import DataSource
from hierlib.data.text_batch import InputColumns
from hierlib.inference.coder import Coder
from hierlib.inference.input_reference import InputReference
from hierlib.inference.predictor import Predictor
from hierlib.inference.provenance import Provenance
from hierlib.models import TrainingExamples, TrainingResult, train_model
from hierlib.runtime.errors import InputError
from hierlib.settings.model_types import MODELS
from hierlib.settings.training import CoderSettings
from hierlib.text.lexicon import Lexicon
from hierlib.training.calibration import fit_calibration
from hierlib.training.calibration_sample import build_sample_population
from hierlib.training.dataset import TrainingDataset
from hierlib.training.label_errors import find_suspect_labels
from hierlib.training.out_of_fold import build_known_texts, collect_out_of_fold
from hierlib.training.population import estimate_leave_one_out_population


def check_side_columns_supported(model_type: str, columns: InputColumns) -> None:
    """Raise InputError if `columns` has side columns and `model_type` does not read them."""
    if columns.side and not MODELS[model_type].reads_side_columns:
        raise InputError(f"The model {model_type} reads text alone. Omit --side-column, or choose another model.")


def fit_coder(dataset: TrainingDataset, settings: CoderSettings, sources: Sequence[DataSource] = ()) -> Coder:
    """Train the model, and fit its thresholds on the calibration sample or else on its out-of-fold predictions.

    With --suspects, also write that file, with the original texts from the dataset's `sources`.
    """
    start_time = perf_counter()
    taxonomy = dataset.examples.taxonomy
    result = _train_model(dataset, settings)
    lexicon = _build_lexicon(dataset.examples)
    out_of_fold = collect_out_of_fold(dataset.examples, result, lexicon)
    known_texts = build_known_texts(dataset.labels.dataset, dataset.is_held_out, out_of_fold, taxonomy)
    predictor = Predictor(taxonomy, dataset.columns, result.model, lexicon, dataset.rules, known_texts)

    sample = dataset.reserved.calibration_sample
    if sample:
        population = build_sample_population(predictor, sample)
    else:
        population = estimate_leave_one_out_population(predictor, dataset.labels, dataset.is_held_out, out_of_fold)
    calibration, expected = fit_calibration(predictor, population, settings.precision, dataset.review_codes)
    labelled = dataset.labels.dataset
    input_reference = InputReference().fit(labelled[~labelled.is_reviewed], dataset.columns)
    if sample:
        input_reference = input_reference.fit(sample, dataset.columns)
    calibration = replace(calibration, input_reference=input_reference)

    record: TrainingRecord = {
        "counts": dataset.counts,
        "holdout": settings.holdout,
        "calibrated_on": str(settings.calibration_data) if sample else None,
        "details": result.details,
        "expected": expected,
        "seconds": round(dataset.preparation_seconds + perf_counter() - start_time, 1),
    }
    if settings.suspects:
        suspects = find_suspect_labels(dataset, out_of_fold, settings)
        suspects.write_csv(settings.suspects, sources, dataset.columns, taxonomy, settings)
        record["counts"] = dataset.counts | {"suspects": len(suspects)}
    answered_case_ids = np.unique(dataset.labels.answers.accepted.case_ids)
    return Coder(predictor, calibration, Provenance(dataset.training_text_keys, answered_case_ids, record))


def _train_model(dataset: TrainingDataset, settings: CoderSettings) -> TrainingResult:
    """Train `settings.model`, as a student if `dataset` has unlabelled texts."""
    if dataset.unlabelled is None:
        return train_model(settings.model, dataset.examples, settings)
    from hierlib.models.distillation.training import train_distilled, train_fast_student

    train_student = train_distilled if settings.model == "distilled" else train_fast_student
    return train_student(dataset.examples, settings, dataset.unlabelled)


def _build_lexicon(examples: TrainingExamples) -> Lexicon:
    """Count the words of `examples`, with each distinct text counted once."""
    rows = examples.rows[np.unique(examples.rows.keys, return_index=True)[1]]
    return Lexicon.from_words(rows[chunk].words for chunk in rows.iter_chunks(len(rows)))
