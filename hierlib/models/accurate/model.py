"""Run the `accurate` model: a log-linear mix of `fast`, a fine-tuned sentence encoder and its nearest neighbours."""

from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Self

import numpy as np

from hierlib.data.text_batch import TextBatch
from hierlib.files.model_files import load_arrays, load_json, save_arrays, save_json
from hierlib.models.accurate.neighbours import NeighbourIndex
from hierlib.models.base import Cost, Model
from hierlib.models.encoder.encoder import StoredEncoder, load_encoder
from hierlib.models.fast.model import FastModel

MAX_TOKENS = 96
COSINE_SCALE = 20.0  # The inverse temperature that converts cosines to logits.
_MIX_FILE = "mix.json"


@dataclass(frozen=True)
class Mix:
    """The weights of the ensemble, and the rule by which confident rows skip the encoder."""

    weights: tuple[float, ...]  # For the logits of `fast`, of the code vectors and of any neighbours, in that order.
    fast_inverse_temperature: float  # Scales the logits of `fast` in rows that skip the encoder.
    skip_threshold: float  # A row skips the encoder if its top probability from `fast` is at least this.

    @property
    def encoder_share(self) -> float:
        """Return the fraction of the total weight that the members with an encoder have."""
        return sum(self.weights[1:]) / sum(self.weights)

    def needs_encoder(self, fast_logits: np.ndarray) -> np.ndarray:
        """Return a mask of the rows of `fast_logits` [rows, leaves] whose top probability is below the threshold."""
        shifted_logits = self.fast_inverse_temperature * (fast_logits - fast_logits.max(axis=1, keepdims=True))
        return np.exp(shifted_logits).sum(axis=1) * self.skip_threshold > 1

    def combine_logits(
        self, fast_logits: np.ndarray, is_encoded: np.ndarray, encoder_logits: list[np.ndarray]
    ) -> np.ndarray:
        """Return the mixed logits [rows, leaves]. `encoder_logits` covers only the rows where `is_encoded` is true."""
        logits = self.fast_inverse_temperature * fast_logits
        logits[is_encoded] = self.sum_members([fast_logits[is_encoded], *encoder_logits])
        return logits

    def sum_members(self, member_logits: list[np.ndarray]) -> np.ndarray:
        """Return the weighted sum of `member_logits`, which are [rows, leaves] and in the order of `weights`."""
        return reduce(np.add, (weight * member for weight, member in zip(self.weights, member_logits, strict=True)))

    def save(self, path: Path) -> None:
        """Write the ensemble's weights, inverse temperature and skip threshold to the JSON file `path`."""
        stored = {"weights": self.weights, "sharpness": self.fast_inverse_temperature, "sure": self.skip_threshold}
        save_json(path, stored)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the JSON file of `save`, where `sharpness` is the inverse temperature and `sure` the skip threshold."""
        stored = load_json(path)
        return cls(tuple(stored["weights"]), stored["sharpness"], stored["sure"])


@dataclass(frozen=True)
class EncoderMembers:
    """The ensemble members that take a text's sentence vector: a linear head and a nearest-neighbour search."""

    encoder: StoredEncoder
    code_vectors: np.ndarray  # [leaves, encoder width]
    neighbours: NeighbourIndex | None  # A transformer student has none.
    bias: np.ndarray | None = None  # [leaves]: the bias of the linear head. Format 1 has none.

    def compute_logits(self, vectors: np.ndarray) -> list[np.ndarray]:
        """Return the logits [rows, leaves] of the head and of any neighbours, for sentence `vectors` [rows, width]."""
        code_logits = COSINE_SCALE * (vectors @ self.code_vectors.T) + (0 if self.bias is None else self.bias)
        if self.neighbours is None:
            return [code_logits]
        return [code_logits, COSINE_SCALE * self.neighbours.compute_max_cosines(vectors)]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays of the linear head and the neighbour index, by stored name. The encoder is excluded."""
        optional_arrays = {} if self.bias is None else {"bias": self.bias}
        return {"codes": self.code_vectors} | optional_arrays | (self.neighbours.to_arrays() if self.neighbours else {})

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], encoder: StoredEncoder, has_neighbours: bool) -> Self:
        neighbours = NeighbourIndex.from_arrays(arrays) if has_neighbours else None
        return cls(encoder, arrays["codes"], neighbours, arrays.get("bias"))


@dataclass(frozen=True)
class AccurateModel(Model):
    """The ensemble. If the encoder did not lower the held-out loss, `members` and `mix` are None."""

    model_type = "accurate"
    has_neighbours = True

    fast: FastModel
    members: EncoderMembers | None = None
    mix: Mix | None = None

    def predict_logits(self, rows: TextBatch) -> np.ndarray:
        """Return the ensemble's logits [rows, leaves]. Only rows where the fast model is not confident are encoded."""
        fast_logits = self.fast.predict_logits(rows)
        if not (self.members and self.mix):
            return fast_logits
        is_encoded = self.mix.needs_encoder(fast_logits)
        vectors = self.members.encoder.encode(rows[is_encoded].texts.to_pylist())
        return self.mix.combine_logits(fast_logits, is_encoded, self.members.compute_logits(vectors))

    @property
    def cost(self) -> Cost:
        """Return the class of inference time per row: HIGH with an encoder, and otherwise that of the fast model."""
        return Cost.HIGH if self.members else self.fast.cost

    def save(self, directory: Path) -> None:
        self.fast.save(directory / "fast")
        if self.members and self.mix:
            save_arrays(directory, self.members.to_arrays())
            self.mix.save(directory / _MIX_FILE)
            self.members.encoder.save(directory / "encoder")

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Load the ensemble from `directory`. Without _MIX_FILE, it consists of the fast model alone."""
        fast = FastModel.load(directory / "fast")
        if not (directory / _MIX_FILE).exists():
            return cls(fast)
        encoder = load_encoder(directory / "encoder", MAX_TOKENS)
        members = EncoderMembers.from_arrays(load_arrays(directory), encoder, cls.has_neighbours)
        return cls(fast, members, Mix.load(directory / _MIX_FILE))
