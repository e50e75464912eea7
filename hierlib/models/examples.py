"""Hold a model's training examples, and split them into cross-validation folds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from hierlib.data.text_batch import TextBatch
from hierlib.runtime.ranges import expand_ranges
from hierlib.taxonomy import Taxonomy
from hierlib.text.negation import NO_CUES

MAX_HELD_OUT_SCORES = 40_000_000  # The limit on held-out rows times leaves, which bounds the memory of calibration.
_FOLD_SALT = 1
_MIN_EARLY_STOPPING_ROWS = 200


class SoftLabels(NamedTuple):
    """A teacher model's top k leaves for each row, in descending order of probability."""

    leaves: np.ndarray  # [rows, k]
    probabilities: np.ndarray  # [rows, k]: each row sums to 1, or is all 0 if the row has a hard label.

    def select_rows(self, selection: np.ndarray | slice) -> "SoftLabels":
        return SoftLabels(self.leaves[selection], self.probabilities[selection])


class Fold(NamedTuple):
    """One split of the examples into a training set and held-out rows."""

    training: "TrainingExamples"
    held_out_indices: np.ndarray  # Indices into the examples that were split.


@dataclass(frozen=True)
class TrainingExamples:
    """Labelled rows for training. Every array but `negation_cues` has one entry per row."""

    taxonomy: Taxonomy
    rows: TextBatch
    nodes: np.ndarray  # The labels. An inner node accepts any leaf under it.
    can_calibrate: np.ndarray  # True if the row may be held out to fit the policy. False for titles and notes.
    group_keys: np.ndarray  # Rows with equal keys are assigned to the same fold.
    soft_labels: SoftLabels | None = None  # Only students of a teacher have these.
    negation_cues: np.ndarray = field(default_factory=lambda: NO_CUES)  # For the vocabulary of an n-gram model.

    def __len__(self) -> int:
        return len(self.nodes)

    def __getitem__(self, selection: np.ndarray | slice) -> Self:
        return type(self)(
            self.taxonomy,
            self.rows[selection],
            self.nodes[selection],
            self.can_calibrate[selection],
            self.group_keys[selection],
            None if self.soft_labels is None else self.soft_labels.select_rows(selection),
            self.negation_cues,
        )

    @property
    def leaves(self) -> np.ndarray:
        """Return the first leaf under each label, which is the label itself unless it is an inner node."""
        return self.taxonomy.first_leaf[self.nodes]

    @property
    def can_stop_early(self) -> bool:
        """Return True if there are enough rows to serve as the validation set of early stopping."""
        return len(self) >= _MIN_EARLY_STOPPING_ROWS

    def add_rows(self, rows: TextBatch, nodes: np.ndarray) -> Self:
        """Return a copy with `rows` appended and labelled with `nodes`. They are never used for calibration."""
        assert self.soft_labels is None
        return type(self)(
            self.taxonomy,
            TextBatch.concatenate([self.rows, rows]),
            np.concatenate([self.nodes, nodes]).astype(np.int32),
            np.concatenate([self.can_calibrate, np.zeros(len(nodes), bool)]),
            np.concatenate([self.group_keys, rows.keys]),
            negation_cues=self.negation_cues,
        )

    def add_soft_labelled_rows(self, rows: TextBatch, soft_labels: SoftLabels) -> Self:
        """Return a copy with `rows` appended under a teacher's `soft_labels`. No rows can be added to that copy."""
        padding = ((len(self), 0), (0, 0))
        padded_labels = SoftLabels(np.pad(soft_labels.leaves, padding), np.pad(soft_labels.probabilities, padding))
        top_nodes = self.taxonomy.leaf_nodes[soft_labels.leaves[:, 0]]
        return replace(self.add_rows(rows, top_nodes), soft_labels=padded_labels)

    def add_texts(self, labelled_texts: Sequence[tuple[str, int]]) -> Self:
        """Return a copy with the (text, node) pairs appended as by `add_rows`. Blank texts are skipped."""
        rows = TextBatch.from_texts([text for text, _ in labelled_texts], len(self.rows.side), self.rows.text_form)
        nodes = np.array([node for _, node in labelled_texts], np.int32)
        return self.add_rows(rows[rows.has_text], nodes[rows.has_text])

    def get_target_pairs(self, selection: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """Return (row, leaf) pairs for all leaves under the selected labels. A row is an index into `selection`."""
        nodes = self.nodes[selection]
        return expand_ranges(self.taxonomy.first_leaf[nodes], self.taxonomy.end_leaf[nodes])

    def get_target_mask(self, selection: np.ndarray | slice) -> np.ndarray:
        """Return a boolean mask [selected rows, leaves] that is true for the leaves under each row's label."""
        target_mask = np.zeros((len(self.nodes[selection]), len(self.taxonomy.leaves)), bool)
        target_mask[self.get_target_pairs(selection)] = True
        return target_mask

    def get_soft_target_deltas(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the soft labels minus `get_target_mask(indices)`, as sparse (row, leaf, delta) triples."""
        if self.soft_labels is None:
            return np.empty(0, int), np.empty(0, int), np.empty(0, np.float32)
        leaves, probabilities = self.soft_labels.select_rows(indices)
        row_indices, ranks = np.nonzero(probabilities)
        return row_indices, leaves[row_indices, ranks], probabilities[row_indices, ranks] - (ranks == 0)

    def compute_top1_accuracy(self, logits: np.ndarray) -> float:
        """Return the fraction of rows whose highest entry in `logits` [rows, leaves] is a leaf under their label."""
        return float(np.mean(self.taxonomy.contains_leaves(self.nodes, logits.argmax(axis=1))))

    def sample_balanced(self, max_size: int, rng: np.random.Generator) -> np.ndarray:
        """Return the indices of a random sample with the same cap on the row count of every label.

        The cap is the largest that keeps the sample within `max_size` rows, but at least 1.
        """
        order = rng.permutation(len(self))
        order = order[np.argsort(self.nodes[order], kind="stable")]
        rank_in_label = np.arange(len(order)) - np.searchsorted(self.nodes[order], self.nodes[order])
        sample_sizes = np.cumsum(np.bincount(rank_in_label))
        max_rows_per_label = max(1, int(np.searchsorted(sample_sizes, max_size, "right")))
        return order[rank_in_label < max_rows_per_label]

    def split_folds(self, fold_fraction: float, max_held_out_rows: int, salt: int = _FOLD_SALT) -> list[Fold]:
        """Split the examples for grouped k-fold cross-validation, by a hash of each group's first text.

        Each fold holds out `fold_fraction` of the rows that can calibrate. All folds together hold out at most about
        `max_held_out_rows`. A held-out text is removed from its fold's training set even if a title or an index entry
        repeats it. Splitting a fold's training set again needs another `salt`.
        """
        row_limit = min(max_held_out_rows, MAX_HELD_OUT_SCORES // len(self.taxonomy.leaves))
        max_total_fraction = row_limit / max(int(self.can_calibrate.sum()), 1)
        fold_fraction = min(fold_fraction, max_total_fraction)
        fold_count = max(1, round(min(max_total_fraction, 1) / fold_fraction))
        _, first_indices, group_indices = np.unique(self.group_keys, return_index=True, return_inverse=True)
        group_hashes = self.rows.hash_to_unit_interval(salt)[first_indices]
        fold_indices = (group_hashes[group_indices] / fold_fraction).astype(int)
        return [self._build_fold(self.can_calibrate & (fold_indices == index)) for index in range(fold_count)]

    def split_holdout(self, held_out_fraction: float = 0.12, max_held_out_rows: int = 10_000) -> Fold:
        """Return a single fold, for models that are too expensive to cross-validate."""
        held_out_count = max(1, round(held_out_fraction * self.can_calibrate.sum()))
        return self.split_folds(held_out_fraction, min(max_held_out_rows, held_out_count))[0]

    def _build_fold(self, is_held_out: np.ndarray) -> Fold:
        """Build a fold that holds out a subsample of the mask `is_held_out`, and trains on rows with other keys."""
        keys = self.rows.keys
        training = self[~np.isin(keys, keys[is_held_out])]
        held_out_indices = np.flatnonzero(is_held_out)
        return Fold(training, held_out_indices[get_subsample_slice(len(held_out_indices), self.taxonomy)])


def get_subsample_slice(row_count: int, taxonomy: Taxonomy) -> slice:
    """Return a slice of all rows, or of every nth if the logits of `row_count` rows would not fit in memory."""
    return slice(None, None, 1 + row_count * len(taxonomy.leaves) // (2 * MAX_HELD_OUT_SCORES))


def concatenate_held_out_indices(folds: Sequence[Fold]) -> np.ndarray:
    return np.concatenate([fold.held_out_indices for fold in folds])
