"""The decision policy: which rows are `auto`, and which inner node is the safe code of the others.

`fitting.py` sets its parameters.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from hierlib.data.results import AUTO, REVIEW, Results
from hierlib.policy.confidence import Confidence, KnownConfidence, ListedConfidence, rescale_probabilities
from hierlib.policy.decoders import Decoder, Ranking
from hierlib.policy.known_texts import Evidence
from hierlib.policy.outcomes import RuleOutcomes, apply_outcomes
from hierlib.policy.population import SIMULATED_TOP_K, KnownRows, ListedRows, Population
from hierlib.policy.safe_codes import AncestorConfidence, find_safe_nodes
from hierlib.taxonomy import NONE, Taxonomy
from hierlib.text.lexicon import VocabularyCoverage

_DISPUTE_ERROR_RATIO = 2  # A known text is disputed if its labels disagree at this multiple of the target error rate.


class SimulatedBatch(NamedTuple):
    """A policy's results on a `Population`: its new rows, then its known rows, then its listed rows."""

    results: Results
    true_nodes: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Policy:
    """Calibration and thresholds for one decoder. A threshold of None accepts no row."""

    precision: float  # The target, over all `auto` rows.
    inverse_temperature: float = 1.0
    confidence: Confidence = field(default_factory=Confidence)
    threshold: float | None = None  # The minimum probability at which a new text is `auto`.
    safe_threshold: float | None = None  # The minimum score at which an inner node is safe.
    known_confidence: KnownConfidence = field(default_factory=KnownConfidence)
    known_threshold: float | None = None  # The minimum probability at which a known text is `auto`.
    known_alone_threshold: float | None = None  # At this threshold, known texts meet the target without new texts.
    new_precision: float | None = None  # The lower bound on the new `auto` rows' precision, capped at the target.
    listed_confidence: ListedConfidence = field(default_factory=ListedConfidence)
    review_leaves: Sequence[int] = ()  # The leaves under a --review-code, which no source makes `auto`.
    unreliable_leaves: Sequence[int] = ()  # The leaves that calibration found imprecise as new or known texts.
    ancestor_confidence: AncestorConfidence = field(default_factory=AncestorConfidence)

    def to_dict(self) -> dict[str, Any]:
        """Return the policy as a saved model stores it in JSON, where `sharpness` is the inverse temperature."""
        return {
            "precision": self.precision,
            "sharpness": self.inverse_temperature,
            "confidence": self.confidence.to_dict(),
            "threshold": self.threshold,
            "safe_threshold": self.safe_threshold,
            "known_confidence": self.known_confidence.to_dict(),
            "known_threshold": self.known_threshold,
            "known_alone_threshold": self.known_alone_threshold,
            "new_precision": self.new_precision,
            "listed_confidence": self.listed_confidence.probabilities,
            "review_leaves": self.review_leaves,
            "unreliable_leaves": self.unreliable_leaves,
            "ancestor_weights": self.ancestor_confidence.weights,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Read the output of `to_dict`. The keys that earlier formats lack have defaults."""
        return cls(
            precision=stored["precision"],
            inverse_temperature=stored["sharpness"],
            confidence=Confidence.from_dict(stored["confidence"]),
            threshold=stored["threshold"],
            safe_threshold=stored["safe_threshold"],
            known_confidence=KnownConfidence.from_dict(stored.get("known_confidence", {})),
            known_threshold=stored.get("known_threshold"),
            known_alone_threshold=stored.get("known_alone_threshold"),
            new_precision=stored.get("new_precision"),
            listed_confidence=ListedConfidence(stored.get("listed_confidence", {})),
            review_leaves=stored.get("review_leaves", ()),
            unreliable_leaves=stored.get("unreliable_leaves", ()),
            ancestor_confidence=AncestorConfidence(stored.get("ancestor_weights", ())),
        )

    def decide_new(
        self,
        outputs: np.ndarray,
        coverage: VocabularyCoverage,
        decoder: Decoder,
        top_k: int,
        allowed: np.ndarray | None = None,
    ) -> Results:
        """Decide new texts from the model's `outputs` [rows, outputs], among the `allowed` leaves [rows, leaves]."""
        ranking = decoder.decode(outputs, max(top_k, 2), self.inverse_temperature, allowed)
        confidence = self.confidence.predict(ranking, coverage)
        return self._decide_ranked(ranking, confidence, coverage, decoder.taxonomy, top_k)

    def _decide_ranked(
        self, ranking: Ranking, confidence: np.ndarray, coverage: VocabularyCoverage, taxonomy: Taxonomy, top_k: int
    ) -> Results:
        """Return the `top_k` leaves of `ranking` for each row, with `auto` or `review` decided by its `confidence`."""
        probabilities = rescale_probabilities(ranking.probabilities, confidence)
        is_auto = is_new_text_auto(probabilities[:, 0], coverage, self.threshold)
        self._clear_barred_rows(is_auto, ranking.leaves[:, 0])
        ancestor_scores = self.ancestor_confidence.compute_scores(ranking, confidence, coverage, self.precision)
        inner_nodes = find_safe_nodes(ranking.leaves[:, 0], ancestor_scores, taxonomy, self.safe_threshold)
        inner_nodes[~coverage.has_known_word] = NONE
        return replace(
            Results.create_empty(len(is_auto), 0),
            leaves=ranking.leaves[:, :top_k],
            probabilities=probabilities[:, :top_k],
            decision=np.where(is_auto, np.int8(AUTO), np.int8(REVIEW)),
            safe_node=np.where(is_auto, taxonomy.leaf_nodes[ranking.leaves[:, 0]], inner_nodes),
            unknown_share=coverage.unknown_share,
        )

    def decide_known(
        self, model_results: Results, evidence: Evidence, agreed_nodes: np.ndarray, taxonomy: Taxonomy
    ) -> Results:
        """Decide known texts: the most frequent label in `evidence` ranks first, then the codes of `model_results`.

        If that label is not a leaf, the model's codes are only suggestions. `agreed_nodes` [rows] is the deepest node
        on which each text's labels agree.
        """
        is_leaf = evidence.is_leaf_label(taxonomy)
        best_leaves = np.where(is_leaf, taxonomy.first_leaf[evidence.node], model_results.leaves[:, 0])
        confidence = np.where(is_leaf, self.known_confidence.predict(evidence), model_results.probabilities[:, 0])
        is_auto = is_leaf & is_at_threshold(confidence, self.known_threshold) & ~is_disputed(evidence, self.precision)
        self._clear_barred_rows(is_auto, best_leaves)
        results = model_results.with_first_leaf(best_leaves)
        # If the labels are leaves, a safe code must be consistent with both them and the model.
        shared_nodes = _select_shallower_node(agreed_nodes, model_results.safe_node, taxonomy)
        safe_nodes = np.where(is_leaf, shared_nodes, agreed_nodes)
        return replace(
            results,
            probabilities=rescale_probabilities(results.probabilities, confidence),
            decision=np.where(is_auto, np.int8(AUTO), np.int8(REVIEW)),
            safe_node=np.where(is_auto, evidence.node, safe_nodes),
            known=np.ones(len(results), bool),
        )

    def _clear_barred_rows(self, is_auto: np.ndarray, best_leaves: np.ndarray) -> None:
        """Clear `is_auto` [rows], in place, where `best_leaves` [rows] has a review leaf or an unreliable leaf."""
        if self.review_leaves or self.unreliable_leaves:
            is_auto &= ~np.isin(best_leaves, [*self.review_leaves, *self.unreliable_leaves])

    def decide_listed(self, results: Results, outcomes: RuleOutcomes, sources: np.ndarray, taxonomy: Taxonomy) -> None:
        """Write the matched `outcomes` of `sources` [rows] into `results`, with their probabilities."""
        apply_outcomes(results, outcomes, sources, taxonomy)
        assigned = np.flatnonzero(outcomes.is_assigned)
        leaves = results.leaves[assigned, 0]
        results.probabilities[assigned, 0] = self.listed_confidence.predict(sources[assigned], leaves)
        if self.review_leaves:
            barred = assigned[np.isin(leaves, self.review_leaves)]
            results.decision[barred] = REVIEW
            results.safe_node[barred] = NONE

    def simulate_batch(
        self, population: Population, decoder: Decoder, confidence: np.ndarray | None = None
    ) -> SimulatedBatch:
        """Apply the policy to `population`. If given, `confidence` [new rows] replaces the confidence model's."""
        taxonomy = decoder.taxonomy
        new = population.new
        ranking = decoder.decode(new.outputs, SIMULATED_TOP_K, self.inverse_temperature)
        if confidence is None:
            confidence = self.confidence.predict(ranking, new.coverage)
        new_results = self._decide_ranked(ranking, confidence, new.coverage, taxonomy, SIMULATED_TOP_K)
        new_nodes = np.where(new.leaves == NONE, NONE, taxonomy.leaf_nodes[new.leaves])
        listed = population.listed
        listed_results = self._simulate_listed(listed, taxonomy)
        return SimulatedBatch(
            Results.concatenate([new_results, self._simulate_known(population.known, taxonomy), listed_results]),
            np.concatenate([new_nodes, population.known.nodes, listed.nodes]),
            np.concatenate([population.new_weights, population.known.weights, listed.weights]),
        )

    def _simulate_known(self, known: KnownRows, taxonomy: Taxonomy) -> Results:
        """Decide `known` without model outputs, assuming that the model suggests the true code if `is_suggested`."""
        suggestions = Results.create_empty(len(known.nodes), SIMULATED_TOP_K)
        is_suggested = known.is_suggested & (known.nodes != NONE)
        suggestions.leaves[:, 0] = np.where(is_suggested, taxonomy.first_leaf[known.nodes], NONE)
        return self.decide_known(suggestions, known.evidence, suggestions.safe_node, taxonomy)

    def _simulate_listed(self, listed: ListedRows, taxonomy: Taxonomy) -> Results:
        """Decide `listed` without model outputs. A review row's only suggestion is its label, at its `true_ranks`."""
        results = Results.create_empty(len(listed.nodes), SIMULATED_TOP_K)
        indices = np.flatnonzero(listed.true_ranks != NONE)
        results.leaves[indices, listed.true_ranks[indices]] = taxonomy.first_leaf[listed.nodes[indices]]
        self.decide_listed(results, listed.outcomes, listed.sources, taxonomy)
        return results


def compute_new_text_target(precision: float) -> float:
    """Return the minimum precision of the new texts alone: twice the error rate of the overall target `precision`."""
    return max(round(1 - 2 * (1 - precision), 10), 0)


def is_at_threshold(confidence: np.ndarray, threshold: float | None) -> np.ndarray:
    """Mark the entries of `confidence` that reach `threshold`. None accepts no entry."""
    return confidence >= (np.inf if threshold is None else threshold)


def is_new_text_auto(confidence: np.ndarray, coverage: VocabularyCoverage, threshold: float | None) -> np.ndarray:
    """Mark the rows that have an in-vocabulary word and whose `confidence` [rows] reaches `threshold`."""
    return coverage.has_known_word & is_at_threshold(confidence, threshold)


def is_disputed(evidence: Evidence, precision: float) -> np.ndarray:
    """Mark the texts whose labels disagree far more than `precision` allows. Their error would recur in every batch."""
    return evidence.is_agreement_below(max(1 - _DISPUTE_ERROR_RATIO * (1 - precision), 0))


def _select_shallower_node(agreed_nodes: np.ndarray, safe_nodes: np.ndarray, taxonomy: Taxonomy) -> np.ndarray:
    """Return the shallower of each row's two nodes, or NONE if they are on different paths.

    The result is also NONE if the labels agree on a leaf, since the row is then in review because that leaf is doubted.
    """
    levels = np.minimum(taxonomy.level[agreed_nodes], taxonomy.level[safe_nodes])
    ancestors = taxonomy.paths[agreed_nodes, levels]
    is_same_path = (agreed_nodes != NONE) & (safe_nodes != NONE) & (ancestors == taxonomy.paths[safe_nodes, levels])
    return np.where(is_same_path & ~taxonomy.is_leaf[agreed_nodes], ancestors, NONE)
