"""Test the `fast` model: its batches, embedding table, sampled softmax, folds and export."""

import weakref

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import hierlib
from hierlib import sample
from hierlib.data.text_batch import TextBatch
from hierlib.models.encoder.encoder import Encoder
from hierlib.models.examples import Fold, SoftLabels, TrainingExamples, concatenate_held_out_indices
from hierlib.models.fast import sampling
from hierlib.models.fast.export import export_model
from hierlib.models.fast.initialisation import initialise_code_vectors
from hierlib.models.fast.model import FastModel, ResidualLayer
from hierlib.models.fast.network import Hyperparameters, fit_network
from hierlib.models.fast.sampling import HARD_NEGATIVE_COUNT, CandidateSampler
from hierlib.models.fast.training import fit_and_cross_validate, fit_fast
from hierlib.models.fast.word_vectors import WordVectors
from hierlib.models.networks import batches
from hierlib.models.networks.bag import NgramBag
from hierlib.models.networks.batches import BagBatches, build_bag_inputs
from hierlib.models.networks.ngram_table import NgramTable
from hierlib.models.networks.optimizers import RowwiseAdagrad
from hierlib.models.taxonomy_texts import extract_note_sentences
from hierlib.models.vocabulary import Vocabulary
from hierlib.runtime.resources import pause_garbage_collection
from hierlib.runtime.tensors import tf
from hierlib.settings.training import ModelSettings


def discard_progress(completed_fraction):
    pass


def list_epoch_batches(vocabulary, rows):
    return list(BagBatches(vocabulary, rows).iterate_epoch(np.random.default_rng(0)))


@pytest.fixture(scope="module")
def examples(taxonomy):
    answers = sample.generate_answers(600)
    rows = TextBatch.from_texts(answers["text"].tolist())
    nodes = answers["code"].map(taxonomy.node_by_code).to_numpy()
    return TrainingExamples(taxonomy, rows, nodes, np.ones(600, bool), rows.keys)


@pytest.fixture(scope="module")
def vocabulary(examples):
    return Vocabulary.from_rows(examples.rows, 100_000)


@pytest.mark.parametrize(("with_encoder", "residual_width"), [(False, 0), (True, 16)])
def test_saved_model_matches_the_keras_network(examples, tiny_encoder, with_encoder, residual_width, tmp_path):
    word_vectors = WordVectors.from_encoder(examples.rows, Encoder.open(tiny_encoder)) if with_encoder else None
    words = word_vectors.words if word_vectors else examples.rows.extract_distinct_words()
    vocabulary = Vocabulary.from_rows(examples.rows, 100_000, words)
    aligned_vectors = word_vectors.align_with_vocabulary(vocabulary) if word_vectors else None
    hyperparameters = Hyperparameters(residual_width=residual_width)
    settings = ModelSettings(epochs=3)
    network = fit_network(examples, vocabulary, aligned_vectors, settings, discard_progress, hyperparameters)
    rows = TextBatch.from_texts([*sample.generate_answers(100, seed=3)["text"], "zzqx", "😀", "beer beer beer bakry"])
    batch = network.compute_head_inputs(build_bag_inputs(vocabulary, rows))
    batch["leaves"] = np.arange(len(examples.taxonomy.leaves))
    keras_logits = network.head({name: tf.constant(array) for name, array in batch.items()}).numpy()
    assert keras_logits.std() > 0.1
    export_model(network, vocabulary, words).save(tmp_path)
    exported_logits = FastModel.load(tmp_path).predict_logits(rows)
    np.testing.assert_allclose(exported_logits, keras_logits, atol=0.02 * keras_logits.std())  # Export rounds to int8.


def test_word_that_occurs_only_in_a_held_out_row_has_no_vector_in_that_fold(examples, tiny_encoder):
    extended_examples = examples.add_texts([("zorblat bakery", examples.nodes[0])])
    folds = [Fold(examples, np.array([len(examples)]))]

    def predict_held_out_row(word_source):
        word_vectors = WordVectors.from_encoder(word_source.rows, Encoder.open(tiny_encoder))
        _, (logits,) = fit_and_cross_validate(extended_examples, folds, ModelSettings(epochs=3), word_vectors)
        return logits

    expected = predict_held_out_row(examples)
    # The extra word slightly changes the mean by which the vectors are centred.
    np.testing.assert_allclose(predict_held_out_row(extended_examples), expected, atol=0.02 * expected.std())


