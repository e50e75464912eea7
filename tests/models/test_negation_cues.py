"""Test that negation cues are learned from labelled texts, and that a model keeps ignoring their scopes."""

from dataclasses import replace

import numpy as np
import pytest

from hierlib.data.text_batch import TextBatch
from hierlib.models.examples import TrainingExamples
from hierlib.models.fast.model import FastModel
from hierlib.models.fast.negation_cues import find_negation_cues
from hierlib.models.fast.training import fit_fast
from hierlib.settings.training import ModelSettings

KEYWORDS = ["brot", "bier", "reifen", "schuhe", "dächer", "kleider", "möbel", "fenster"]
CUES = TextBatch.from_texts(["außer"]).words.hashes


def build_examples(taxonomy, negated_fraction, row_count=1200):
    """Return texts with one keyword that decides the code. In some, `außer` is followed by another keyword."""
    rng = np.random.default_rng(0)
    leaves = rng.integers(len(KEYWORDS), size=row_count)
    texts = []
    for index, leaf in enumerate(leaves):
        is_negated = rng.random() < negated_fraction
        qualifier = f"außer alte {rng.choice(KEYWORDS)}" if is_negated else "seit jahren"
        texts.append(f"firma{index} ({qualifier}) nr{index} {KEYWORDS[leaf]} teil{index}")
    rows = TextBatch.from_texts(texts)
    return TrainingExamples(taxonomy, rows, taxonomy.leaf_nodes[leaves], np.ones(row_count, bool), rows.keys)


def test_cue_is_found_in_any_language(taxonomy):
    assert CUES[0] in find_negation_cues(build_examples(taxonomy, 0.3), seed=0)


@pytest.mark.parametrize("row_count", [0, 1, 30, 1200])
def test_texts_without_negation_give_no_cue(taxonomy, row_count):
    assert not len(find_negation_cues(build_examples(taxonomy, 0, row_count), seed=0))


def test_saved_model_ignores_the_scope_of_its_cue(taxonomy, tmp_path):
    examples = replace(build_examples(taxonomy, 0.3), negation_cues=CUES)[:600].add_texts([])
    fit_fast(examples, ModelSettings(epochs=2), lambda fraction: None).save(tmp_path)
    rows = TextBatch.from_texts(["brot (außer bier)", "brot (außer alte reifen)", "(außer brot) bier"])
    logits = FastModel.load(tmp_path).predict_logits(rows)
    np.testing.assert_allclose(logits[0], logits[1], atol=1e-5)
    assert logits.argmax(axis=1).tolist() == [0, 0, 1]
