"""Train the `accurate` model: fine-tune the encoder on each of up to six folds, and average the results.

The folds' held-out rows determine the mix and the thresholds. Fine-tuning further on all rows would make the encoder
more confident than the calibrated ones, and violate the precision target. Their average is no more confident.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hierlib.models.accurate.encoder_selection import choose_encoder_name, open_encoder, sample_texts
from hierlib.models.accurate.fine_tuning import DEFAULT_EPOCHS, FineTuningResult, average_fine_tunings, fine_tune
from hierlib.models.accurate.mixing import CodePrototypes, fit_ensemble
from hierlib.models.accurate.model import AccurateModel
from hierlib.models.base import TrainingResult
from hierlib.models.encoder.encoder import Encoder
from hierlib.models.examples import Fold, TrainingExamples, concatenate_held_out_indices
from hierlib.models.fast.model import FastModel
from hierlib.models.fast.training import fit_and_cross_validate, train_fast
from hierlib.runtime.progress import show_progress
from hierlib.settings.training import ModelSettings

FOLD_FRACTION = 1 / 6
MAX_HELD_OUT_ROWS = 5_000
TARGET_HELD_OUT_ROWS = 4_000  # Folds are added until they hold out about this many rows in total.
MAX_TOKENS_PER_EPOCH = 1_200_000  # No fold is added that would take one epoch over all folds above this.


def train_accurate(examples: TrainingExamples, settings: ModelSettings) -> TrainingResult:
    """Train the ensemble on `examples`, or only its `fast` member if the encoder does not lower the held-out loss."""
    encoder = open_encoder(choose_encoder_name(examples, settings))
    folds = choose_folds(examples, encoder)
    fast_model, fast_logits = fit_and_cross_validate(examples, folds, derive_fast_settings(settings))
    fine_tunings = fine_tune_folds(folds, encoder, settings)
    result = build_ensemble(AccurateModel(fast_model), fast_logits, fine_tunings, examples, folds, settings.seed)
    result = result or train_without_encoder(examples, settings, AccurateModel)
    return replace(result, details=result.details | encoder.details)


def train_without_encoder(
    examples: TrainingExamples, settings: ModelSettings, model_class: type[AccurateModel]
) -> TrainingResult:
    """Train a `model_class` whose only member is `fast`. The folds of `fast` give more calibration rows."""
    result = train_fast(examples, derive_fast_settings(settings))
    assert isinstance(result.model, FastModel)
    return replace(result, model=model_class(result.model), details={"encoder_weight": 0})


def derive_fast_settings(settings: ModelSettings) -> ModelSettings:
    """Return `settings` without `--encoder` and `--epochs`, which apply to fine-tuning and not to the n-gram model."""
    return settings.model_copy(update={"encoder": None, "epochs": None})


def choose_folds(examples: TrainingExamples, encoder: Encoder) -> list[Fold]:
    """Return enough folds to reach `TARGET_HELD_OUT_ROWS` within `MAX_TOKENS_PER_EPOCH`, and at least one."""
    folds = examples.split_folds(FOLD_FRACTION, MAX_HELD_OUT_ROWS)
    training, held_out_indices = folds[0]
    mean_token_count = np.mean([len(token_ids) for token_ids in encoder.tokenizer.tokenize(sample_texts(examples))])
    max_fold_count = int(MAX_TOKENS_PER_EPOCH / max(len(training) * mean_token_count, 1))
    target_fold_count = round(TARGET_HELD_OUT_ROWS / len(held_out_indices)) if len(held_out_indices) else 1
    return folds[: max(1, min(target_fold_count, max_fold_count))]


def fine_tune_folds(folds: Sequence[Fold], encoder: Encoder, settings: ModelSettings) -> list[FineTuningResult]:
    """Fine-tune a copy of `encoder` on the training examples of each of `folds`."""
    epoch_count = settings.epochs or DEFAULT_EPOCHS
    fine_tunings = []
    for index, fold in enumerate(folds):
        with show_progress(f"Fine-tuning the encoder ({index + 1} of {len(folds)})") as report_progress:
            fine_tunings.append(fine_tune(encoder, fold.training, epoch_count, settings.seed + index, report_progress))
    return fine_tunings


def build_ensemble(
    model: AccurateModel,
    fast_logits: Sequence[np.ndarray],
    fine_tunings: Sequence[FineTuningResult],
    examples: TrainingExamples,
    folds: Sequence[Fold],
    seed: int,
) -> TrainingResult | None:
    """Add the average of `fine_tunings` to `model`, or return None if they do not lower the held-out loss.

    `fine_tunings` and `fast_logits` [held-out rows, leaves] have one entry for each of the `folds` of `examples`.
    """
    build_prototypes = partial(CodePrototypes.from_fine_tuning, seed=seed, has_neighbours=model.has_neighbours)
    fold_logits = (
        build_prototypes(fine_tuning, training).compute_logits(examples.rows[indices])
        for (training, indices), fine_tuning in zip(folds, fine_tunings, strict=True)
    )
    indices = concatenate_held_out_indices(folds)
    fit = fit_ensemble(np.concatenate(fast_logits), fold_logits, examples.leaves[indices])
    if fit is None:
        return None
    prototypes = build_prototypes(average_fine_tunings(fine_tunings), examples)
    ensemble = replace(model, members=prototypes.build_members(fit.head_weights), mix=fit.mix)
    details = {"encoder_weight": fit.mix.encoder_share, "encoder_skipped": fit.skipped_fraction}
    return TrainingResult(ensemble, indices, fit.logits, details)
