"""Learn from labelled texts, in any language, which words negate the rest of a parenthesis.

A bag of n-grams reads `rifles (except toy)` as evidence for toys, and is then confidently wrong.
"""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from hierlib.models.examples import TrainingExamples
from hierlib.models.fast.model import FastModel
from hierlib.models.fast.training import fit_fast
from hierlib.policy.regression import fit_inverse_temperature
from hierlib.settings.training import ModelSettings
from hierlib.text.negation import NO_CUES, has_opening_bracket

MIN_ROWS_PER_CUE = 20  # Among the validation rows with a bracket.
MIN_T_STATISTIC = 3.0  # Of the reduction in loss.
_MAX_SCREENED_WORDS = 200
_MAX_RETRAINED_WORDS = 3
_MIN_SCREENING_GAIN = 1.0  # The total over the rows. It exceeds rounding error.
_MAX_EXAMPLES = 30_000
_VALIDATION_FRACTION = 1 / 3
_VALIDATION_SALT = 7
_EPOCHS = 3


def find_negation_cues(examples: TrainingExamples, seed: int) -> np.ndarray:
    """Return the hashes of the words whose scopes significantly raise the loss on a validation part of `examples`.

    Frequent words are screened by removing their scopes at inference. That underestimates the gain, because the model
    has learned from the negated words, so each of the best is tested with a model that is trained without them.
    """
    sample = examples[np.random.default_rng(seed).permutation(len(examples))[:_MAX_EXAMPLES]]
    training, indices = sample.split_folds(_VALIDATION_FRACTION, _MAX_EXAMPLES, _VALIDATION_SALT)[0]
    validation = sample[indices[has_opening_bracket(sample.rows.texts)[indices]]]
    indices_by_hash = _group_rows_by_frequent_word(validation)
    if not len(training) or not indices_by_hash:
        return NO_CUES

    def fit_model(cues: np.ndarray) -> FastModel:
        """Train briefly on `training`, without the scopes of `cues`."""
        return fit_fast(replace(training, negation_cues=cues), ModelSettings(seed=seed, epochs=_EPOCHS), lambda _: None)

    baseline = fit_model(NO_CUES)
    leaf_count = len(examples.taxonomy.leaves)
    baseline_logits = baseline.predict_logits_in_chunks(validation.rows, leaf_count)
    inverse_temperature = fit_inverse_temperature(baseline_logits, validation.leaves)
    baseline_losses = _compute_losses(inverse_temperature * baseline_logits, validation)

    def compute_gains(model: FastModel, word_hash: np.uint64) -> np.ndarray:
        """Return how much `model` with the cue `word_hash` lowers the loss of each validation row with that word."""
        model = replace(model, vocabulary=replace(model.vocabulary, negation_cues=np.array([word_hash])))
        selected = validation[indices_by_hash[word_hash]]
        logits = inverse_temperature * model.predict_logits_in_chunks(selected.rows, leaf_count)
        return baseline_losses[indices_by_hash[word_hash]] - _compute_losses(logits, selected)

    gain_by_hash = {word_hash: compute_gains(baseline, word_hash).sum() for word_hash in indices_by_hash}
    cues = []
    for word_hash in sorted(gain_by_hash, key=gain_by_hash.__getitem__, reverse=True)[:_MAX_RETRAINED_WORDS]:
        if gain_by_hash[word_hash] > _MIN_SCREENING_GAIN:
            gains = compute_gains(fit_model(np.array([word_hash])), word_hash)
            if gains.mean() > MIN_T_STATISTIC * gains.std() / np.sqrt(len(gains)):
                cues.append(word_hash)
    return np.array(cues, np.uint64)


def _group_rows_by_frequent_word(examples: TrainingExamples) -> dict[np.uint64, np.ndarray]:
    """Map the hash of each of the most frequent words to the indices of its `examples`, if there are enough."""
    words = examples.rows.words
    row_indices = np.repeat(np.arange(len(examples)), np.diff(words.row_offsets))
    hashes, counts = np.unique(words.hashes, return_counts=True)
    frequent_hashes = hashes[np.argsort(-counts, kind="stable")[:_MAX_SCREENED_WORDS]]
    indices_by_hash = {word_hash: np.unique(row_indices[words.hashes == word_hash]) for word_hash in frequent_hashes}
    return {word_hash: indices for word_hash, indices in indices_by_hash.items() if len(indices) >= MIN_ROWS_PER_CUE}


def _compute_losses(logits: np.ndarray, examples: TrainingExamples) -> np.ndarray:
    """Return the cross-entropy [rows] of `logits` [rows, leaves] against the labels of `examples`."""
    return logsumexp(logits, axis=1) - logsumexp(logits, axis=1, b=examples.get_target_mask(slice(None)))
