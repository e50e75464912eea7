"""Selecting the lowest threshold whose lower confidence bound on precision meets a target."""

from dataclasses import dataclass
from typing import Self

import numpy as np

CONFIDENCE_LEVEL = 0.90  # Of the one-sided bound on precision.
_GROUP_SIGNIFICANCE = 0.01  # Of the test that one group of rows is below a target.
_FALLBACK_SIGNIFICANCE = 0.005  # The part of 1 - CONFIDENCE_LEVEL that is reserved for restarts of the sequence.
_MAX_STEP_ERRORS = 4  # About the most predicted errors that lie between two tested thresholds.
# Descending, and evenly spaced in log odds. They are float32 values, as are the probabilities they are compared with.
THRESHOLD_GRID = (1 / (1 + np.exp(-np.linspace(9, -2, 1101)))).astype(np.float32)


def compute_clopper_pearson_bound(
    correct_count: np.ndarray | float, row_count: np.ndarray | float, confidence_level: float = CONFIDENCE_LEVEL
) -> np.ndarray:
    """Compute the one-sided lower bound on `correct_count / row_count` (Clopper and Pearson, 1934), elementwise."""
    from scipy.special import betaincinv

    error_count = np.maximum(row_count - correct_count, 0)
    bound = betaincinv(np.maximum(correct_count, 1e-9), error_count + 1, 1 - confidence_level)
    return np.where(correct_count > 0, bound, 0)


def compute_min_sample_size(target: float) -> int:
    """Compute the minimum number of rows whose Clopper-Pearson bound reaches `target`, if all are correct."""
    return int(np.ceil(np.log(1 - CONFIDENCE_LEVEL) / np.log(target)))


@dataclass(frozen=True)
class PrecisionStatistics:
    """Weighted sums [thresholds] over the rows that each value of THRESHOLD_GRID accepts.

    They are additive across the strata of a sample.
    """

    row_counts: np.ndarray
    correct_counts: np.ndarray
    probability_sums: np.ndarray  # The expected values of `correct_counts`.
    variances: np.ndarray  # Of the weighted number of errors, under those probabilities.

    @classmethod
    def from_rows(
        cls,
        is_correct: np.ndarray,
        probabilities: np.ndarray,
        weights: np.ndarray,
        sampling_weight: float = 1,
        scores: np.ndarray | None = None,
    ) -> Self:
        """Sum `is_correct` and `probabilities` [rows] with the frequency `weights` [rows].

        Each observed row represents `sampling_weight` rows of the population. A threshold accepts the rows whose
        `scores` [rows], by default their `probabilities`, reach it.
        """
        first_indices = _find_grid_indices(probabilities if scores is None else scores)

        def sum_accepted(values: np.ndarray) -> np.ndarray:
            """Sum `values` [rows] over the rows that each threshold accepts."""
            return np.bincount(first_indices, values, len(THRESHOLD_GRID) + 1)[:-1].cumsum()

        return cls(
            row_counts=sampling_weight * sum_accepted(weights),
            correct_counts=sampling_weight * sum_accepted(weights * is_correct),
            probability_sums=sampling_weight * sum_accepted(weights * probabilities),
            variances=sampling_weight**2 * sum_accepted(weights * (1 - probabilities)),
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.row_counts + other.row_counts,
            self.correct_counts + other.correct_counts,
            self.probability_sums + other.probability_sums,
            self.variances + other.variances,
        )

    @property
    def design_effects(self) -> np.ndarray:
        """Return the ratio [thresholds] of `row_counts` to the effective sample sizes (Korn and Graubard, 1998)."""
        ratios = self.variances / np.maximum(self.row_counts - self.probability_sums, 1e-9)
        return np.maximum(1, ratios.round(6))

    @property
    def sample_sizes(self) -> np.ndarray:
        """Return the effective sample sizes [thresholds]."""
        return self.row_counts / self.design_effects

    @property
    def last_index(self) -> int:
        """Return the index of the lowest threshold that changes the sums. No row gives evidence about lower ones."""
        return int(np.flatnonzero(np.diff(self.probability_sums, prepend=-1))[-1])

    def get_row_count(self, threshold: float) -> float:
        """Return the row count at the highest threshold of the grid that does not exceed `threshold`."""
        return float(self.row_counts[min(int(_find_grid_indices(np.array(threshold))), len(THRESHOLD_GRID) - 1)])

    def compute_lower_bound(self, threshold: float | None) -> float:
        """Compute the Clopper-Pearson bound on precision at `threshold`, which is on the grid, or 0 for None."""
        if threshold is None:
            return 0
        index = int(_find_grid_indices(np.array(threshold)))
        effect = self.design_effects[index]
        return float(
            compute_clopper_pearson_bound(self.correct_counts[index] / effect, self.row_counts[index] / effect)
        )


def find_threshold(statistics: PrecisionStatistics, target: float, min_row_count: float = 0) -> float | None:
    """Find the lowest threshold whose precision is at least `target` with CONFIDENCE_LEVEL, or None if there is none.

    This is fixed-sequence testing with fallback (Angelopoulos and others, 2021, "Learn then Test"; Wiens, 2003), with
    exact binomial tests at the effective sample size. A threshold that passes hands its significance level to the next
    one, and one that fails loses it. That bounds the family-wise error rate for any number of thresholds, since the
    sequence depends on the predicted probabilities, not on the errors of the model.
    It starts at `min_row_count` accepted rows or more.
    """
    p_values = _compute_p_values(statistics.correct_counts / statistics.design_effects, statistics.sample_sizes, target)
    start_index = _select_start(statistics, target, min_row_count)
    initial_significances = _allocate_significance(statistics.row_counts, start_index)
    threshold = None
    level = 0.0
    for index in _select_tested_indices(statistics, target, initial_significances):
        level += initial_significances[index]
        if level and p_values[index] <= level:
            threshold = float(THRESHOLD_GRID[index])
        else:
            level = 0
    return threshold


