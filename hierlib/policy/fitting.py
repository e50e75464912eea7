"""Fitting a `Policy`: calibrate the new and the known texts, then find the lowest thresholds that meet the target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hierlib.policy.confidence import Confidence, KnownConfidence, ListedConfidence
from hierlib.policy.decoders import Decoder, Ranking
from hierlib.policy.policy import Policy, compute_new_text_target, is_disputed, is_new_text_auto
from hierlib.policy.population import HeldOutPredictions, KnownRows, ListedRows, Population
from hierlib.policy.regression import fit_inverse_temperature
from hierlib.policy.safe_codes import AncestorConfidence, find_safe_threshold
from hierlib.policy.thresholds import PrecisionStatistics, find_groups_below_target, find_threshold
from hierlib.taxonomy import NONE, Taxonomy

# Whatever margin the easy rows leave, an `auto` label must be more likely correct than not.
_MIN_KNOWN_PROBABILITY = 0.5


def fit_policy(
    population: Population,
    decoder: Decoder,
    precision: float,
    allowed: np.ndarray | None = None,
    review_leaves: Sequence[int] = (),
) -> Policy:
    """Return the policy of `fit_policy_out_of_fold`."""
    return fit_policy_out_of_fold(population, decoder, precision, allowed, review_leaves)[0]


def fit_policy_out_of_fold(
    population: Population,
    decoder: Decoder,
    precision: float,
    allowed: np.ndarray | None = None,
    review_leaves: Sequence[int] = (),
) -> tuple[Policy, np.ndarray]:
    """Fit a policy on `population` that meets two targets.

    They are `precision` over all `auto` rows, and at most twice its error rate on the new texts alone. `allowed`
    [new rows, leaves] restricts the decoder. Neither `review_leaves` nor a leaf whose rows are significantly below the
    second target is `auto`. Return the policy and the out-of-fold confidence [new rows], from which unbiased metrics
    can be estimated.
    """
    taxonomy = decoder.taxonomy
    new = _NewTextCalibration.fit(population.new, decoder, allowed)
    known = _KnownTextCalibration.fit(population.known, taxonomy, precision)
    listed_statistics = _compute_listed_shortfall(population.listed, taxonomy, precision, review_leaves)
    unreliable_leaves: list[int] = []
    while True:  # Excluding a leaf may lower the thresholds, which admits new rows of other leaves.
        new = new.exclude_leaves([*review_leaves, *unreliable_leaves])
        known = known.exclude_leaves([*review_leaves, *unreliable_leaves])
        policy = _fit_thresholds(new, known, listed_statistics, population.new_sampling_weight, precision)
        found_leaves = _find_unreliable_leaves(new, known, policy, population.new_sampling_weight)
        if not found_leaves:
            break
        unreliable_leaves += found_leaves
    ancestor_confidence, safe_threshold = new.fit_safe_codes(policy.threshold, taxonomy, precision)
    completed_policy = replace(
        policy,
        ancestor_confidence=ancestor_confidence,
        safe_threshold=safe_threshold,
        listed_confidence=ListedConfidence.fit(population.listed, taxonomy),
        review_leaves=tuple(review_leaves),
        unreliable_leaves=tuple(sorted(unreliable_leaves)),
    )
    return completed_policy, new.confidence


def _fit_thresholds(
    new: "_NewTextCalibration",
    known: "_KnownTextCalibration",
    listed_statistics: PrecisionStatistics,
    sampling_weight: float,
    precision: float,
) -> Policy:
    """Return a policy with the lowest `auto` thresholds for `precision`. A `new` row has the `sampling_weight`."""
    new_target = compute_new_text_target(precision)
    new_statistics = new.compute_statistics(min_threshold=0)
    known_statistics = known.compute_statistics()
    min_new_threshold = find_threshold(new_statistics, new_target)
    overall_statistics = new.compute_statistics(min_new_threshold, sampling_weight) + known_statistics
    # Leaving out an incorrect row raises its text's probability, so the highest thresholds accept the label noise of
    # the most frequent texts without their correct rows. The search starts well below those thresholds.
    min_row_count = known_statistics.get_row_count(precision) / 2
    shared_threshold = find_threshold(overall_statistics + listed_statistics, precision, min_row_count)
    if sampling_weight or shared_threshold is None:
        new_threshold = _select_stricter(shared_threshold, min_new_threshold)
    else:  # No new text is expected, so the shared threshold says nothing about new texts.
        new_threshold = min_new_threshold
    new_bound = new_statistics.compute_lower_bound(new_threshold)
    return Policy(
        precision=precision,
        inverse_temperature=new.inverse_temperature,
        confidence=new.model,
        threshold=new_threshold,
        known_confidence=known.model,
        known_threshold=_select_stricter(shared_threshold, _MIN_KNOWN_PROBABILITY),
        known_alone_threshold=find_threshold(known_statistics, precision, min_row_count),
        new_precision=round(float(np.clip(new_bound, new_target, precision)), 5),
    )


def _find_unreliable_leaves(
    new: "_NewTextCalibration", known: "_KnownTextCalibration", policy: Policy, sampling_weight: float
) -> list[int]:
    """List the leaves whose `new` and `known` rows that `policy` accepts are significantly below the new-text target.

    A `new` row has the `sampling_weight`. One such leaf can prevent any threshold, so in place of a missing threshold
    the target itself selects the rows.
    """
    target = compute_new_text_target(policy.precision)
    default_threshold = max(target, _MIN_KNOWN_PROBABILITY)
    is_new_auto = new.is_auto(policy.threshold or default_threshold)
    is_known_auto = known.is_auto(policy.known_threshold or default_threshold)
    return find_groups_below_target(
        groups=np.concatenate([new.ranking.leaves[is_new_auto, 0], known.leaves[is_known_auto]]),
        is_correct=np.concatenate([new.is_correct[is_new_auto], known.is_correct[is_known_auto]]),
        weights=np.concatenate([new.held_out.weights[is_new_auto], known.weights[is_known_auto]]),
        sampling_weights=np.repeat([sampling_weight, 1], [is_new_auto.sum(), is_known_auto.sum()]),
        target=target,
    ).tolist()


@dataclass(frozen=True)
class _NewTextCalibration:
    """The temperature and confidence model of the new texts, with their predictions on the held-out rows."""

    held_out: HeldOutPredictions
    inverse_temperature: float
    model: Confidence
    ranking: Ranking
    confidence: np.ndarray  # [rows], out of fold.
    is_correct: np.ndarray  # [rows]
    is_excluded: np.ndarray | np.bool_ = np.False_  # [rows]: True if the best leaf is never `auto`.

    @classmethod
    def fit(cls, held_out: HeldOutPredictions, decoder: Decoder, allowed: np.ndarray | None) -> Self:
        """Fit the temperature and then the confidence model on `held_out`. The pruned decoder has no temperature."""
        is_codable = held_out.leaves != NONE
        inverse_temperature = 1.0
        if not decoder.pruned:
            inverse_temperature = fit_inverse_temperature(
                decoder.compute_leaf_scores(held_out.outputs, allowed)[is_codable], held_out.leaves[is_codable]
            )
        ranking = decoder.decode(held_out.outputs, 2, inverse_temperature, allowed)
        is_match = ranking.leaves[:, 0] == held_out.leaves
        if not len(held_out):
            return cls(held_out, 1.0, Confidence(), ranking, np.empty(0), is_match)
        model, confidence = Confidence.fit(ranking, held_out.coverage, is_match, len(decoder.taxonomy.leaves))
        return cls(held_out, inverse_temperature, model, ranking, confidence, is_match & is_codable)

    def exclude_leaves(self, leaves: Sequence[int]) -> Self:
        """Return a copy in which the rows whose top prediction is one of `leaves` cannot be `auto`."""
        return replace(self, is_excluded=np.isin(self.ranking.leaves[:, 0], leaves))

    def is_auto(self, threshold: float | None) -> np.ndarray:
        """Mark the rows that are `auto` at `threshold`."""
        return is_new_text_auto(self.confidence, self.held_out.coverage, threshold) & ~self.is_excluded

    def compute_statistics(self, min_threshold: float | None, sampling_weight: float = 1) -> PrecisionStatistics:
        """Sum the rows that are `auto` at `min_threshold`, each representing `sampling_weight` population rows."""
        weights = self.held_out.weights * self.is_auto(min_threshold)
        return PrecisionStatistics.from_rows(self.is_correct, self.confidence, weights, sampling_weight)

    def fit_safe_codes(
        self, auto_threshold: float | None, taxonomy: Taxonomy, precision: float
    ) -> tuple[AncestorConfidence, float | None]:
        """Fit the model and the threshold at which the safe codes of rows below `auto_threshold` meet `precision`."""
        held_out = self.held_out
        mask = ~self.is_auto(auto_threshold) & held_out.coverage.has_known_word
        ranking = Ranking(*(values[mask] for values in self.ranking))
        is_correct = taxonomy.contains_leaves(taxonomy.leaf_paths[ranking.leaves[:, 0]].T, held_out.leaves[mask])
        coverage = held_out.coverage.select_rows(mask)
        model, probabilities = AncestorConfidence.fit(ranking, self.confidence[mask], coverage, is_correct)
        return model, find_safe_threshold(is_correct, probabilities, held_out.weights[mask], precision)


@dataclass(frozen=True)
class _KnownTextCalibration:
    """The confidence model of the known texts, with its predictions [rows] where the most frequent label is a leaf."""

    model: KnownConfidence
    confidence: np.ndarray
    is_correct: np.ndarray
    is_eligible: np.ndarray  # False if the text is disputed, or its leaf is never `auto`.
    weights: np.ndarray
    leaves: np.ndarray

    @classmethod
    def fit(cls, known: KnownRows, taxonomy: Taxonomy, precision: float) -> Self:
        """Fit the confidence model on `known`. The target `precision` determines which texts are disputed."""
        is_leaf = known.evidence.is_leaf_label(taxonomy)
        evidence = known.evidence.select_rows(is_leaf)
        weights = known.weights[is_leaf]
        leaves = taxonomy.first_leaf[evidence.node]
        is_correct = taxonomy.contains_leaves(known.nodes[is_leaf], leaves)
        model = KnownConfidence.fit(evidence, is_correct, weights)
        is_eligible = ~is_disputed(evidence, precision)
        return cls(model, model.predict(evidence), is_correct, is_eligible, weights, leaves)

    def exclude_leaves(self, leaves: Sequence[int]) -> Self:
        """Return a copy in which the rows whose most frequent label is one of `leaves` cannot be `auto`."""
        return replace(self, is_eligible=self.is_eligible & ~np.isin(self.leaves, leaves))

    def is_auto(self, threshold: float) -> np.ndarray:
        """Mark the rows that are `auto` at `threshold`, or at _MIN_KNOWN_PROBABILITY if that is higher."""
        return self.is_eligible & (self.confidence >= max(threshold, _MIN_KNOWN_PROBABILITY))

    def compute_statistics(self) -> PrecisionStatistics:
        """Sum the rows that can be `auto`."""
        return PrecisionStatistics.from_rows(self.is_correct, self.confidence, self.weights * self.is_auto(0))


def _select_stricter(first: float | None, second: float | None) -> float | None:
    """Return the higher of two thresholds, where None, which accepts no row, is the highest."""
    return None if first is None or second is None else max(first, second)


def _compute_listed_shortfall(
    listed: ListedRows, taxonomy: Taxonomy, precision: float, review_leaves: Sequence[int]
) -> PrecisionStatistics:
    """Sum the `auto` rows of `listed` if they miss `precision`, so that the other rows must compensate.

    Listed rows that meet it give the model no margin: an index built from the training rows agrees with them by
    construction. The rows of `review_leaves` are not `auto`.
    """
    is_auto = listed.outcomes.is_assigned & ~np.isin(listed.outcomes.leaves, review_leaves)
    is_correct = taxonomy.contains_leaves(listed.nodes[is_auto], listed.outcomes.leaves[is_auto])
    weights = listed.weights[is_auto]
    is_below_target = weights @ is_correct < precision * weights.sum()
    return PrecisionStatistics.from_rows(
        is_correct, is_correct.astype(float), weights * is_below_target, scores=np.ones(len(weights))
    )
