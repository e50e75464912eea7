"""Estimate totals by the difference estimator, which is also known as prediction-powered inference.

With p a row's probability of a category, y whether a reviewer gave it that category, and w its weight, a stratum of N
rows with a simple random sample of n contributes

    sum over all rows of w * p  +  N / n * sum over the sample of w * (y - p)

Every result has the shape [domains, categories].
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import gammaincinv

from hierlib.data.weighted_rows import SampledRows, WeightedRows, encode_one_hot
from hierlib.taxonomy import NONE

_TAIL_PROBABILITY = 0.025  # For a two-sided 95% interval.
_DECIMALS = 9  # Rounding to these removes the floating-point error from a total that is exact.

Shape = tuple[int, int]


class PopulationSums:
    """The sums over all rows of one stratum. Their size does not depend on the row count."""

    def __init__(self, shape: Shape) -> None:
        self.row_count = 0
        self.frame_row_count = 0  # The rows with text, from which the sample was drawn.
        self.answered_row_count = 0
        self.weight = np.zeros((shape[0], 1))
        self.expected = np.zeros(shape)  # The sum of w * p.
        self.machine_total = np.zeros(shape)
        # The sums of w and of w * p, and of their squares, over the unanswered rows with text.
        self.weight_moments = np.zeros((2, shape[0], 1))
        self.expected_moments = np.zeros((2, *shape))

    def add(self, rows: WeightedRows) -> None:
        """Add the counts, weights and weighted probabilities of `rows` to the sums by domain and category."""
        shape = self.expected.shape
        self.row_count += len(rows)
        self.frame_row_count += int(rows.has_text.sum())
        self.answered_row_count += int(rows.is_answered.sum())
        self.weight[:, 0] += np.bincount(rows.domains, rows.weights, shape[0])
        self.machine_total += _sum_rows(encode_one_hot(rows.predicted, shape[1]), rows.weights, rows.domains, shape)
        self.expected += _sum_rows(rows.probabilities, rows.weights, rows.domains, shape)
        open_weights = rows.weights * (rows.has_text & ~rows.is_answered)
        for index, power in enumerate((1, 2)):
            weights = open_weights**power
            self.weight_moments[index, :, 0] += np.bincount(rows.domains, weights, shape[0])
            self.expected_moments[index] += _sum_rows(rows.probabilities.power(power), weights, rows.domains, shape)


@dataclass(frozen=True)
class Totals:
    total: np.ndarray
    low: np.ndarray  # With `high`, a 95% interval.
    high: np.ndarray
    standard_error: np.ndarray
    machine_total: np.ndarray  # The weight of the rows whose predicted code is in the category.
    # The total if none of the unanswered draws is in the category, and if all are.
    unanswered_low: np.ndarray
    unanswered_high: np.ndarray
    row_count: int
    frame_row_count: int
    answered_row_count: int
    draw_count: int
    answered_draw_count: int

    @property
    def unanswered_draw_count(self) -> int:
        """Return the number of rows drawn for the random sample that have no reviewer's answer."""
        return self.draw_count - self.answered_draw_count

    def compute_required_draws(self, width_ratio: float) -> int:
        """Compute the number of answered draws that would multiply every standard error by `width_ratio`."""
        reciprocal = width_ratio**2 / self.answered_draw_count + (1 - width_ratio**2) / self.frame_row_count
        return min(int(np.ceil(1 / reciprocal)), self.frame_row_count)


