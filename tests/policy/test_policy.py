from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binom

from hierlib.data.results import AUTO
from hierlib.policy.confidence import Confidence, KnownConfidence, ListedConfidence
from hierlib.policy.decoders import Decoder
from hierlib.policy.fitting import fit_policy
from hierlib.policy.policy import Policy
from hierlib.policy.population import HeldOutPredictions, Population
from hierlib.policy.safe_codes import AncestorConfidence
from hierlib.policy.thresholds import CONFIDENCE_LEVEL
from hierlib.quality.metrics import compute_metrics
from hierlib.taxonomy import NONE
from hierlib.text.lexicon import VocabularyCoverage


def generate_overconfident_rows(taxonomy, row_count, seed):
    """Draw true leaves from the softmax of random logits, and return three times those logits as the outputs."""
    rng = np.random.default_rng(seed)
    leaf_count = len(taxonomy.leaves)
    branch_effects = rng.normal(size=(row_count, len(taxonomy.codes)))[:, taxonomy.leaf_paths[:, 0]]
    logits = (4 * rng.normal(size=(row_count, leaf_count)) + 5 * branch_effects).astype(np.float32)
    leaves = (softmax(logits, axis=1).cumsum(axis=1) < rng.random((row_count, 1))).sum(axis=1).clip(max=leaf_count - 1)
    coverage = VocabularyCoverage(np.full(row_count, 3, "f"), np.zeros(row_count, "f"), np.ones(row_count, bool))
    return HeldOutPredictions(3 * logits, leaves, coverage, np.ones(row_count))


def fit_on_new_texts(rows, taxonomy, target):
    return fit_policy(Population.from_new_texts(rows), Decoder(taxonomy), target)


def decide_rows(policy, rows, taxonomy):
    return policy.decide_new(rows.outputs, rows.coverage, Decoder(taxonomy), 5)


def evaluate_policy(policy, rows, taxonomy):
    return compute_metrics(decide_rows(policy, rows, taxonomy), taxonomy.leaf_nodes[rows.leaves], taxonomy)


@pytest.mark.parametrize("target", [0.9, 0.95])
def test_policy_is_calibrated_and_close_to_its_target_on_new_rows(taxonomy, target):
    policy = fit_on_new_texts(generate_overconfident_rows(taxonomy, 8000, 0), taxonomy, target)
    metrics = evaluate_policy(policy, generate_overconfident_rows(taxonomy, 40_000, 1), taxonomy)
    assert policy.inverse_temperature == pytest.approx(1 / 3, rel=0.05)
    assert metrics["calibration_error"] < 0.015
    assert target <= metrics["auto_precision"] < target + 0.02
    assert metrics["safe_share"] > 0.1
    assert metrics["safe_precision"] >= target


def test_policy_misses_its_target_no_more_often_than_its_confidence_level_allows(taxonomy):
    seeds = range(1, 21)
    test_rows = generate_overconfident_rows(taxonomy, 10_000, 0)
    policies = [fit_on_new_texts(generate_overconfident_rows(taxonomy, 1000, seed), taxonomy, 0.9) for seed in seeds]
    metrics = [evaluate_policy(policy, test_rows, taxonomy) for policy in policies]
    max_miss_count = binom.ppf(0.99, len(seeds), 1 - CONFIDENCE_LEVEL)
    for name in ("auto_precision", "safe_precision"):  # Accepting no row counts as a miss too.
        assert sum(run[name] is None or run[name] < 0.9 for run in metrics) <= max_miss_count


@pytest.mark.parametrize("row_count", [0, 1, 30])
def test_too_few_rows_automate_nothing(taxonomy, row_count):
    policy = fit_on_new_texts(generate_overconfident_rows(taxonomy, row_count, 0), taxonomy, 0.95)
    results = decide_rows(policy, generate_overconfident_rows(taxonomy, 100, 1), taxonomy)
    assert (policy.threshold, policy.safe_threshold) == (None, None)
    assert not (results.decision == AUTO).any()
    assert (results.safe_node == NONE).all()


def test_a_text_with_no_known_word_is_neither_auto_nor_safe(taxonomy):
    rows = generate_overconfident_rows(taxonomy, 100, 0)
    rows.coverage.has_known_word[:] = False
    results = decide_rows(Policy(0.5, threshold=0.1, safe_threshold=0.1), rows, taxonomy)
    assert not (results.decision == AUTO).any()
    assert (results.safe_node == NONE).all()


@pytest.mark.parametrize("intercept", [-4, 0, 4])
def test_calibrated_probabilities_stay_sorted_and_sum_to_at_most_one(taxonomy, intercept):
    policy = Policy(0.95, 0.1, Confidence((intercept, *Confidence().weights[1:])))
    probabilities = decide_rows(policy, generate_overconfident_rows(taxonomy, 500, 0), taxonomy).probabilities
    assert (np.diff(probabilities, axis=1) <= 0).all()
    assert (probabilities.sum(axis=1) <= 1 + 1e-5).all()


def test_safe_codes_survive_overconfidence_on_texts_with_unknown_words(taxonomy):
    """A fifth of the texts have unknown words, and outputs that say nothing about their leaf."""
    samples = [generate_overconfident_rows(taxonomy, 5000, seed) for seed in (0, 1)]
    for rows in samples:
        rows.coverage.unknown_share[::5] = 0.5
        rows.leaves[::5] = np.roll(rows.leaves[::5], 1)
    results = decide_rows(fit_on_new_texts(samples[0], taxonomy, 0.95), samples[1], taxonomy)
    has_safe_code = results.safe_node != NONE
    is_unreliable = samples[1].coverage.unknown_share > 0
    assert has_safe_code[~is_unreliable & (results.decision != AUTO)].mean() > 0.1
    assert has_safe_code[is_unreliable].mean() < 0.01


def test_a_code_that_is_often_incorrect_gets_lower_confidence(taxonomy):
    rows = generate_overconfident_rows(taxonomy, 8000, 0)
    is_unreliable = rows.outputs.argmax(axis=1) == 0
    rows.leaves[is_unreliable & (np.arange(8000) % 2 == 0)] = 1
    confidence = decide_rows(fit_on_new_texts(rows, taxonomy, 0.95), rows, taxonomy).probabilities[:, 0]
    assert confidence[is_unreliable].mean() == pytest.approx((rows.leaves[is_unreliable] == 0).mean(), abs=0.04)


def test_policy_is_stored_under_the_keys_of_format_3():
    listed = ListedConfidence({"index": [0.96]})
    policy = Policy(
        0.95, 0.5, Confidence([1.0], [2.0]), 0.8, 0.7, KnownConfidence([3.0]), 0.6, 0.9, 0.91, listed, [1], [2]
    )
    policy = replace(policy, ancestor_confidence=AncestorConfidence([4.0]))
    stored = {
        "precision": 0.95,
        "sharpness": 0.5,
        "confidence": {"weights": [1.0], "offsets": [2.0]},
        "threshold": 0.8,
        "safe_threshold": 0.7,
        "known_confidence": {"weights": [3.0]},
        "known_threshold": 0.6,
        "known_alone_threshold": 0.9,
        "new_precision": 0.91,
        "listed_confidence": {"index": [0.96]},
        "review_leaves": [1],
        "unreliable_leaves": [2],
        "ancestor_weights": [4.0],
    }
    assert policy.to_dict() == stored
    assert Policy.from_dict(stored) == policy
