"""Known texts: the label counts of each training text, and the evidence that they give for a code."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from hierlib.runtime.ranges import expand_ranges
from hierlib.taxonomy import NONE, Taxonomy
from hierlib.text.hashing import MISSING, HashIndex

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MIN_AGREEMENT = 0.9  # Labels agree on a node if this share of them lies under it. The rest may be label noise.
_OVERLAP_SIGNIFICANCE = 0.001
_CRITICAL_Z = 1.645  # The one-sided normal critical value at 5%.


class Evidence(NamedTuple):
    """A summary of the training labels of each row's text. Every array is [rows]."""

    node: np.ndarray  # The most frequent label. It may be an inner node, or NONE for "uncodable".
    votes: np.ndarray  # The number of labels that equal `node`.
    total: np.ndarray  # The number of all labels.
    support: np.ndarray  # The out-of-fold probability of `node`, or NaN.

    def select_rows(self, selector: np.ndarray) -> "Evidence":
        return Evidence(*(values[selector] for values in self))

    def is_leaf_label(self, taxonomy: Taxonomy) -> np.ndarray:
        """Mark the rows whose most frequent label is a leaf."""
        return (self.node != NONE) & taxonomy.is_leaf[self.node]

    def is_agreement_below(self, min_agreement: float) -> np.ndarray:
        """Mark the rows whose vote share is significantly below `min_agreement`, by a one-sided binomial z-test."""
        allowed_errors = self.total * (1 - min_agreement)
        return self.total - self.votes > allowed_errors + _CRITICAL_Z * np.sqrt(allowed_errors * min_agreement)


class TextOverlap(NamedTuple):
    """The overlap of a file's distinct texts with the training texts, which tells independent rows from training rows.

    By the Good-Turing estimate (Good, 1953), independent rows hit singleton and unseen texts in the ratio 2 N2 : N1,
    where Nk is the number of texts seen k times. Training rows hit no unseen text.
    """

    singleton_count: int  # Texts that training saw exactly once.
    unseen_count: int
    expected_singleton_share: float  # Among both, for independent rows.

    @property
    def is_independent(self) -> bool:
        """Test whether the singleton count is plausible for independent rows, by a one-sided exact binomial test."""
        from scipy.special import bdtrc

        if not self.unseen_count:
            return False
        trial_count = self.singleton_count + self.unseen_count
        p_value = bdtrc(self.singleton_count - 1, trial_count, self.expected_singleton_share)
        return bool(p_value > _OVERLAP_SIGNIFICANCE)