class _ResidualSum:
    """The estimated population sum of the residuals w * (y - p) of one sign, as a weighted sum of Poisson counts."""

    def __init__(self, shape: Shape) -> None:
        self.value = np.zeros(shape)
        self.variance = np.zeros(shape)
        self._size_moments = np.zeros((2, *shape))

    def add_unseen_sizes(self, moments: np.ndarray, expansion: float) -> None:
        """Add a stratum's sum and sum of squares, `moments` [2, ...], of the residuals that may be unsampled."""
        self._size_moments[0] += moments[0]
        self._size_moments[1] += moments[1] * (expansion - 1)

    def compute_margins(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances from `value` down and up to the limits of a gamma interval.

        As in Fay and Feuer's interval for weighted Poisson counts, the upper limit allows for one more event, so it is
        positive even if the sample has none. That event has the size-weighted mean size of the possible residuals.
        """
        event_size = _divide(self._size_moments[1], self._size_moments[0])
        low = _compute_gamma_quantile(self.value, self.variance, _TAIL_PROBABILITY)
        high = _compute_gamma_quantile(self.value + event_size, self.variance + event_size**2, 1 - _TAIL_PROBABILITY)
        return self.value - low, high - self.value


def estimate_totals(strata: Iterable[tuple[PopulationSums, SampledRows]], shape: Shape) -> Totals:
    """Estimate the totals of `strata`, which were sampled independently. Each must pass `has_enough_answered_draws`.

    Unanswered draws are treated as missing at random. The interval joins those of the positive and the negative
    residuals by the method of variance estimates recovery (MOVER), and tends to the normal one for a frequent category.
    """
    positive = _ResidualSum(shape)
    negative = _ResidualSum(shape)
    expected, machine_total, observed, unanswered_low, unanswered_high, max_total = np.zeros((6, *shape))
    counts = np.zeros(5, np.int64)
    for population, sample in strata:
        rows = sample.rows
        is_answered = sample.answers != NONE
        answered_count = int(is_answered.sum())
        expansion = population.frame_row_count / answered_count
        labels = encode_one_hot(sample.answers, shape[1])
        residuals = labels - rows.probabilities
        _add_residuals(positive, negative, residuals[is_answered], rows[is_answered], expansion)
        positive.add_unseen_sizes(population.weight_moments, expansion)
        negative.add_unseen_sizes(population.expected_moments, expansion)

        expected += population.expected
        machine_total += population.machine_total
        max_total += population.weight
        observed += _sum_rows(labels, rows.weights, rows.domains, shape)
        draw_weights = rows.weights * population.frame_row_count / len(rows)
        total_without_unanswered = population.expected + _sum_rows(residuals, draw_weights, rows.domains, shape)
        unanswered_low += total_without_unanswered
        unanswered_high += total_without_unanswered
        unanswered_high += np.bincount(rows.domains, draw_weights * ~is_answered, shape[0])[:, None]
        counts += (
            population.row_count,
            population.frame_row_count,
            population.answered_row_count,
            len(rows),
            answered_count,
        )

    total = np.clip(np.round(expected + positive.value - negative.value, _DECIMALS), 0, max_total)
    positive_down, positive_up = positive.compute_margins()
    negative_down, negative_up = negative.compute_margins()
    return Totals(
        total,
        np.minimum(np.maximum(total - np.hypot(positive_down, negative_up), observed), total),
        np.minimum(total + np.hypot(positive_up, negative_down), max_total),
        np.sqrt(positive.variance + negative.variance),
        machine_total,
        np.clip(unanswered_low, 0, total),
        np.clip(unanswered_high, total, max_total),
        *counts.tolist(),
    )


def _add_residuals(
    positive: _ResidualSum, negative: _ResidualSum, residuals: sparse.csr_array, rows: WeightedRows, expansion: float
) -> None:
    """Add one stratum's `residuals` y - p [draws, categories]. Each of the drawn `rows` stands for `expansion` rows.

    The variance of the whole sum, with its finite population correction, is split by the signs' sums of squares.
    """
    shape = positive.value.shape
    parts = (residuals.maximum(0), -residuals.minimum(0))
    sums = [_sum_rows(part, rows.weights, rows.domains, shape) for part in parts]
    squares = [_sum_rows(part.power(2), rows.weights**2, rows.domains, shape) for part in parts]
    all_squares = squares[0] + squares[1]
    centred_squares = np.maximum(all_squares - (sums[0] - sums[1]) ** 2 / len(rows), 0)
    variance = expansion * (expansion - 1) * centred_squares * len(rows) / max(len(rows) - 1, 1)
    for residual_sum, part_sum, part_squares in zip((positive, negative), sums, squares, strict=True):
        residual_sum.value += expansion * part_sum
        residual_sum.variance += variance * _divide(part_squares, all_squares)


def _sum_rows(values: sparse.csr_array, weights: np.ndarray, domains: np.ndarray, shape: Shape) -> np.ndarray:
    """Sum the rows of `values` [rows, categories], times `weights` [rows], by their `domains` [rows]."""
    if shape[0] == 1:
        return (weights @ values)[None]
    weights_by_domain = sparse.csc_array((weights, domains, np.arange(len(weights) + 1)), (shape[0], len(weights)))
    return (weights_by_domain.tocsr() @ values).toarray()


def _compute_gamma_quantile(mean: np.ndarray, variance: np.ndarray, probability: float) -> np.ndarray:
    """Return the quantile of the gamma distribution with `mean` and `variance`, or `mean` where `variance` is 0."""
    quantiles = mean.copy()
    mask = (variance > 0) & (mean > 0)
    scale = variance[mask] / mean[mask]
    quantiles[mask] = gammaincinv(mean[mask] / scale, probability) * scale
    return quantiles


def _divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide elementwise, with 0 where `denominator` is 0."""
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
