"""Test the `accurate` model: its mix, neighbours, fine-tuning and choice of encoder."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from httpx2 import ProxyError
from huggingface_hub.errors import LocalEntryNotFoundError
from scipy.special import softmax

import hierlib
from hierlib import InputError, sample
from hierlib.data.text_batch import TextBatch
from hierlib.models.accurate import training
from hierlib.models.accurate.encoder_selection import choose_encoder_name, compute_letter_coverage
from hierlib.models.accurate.fine_tuning import FineTuningResult, average_fine_tunings, fine_tune
from hierlib.models.accurate.mixing import CodePrototypes, fit_head_weights, fit_mix
from hierlib.models.accurate.model import AccurateModel, EncoderMembers, Mix
from hierlib.models.accurate.neighbours import NeighbourIndex
from hierlib.models.encoder.encoder import Encoder
from hierlib.settings.training import DEFAULT_ENCODER, MULTILINGUAL_ENCODER, CoderSettings, ModelSettings
from hierlib.training.dataset import read_training_dataset
from tests.models.encoders import add_modules, write_encoder

TRUE_LEAVES = np.arange(1000) % 10


def simulate_logits(signals, seed):
    """Return logits [1000, 10] for each signal: standard normal noise, plus the signal on the true leaf."""
    rng = np.random.default_rng(seed)
    return [(signal * np.eye(10)[TRUE_LEAVES] + rng.normal(size=(1000, 10))).astype(np.float32) for signal in signals]


def build_examples(taxonomy, rows):
    return read_training_dataset(taxonomy, [rows], CoderSettings.from_values()).examples


def encode_leaf_titles(encoder, taxonomy):
    return encoder.encode([taxonomy.titles[node].lower() for node in taxonomy.leaf_nodes])


def test_uninformative_encoder_is_dropped_for_at_least_95_percent_of_seeds():
    simulations = [simulate_logits([2, 0, 0], seed) for seed in range(40)]
    mixes = [fit_mix(fast_logits, encoder_logits, TRUE_LEAVES) for fast_logits, *encoder_logits in simulations]
    assert np.mean([mix is not None for mix in mixes]) <= 0.05


def test_mix_weights_match_the_members_signals_for_at_least_90_percent_of_seeds():
    simulations = [simulate_logits([1, 2, 0], seed) for seed in range(20)]
    mixes = [fit_mix(fast_logits, encoder_logits, TRUE_LEAVES) for fast_logits, *encoder_logits in simulations]
    assert np.mean([mix.weights != pytest.approx([1, 2, 0], abs=0.25) for mix in mixes]) <= 0.1


def test_count_weight_cancels_a_bias_towards_frequent_codes_for_at_least_90_percent_of_seeds():
    log_counts = np.broadcast_to(np.linspace(0, 3, 10, dtype=np.float32), (1000, 10))

    def fit_weights(seed):
        fast_logits, neighbour_logits, code_logits, centroid_logits = simulate_logits([0, 0, 2, 0], seed)
        prototype_logits = [neighbour_logits, code_logits + log_counts, centroid_logits, log_counts]
        return fit_head_weights(fast_logits, prototype_logits, TRUE_LEAVES).tolist()

    assert np.mean([fit_weights(seed) != pytest.approx([1, 0, -1], abs=0.15) for seed in range(20)]) <= 0.1


def test_merged_head_reproduces_the_logits_on_which_the_mix_was_fitted(taxonomy, tiny_encoder):
    encoder = Encoder.open(tiny_encoder)
    fine_tuning = FineTuningResult(encoder, encode_leaf_titles(encoder, taxonomy))
    prototypes = CodePrototypes.from_fine_tuning(fine_tuning, build_examples(taxonomy, sample.generate_answers(100)), 0)
    head_weights = np.array([0.3, 0.7, -0.4], np.float32)
    vectors = prototypes.unweighted_members.encoder.encode(["cars", "beer"])
    neighbour_logits, *linear_logits = prototypes.compute_logits(TextBatch.from_texts(["cars", "beer"]))
    expected = [np.tensordot(head_weights, linear_logits, 1), neighbour_logits]
    np.testing.assert_allclose(prototypes.build_members(head_weights).compute_logits(vectors), expected, atol=1e-4)


def test_text_with_an_inner_label_is_indexed_under_the_nearest_descendant_leaf(taxonomy, tiny_encoder):
    encoder = Encoder.open(tiny_encoder)
    examples = build_examples(taxonomy, pd.DataFrame({"text": ["beer brewery"], "code": ["11"]}))
    fine_tuning = FineTuningResult(encoder, encode_leaf_titles(encoder, taxonomy))
    members = CodePrototypes.from_fine_tuning(fine_tuning, examples, 0).unweighted_members
    (cosines,) = members.neighbours.compute_max_cosines(members.encoder.encode(["beer brewery"]))
    assert cosines[list(taxonomy.leaves).index("11.05")] == pytest.approx(1, abs=0.01)


def test_averaging_takes_the_mean_of_trained_weights_and_shares_frozen_weights(tiny_encoder):
    encoder = Encoder.open(tiny_encoder)
    shifted = replace(encoder, weights=encoder.weights | {"0.expand.bias": encoder.weights["0.expand.bias"] + 2})
    average, code_vectors = average_fine_tunings(
        [FineTuningResult(encoder, np.array([[1.0, 0]])), FineTuningResult(shifted, np.array([[0, 1.0]]))]
    )
    np.testing.assert_allclose(average.weights["0.expand.bias"], encoder.weights["0.expand.bias"] + 1, atol=1e-6)
    np.testing.assert_allclose(code_vectors, [[0.5**0.5] * 2])
    assert average.weights["tokens"] is encoder.weights["tokens"]


@pytest.mark.parametrize("max_size", [1, 60, 150, 10_000])
def test_balanced_sample_caps_only_the_most_frequent_codes(taxonomy, max_size):
    examples = build_examples(taxonomy, sample.generate_answers(300))
    counts = np.bincount(examples.leaves)
    sample_counts = np.bincount(examples[examples.sample_balanced(max_size, np.random.default_rng(0))].leaves)
    cap = sample_counts.max()
    np.testing.assert_array_equal(sample_counts, np.minimum(counts, cap))
    assert sample_counts.sum() <= max_size or cap == 1
    assert sample_counts.sum() == counts.sum() or np.minimum(counts, cap + 1).sum() > max_size


def test_cosine_of_a_code_is_that_of_its_nearest_example():
    vectors = np.array([[0, 1], [0.6, 0.8]], np.float32)
    code_vectors = np.array([[-1, 0], [0, -1]], np.float32)
    neighbours = NeighbourIndex.from_vectors(vectors, np.array([0, 0]), code_vectors)
    np.testing.assert_allclose(neighbours.compute_max_cosines(np.array([[1, 0]], np.float32)), [[0.6, 0]], atol=1e-5)


def test_int8_neighbours_match_float32_and_do_not_depend_on_the_batch():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(500, 384)).astype(np.float32)
    leaves = rng.integers(10, size=400)
    code_vectors, queries, indexed = np.split(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), [10, 100])
    expected = [
        (queries @ np.vstack([indexed[leaves == leaf], code_vectors[leaf]]).T).max(axis=1) for leaf in range(10)
    ]
    neighbours = NeighbourIndex.from_vectors(indexed, leaves, code_vectors)
    cosines = neighbours.compute_max_cosines(queries)
    np.testing.assert_allclose(cosines.T, expected, atol=0.004)
    single_query_cosines = [neighbours.compute_max_cosines(query[None]) for query in queries]
    np.testing.assert_array_equal(np.concatenate(single_query_cosines), cosines)


def test_reloaded_model_uses_the_encoder_only_below_the_skip_threshold(coder, tiny_encoder, tmp_path):
    encoder = Encoder.open(tiny_encoder)
    code_vectors = encode_leaf_titles(encoder, coder.taxonomy)
    neighbours = NeighbourIndex.from_vectors(code_vectors[:0], np.empty(0, int), code_vectors)
    mix = Mix((0.5, 1, 1), fast_inverse_temperature=1, skip_threshold=0.9)
    AccurateModel(coder.model, EncoderMembers(encoder, code_vectors, neighbours), mix).save(tmp_path)
    rows = TextBatch.from_texts(["we brew beer in a craft brewery", "cars"])
    fast_logits = coder.model.predict_logits(rows)
    logits = AccurateModel.load(tmp_path).predict_logits(rows)
    np.testing.assert_allclose(logits[0], fast_logits[0])
    vectors = encoder.encode(["cars"])
    cosines = code_vectors @ vectors[0] + neighbours.compute_max_cosines(vectors)[0]
    np.testing.assert_allclose(logits[1], 0.5 * fast_logits[1] + 20 * cosines, atol=1e-3)


@pytest.mark.slow
def test_training_cross_validates_and_keeps_an_informative_encoder(taxonomy, tiny_encoder, tmp_path, monkeypatch):
    fold_keys = []

    def record_fine_tuning(encoder, examples, *args):
        fold_keys.append(set(examples.rows.keys))
        return fine_tune(encoder, examples, *args)

    monkeypatch.setattr(training, "fine_tune", record_fine_tuning)
    coder = hierlib.train(taxonomy, sample.generate_answers(400), model="accurate", encoder=tiny_encoder, epochs=1)
    # A small dataset gets all six folds. Each text trains five, and is calibrated by the fold that holds it out.
    all_keys = set.union(*fold_keys)
    assert len(fold_keys) == 6
    assert all(first | second == all_keys for first, second in combinations(fold_keys, 2))
    assert 0.7 * len(all_keys) < len(coder.calibration.population.new) <= len(all_keys - set.intersection(*fold_keys))
    assert coder.provenance.record["details"]["encoder_weight"] > 0.1

    coder.save(tmp_path)
    loaded = AccurateModel.load(tmp_path / "model")
    rows = TextBatch.from_texts(["cars", "shop"])
    assert loaded.members is not None
    np.testing.assert_allclose(loaded.predict_logits(rows), coder.model.predict_logits(rows), atol=1e-3)
    fast_logits = loaded.mix.fast_inverse_temperature * loaded.fast.predict_logits(rows)
    assert not np.allclose(softmax(loaded.predict_logits(rows), 1), softmax(fast_logits, 1))


@pytest.mark.slow
def test_fine_tuning_updates_every_layer_of_an_mpnet_with_a_dense_head_and_lowers_the_loss(taxonomy, tmp_path):
    encoder = Encoder.open(add_modules(write_encoder(tmp_path, family="mpnet"), "mean_tokens", dense=True))
    examples = build_examples(taxonomy, sample.generate_answers(200))

    def compute_loss_after(epoch_count):
        tuned, code_vectors = fine_tune(encoder, examples, epoch_count, 0, lambda fraction: None)
        updated = {name for name, values in tuned.weights.items() if not np.array_equal(values, encoder.weights[name])}
        assert updated == set(encoder.weights) - {"tokens", "positions", "attention_bias"}
        probabilities = softmax(20 * tuned.encode(examples.rows.texts.to_pylist()) @ code_vectors.T, axis=1)
        return -np.log(probabilities[np.arange(len(examples)), examples.leaves]).mean()

    assert compute_loss_after(6) < compute_loss_after(1)


@pytest.fixture
def default_encoder():
    """Skip only if the hub is unreachable. An encoder that downloads but does not load is a failure."""
    try:
        return Encoder.open(DEFAULT_ENCODER)
    except InputError as error:
        if isinstance(error.__cause__, LocalEntryNotFoundError | ProxyError):
            pytest.skip("the Hugging Face hub is unreachable")
        raise


def test_letter_coverage_counts_letters_and_ignores_digits():
    assert compute_letter_coverage(["we bake 1200 loaves", "パンを焼く"], {"bake"}) == 4 / 15


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["we bake and sell bread", "plumber, self-employed", "SOFTWARE DEVLOPER"], DEFAULT_ENCODER),
        (["wir backen und verkaufen Brot", "Straßenbau", "software"], MULTILINGUAL_ENCODER),
        (["commerce de détail de vêtements", "transport routier de marchandises"], MULTILINGUAL_ENCODER),
        (["パンの製造と販売", "道路工事", "bakery"], MULTILINGUAL_ENCODER),
        (["किराना दुकान", "खेती", "शिक्षक", "दर्जी", "driver"], MULTILINGUAL_ENCODER),
        (["教师", "司机", "厨师", "农民", "医生", "driver"], MULTILINGUAL_ENCODER),
        (["we bake and sell bread", "leivomme ja myymme leipää"], MULTILINGUAL_ENCODER),
    ],
)
def test_default_encoder_depends_on_the_language_of_the_texts_not_the_titles(
    taxonomy, default_encoder, texts, expected
):
    examples = build_examples(taxonomy, pd.DataFrame({"text": texts, "code": "10.71"}))
    assert choose_encoder_name(examples, ModelSettings()) == expected
    assert choose_encoder_name(examples, ModelSettings(encoder="custom")) == "custom"


@pytest.mark.slow
def test_fast_with_the_default_encoder_codes_words_absent_from_training(taxonomy, default_encoder, monkeypatch):
    code_by_word = {
        "software": "62.01",
        "merlot": "11.02",
        "trousers": "47.71",
        "programmer": "62.01",
        "cheddar": "10.51",
    }
    assert {"trousers", "programmer"} <= set(default_encoder.list_whole_words())
    monkeypatch.setattr(Encoder, "list_whole_words", lambda self: list(code_by_word))  # Encoding 20,000 is slow.
    coder = hierlib.train(taxonomy, sample.generate_answers(1000), encoder=DEFAULT_ENCODER, epochs=8)
    top_codes = [[pair["code"] for pair in pairs] for pairs in coder.predict(list(code_by_word), top_k=3)["pred_top_k"]]
    assert sum(code in codes for code, codes in zip(code_by_word.values(), top_codes, strict=True)) >= 4
