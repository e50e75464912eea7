"""The uncalibrated part of a coder, which training has before any threshold is set."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from hierlib.data.text_batch import InputColumns, TextBatch
from hierlib.models import Scorer, build_decoders
from hierlib.policy.decoders import Decoder
from hierlib.policy.known_texts import MIN_AGREEMENT, Evidence, KnownTexts
from hierlib.policy.rules import Rules
from hierlib.taxonomy import NONE, Taxonomy
from hierlib.text.hashing import MISSING
from hierlib.text.lexicon import Lexicon

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, repr=False, eq=False)
class Predictor:
    """The sources of a row's codes: the rules, the model, and the labels of known texts. It makes no decisions."""

    taxonomy: Taxonomy
    columns: InputColumns
    model: Scorer
    lexicon: Lexicon
    rules: Rules
    known_texts: KnownTexts

    @cached_property
    def decoders(self) -> dict[str, Decoder]:
        """Return the decoders that can turn this model's outputs into ranked taxonomy leaves, by name."""
        return build_decoders(self.model, self.taxonomy)

    @property
    def uncodable_codes(self) -> tuple[str, ...]:
        """Return the labels that mark a text as uncodable, meaning that no code of the taxonomy applies."""
        return tuple(self.rules.uncodable_codes)

    def is_empty(self, batch: TextBatch) -> np.ndarray:
        """Mark the rows of `batch` that have no text, or a marker such as `NA` that training did not code."""
        is_empty = ~batch.has_text
        marker_indices = np.flatnonzero(batch.is_missing_marker)
        if len(marker_indices):
            is_empty[marker_indices] = self.known_texts.find(batch[marker_indices].keys) == MISSING
        return is_empty

    def count_training_labels(self, batch: TextBatch) -> "csr_array":
        """Count how often training gave each text of `batch` each code, as [rows, nodes]."""
        return self.known_texts.count_labels(batch.keys, self.taxonomy)

    def mask_ambiguous_evidence(
        self, evidence: Evidence, text_ids: np.ndarray, omitted_labels: np.ndarray | None = None
    ) -> Evidence:
        """Set `evidence.node` to NONE for `text_ids` [rows] with more inner-node labels than label noise explains.

        Such a text does not determine a leaf, even if most of its labels are one leaf. `omitted_labels` [rows] are
        those that leave-one-out `evidence` lacks.
        """
        inner_counts = self._inner_label_counts[text_ids]
        if omitted_labels is not None:
            inner_counts -= (omitted_labels != NONE) & ~self.taxonomy.is_leaf[omitted_labels]
        is_ambiguous = inner_counts > (1 - MIN_AGREEMENT) * evidence.total
        return evidence._replace(node=np.where(is_ambiguous, np.int32(NONE), evidence.node))

    @cached_property
    def _inner_label_counts(self) -> np.ndarray:
        return self.known_texts.count_inner_labels(self.taxonomy)
