"""Fit the mix of the `accurate` model on held-out rows: the members' weights, and the threshold to skip the encoder."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import log_softmax

from hierlib.data.text_batch import TextBatch
from hierlib.models.accurate.fine_tuning import FineTuningResult, compute_centroids
from hierlib.models.accurate.model import COSINE_SCALE, EncoderMembers, Mix
from hierlib.models.accurate.neighbours import NeighbourIndex
from hierlib.models.examples import TrainingExamples
from hierlib.policy.regression import fit_inverse_temperature, fit_log_linear_pool
from hierlib.runtime.progress import show_progress

MAX_NEIGHBOURS = 40_000
MIN_GAIN = 2.0  # The encoder slows inference, so it must lower the held-out loss by this many standard errors.
_SKIP_THRESHOLDS = (0.99, 0.995, 0.999)
_ALWAYS_SKIP_THRESHOLD = 0.0
_NEVER_SKIP_THRESHOLD = 2.0
_MIN_SKIPPED_ACCURACY = 0.97  # The accuracy that `fast` must exceed on the held-out rows that would skip the encoder.


@dataclass(frozen=True)
class CodePrototypes:
    """The representations of each code under a fine-tuned encoder, before they are weighted."""

    unweighted_members: EncoderMembers  # Its code vectors are those learned in fine-tuning.
    centroids: np.ndarray  # [leaves, width]
    log_counts: np.ndarray  # [leaves]: log(1 + the number of examples).
    sample_rows: TextBatch  # The examples that were encoded.
    sample_vectors: np.ndarray  # [sample rows, width]

    @classmethod
    def from_fine_tuning(
        cls, fine_tuning: FineTuningResult, examples: TrainingExamples, seed: int, has_neighbours: bool = True
    ) -> Self:
        """Quantise the fine-tuned encoder, and encode a balanced sample of `examples` for neighbours and centroids."""
        code_vectors = fine_tuning.code_vectors
        sample = examples[examples.sample_balanced(MAX_NEIGHBOURS, np.random.default_rng(seed))]
        with show_progress("Encoding the examples") as report_progress:
            # Quantise first, so that the neighbours, the mix and the thresholds are fitted to the deployed encoder.
            encoder = fine_tuning.encoder.quantise(examples.rows.texts)
            vectors = encoder.encode(sample.rows.texts.to_pylist(), report_progress)
        has_leaf_label = examples.taxonomy.is_leaf[examples.nodes]
        leaf_counts = np.bincount(examples.leaves[has_leaf_label], minlength=len(code_vectors))
        leaves = _resolve_inner_labels(sample, vectors, code_vectors)
        neighbours = NeighbourIndex.from_vectors(vectors, leaves, code_vectors) if has_neighbours else None
        return cls(
            EncoderMembers(encoder, code_vectors, neighbours),
            compute_centroids(vectors, leaves, code_vectors),
            np.log1p(leaf_counts, dtype=np.float32),
            sample.rows,
            vectors,
        )

    def compute_logits(self, rows: TextBatch) -> list[np.ndarray]:
        """Return the logits [rows, leaves] of `rows` by any neighbours, code vectors, centroids and counts."""
        vectors = self.unweighted_members.encoder.encode(rows.texts.to_pylist())
        code_logits, *neighbour_logits = self.unweighted_members.compute_logits(vectors)
        centroid_logits = COSINE_SCALE * (vectors @ self.centroids.T)
        return [*neighbour_logits, code_logits, centroid_logits, np.broadcast_to(self.log_counts, code_logits.shape)]

    def build_members(self, head_weights: np.ndarray) -> EncoderMembers:
        """Merge code vectors, centroids and log counts into one linear head, weighted by `head_weights` [3]."""
        code_weight, centroid_weight, count_weight = head_weights
        code_vectors = code_weight * self.unweighted_members.code_vectors + centroid_weight * self.centroids
        return replace(self.unweighted_members, code_vectors=code_vectors, bias=count_weight * self.log_counts)


def _resolve_inner_labels(examples: TrainingExamples, vectors: np.ndarray, code_vectors: np.ndarray) -> np.ndarray:
    """Return each example's leaf. For an inner label, choose the descendant whose code vector is nearest.

    `vectors` [examples, width] are the examples' sentence vectors, and `code_vectors` is [leaves, width].
    """
    leaves = examples.leaves
    end_leaves = examples.taxonomy.end_leaf[examples.nodes]
    for row in np.flatnonzero(end_leaves - leaves > 1):
        leaves[row] += np.argmax(code_vectors[leaves[row] : end_leaves[row]] @ vectors[row])
    return leaves


class EnsembleFit(NamedTuple):
    """The weights of an ensemble, and its results on the held-out rows that they were fitted to."""

    head_weights: np.ndarray  # The argument of `CodePrototypes.build_members`.
    mix: Mix
    logits: np.ndarray  # [held-out rows, leaves]
    skipped_fraction: float  # Of the held-out rows, which need no encoder.


def fit_ensemble(
    fast_logits: np.ndarray, fold_logits: Iterable[list[np.ndarray]], leaves: np.ndarray, min_gain: float = MIN_GAIN
) -> EnsembleFit | None:
    """Weigh `fast_logits` [rows, leaves] and each fold's `CodePrototypes.compute_logits`, given the true `leaves`.

    Return None unless the encoder lowers the mean cross-entropy by more than `min_gain` standard errors.
    """
    prototype_logits = [np.concatenate(logits) for logits in zip(*fold_logits, strict=True)]
    head_weights = fit_head_weights(fast_logits, prototype_logits, leaves)
    neighbour_count = len(prototype_logits) - len(head_weights)
    head_logits = np.tensordot(head_weights, prototype_logits[neighbour_count:], 1)
    encoder_logits = [head_logits, *prototype_logits[:neighbour_count]]
    mix = fit_mix(fast_logits, encoder_logits, leaves, min_gain)
    return None if mix is None else EnsembleFit(head_weights, mix, *apply_mix(mix, fast_logits, encoder_logits))


def fit_head_weights(fast_logits: np.ndarray, prototype_logits: list[np.ndarray], leaves: np.ndarray) -> np.ndarray:
    """Fit the three weights that `CodePrototypes.build_members` takes, on held-out rows with the true `leaves`.

    `fast_logits` is [rows, leaves], and `prototype_logits` comes from `CodePrototypes.compute_logits`. A code with many
    examples has close neighbours by coincidence, so the weight of the log counts may be negative. The pool's weights
    are non-negative, so the log counts enter it once with each sign.
    """
    pool_weights = fit_log_linear_pool([fast_logits, *prototype_logits, -prototype_logits[-1]], leaves)
    code_weight, centroid_weight, positive_count_weight, negative_count_weight = pool_weights[-4:]
    weights = np.array([code_weight, centroid_weight, positive_count_weight - negative_count_weight], np.float32)
    return weights / np.float32(max(code_weight + centroid_weight, 0.1))


def fit_mix(
    fast_logits: np.ndarray, encoder_logits: list[np.ndarray], leaves: np.ndarray, min_gain: float = MIN_GAIN
) -> Mix | None:
    """Fit a log-linear pool of `fast_logits` and `encoder_logits`, each [rows, leaves], to the true `leaves` [rows].

    Return None unless the encoder lowers the mean cross-entropy by more than `min_gain` standard errors.
    """
    if len(leaves) < 2:
        return None
    inverse_temperature = fit_inverse_temperature(fast_logits, leaves)
    weights = tuple(fit_log_linear_pool([fast_logits, *encoder_logits], leaves).tolist())
    mix = Mix(weights, inverse_temperature, _NEVER_SKIP_THRESHOLD)

    def compute_losses(skip_threshold: float) -> np.ndarray:
        """Return the losses [rows] if the fast model alone scores rows whose confidence reaches `skip_threshold`."""
        logits, _ = apply_mix(replace(mix, skip_threshold=skip_threshold), fast_logits, encoder_logits)
        return -log_softmax(logits, axis=1)[np.arange(len(leaves)), leaves]

    gains = compute_losses(_ALWAYS_SKIP_THRESHOLD) - compute_losses(_NEVER_SKIP_THRESHOLD)
    if gains.mean() <= min_gain * gains.std() / np.sqrt(len(gains)):
        return None
    return replace(mix, skip_threshold=_choose_skip_threshold(mix, fast_logits, leaves))


def _choose_skip_threshold(mix: Mix, fast_logits: np.ndarray, leaves: np.ndarray) -> float:
    """Return the lowest of `_SKIP_THRESHOLDS` at which `fast_logits` predict the skipped rows' `leaves` accurately."""
    is_correct = fast_logits.argmax(axis=1) == leaves
    for threshold in _SKIP_THRESHOLDS:
        is_skipped = ~replace(mix, skip_threshold=threshold).needs_encoder(fast_logits)
        if is_correct[is_skipped].sum() > _MIN_SKIPPED_ACCURACY * is_skipped.sum():
            return threshold
    return _NEVER_SKIP_THRESHOLD


def apply_mix(mix: Mix, fast_logits: np.ndarray, encoder_logits: list[np.ndarray]) -> tuple[np.ndarray, float]:
    """Return the logits [rows, leaves] that inference would give, and the fraction of rows that skip the encoder.

    Unlike in `Mix.combine_logits`, `encoder_logits` covers all rows.
    """
    is_encoded = mix.needs_encoder(fast_logits)
    logits = mix.combine_logits(fast_logits, is_encoded, [member[is_encoded] for member in encoder_logits])
    return logits, float(1 - is_encoded.mean())
