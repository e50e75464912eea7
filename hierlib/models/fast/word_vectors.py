"""Compute the pretrained word vectors that the `fast` model uses with `--encoder`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from hierlib.data.text_batch import TextBatch
from hierlib.models.examples import TrainingExamples
from hierlib.models.vocabulary import Vocabulary
from hierlib.runtime.progress import show_progress

if TYPE_CHECKING:
    from hierlib.models.encoder.encoder import Encoder


@dataclass(frozen=True)
class WordVectors:
    """A frozen encoder's vector for each word of the training examples or of the encoder's vocabulary."""

    words: TextBatch
    vectors: np.ndarray  # [words, encoder width], centred.
    is_in_encoder_vocabulary: np.ndarray  # [words]

    @classmethod
    def from_encoder(cls, rows: TextBatch, encoder: "Encoder") -> Self:
        """Encode the words of `rows` and the single-token words of the float32 `encoder`."""
        encoder_rows = TextBatch.from_texts(encoder.list_whole_words(), text_form=rows.text_form)
        encoder_words = encoder_rows.extract_distinct_words()
        words = TextBatch.concatenate([rows.extract_distinct_words(), encoder_words]).extract_distinct_words()
        with show_progress("Encoding the vocabulary") as report_progress:
            vectors = encoder.quantise(words.texts).encode(words.texts.to_pylist(), report_progress)
        return cls(words, vectors - vectors.mean(axis=0), np.isin(words.keys, encoder_words.keys))

    def restrict_to_fold(self, training: TrainingExamples) -> Self:
        """Drop the words that are neither in `training` nor in the encoder's vocabulary.

        Those words occur only in held-out rows, and at inference time unseen words have no vector either.
        """
        is_in_training = np.isin(self.words.keys, training.rows.extract_distinct_words().keys)
        mask = self.is_in_encoder_vocabulary | is_in_training
        return type(self)(self.words[mask], self.vectors[mask], self.is_in_encoder_vocabulary[mask])

    def align_with_vocabulary(self, vocabulary: Vocabulary) -> np.ndarray:
        """Return the vectors as [vocabulary words, encoder width], indexed by word id."""
        aligned_vectors = np.zeros((vocabulary.word_count, self.vectors.shape[1]), np.float32)
        aligned_vectors[vocabulary.find_word_ids(self.words.words)] = self.vectors
        return aligned_vectors
