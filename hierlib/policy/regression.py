"""The small regressions of calibration. Each has an L2 penalty towards a prior, which dominates if rows are few."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

_MAX_POOL_SCORES = 4_000_000  # Enough to fit a few weights; more would only take longer.
_FOLD_COUNT = 5


def compute_log_odds(probabilities: np.ndarray) -> np.ndarray:
    """Return the log odds of `probabilities`, clipped to about ±9."""
    clipped = clip_probabilities(probabilities)
    return np.log(clipped / (1 - clipped))


def clip_probabilities(probabilities: np.ndarray) -> np.ndarray:
    """Keep `probabilities` far enough from 0 and 1 that their float32 log odds are accurate."""
    return np.clip(probabilities, 1e-4, 1 - 1e-4)


def predict_out_of_fold(fit_and_predict: Callable[[np.ndarray], np.ndarray], row_count: int) -> np.ndarray:
    """Return [..., rows]: each row's prediction by a model of the other folds, which are contiguous ranges of rows.

    `fit_and_predict` takes a mask [rows] of the training rows, and returns the predictions [..., rows] for all rows.
    """
    folds = np.arange(row_count) * _FOLD_COUNT // max(row_count, 1)
    return np.choose(folds, [fit_and_predict(folds != fold) for fold in range(_FOLD_COUNT)])


def fit_logistic_regression(
    features: np.ndarray,
    labels: np.ndarray,
    prior: np.ndarray,
    penalty: float,
    *,
    row_weights: np.ndarray | float = 1.0,
    offset: np.ndarray | float = 0.0,
    groups: np.ndarray | None = None,
    group_count: int = 1,
) -> tuple[list[float], list[float]]:
    """Fit a logistic regression of boolean `labels` [rows] on `features` [features, rows], by L-BFGS.

    `penalty` scales the squared distance from the weights `prior` [features]. `row_weights` [rows] weigh the loss, and
    `offset` [rows] is added to the log odds. `groups` [rows] gives each row one of `group_count` intercepts.
    Return the weights and the intercepts, which are 0 without `groups`.
    """
    from scipy.special import expit

    features = features.astype(float)
    row_weights = np.broadcast_to(row_weights, labels.shape)
    group_weights = row_weights * (groups is not None)
    groups = np.zeros(len(labels), int) if groups is None else groups
    initial = np.concatenate([prior, np.zeros(group_count)])
    # Preconditioning by each parameter's approximate standard error saves most of the iterations.
    curvature = np.concatenate([np.square(features) @ row_weights, np.bincount(groups, group_weights, group_count)])
    scale = 1 / np.sqrt(2 * penalty + curvature / 5)

    def compute_loss_and_gradient(scaled_change: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the L2-penalised log loss at `initial + scale * scaled_change`, and its gradient."""
        change = scale * scaled_change
        weights, intercepts = np.split(initial + change, [len(features)])
        log_odds = offset + weights @ features + intercepts[groups]
        residuals = expit(log_odds) - labels
        gradient = [features @ (row_weights * residuals), np.bincount(groups, group_weights * residuals, group_count)]
        loss = row_weights @ (np.logaddexp(0, log_odds) - log_odds * labels) + penalty * change @ change
        return loss, scale * (np.concatenate(gradient) + 2 * penalty * change)

    solution = _minimize_loss(compute_loss_and_gradient, np.zeros(len(initial)), tolerance=1e-7)
    weights, intercepts = np.split((initial + scale * solution).round(5), [len(features)])
    return weights.tolist(), intercepts.tolist()


def fit_log_linear_pool(member_scores: Sequence[np.ndarray], leaves: np.ndarray) -> np.ndarray:
    """Fit non-negative weights [members] for the sum of `member_scores`, each of log scores [rows, leaves].

    The weights minimise the cross-entropy of that sum's softmax against the true `leaves` [rows].
    """
    member_count = len(member_scores)
    initial = np.full(member_count, 1 / member_count)
    if not len(leaves):
        return initial
    subsample = slice(None, None, -(-member_scores[0].size // _MAX_POOL_SCORES))
    is_excluded = np.isneginf(member_scores[0][subsample])
    scores = np.stack([np.where(is_excluded, 0, member[subsample]) for member in member_scores]).astype(np.float32)
    true_cells = np.arange(len(is_excluded)), leaves[subsample]

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the cross-entropy of `scores` pooled by `weights`, plus an L2 penalty, and its gradient."""
        logits = np.tensordot(weights.astype(np.float32), scores, 1)
        logits[is_excluded] = -np.inf
        logits -= logits.max(axis=1, keepdims=True)
        residuals = np.exp(logits)  # Updated in place to the softmax minus the one-hot label.
        totals = residuals.sum(axis=1, keepdims=True)
        residuals /= totals
        residuals[true_cells] -= 1
        loss = np.sum(np.log(totals[:, 0]) - logits[true_cells], dtype=float)
        gradient = np.einsum("mrl,rl->mr", scores, residuals).sum(axis=1, dtype=float)
        return loss + np.sum((weights - initial) ** 2), gradient + 2 * (weights - initial)

    bounds = [(0.0 if member_count > 1 else 0.05, None)] * member_count
    return _minimize_loss(compute_loss_and_gradient, initial, tolerance=1e-6, bounds=bounds)


def fit_inverse_temperature(scores: np.ndarray, leaves: np.ndarray) -> float:
    """Fit temperature scaling (Guo and others, 2017) to held-out `scores` [rows, leaves] and true `leaves` [rows]."""
    return float(fit_log_linear_pool([scores], leaves)[0])


def compute_softmax(scores: np.ndarray, inverse_temperature: float) -> np.ndarray:
    """Convert log `scores` [rows, leaves] to probabilities [rows, leaves] at `inverse_temperature`."""
    from scipy.special import softmax

    return softmax(inverse_temperature * scores, axis=1)


def _minimize_loss(
    compute_loss_and_gradient: Callable[[np.ndarray], tuple[float, np.ndarray]],
    initial: np.ndarray,
    tolerance: float,
    bounds: Sequence[tuple[float, None]] | None = None,
) -> np.ndarray:
    """Return the parameters within `bounds` that L-BFGS reaches from `initial`, at the relative loss `tolerance`."""
    from scipy.optimize import minimize

    # On a machine with other load, BLAS threads that busy-wait for each other slow these small products many times.
    with _get_threadpool_controller().limit(limits=1, user_api="blas"):
        options = {"ftol": tolerance}
        return minimize(
            compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        ).x


@cache
def _get_threadpool_controller() -> "ThreadpoolController":
    """Return a controller of the thread pools that are loaded at the first call. Finding them takes milliseconds."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
