"""Train one `accurate` teacher for each fold, and have it label synthetic and unlabelled texts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hierlib.data.text_batch import TextBatch
from hierlib.models.accurate.mixing import CodePrototypes, EnsembleFit, fit_ensemble
from hierlib.models.accurate.training import derive_fast_settings, fine_tune_folds
from hierlib.models.base import Cost
from hierlib.models.encoder.encoder import Encoder
from hierlib.models.examples import Fold, SoftLabels, TrainingExamples, concatenate_held_out_indices
from hierlib.models.fast.model import FastModel
from hierlib.models.fast.training import fit_fold_models
from hierlib.policy.decoders import rank_leaves
from hierlib.runtime.progress import ProgressCallback
from hierlib.settings.training import ModelSettings
from hierlib.taxonomy import Taxonomy

SOFT_LABEL_TOP_K = 8  # With only the top leaf, the student becomes overconfident where the teacher is uncertain.
MAX_LABELLED_ROW_REPEATS = 3


class TransferSet(NamedTuple):
    """Texts without a label, and one teacher's outputs for them (Hinton et al., 2015)."""

    rows: TextBatch
    soft_labels: SoftLabels
    vectors: np.ndarray  # float16 [rows, encoder width]: the teacher's sentence vectors, or no rows if unused.
    code_vectors: np.ndarray  # [leaves, encoder width]: the teacher's unit vectors of the codes.


def add_transfer_sets(
    examples: TrainingExamples, transfer_sets: Sequence[TransferSet], inverse_temperature: float = 1
) -> TrainingExamples:
    """Return copies of `examples`, then the rows of `transfer_sets` with their labels at `inverse_temperature`.

    There are enough copies to make up a third of all rows, but at most MAX_LABELLED_ROW_REPEATS.
    """
    rows = TextBatch.concatenate([transfer_set.rows for transfer_set in transfer_sets])
    label_arrays = zip(*(transfer_set.soft_labels for transfer_set in transfer_sets), strict=True)
    leaves, probabilities = map(np.concatenate, label_arrays)
    probabilities **= inverse_temperature
    soft_labels = SoftLabels(leaves, probabilities / probabilities.sum(axis=1, keepdims=True))
    repeat_count = min(1 + len(rows) // (2 * len(examples)), MAX_LABELLED_ROW_REPEATS)
    return examples[np.tile(np.arange(len(examples)), repeat_count)].add_soft_labelled_rows(rows, soft_labels)


@dataclass(frozen=True)
class Teacher:
    """The ensemble of one fold. Unlike `AccurateModel`, it encodes every row, and returns the sentence vectors."""

    fast: FastModel
    prototypes: CodePrototypes
    fit: EnsembleFit

    def label_rows(
        self, rows: TextBatch, taxonomy: Taxonomy, keep_vectors: bool, report_progress: ProgressCallback
    ) -> TransferSet:
        """Return `rows` with their renormalised top k probabilities and, if `keep_vectors`, their sentence vectors."""
        members = self.prototypes.build_members(self.fit.head_weights)
        top_k = min(SOFT_LABEL_TOP_K, len(taxonomy.leaves))
        labels = SoftLabels(np.empty((len(rows), top_k), np.int32), np.empty((len(rows), top_k), np.float32))
        all_vectors = np.empty((len(rows) if keep_vectors else 0, members.code_vectors.shape[1]), np.float16)
        for chunk in rows.iter_chunks(Cost.HIGH.get_chunk_size(len(taxonomy.leaves))):
            vectors = members.encoder.encode(rows[chunk].texts.to_pylist())
            if keep_vectors:
                all_vectors[chunk] = vectors
            logits = self.fit.mix.sum_members([self.fast.predict_logits(rows[chunk]), *members.compute_logits(vectors)])
            labels.leaves[chunk], probabilities, _ = rank_leaves(logits, taxonomy, top_k)
            labels.probabilities[chunk] = probabilities / probabilities.sum(axis=1, keepdims=True)
            report_progress(chunk.stop / len(rows))
        return TransferSet(rows, labels, all_vectors, self.prototypes.unweighted_members.code_vectors)


def train_teachers(
    examples: TrainingExamples, folds: Sequence[Fold], encoder: Encoder, settings: ModelSettings
) -> list[Teacher]:
    """Return a teacher for each of `folds`, or none if `encoder` does not lower the loss on their held-out rows."""
    held_out_rows = [examples.rows[fold.held_out_indices] for fold in folds]
    if not all(len(fold.training) for fold in folds) or not any(map(len, held_out_rows)):
        return []
    fast_models = fit_fold_models(folds, derive_fast_settings(settings))
    all_prototypes = [
        CodePrototypes.from_fine_tuning(fine_tuning, fold.training, settings.seed)
        for fold, fine_tuning in zip(folds, fine_tune_folds(folds, encoder, settings), strict=True)
    ]
    fast_logits = [
        model.predict_logits_in_chunks(rows, len(examples.taxonomy.leaves))
        for model, rows in zip(fast_models, held_out_rows, strict=True)
    ]
    fold_logits = map(CodePrototypes.compute_logits, all_prototypes, held_out_rows)
    leaves = examples.leaves[concatenate_held_out_indices(folds)]
    # The teacher's encoder adds no inference cost, so its gain need not be significant, which few rows could not show.
    fit = fit_ensemble(np.concatenate(fast_logits), fold_logits, leaves, min_gain=0)
    if fit is None:
        return []
    return [Teacher(model, prototypes, fit) for model, prototypes in zip(fast_models, all_prototypes, strict=True)]
