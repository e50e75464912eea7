from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

from hierlib import sample
from tests.models.encoders import LETTER_TOKENS, WIDTH, write_encoder


@contextmanager
def shorten_training(held_out_row_count):
    """Give `accurate` and `distilled` only the folds for `held_out_row_count` rows, and n-gram models fewer steps."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hierlib.models.accurate.training.TARGET_HELD_OUT_ROWS", held_out_row_count)
        patch.setattr("hierlib.models.fast.network.MIN_ROWS_SEEN", 20_000)
        yield patch


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """Return the directory of a small BERT that mimics pretraining: words of the same code have similar embeddings."""
    rows = sample.generate_answers(1500, seed=11)
    words = sorted({word for text in rows["text"] for word in text.lower().split() if word.isalpha()})
    tokens = list(dict.fromkeys(["[PAD]", "[UNK]", *LETTER_TOKENS, *words]))
    embeddings = np.random.default_rng(0).normal(0, 0.02, (len(tokens), WIDTH))
    code_vectors = np.random.default_rng(1).normal(size=(rows["code"].nunique(), WIDTH))
    word_rows = rows.assign(word=rows["text"].str.lower().str.split()).explode("word", ignore_index=True)
    code_distributions = pd.crosstab(word_rows["word"], word_rows["code"], normalize="index").loc[words]
    embeddings[[tokens.index(word) for word in words]] += code_distributions.to_numpy() @ code_vectors
    return str(write_encoder(tmp_path_factory.mktemp("encoder"), tokens, embeddings))