@dataclass(frozen=True)
class KnownTexts:
    """A CSR table of label counts. A text has the entries `starts[text_id]:starts[text_id + 1]`, by falling count."""

    keys: np.ndarray  # [texts]: `TextBatch.keys`, so that no text is stored.
    starts: np.ndarray  # [texts + 1]
    agreed_nodes: np.ndarray  # [texts]: the deepest node on which the labels agree, or NONE.
    nodes: np.ndarray  # [entries]: the label.
    counts: np.ndarray  # [entries]
    support: np.ndarray  # [entries]: the label's out-of-fold probability, or NaN.

    @classmethod
    def from_labels(
        cls,
        keys: np.ndarray,
        nodes: np.ndarray,
        support: np.ndarray,
        taxonomy: Taxonomy,
        repeats: np.ndarray | None = None,
    ) -> Self:
        """Count the labels `nodes` of the texts with the hashes `keys`. Every array is [rows].

        `support` is the out-of-fold probability of the row's label, or NaN. `repeats` is the row's multiplicity.
        """
        distinct_keys, row_text_ids = np.unique(keys, return_inverse=True)
        pair_ids = compute_pair_ids(row_text_ids, nodes)
        _, first_rows, row_entries = np.unique(pair_ids, return_index=True, return_inverse=True)
        counts: np.ndarray = np.bincount(row_entries, repeats)
        text_ids = row_text_ids[first_rows]
        nodes = nodes[first_rows].astype(np.int32)
        support = support[first_rows].astype(np.float32)

        order = np.lexsort((nodes, -np.nan_to_num(support), -counts, text_ids))
        text_ids = text_ids[order]
        nodes = nodes[order]
        counts = counts[order].astype(np.int32)
        starts = np.searchsorted(text_ids, np.arange(len(distinct_keys) + 1))
        agreed_nodes = _find_agreed_nodes(text_ids, nodes, counts, starts, taxonomy)
        return cls(distinct_keys, starts, agreed_nodes, nodes, counts, support[order])

    @classmethod
    def create_empty(cls, taxonomy: Taxonomy) -> Self:
        return cls.from_labels(np.empty(0, np.uint64), np.empty(0, np.int32), np.empty(0), taxonomy)

    def __len__(self) -> int:
        return len(self.keys)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Return the text id of each of `keys` [rows], or MISSING for a new text."""
        return self._index.find(keys)

    def get_evidence(self, text_ids: np.ndarray) -> Evidence:
        """Return the evidence of all labels of each of `text_ids` [rows]."""
        first = self.starts[text_ids]
        return Evidence(self.nodes[first], self.counts[first], self.totals[text_ids], self.support[first])

    def get_leave_one_out_evidence(self, text_ids: np.ndarray, labels: np.ndarray) -> Evidence:
        """Return the evidence of `text_ids` [rows] without one vote for `labels` [rows]. A vote must remain."""
        first = self.starts[text_ids]
        second = np.minimum(first + 1, self.starts[text_ids + 1] - 1)
        first_votes = self.counts[first] - (self.nodes[first] == labels)
        second_votes = (self.counts[second] - (self.nodes[second] == labels)) * (second > first)
        first_support = np.nan_to_num(self.support[first])
        second_support = np.nan_to_num(self.support[second])
        # Ties are broken as in `from_labels`, by criteria that do not depend on the omitted label.
        second_wins_tie = np.where(
            second_support == first_support, self.nodes[second] < self.nodes[first], second_support > first_support
        )
        best = np.where((second_votes > first_votes) | ((second_votes == first_votes) & second_wins_tie), second, first)
        votes = np.maximum(first_votes, second_votes)
        return Evidence(self.nodes[best], votes, self.totals[text_ids] - 1, self.support[best])

    def count_inner_labels(self, taxonomy: Taxonomy) -> np.ndarray:
        """Count the labels of each text that are inner nodes, as [texts]."""
        return self._sum_by_text(self.counts * ((self.nodes != NONE) & ~taxonomy.is_leaf[self.nodes]))

    def estimate_leaf_probability(
        self, text_ids: np.ndarray, leaves: np.ndarray, prior: np.ndarray, taxonomy: Taxonomy
    ) -> np.ndarray:
        """Return the share of each of `leaves` among the labels of `text_ids`, smoothed by one pseudo-label.

        `prior` is the model's probability, which is overconfident because it was trained on the text. An inner label
        is divided evenly among its leaves. Every array is [rows].
        """
        rows, entries = expand_ranges(self.starts[text_ids], self.starts[text_ids + 1])
        nodes = self.nodes[entries]
        shares = taxonomy.contains_leaves(nodes, leaves[rows]) / (taxonomy.end_leaf[nodes] - taxonomy.first_leaf[nodes])
        return (np.bincount(rows, self.counts[entries] * shares, len(text_ids)) + prior) / (self.totals[text_ids] + 1)

    def count_votes(self, text_ids: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Count the labels of each of `text_ids` [rows] that equal its entry of `labels` [rows]."""
        entry_ids = compute_pair_ids(np.repeat(np.arange(len(self)), np.diff(self.starts)), self.nodes)
        query_ids = compute_pair_ids(text_ids, labels)
        order = np.argsort(entry_ids)
        entries = order[np.searchsorted(entry_ids[order], query_ids) % max(len(order), 1)]
        return self.counts[entries] * (entry_ids[entries] == query_ids)

    def count_labels(self, keys: np.ndarray, taxonomy: Taxonomy) -> "csr_array":
        """Count how often the text of each of `keys` has each label, as [rows, nodes]."""
        from scipy.sparse import csr_array

        counts = self.counts * (self.nodes != NONE)
        offsets = np.append(self.starts, len(self.nodes))  # This adds an empty last row, which MISSING selects.
        matrix = csr_array((counts, np.maximum(self.nodes, 0), offsets), (len(self) + 1, len(taxonomy.codes)))
        return matrix[self.find(keys)]

    def measure_overlap(self, key_partitions: Iterable[np.ndarray]) -> TextOverlap:
        """Measure the overlap with the texts of `key_partitions`, which are disjoint arrays of keys."""
        singleton_count = 0
        unseen_count = 0
        for keys in key_partitions:
            text_ids = self.find(np.unique(keys))
            singleton_count += int(np.sum(self.totals[text_ids[text_ids != MISSING]] == 1))
            unseen_count += int(np.sum(text_ids == MISSING))
        seen_once = np.sum(self.totals == 1)
        seen_twice = np.sum(self.totals == 2)
        expected_share = float((2 * seen_twice + 1) / (2 * seen_twice + seen_once + 2))
        return TextOverlap(singleton_count, unseen_count, expected_share)

    @cached_property
    def totals(self) -> np.ndarray:
        """Count the labels of each text, as [texts]."""
        return self._sum_by_text(self.counts)

    def _sum_by_text(self, entry_values: np.ndarray) -> np.ndarray:
        """Sum `entry_values`, which has one value per (text, label) entry, to one value per text."""
        return np.diff(np.append(0, np.cumsum(entry_values))[self.starts])

    @cached_property
    def _index(self) -> HashIndex:
        """Return a hash table from a known text's key to its text id, which is its index in `keys`."""
        return HashIndex(self.keys)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            "keys": self.keys,
            "starts": self.starts,
            "agreed_nodes": self.agreed_nodes,
            "nodes": self.nodes,
            "counts": self.counts,
            "support": self.support,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(
            keys=arrays["keys"],
            starts=arrays["starts"],
            agreed_nodes=arrays["agreed_nodes"],
            nodes=arrays["nodes"],
            counts=arrays["counts"],
            support=arrays["support"],
        )


def compute_pair_ids(text_ids: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Pack each pair of `text_ids` and `nodes` into one int64. The ids sort by text id, then by node."""
    return (text_ids.astype(np.int64) << 20) + nodes + 1


def _find_agreed_nodes(
    text_ids: np.ndarray, nodes: np.ndarray, counts: np.ndarray, starts: np.ndarray, taxonomy: Taxonomy
) -> np.ndarray:
    """Find for each text the deepest node, on its most frequent label's path, with MIN_AGREEMENT of its labels.

    `text_ids`, `nodes` and `counts` are [entries], and `starts` is [texts + 1], as in `KnownTexts`.
    """
    text_count = len(starts) - 1
    agreed_nodes = np.full(text_count, NONE, np.int32)
    totals = np.bincount(text_ids, counts, text_count)
    paths = np.where(nodes[:, None] == NONE, NONE, taxonomy.paths[nodes])
    for ancestors in paths.T:
        candidates = ancestors[starts[:-1]]
        votes = np.bincount(text_ids, counts * (ancestors == candidates[text_ids]), text_count)
        agreed_nodes = np.where((candidates != NONE) & (votes >= MIN_AGREEMENT * totals), candidates, agreed_nodes)
    return agreed_nodes
