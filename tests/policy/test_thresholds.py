import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binom, binomtest

from hierlib.policy.safe_codes import find_safe_threshold
from hierlib.policy.thresholds import (
    CONFIDENCE_LEVEL,
    PrecisionStatistics,
    compute_clopper_pearson_bound,
    compute_min_sample_size,
    find_threshold,
)

TARGET = 0.95
PROBABILITIES = expit(np.random.default_rng(0).normal(1.5, 2, 20_000))
# The true probability that each row is correct.
ACCURACIES = {
    "calibrated": PROBABILITIES,
    "overconfident": PROBABILITIES**2,
    "just below the target": np.full(len(PROBABILITIES), TARGET - 0.001),
    "unreliable at the top": np.where(PROBABILITIES > 0.995, 0.85, PROBABILITIES),
}


def find_unweighted_threshold(is_correct, probabilities):
    return find_threshold(PrecisionStatistics.from_rows(is_correct, probabilities, np.ones(len(is_correct))), TARGET)


def find_sample_thresholds(accuracies, row_count, seed_count):
    thresholds = []
    for seed in range(seed_count):
        rng = np.random.default_rng(seed)
        indices = rng.integers(len(PROBABILITIES), size=row_count)
        thresholds.append(
            find_unweighted_threshold(rng.random(row_count) < accuracies[indices], PROBABILITIES[indices])
        )
    return [threshold for threshold in thresholds if threshold is not None]


@pytest.mark.parametrize("population", ACCURACIES)
def test_threshold_misses_its_target_no_more_often_than_its_bound_allows(population):
    accuracies = ACCURACIES[population]
    thresholds = find_sample_thresholds(accuracies, row_count=1000, seed_count=150)
    miss_count = sum(accuracies[threshold <= PROBABILITIES].mean() < TARGET for threshold in thresholds)
    assert miss_count <= binom.ppf(0.99, 150, 1 - CONFIDENCE_LEVEL)


def test_four_thousand_rows_automate_most_of_what_hindsight_allows():
    thresholds = find_sample_thresholds(PROBABILITIES, row_count=4000, seed_count=20)
    precisions = np.sort(PROBABILITIES)[::-1].cumsum() / np.arange(1, len(PROBABILITIES) + 1)
    mean_auto_count = sum(np.sum(threshold <= PROBABILITIES) for threshold in thresholds) / 20
    assert mean_auto_count > 0.85 * np.sum(precisions >= TARGET)


def test_sequence_restarts_after_its_first_threshold_fails():
    probabilities = np.repeat([0.999, 0.95], [500, 4000])
    is_correct = np.arange(4500) % np.repeat([10, 50], [500, 4000]) > 0
    assert find_unweighted_threshold(is_correct, probabilities) == pytest.approx(0.95, abs=0.001)


def test_errors_that_a_few_more_rows_allow_do_not_end_the_sequence():
    """The bound fails at 60 rows with one error, and holds again from 78 rows."""
    probabilities = np.concatenate([np.linspace(0.9998, 0.999, 50), np.linspace(0.9, 0.8, 150)])
    assert find_unweighted_threshold(np.arange(200) != 55, probabilities) < 0.81


def test_minimum_sample_size_is_the_smallest_that_gives_a_threshold():
    row_count = compute_min_sample_size(TARGET)
    assert find_unweighted_threshold(np.ones(row_count, bool), np.full(row_count, 0.99)) is not None
    assert find_unweighted_threshold(np.ones(row_count - 1, bool), np.full(row_count - 1, 0.99)) is None


def test_threshold_is_never_below_the_rows_that_set_it():
    probabilities = np.linspace(0.97, 0.999, 500)
    assert 0.969 < find_unweighted_threshold(probabilities > 0, probabilities) <= 0.97


def test_errors_of_deeper_nodes_do_not_prevent_safe_codes_at_the_top_level():
    probabilities = np.repeat([[0.99], [0.98]], 300, axis=1) - np.linspace(0, 0.02, 300)
    is_correct = np.array([np.ones(300, bool), np.arange(300) % 5 > 0])
    assert find_safe_threshold(is_correct, probabilities, np.ones(300), TARGET) > TARGET


def test_safe_codes_get_deeper_after_every_row_has_a_top_level_node():
    probabilities = np.array([np.full(2000, 0.999), np.linspace(0.999, 0.6, 2000)])
    is_correct = np.random.default_rng(0).random(2000) < probabilities
    assert 0.5 < find_safe_threshold(is_correct, probabilities, np.ones(2000), TARGET) < 0.7


def test_bound_is_clopper_pearson():
    expected = binomtest(290, 300, alternative="greater").proportion_ci(0.9).low
    assert compute_clopper_pearson_bound(290, 300) == pytest.approx(expected)
    assert compute_clopper_pearson_bound(0, 0) == 0
