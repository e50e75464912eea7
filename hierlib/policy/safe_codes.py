"""Safe codes of new texts: the deepest ancestor of the best leaf that is likely enough to contain the true leaf."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hierlib.policy.decoders import Ranking
from hierlib.policy.regression import compute_log_odds, fit_logistic_regression, predict_out_of_fold
from hierlib.policy.thresholds import PrecisionStatistics, find_threshold
from hierlib.taxonomy import NONE, Taxonomy
from hierlib.text.lexicon import VocabularyCoverage

_IDENTITY_WEIGHTS = (1.0, *[0.0] * 9)  # These reproduce the probability mass.
_L2_PENALTY = 5
_DEPTH_UTILITY = 0.5  # The utility of a node below the top level, in addition to the 1 of any safe code.


@dataclass(frozen=True)
class AncestorConfidence:
    """Platt scaling (Platt, 1999) of the probability mass under each ancestor of a row's best leaf.

    It is fitted on the rows that are not `auto`, whose masses the temperature of all rows does not calibrate.
    """

    weights: Sequence[float] = ()  # Empty in models before format 3.

    @classmethod
    def fit(
        cls, ranking: Ranking, confidence: np.ndarray, coverage: VocabularyCoverage, is_correct: np.ndarray
    ) -> tuple["AncestorConfidence", np.ndarray]:
        """Fit the model to `is_correct` [depth, rows], given the `confidence` [rows] in the best leaves.

        Return the model and the out-of-fold probabilities [depth, rows], on which the threshold must be set.
        """
        features = np.array(np.broadcast_arrays(*_build_features(ranking, confidence, coverage)))
        has_ancestor = ranking.ancestor_mass.T > 0

        def fit_on_rows(mask: np.ndarray) -> AncestorConfidence:
            """Fit a model on the ancestors that `mask` [depth, rows] selects."""
            prior = np.array(_IDENTITY_WEIGHTS)
            return cls(fit_logistic_regression(features[:, mask], is_correct[mask], prior, _L2_PENALTY)[0])

        probabilities = predict_out_of_fold(
            lambda mask: fit_on_rows(has_ancestor & mask).predict(ranking, confidence, coverage), len(confidence)
        )
        return fit_on_rows(has_ancestor), probabilities

    def predict(self, ranking: Ranking, confidence: np.ndarray, coverage: VocabularyCoverage) -> np.ndarray:
        """Return the probability [depth, rows] of each inner ancestor, or 0. It never increases with depth."""
        masses = ranking.ancestor_mass.T
        log_odds = np.zeros(masses.shape, np.float32)
        for weight, feature in zip(self.weights, _build_features(ranking, confidence, coverage), strict=True):
            log_odds += weight * feature
        probabilities = (masses > 0) / (1 + np.exp(-log_odds))
        for level in range(1, len(probabilities)):
            np.minimum(probabilities[level], probabilities[level - 1], out=probabilities[level])
        return probabilities

    def compute_scores(
        self, ranking: Ranking, confidence: np.ndarray, coverage: VocabularyCoverage, precision: float
    ) -> np.ndarray:
        """Return the scores [depth, rows] for `find_safe_nodes`. Without weights, they are the probability masses."""
        if not self.weights:
            return ranking.ancestor_mass.T
        return _convert_to_scores(self.predict(ranking, confidence, coverage), precision)


def find_safe_nodes(leaves: np.ndarray, scores: np.ndarray, taxonomy: Taxonomy, threshold: float | None) -> np.ndarray:
    """Find the deepest ancestor of each of `leaves` [rows] whose `scores` [depth, rows] reach `threshold`.

    The result [rows] is NONE where there is no such ancestor.
    """
    levels = np.sum(scores >= (np.inf if threshold is None else threshold), axis=0) - 1
    return np.where(levels >= 0, taxonomy.leaf_paths[leaves, levels], NONE)


def find_safe_threshold(
    is_correct: np.ndarray, probabilities: np.ndarray, weights: np.ndarray, precision: float
) -> float | None:
    """Find the lowest threshold at which the nodes of `find_safe_nodes` meet `precision`.

    `is_correct` and `probabilities` are [depth, rows], and the frequency `weights` are [rows].
    """
    scores = _convert_to_scores(probabilities, precision)
    statistics = PrecisionStatistics.from_rows(is_correct[0], probabilities[0], weights)
    for level in range(1, len(scores)):  # An accepted node is added, and its parent is subtracted.
        for index, sign in ((level, 1), (level - 1, -1)):
            statistics += PrecisionStatistics.from_rows(
                is_correct[index], probabilities[index], sign * weights, scores=scores[level]
            )
    return find_threshold(statistics, precision)


def _convert_to_scores(probabilities: np.ndarray, precision: float) -> np.ndarray:
    """Return the highest threshold [depth, rows] that accepts each ancestor, given its `probabilities` [depth, rows].

    A top-level node's score is its probability. A deeper node is accepted once the error that it adds, per unit of
    utility, is no more than the error beyond `1 - precision` of a top-level node at the threshold (the Lagrangian
    condition). So depth does not use up the allowed errors while many rows have no safe code at all.
    """
    top_probabilities = probabilities[0]
    scores = np.minimum(precision - (top_probabilities - probabilities) / _DEPTH_UTILITY, top_probabilities)
    scores = np.maximum(scores, 0) * (probabilities > 0)
    scores[0] = top_probabilities
    return scores


def _build_features(ranking: Ranking, confidence: np.ndarray, coverage: VocabularyCoverage) -> list[np.ndarray]:
    """Build the features, which broadcast to [depth, rows]. Saved models store one weight for each."""
    log_odds = compute_log_odds(np.ascontiguousarray(ranking.ancestor_mass.T))
    leaf_log_odds = compute_log_odds(ranking.probabilities[:, 0])
    return [
        log_odds,
        np.maximum(log_odds - 2, 0),
        np.maximum(log_odds - 4, 0),
        coverage.unknown_share * log_odds,
        np.ones(1, np.float32),
        np.arange(len(log_odds), dtype=np.float32)[:, None],
        coverage.unknown_share,
        1 / (1 + coverage.word_count),
        leaf_log_odds,
        compute_log_odds(confidence) - leaf_log_odds,
    ]