def test_embedding_table_is_freed_without_garbage_collection(examples, vocabulary):
    with pause_garbage_collection():
        network = fit_network(examples, vocabulary, None, ModelSettings(epochs=1), discard_progress)
        table_reference = weakref.ref(network.table)
        del network
        assert table_reference() is None


def test_numba_table_updates_match_the_keras_layer_and_optimizer():
    rng = np.random.default_rng(0)
    row_weights = rng.uniform(1, 5, 40).astype(np.float32)
    table = NgramTable(row_weights, 8)
    layer = NgramBag(40, 8)
    optimizer = RowwiseAdagrad(0.1, row_weights)
    for _ in range(3):
        ids = rng.integers(40, size=60, dtype=np.int32)
        row_indices = np.sort(rng.integers(6, size=60, dtype=np.int32))
        scale = rng.random(6, np.float32)
        gradients = rng.standard_normal((6, 8), np.float32)
        table.update({"ids": ids, "rows": row_indices, "scale": scale}, gradients, 0.1)
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(layer(tf.constant(ids), tf.constant(row_indices), tf.constant(scale)) * gradients)
        optimizer.apply(tape.gradient(loss, [layer.table]), [layer.table])
    assert table.vectors.std() > 0.1
    np.testing.assert_allclose(table.vectors, layer.table.numpy(), atol=1e-5)


def test_epoch_yields_each_row_once_with_about_half_of_its_ngrams(examples, vocabulary):
    def collect_occurrences(inputs):
        return set(zip(inputs["rows"], inputs["ids"], strict=True))

    epoch = list_epoch_batches(vocabulary, examples.rows)
    assert sorted(np.concatenate([indices for indices, _ in epoch])) == list(range(600))
    for indices, inputs in epoch:
        full_inputs = build_bag_inputs(vocabulary, examples.rows[indices])
        assert collect_occurrences(inputs) < collect_occurrences(full_inputs)
        assert len(inputs["ids"]) / len(full_inputs["ids"]) == pytest.approx(0.5, abs=0.05)
        np.testing.assert_allclose(inputs["scale"], 2 * full_inputs["scale"])


def test_batches_are_identical_with_and_without_the_cache(examples, vocabulary, monkeypatch):
    monkeypatch.setattr(batches, "_BLOCK_SIZE", 2 * batches.BATCH_SIZE)
    cached_epoch = list_epoch_batches(vocabulary, examples.rows)
    assert len(cached_epoch) == 5
    monkeypatch.setattr(batches, "_MAX_CACHED_TEXT_BYTES", 0)
    np.testing.assert_equal(list_epoch_batches(vocabulary, examples.rows), cached_epoch)


@pytest.fixture(scope="module")
def large_taxonomy_examples():
    """Return one example for each of 2,000 leaves in groups of 10, and then one for each group's inner node."""
    groups = [f"g{group}" for group in range(200)]
    parent_by_leaf = {f"{group}-{index}": group for group in groups for index in range(10)}
    taxonomy = hierlib.Taxonomy([*groups, *parent_by_leaf], [*[None] * 200, *parent_by_leaf.values()])
    leaf_texts = [code.replace("-", " kind") for code in parent_by_leaf]
    rows = TextBatch.from_texts([*leaf_texts, *(f"x{group}y" for group in groups)])
    nodes = np.array([taxonomy.node_by_code[code] for code in (*parent_by_leaf, *groups)], np.int32)
    return TrainingExamples(taxonomy, rows, nodes, np.ones(len(rows), bool), rows.keys)


