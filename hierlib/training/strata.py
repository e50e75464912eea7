"""Build the strata of a `Population`: new texts, known texts, and rows that a rule decides."""

import numpy as np

from hierlib.data.labelled import LabelledDataset
from hierlib.inference.predictor import Predictor
from hierlib.policy.known_texts import Evidence, compute_pair_ids
from hierlib.policy.outcomes import RuleOutcomes
from hierlib.policy.population import SIMULATED_TOP_K, HeldOutPredictions, KnownRows, ListedRows
from hierlib.taxonomy import NONE


def predict_new_rows(predictor: Predictor, dataset: LabelledDataset, weights: np.ndarray) -> HeldOutPredictions:
    """Run the model on a `dataset` that it was not trained on, labelled with leaves or NONE. `weights` is [rows]."""
    logits = predictor.model.predict_logits_in_chunks(dataset.rows, len(predictor.taxonomy.leaves))
    leaves = np.where(dataset.nodes == NONE, NONE, predictor.taxonomy.first_leaf[dataset.nodes])
    return HeldOutPredictions(logits, leaves, predictor.lexicon.compute_coverage(dataset.rows.words), weights)


def build_known_rows(
    predictor: Predictor, text_ids: np.ndarray, nodes: np.ndarray, weights: np.ndarray, *, leave_one_out: bool
) -> KnownRows:
    """Aggregate rows by their known text and true node, and attach the evidence of that text's labels.

    `text_ids`, `nodes` and `weights` are [rows]. With `leave_one_out`, the rows are training rows, and each row's
    label is excluded from its evidence.
    """
    _, first_indices, pair_indices = np.unique(
        compute_pair_ids(text_ids, nodes), return_index=True, return_inverse=True
    )
    nodes = nodes[first_indices]
    evidence, is_suggested = _look_up_labels(predictor, text_ids[first_indices], nodes, leave_one_out)
    return KnownRows(evidence, nodes, np.bincount(pair_indices, weights, len(first_indices)), is_suggested)


def _look_up_labels(
    predictor: Predictor, text_ids: np.ndarray, nodes: np.ndarray, leave_one_out: bool
) -> tuple[Evidence, np.ndarray]:
    """Return the evidence of `text_ids` [rows], and a mask [rows] of the true `nodes` that are among its labels."""
    known_texts = predictor.known_texts
    if leave_one_out:
        evidence = known_texts.get_leave_one_out_evidence(text_ids, nodes)
    else:
        evidence = known_texts.get_evidence(text_ids)
    is_suggested = known_texts.count_votes(text_ids, nodes) > int(leave_one_out)
    return predictor.mask_ambiguous_evidence(evidence, text_ids, nodes if leave_one_out else None), is_suggested


def rank_by_labels(predictor: Predictor, dataset: LabelledDataset, *, leave_one_out: bool) -> np.ndarray:
    """Rank each label of `dataset`, whose texts are known: 0 if the most frequent, 1 if another label, else NONE."""
    text_ids = predictor.known_texts.find(dataset.rows.keys)
    evidence, is_suggested = _look_up_labels(predictor, text_ids, dataset.nodes, leave_one_out)
    return np.where(is_suggested & (dataset.nodes != NONE), evidence.node != dataset.nodes, NONE)


def rank_by_model(predictor: Predictor, outputs: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Rank each of the true `nodes` [rows] among the top codes of the model's `outputs` [rows, outputs], or as NONE."""
    leaves = predictor.decoders["exact"].decode(outputs, SIMULATED_TOP_K, 1.0).leaves
    hits = predictor.taxonomy.contains_leaves(nodes[:, None], leaves)
    return np.where(hits.any(axis=1), hits.argmax(axis=1), NONE)


def merge_listed_rows(*parts: ListedRows) -> ListedRows:
    """Concatenate `parts`, and sum the weights of the rows that are otherwise equal."""
    rows = [np.column_stack([part.outcomes.encoded, part.nodes, part.sources, part.true_ranks]) for part in parts]
    distinct_rows, row_indices = np.unique(np.concatenate(rows).astype(np.int32), axis=0, return_inverse=True)
    weights = np.bincount(row_indices.ravel(), np.concatenate([part.weights for part in parts]), len(distinct_rows))
    encoded_outcomes, nodes, sources, true_ranks = distinct_rows.T.copy()
    return ListedRows(RuleOutcomes(encoded_outcomes), nodes, weights, sources, true_ranks)
