"""Define the interface that all models implement."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

import numpy as np

from hierlib.data.text_batch import TextBatch

_MIN_CHUNK_SIZE = 64
_MAX_CHUNK_SIZE = 8192
_MAX_LOGITS_IN_CPU_CACHE = 1 << 19
_MAX_LOGITS_IN_MEMORY = 1 << 23


class Cost(StrEnum):
    """The inference time per row, which determines how much deduplication is worthwhile. The values are stored."""

    LOW = "low"  # A few microseconds: a result cache helps only when many rows are duplicates.
    MEDIUM = "medium"  # Tens of microseconds: a result cache always helps.
    HIGH = "high"  # About a millisecond: even shuffling equal texts to one worker helps.

    def get_chunk_size(self, leaf_count: int) -> int:
        """Return the row count whose logits fit in the CPU cache if the cost is LOW, and otherwise in memory."""
        max_logit_count = _MAX_LOGITS_IN_CPU_CACHE if self == Cost.LOW else _MAX_LOGITS_IN_MEMORY
        return max(_MIN_CHUNK_SIZE, min(_MAX_CHUNK_SIZE, max_logit_count // leaf_count))


@dataclass(frozen=True)
class TrainingResult:
    """A trained model, and the held-out logits on which it is calibrated."""

    model: "Model"
    held_out_indices: np.ndarray  # [held-out rows]: indices into the training examples, as in `Fold`.
    held_out_logits: np.ndarray  # [held-out rows, outputs]: from models that were not trained on these rows.
    details: dict[str, Any] = field(default_factory=dict)  # Printed for the user and logged to MLflow.


class Scorer(ABC):
    """The interface through which a coder uses its model."""

    model_type: str  # The key in `MODELS`, which selects the class that loads a saved model.
    per_level = False  # If true, the outputs are log probabilities of each level's code segments, not leaf logits.

    @abstractmethod
    def predict_logits(self, rows: TextBatch) -> np.ndarray:
        """Return float32 logits [rows, outputs]. A row's logits must not depend on the other rows."""

    @abstractmethod
    def save(self, directory: Path) -> None:
        """Write the model's files to `directory`, from which `Model.load` can read them."""

    @property
    @abstractmethod
    def cost(self) -> Cost:
        """Return the class of inference time per row, which determines how much deduplication is worthwhile."""

    def get_chunk_size(self, leaf_count: int) -> int:
        """Return the maximum row count for one call of `predict_logits`."""
        return self.cost.get_chunk_size(leaf_count)

    def predict_logits_in_chunks(self, rows: TextBatch, leaf_count: int) -> np.ndarray:
        """Call `predict_logits` on each chunk of `rows`, and concatenate the results."""
        logits = [self.predict_logits(rows[chunk]) for chunk in rows.iter_chunks(self.get_chunk_size(leaf_count))]
        return np.concatenate(logits) if logits else np.empty((0, leaf_count), np.float32)


class Model(Scorer):
    """A scorer that can be loaded from a directory. `MODELS` names its training function."""

    @classmethod
    @abstractmethod
    def load(cls, directory: Path) -> Self:
        """Load the model that `save` wrote to `directory`."""