def test_target_mask_marks_the_leaves_under_each_label(large_taxonomy_examples):
    examples = large_taxonomy_examples
    indices = np.array([2199, 3, 2000, 3])
    expected = examples.taxonomy.contains_leaves(examples.nodes[indices, None], np.arange(2000))
    assert expected.sum(axis=1).tolist() == [10, 1, 10, 1]
    assert np.array_equal(examples.get_target_mask(indices), expected)


def test_candidates_include_every_target_and_their_weights_sum_to_the_leaf_count(large_taxonomy_examples):
    indices = np.array([2199, 3, 2000, 1999])
    candidates = CandidateSampler(large_taxonomy_examples).sample_candidates(indices, np.random.default_rng(0))
    leaves = candidates["leaves"]
    assert len(np.unique(leaves)) == len(leaves) < 1000
    assert np.array_equal(candidates["target_mask"], large_taxonomy_examples.get_target_mask(indices)[:, leaves])
    assert candidates["target_mask"].sum(axis=1).tolist() == [10, 1, 10, 1]
    # The sum is unbiased, but varies with the number of sampled leaves that are also targets or hard negatives.
    sampler = CandidateSampler(large_taxonomy_examples)
    samples = [sampler.sample_candidates(indices, np.random.default_rng(seed)) for seed in range(100)]
    weight_sums = np.array([np.exp(candidates["log_sampling_weights"]).sum() for candidates in samples])
    assert np.mean(np.abs(weight_sums / 2000 - 1) > 0.02) <= 0.05


def test_hard_negatives_are_candidates_in_the_next_batch(large_taxonomy_examples):
    indices = np.array([3])
    sampler = CandidateSampler(large_taxonomy_examples)
    rng = np.random.default_rng(0)
    candidates = sampler.sample_candidates(indices, rng)
    ascending_logits = candidates["leaves"][None].astype(np.float32)
    sampler.update_hard_negatives(indices, candidates, ascending_logits)
    assert set(candidates["leaves"][-HARD_NEGATIVE_COUNT:]) < set(sampler.sample_candidates(indices, rng)["leaves"])


def test_sampled_softmax_fits_leaf_and_inner_labels_deterministically(large_taxonomy_examples):
    model = fit_fast(large_taxonomy_examples, ModelSettings(epochs=12), discard_progress)
    for examples in (large_taxonomy_examples[:2000], large_taxonomy_examples[2000:]):
        assert examples.compute_top1_accuracy(model.predict_logits(examples.rows)) > 0.95
    retrained_model = fit_fast(large_taxonomy_examples, ModelSettings(epochs=12), discard_progress)
    assert np.array_equal(model.head, retrained_model.head)


@pytest.mark.parametrize("max_full_softmax_leaves", [2000, 1200], ids=["full softmax", "sampled softmax"])
def test_student_reproduces_the_uncertainty_of_soft_labels(
    large_taxonomy_examples, max_full_softmax_leaves, monkeypatch
):
    monkeypatch.setattr(sampling, "MAX_FULL_SOFTMAX_LEAVES", max_full_softmax_leaves)
    rows = TextBatch.from_texts(["zebra", "quilt"] * 20)
    labels = SoftLabels(np.tile([[7, 1500], [900, 30]], (20, 1)), np.tile(np.float32([[0.6, 0.4], [1, 0]]), (20, 1)))
    examples = large_taxonomy_examples.add_soft_labelled_rows(rows, labels)
    student = fit_fast(examples, ModelSettings(epochs=12), discard_progress)
    uncertain_probabilities, confident_probabilities = softmax(student.predict_logits(rows[:2]), axis=1)
    assert uncertain_probabilities[7] > uncertain_probabilities[1500] > 0.1
    assert confident_probabilities[900] > 0.95


def test_codes_with_similar_texts_get_similar_initial_vectors(large_taxonomy_examples):
    vocabulary = Vocabulary.from_rows(large_taxonomy_examples.rows, 100_000)
    code_vectors = initialise_code_vectors(large_taxonomy_examples, vocabulary, 128, np.random.default_rng(0))
    vectors_by_group = code_vectors.reshape(200, 10, 128)
    within_group_products = np.sum(vectors_by_group[:, 1] * vectors_by_group[:, 2], axis=1)
    between_group_products = np.sum(vectors_by_group[:, 1] * vectors_by_group[::-1, 2], axis=1)
    assert within_group_products.mean() > between_group_products.mean() + 0.5