def _find_grid_indices(scores: np.ndarray) -> np.ndarray:
    """Return the index of the highest threshold that each of `scores` reaches, or the length of THRESHOLD_GRID."""
    return np.searchsorted(-THRESHOLD_GRID, -scores)


def _compute_p_values(correct_counts: np.ndarray, row_counts: np.ndarray, target: float) -> np.ndarray:
    """Compute the binomial probability of at least `correct_counts` among `row_counts` at the precision `target`."""
    from scipy.special import betainc

    error_counts = np.maximum(row_counts - correct_counts, 0)
    return np.where(correct_counts > 1e-6, betainc(np.maximum(correct_counts, 1e-6), error_counts + 1, target), 1)


def _count_allowed_errors(row_counts: np.ndarray, target: float, levels: np.ndarray | float) -> np.ndarray:
    """Count the most errors among `row_counts` that pass the test of `target` at the significance `levels`, or -1."""
    allowed_counts = np.full(len(row_counts), -1.0)
    excessive_counts = np.ceil(row_counts)
    while np.any(excessive_counts - allowed_counts > 1):  # Bisection.
        middle = np.ceil((allowed_counts + excessive_counts) / 2)
        is_passed = _compute_p_values(row_counts - middle, row_counts, target) <= levels
        allowed_counts = np.where(is_passed, middle, allowed_counts)
        excessive_counts = np.where(is_passed, excessive_counts, middle)
    return allowed_counts


def _select_start(statistics: PrecisionStatistics, target: float, min_row_count: float) -> int:
    """Return the index of the threshold, with `min_row_count` rows or more, whose test has the most predicted power."""
    from scipy.special import betainc

    row_counts = statistics.row_counts
    sample_sizes = statistics.sample_sizes
    error_rates = np.clip(1 - statistics.probability_sums / np.maximum(row_counts, 1e-9), 1e-6, 1)
    allowed_errors = _count_allowed_errors(sample_sizes, target, 1 - CONFIDENCE_LEVEL - _FALLBACK_SIGNIFICANCE)
    failure_probabilities = betainc(
        np.maximum(allowed_errors, 0) + 1, np.maximum(sample_sizes - allowed_errors, 1e-6), error_rates
    )
    is_candidate = (allowed_errors >= 0) & (row_counts >= min_row_count)
    if not is_candidate.any():
        return statistics.last_index
    return int(np.argmin(np.where(is_candidate, failure_probabilities, np.inf)))


def _allocate_significance(row_counts: np.ndarray, start: int) -> np.ndarray:
    """Divide 1 - CONFIDENCE_LEVEL among the thresholds, which accept `row_counts` [thresholds].

    The threshold at index `start` gets nearly all of it. The rest lets the sequence restart wherever the row count has
    doubled, in case the highest probabilities are the least reliable.
    """
    doubling_counts = np.floor(np.log2(np.maximum(row_counts / max(row_counts[start], 1), 1)))
    restarts = np.flatnonzero(np.diff(doubling_counts, prepend=0) > 0)
    levels = np.zeros(len(row_counts))
    levels[restarts] = _FALLBACK_SIGNIFICANCE / max(len(restarts), 1)
    levels[start] = 1 - CONFIDENCE_LEVEL - levels.sum()
    return levels


def _select_tested_indices(
    statistics: PrecisionStatistics, target: float, initial_significances: np.ndarray
) -> np.ndarray:
    """Return the ascending indices of the thresholds in the sequence, given their `initial_significances` [thresholds].

    The binomial test is discrete: it has its full level only at a sample size that has just come to allow one more
    error. The thresholds between those add rows but no allowed error, so they would often end the sequence early. They
    are tested only where the predicted errors grow fast.
    """
    allowed_errors = _count_allowed_errors(statistics.sample_sizes, target, initial_significances.cumsum())
    is_tested = (initial_significances > 0) | (np.diff(allowed_errors, prepend=-1) != 0)
    previous_indices = np.maximum.accumulate(is_tested * np.arange(len(is_tested)))
    predicted_errors = statistics.sample_sizes - statistics.probability_sums / statistics.design_effects
    step_counts = (predicted_errors - predicted_errors[previous_indices]) // _MAX_STEP_ERRORS
    is_tested |= np.diff(step_counts, prepend=0) > 0
    is_tested[statistics.last_index] = True
    return np.flatnonzero(is_tested)


def find_groups_below_target(
    groups: np.ndarray, is_correct: np.ndarray, weights: np.ndarray, sampling_weights: np.ndarray, target: float
) -> np.ndarray:
    """Return the distinct `groups` whose precision is below `target`, by a one-sided exact binomial test.

    All arrays are [entries]. An entry has `weights` observed rows, and each represents `sampling_weights` rows of the
    population. The test uses Kish's effective sample size.
    """
    population_weights = weights * sampling_weights
    row_counts = np.bincount(groups, population_weights)
    design_effects = np.bincount(groups, population_weights * sampling_weights) / np.maximum(row_counts, 1e-9)
    design_effects = np.maximum(design_effects, 1e-9)
    error_counts = np.bincount(groups, population_weights * ~is_correct)
    error_bounds = compute_clopper_pearson_bound(
        error_counts / design_effects, row_counts / design_effects, 1 - _GROUP_SIGNIFICANCE
    )
    return np.flatnonzero(error_bounds > 1 - target + 1e-9)
