"""Measure how the threshold search does with few calibration rows, by resampling a model's own held-out predictions.

The held-out new texts are the population, so the true precision of every threshold is known. Each seed draws a
calibration sample from them with replacement. No test row is used.
"""

import argparse
from pathlib import Path

import numpy as np

import hierlib
from benchmarks.commands import print_header, print_row
from hierlib.policy.thresholds import PrecisionStatistics, find_threshold
from hierlib.quality.metrics import compute_coverage_at_precision


def predict_held_out_rows(coder):
    """Return `is_correct` and the probability [rows] of the model's held-out new texts, 0 if one cannot be `auto`."""
    rows = coder.calibration.population.new
    results = coder.policy.decide_new(rows.outputs, rows.coverage, coder.predictor.decoders["exact"], top_k=1)
    return results.leaves[:, 0] == rows.leaves, results.probabilities[:, 0] * rows.coverage.has_known_word


def measure_resample(is_correct, probabilities, target, sample_size, seed):
    """Set a threshold on a sample. Return its share of all rows, whether that is 0, and whether it misses `target`."""
    indices = np.random.default_rng(seed).integers(len(is_correct), size=sample_size)
    statistics = PrecisionStatistics.from_rows(is_correct[indices], probabilities[indices], np.ones(sample_size))
    threshold = find_threshold(statistics, target)
    if threshold is None:
        return 0, True, False
    is_auto = probabilities >= threshold
    return is_auto.mean(), False, is_correct[is_auto].mean() < target


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="registered or saved models")
    parser.add_argument("--sample-sizes", nargs="+", type=int, default=[1000, 4000])
    parser.add_argument("--seed-count", type=int, default=1000)
    arguments = parser.parse_args()

    print_header("model", "hindsight", "rows", "mean share `auto`", "seeds with none", "seeds that miss")
    for name in arguments.models:
        coder = hierlib.Coder.load(name) if Path(name).is_dir() else hierlib.load(name)
        is_correct, probabilities = predict_held_out_rows(coder)
        target = coder.policy.precision
        hindsight = compute_coverage_at_precision(is_correct, probabilities, target)
        for sample_size in arguments.sample_sizes:
            seeds = range(arguments.seed_count)
            outcomes = [measure_resample(is_correct, probabilities, target, sample_size, seed) for seed in seeds]
            cells = (f"{100 * mean:.1f}" for mean in np.mean(outcomes, axis=0))
            print_row(name, f"{100 * hindsight:.1f}", sample_size, *cells)


if __name__ == "__main__":
    main()
