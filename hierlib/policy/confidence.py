"""The confidence models, which estimate the probability that a row's best code is correct.

`Confidence` serves new texts, `KnownConfidence` known texts, and `ListedConfidence` the index, answers and rules.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from hierlib.data.results import INDEX, RULE, SOURCES
from hierlib.policy.decoders import Ranking
from hierlib.policy.known_texts import Evidence
from hierlib.policy.population import ListedRows
from hierlib.policy.regression import clip_probabilities, compute_log_odds, fit_logistic_regression, predict_out_of_fold
from hierlib.taxonomy import NONE, Taxonomy
from hierlib.text.lexicon import VocabularyCoverage

_SPLINE_KNOTS = np.array([[-2], [0], [2], [4]], np.float32)  # The calibration curve is a linear spline in the log odds.
_IDENTITY_WEIGHTS = (0.0, 1.0, *[0.0] * (4 + len(_SPLINE_KNOTS)))  # These reproduce the softmax probability.
_L2_PENALTIES = (2.5, 10, 40, 160)  # Cross-validation selects one. It shrinks the weights towards the identity.
# These weights apply if no text repeats: a single label is then 95% correct if the model gives it probability 0.5.
_KNOWN_PRIOR_WEIGHTS = (1.9, -1.5, 0.5, 0.3, 0.0)
_KNOWN_L2_PENALTY = 0.3
_LISTED_PRIOR = 0.95  # The probability of an index or of rules that no labelled row measures.
_SOURCE_PSEUDO_COUNT = 2  # The weight of _LISTED_PRIOR in a source's accuracy, in rows.
_LEAF_PSEUDO_COUNT = 20  # The weight of a source's accuracy in that of each of its leaves, in rows.


@dataclass(frozen=True)
class Confidence:
    """Platt scaling (Platt, 1999) of the top probability, with extra features and an intercept for each leaf."""

    weights: Sequence[float] = _IDENTITY_WEIGHTS
    # One for each leaf: some leaves, such as "other", are correct less often than their probability suggests.
    leaf_intercepts: Sequence[float] = ()

    @classmethod
    def fit(
        cls, ranking: Ranking, coverage: VocabularyCoverage, is_correct: np.ndarray, leaf_count: int
    ) -> tuple["Confidence", np.ndarray]:
        """Fit the model to `is_correct` [rows], selecting the L2 penalty by cross-validated log likelihood.

        Return the model and the out-of-fold confidence [rows], on which thresholds must be set.
        """
        features = _build_ranking_features(ranking, coverage)
        best_leaves = ranking.leaves[:, 0]

        def fit_on_rows(mask: np.ndarray, penalty: float) -> Confidence:
            """Fit a confidence model with the L2 `penalty` on the rows of `mask` that have a predicted leaf."""
            mask = mask & (best_leaves != NONE)
            weights, intercepts = fit_logistic_regression(
                features[:, mask],
                is_correct[mask],
                np.array(_IDENTITY_WEIGHTS),
                penalty,
                groups=best_leaves[mask],
                group_count=leaf_count,
            )
            return cls(weights, intercepts)

        def cross_validate(penalty: float) -> np.ndarray:
            """Return each row's confidence from a model fitted on the other folds with the L2 `penalty`."""
            return predict_out_of_fold(
                lambda mask: fit_on_rows(mask, penalty)._predict_from_features(features, best_leaves), len(best_leaves)
            )

        confidences = {penalty: cross_validate(penalty) for penalty in _L2_PENALTIES}
        best_penalty = max(confidences, key=lambda penalty: _compute_log_likelihood(confidences[penalty], is_correct))
        return fit_on_rows(np.ones(len(best_leaves), bool), best_penalty), confidences[best_penalty]

    def predict(self, ranking: Ranking, coverage: VocabularyCoverage) -> np.ndarray:
        """Return each row's confidence [rows], which is 0 for a row that has no code."""
        return self._predict_from_features(_build_ranking_features(ranking, coverage), ranking.leaves[:, 0])

    def _predict_from_features(self, features: np.ndarray, best_leaves: np.ndarray) -> np.ndarray:
        """Predict the probability that each of `best_leaves` is correct from `features` [features, rows]."""
        weights, intercepts = self._parameter_arrays
        log_odds = weights @ features + (intercepts[best_leaves] if len(intercepts) else 0)
        return (best_leaves != NONE) / (1 + np.exp(-log_odds))

    @cached_property
    def _parameter_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.weights, np.float32), np.array(self.leaf_intercepts, np.float32)

    def to_dict(self) -> dict[str, Any]:
        return {"weights": self.weights, "offsets": self.leaf_intercepts}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Read the output of `to_dict`, where the optional `offsets` are the intercepts of the leaves."""
        return cls(stored["weights"], stored.get("offsets", ()))


@dataclass(frozen=True)
class KnownConfidence:
    """The probability that the next human coder gives a known text its most frequent label.

    It is the smoothed vote share, with a logistic correction that decays with the number of labels. So a text that
    hundreds of coders split 80/20 gets 80%, whatever the weights.
    """

    weights: Sequence[float] = _KNOWN_PRIOR_WEIGHTS

    @classmethod
    def fit(cls, evidence: Evidence, is_correct: np.ndarray, row_weights: np.ndarray) -> Self:
        """Fit the correction to `is_correct` [rows], which tells whether `evidence.node` is the row's label."""
        offset, features = _build_evidence_features(evidence)
        prior = np.array(_KNOWN_PRIOR_WEIGHTS)
        weights, _ = fit_logistic_regression(
            features, is_correct, prior, _KNOWN_L2_PENALTY, row_weights=row_weights, offset=offset
        )
        return cls(weights)

    def predict(self, evidence: Evidence) -> np.ndarray:
        """Return the confidence [rows] in each row's `evidence.node`."""
        offset, features = _build_evidence_features(evidence)
        return (1 / (1 + np.exp(-offset - np.array(self.weights) @ features))).astype(np.float32)

    def to_dict(self) -> dict[str, Any]:
        return {"weights": self.weights}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Read the output of `to_dict`, using the prior weights if `stored` has none."""
        return cls(stored.get("weights", _KNOWN_PRIOR_WEIGHTS))


@dataclass(frozen=True)
class ListedConfidence:
    """The probability that a leaf which the index, an answer or a rule assigns is correct.

    It is the measured accuracy of that source for that leaf, shrunk towards the accuracy of the whole source.
    """

    # [leaves] by source name. A source without an entry, as in models before format 3, has probability 1.
    probabilities: Mapping[str, Sequence[float]] = field(default_factory=dict)

    @classmethod
    def fit(cls, listed: ListedRows, taxonomy: Taxonomy) -> Self:
        """Measure the rows of `listed` that are assigned a leaf."""
        probabilities = {}
        for source in (INDEX, RULE):
            mask = listed.outcomes.is_assigned & (listed.sources == source)
            leaves = listed.outcomes.leaves[mask]
            weights = listed.weights[mask]
            is_correct = taxonomy.contains_leaves(listed.nodes[mask], leaves)
            row_counts = np.bincount(leaves, weights, len(taxonomy.leaves))
            correct_counts = np.bincount(leaves, weights * is_correct, len(taxonomy.leaves))
            smoothed_count = correct_counts.sum() + _SOURCE_PSEUDO_COUNT * _LISTED_PRIOR
            source_accuracy = smoothed_count / (row_counts.sum() + _SOURCE_PSEUDO_COUNT)
            accuracies = (correct_counts + _LEAF_PSEUDO_COUNT * source_accuracy) / (row_counts + _LEAF_PSEUDO_COUNT)
            probabilities[SOURCES[source]] = accuracies.round(5).tolist()
        return cls(probabilities)

    def predict(self, sources: np.ndarray, leaves: np.ndarray) -> np.ndarray:
        """Return the confidence [rows] in `leaves` [rows], which `sources` [rows], indices into SOURCES, assigned."""
        return self._table[sources, leaves] if self.probabilities else np.ones(len(leaves), np.float32)

    @cached_property
    def _table(self) -> np.ndarray:
        """Build the [SOURCES, leaves] array of probabilities."""
        return np.array(np.broadcast_arrays(*(self.probabilities.get(name, 1) for name in SOURCES)), np.float32)


def rescale_probabilities(probabilities: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """Set rank 0 of `probabilities` [rows, top_k] to `confidence` [rows].

    The other ranks share the remaining probability in their original proportions, capped at the confidence.
    """
    remainder = np.maximum(np.maximum(1 - probabilities[:, 0], probabilities[:, 1:].sum(axis=1)), 1e-6)
    rescaled = np.minimum(probabilities * ((1 - confidence) / remainder)[:, None], confidence[:, None])
    rescaled[:, 0] = confidence
    return rescaled


def _compute_log_likelihood(confidence: np.ndarray, is_correct: np.ndarray) -> float:
    return np.log(np.where(is_correct, confidence, 1 - confidence) + 1e-6).sum()


def _build_ranking_features(ranking: Ranking, coverage: VocabularyCoverage) -> np.ndarray:
    """Build the [features, rows] matrix of `Confidence`. Saved models store one weight for each feature."""
    first, second = clip_probabilities(ranking.probabilities[:, :2].T)
    log_odds = compute_log_odds(first)
    # Without the floor, rounding error would dominate where `first` is near 1.
    runner_up_share = second / np.maximum(1 - first, 0.01)
    return np.vstack(
        [
            np.ones_like(log_odds),
            log_odds,
            runner_up_share,
            coverage.unknown_share,
            coverage.unknown_share * log_odds,
            1 / (1 + coverage.word_count),
            np.maximum(log_odds - _SPLINE_KNOTS, 0),
        ]
    )


def _build_evidence_features(evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """Return the log odds of the smoothed vote share [rows], and the [features, rows] matrix of `KnownConfidence`.

    Saved models store one weight for each feature.
    """
    opposing_votes = evidence.total - evidence.votes
    has_support = ~np.isnan(evidence.support)
    support = np.clip(np.where(has_support, evidence.support, 0.5), 0.005, 0.995)
    features = [
        np.ones(len(opposing_votes)),
        opposing_votes > 0,
        compute_log_odds(support),
        ~has_support,
        evidence.total == 1,
    ]
    log_odds = np.log((evidence.votes + 0.5) / (opposing_votes + 0.5))
    return log_odds, np.vstack(features) * (4 / (evidence.total + 3))