def test_folds_hold_out_each_row_once_and_never_train_on_its_text(examples):
    examples = examples.add_rows(examples.rows[:50], examples.nodes[:50])
    folds = examples.split_folds(0.2, 10_000)
    assert sorted(concatenate_held_out_indices(folds)) == list(range(600))
    for training, held_out_indices in folds:
        assert len(training) > len(held_out_indices)
        assert not np.isin(examples.rows.text_hashes[held_out_indices], training.rows.text_hashes).any()


def test_note_sentences_that_cite_a_code_are_excluded():
    taxonomy = hierlib.Taxonomy(["01", "02"], [None, None], notes=["Includes: oats; rye\nExcludes: rice, see 02", ""])
    assert [text for text, _ in extract_note_sentences(taxonomy)] == ["oats;"]


@pytest.mark.slow
def test_same_seed_gives_the_same_model(taxonomy):
    coder, same_seed_coder, other_seed_coder = (
        hierlib.train(taxonomy, sample.generate_answers(300), epochs=2, seed=seed) for seed in (1, 1, 2)
    )
    assert np.array_equal(coder.model.vectors, same_seed_coder.model.vectors)
    assert coder.policy == same_seed_coder.policy
    assert not np.array_equal(coder.model.vectors, other_seed_coder.model.vectors)


@pytest.mark.slow
def test_inference_does_not_import_tensorflow(coder, run_python):
    script = (
        "import sys, hierlib; hierlib.load('shops').predict('beer'); print({'tensorflow', 'keras'} & set(sys.modules))"
    )
    assert run_python("-c", script).stdout.strip() == "set()"


@pytest.mark.slow
def test_side_column_disambiguates_equal_texts(taxonomy, cli):
    rows = sample.generate_answers(900).assign(sector=lambda rows: rows["code"].str.replace(".", "").astype(int))
    coder = hierlib.train(taxonomy, rows, "sectors", side_column="sector", epochs=6)
    inputs = pd.DataFrame({"text": ["cars", "cars", "plumber", "plumber"], "sector": [4511, 4520, 987654, None]})
    assert coder.predict(inputs)["pred_code"].tolist() == ["45.11", "45.20", "43.22", "43.22"]

    [row] = cli("predict", "sectors", "our cars", "--side-value", "Sector=4520", "--explain", "--json").json[
        "predictions"
    ]
    full, occluded = coder.predict(pd.DataFrame({"text": ["our cars", "our"], "sector": 4520}), top_k=100)["pred_top_k"]
    remaining = next(pair["probability"] for pair in occluded if pair["code"] == "45.20")
    effects = {word["word"]: word["effect"] for word in row["explanation"]["words"]}
    assert row["pred_code"] == "45.20"
    assert effects["cars"] == pytest.approx(full[0]["probability"] - remaining, abs=1e-3)
    assert "side columns: sector" in cli("predict", "sectors", "cars", "--side-value", "size=1").stderr


@pytest.mark.parametrize("unit_count", [1, 3, 4, 37])
@pytest.mark.parametrize("bias", [-100, 0, 100], ids=["inactive", "mixed", "active"])
def test_residual_layer_equals_the_dense_formula(unit_count, bias):
    rng = np.random.default_rng(unit_count)
    sums, input_kernel, output_kernel = (
        rng.standard_normal(shape, np.float32) for shape in ((20, 10), (10, unit_count), (unit_count, 9))
    )
    sums[:, -1] = 1
    input_kernel[-1] = bias
    expected = sums + np.pad(np.maximum(sums @ input_kernel, 0) @ output_kernel, ((0, 0), (0, 1)))
    ResidualLayer(input_kernel, output_kernel).apply_in_place(sums)
    np.testing.assert_allclose(sums, expected, atol=1e-3)
