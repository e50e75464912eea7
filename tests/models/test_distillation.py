"""Test `--model distilled` and `--unlabelled`, which distil an `accurate` teacher into a student."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import hierlib
from hierlib import InputError, sample
from hierlib.data.text_batch import TextBatch
from hierlib.models.accurate.encoder_selection import open_encoder
from hierlib.models.distillation import training, transformer_student
from hierlib.models.distillation.synthetic import TextGenerator
from hierlib.models.distillation.teacher import TransferSet, train_teachers
from hierlib.models.distillation.transformer_student import build_initial_student, train_transformer_student
from hierlib.models.examples import SoftLabels, concatenate_held_out_indices
from hierlib.models.fast.training import fit_and_cross_validate
from hierlib.settings.training import CoderSettings
from hierlib.training.dataset import read_training_dataset
from tests.models.conftest import shorten_training
from tests.models.encoders import WIDTH, write_encoder

LABELLED_ROWS = sample.generate_answers(500)
TEST_ROWS = sample.generate_answers(1000, seed=2)


def write_texts(path, texts):
    pd.DataFrame({"text": texts}).to_csv(path, index=False)
    return path


def compute_accuracy(model, taxonomy):
    logits = model.predict_logits(TextBatch.from_texts(TEST_ROWS["text"].tolist()))
    return np.mean(np.array(taxonomy.leaves)[logits.argmax(1)] == TEST_ROWS["code"])


@pytest.fixture(scope="module")
def run(taxonomy, tiny_encoder, tmp_path_factory):
    """Distil a `fast` student on two folds, and record the inputs of the teachers, generators and students."""
    run = SimpleNamespace(generators=[], cue_examples=[])
    original_from_rows = TextGenerator.from_rows

    def record_teachers(examples, folds, *args):
        run.examples = examples
        run.teacher_folds = folds
        run.teachers = train_teachers(examples, folds, *args)
        return run.teachers

    def record_cue_search(examples, seed):
        run.cue_examples.append(examples)
        return np.array([0, len(run.cue_examples)], np.uint64)  # No word has these hashes.

    def record_generator(*args):
        run.generators.append(original_from_rows(*args))
        return run.generators[-1]

    def record_student_folds(examples, folds, *args):
        run.student_examples = examples
        run.student_folds = folds
        return fit_and_cross_validate(examples, folds, *args)

    directory = tmp_path_factory.mktemp("unlabelled")
    paths = [
        write_texts(directory / "a.csv", sample.generate_answers(2000, seed=1)["text"]),
        write_texts(directory / "b.csv", LABELLED_ROWS["text"]),
    ]
    with shorten_training(held_out_row_count=150) as patch:
        patch.setattr(training, "find_negation_cues", record_cue_search)
        patch.setattr(training, "train_teachers", record_teachers)
        patch.setattr(TextGenerator, "from_rows", record_generator)
        patch.setattr(training, "fit_and_cross_validate", record_student_folds)
        run.coder = hierlib.train(taxonomy, LABELLED_ROWS, unlabelled=paths, encoder=tiny_encoder, epochs=1)
    assert len(run.student_folds) > 1
    return run


@pytest.fixture(scope="module")
def examples(taxonomy):
    return read_training_dataset(taxonomy, [LABELLED_ROWS], CoderSettings()).examples


def test_student_is_a_linear_fast_model_more_accurate_than_one_without_distillation(run, taxonomy):
    assert run.coder.model.model_type == "fast"
    assert run.coder.model.residual_layer is None
    assert all(
        compute_accuracy(run.coder.model, taxonomy) > compute_accuracy(teacher.fast, taxonomy)
        for teacher in run.teachers
    )


def test_calibration_rows_are_unseen_by_the_teacher_the_generator_the_student_and_the_mix(run):
    labelled_keys = TextBatch.from_texts(LABELLED_ROWS["text"].tolist()).keys
    mix_rows = run.examples.rows[concatenate_held_out_indices(run.teacher_folds)]
    for teacher_fold, generator, fold in zip(run.teacher_folds, run.generators, run.student_folds, strict=True):
        held_out_keys = run.student_examples.rows.keys[fold.held_out_indices]
        seen_rows = [teacher_fold.training.rows, generator.sources, fold.training.rows, mix_rows]
        assert len(held_out_keys) > 50
        assert np.isin(held_out_keys, labelled_keys).all()
        assert not np.isin(held_out_keys, TextBatch.concatenate(seen_rows).keys).any()


def test_each_fold_has_the_negation_cues_of_its_own_rows_and_passes_them_to_the_final_student(run):
    for cue, (examples, teacher, fold) in enumerate(
        zip(run.cue_examples, run.teachers, run.student_folds, strict=True), 1
    ):
        assert not np.isin(run.student_examples.rows.keys[fold.held_out_indices], examples.rows.keys).any()
        assert teacher.fast.vocabulary.negation_cues.tolist() == fold.training.negation_cues.tolist() == [0, cue]
    assert run.coder.model.vocabulary.negation_cues.tolist() == [0, 1, 2]


def test_cue_of_fewer_than_half_the_folds_is_dropped(examples, monkeypatch):
    cues_by_fold = iter([[1, 2], [1], [1, 3], [3], [3], []])
    monkeypatch.setattr(training, "find_negation_cues", lambda *args: np.array(next(cues_by_fold), np.uint64))
    final_examples, _ = training._add_negation_cues(examples, examples.split_folds(1 / 6, 1000), seed=0)
    assert final_examples.negation_cues.tolist() == [1, 3]


def test_each_text_is_labelled_once_by_the_teacher_of_its_fold(run, taxonomy):
    transfer_row_count = 0
    for teacher, fold in zip(run.teachers, run.student_folds, strict=True):
        transfer_examples = fold.training[fold.training.soft_labels.probabilities.any(axis=1)]
        expected = teacher.label_rows(transfer_examples.rows, taxonomy, False, lambda fraction: None).soft_labels
        expected_probabilities = softmax(training.NGRAM_INVERSE_TEMPERATURE * np.log(expected.probabilities), axis=1)
        np.testing.assert_allclose(transfer_examples.soft_labels.probabilities, expected_probabilities, atol=1e-4)
        transfer_row_count += len(transfer_examples)
    record = run.coder.provenance.record
    assert transfer_row_count == record["counts"]["texts_unlabelled"] + record["details"]["synthetic_texts"]
    assert transfer_row_count == run.student_examples.soft_labels.probabilities.any(axis=1).sum()


@pytest.mark.parametrize(("layer_count", "expected_layers"), [(1, [0]), (2, [0, 5]), (3, [0, 2, 5])])
def test_initial_student_has_evenly_spaced_pruned_layers(examples, layer_count, expected_layers, tmp_path, monkeypatch):
    monkeypatch.setattr(transformer_student, "FEEDFORWARD_WIDTH", 4)
    teacher = open_encoder(str(write_encoder(tmp_path, layer_count=6)))
    student = build_initial_student(teacher, examples, layer_count)
    assert student.architecture.layer_count == layer_count
    for layer, teacher_layer in enumerate(expected_layers):
        assert student.weights[f"{layer}.attended.kernel"] is teacher.weights[f"{teacher_layer}.attended.kernel"]
        assert student.weights[f"{layer}.expand.kernel"].shape == (WIDTH, 4)
    assert f"{layer_count}.attended.kernel" not in student.weights
    assert student.encode(["beer"]).shape == (1, WIDTH)


def test_student_of_a_wide_teacher_starts_from_the_default_encoder(examples, tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(transformer_student, "MAX_WIDTH", WIDTH - 1)
    monkeypatch.setattr("hierlib.models.accurate.encoder_selection.DEFAULT_ENCODER", tiny_encoder)
    assert build_initial_student(open_encoder(str(write_encoder(tmp_path))), examples, 1).name == tiny_encoder


def test_more_student_layers_than_the_encoder_has_are_rejected_before_training(taxonomy, tiny_encoder, monkeypatch):
    monkeypatch.delattr(training, "train_teachers")
    with pytest.raises(InputError, match=r"student_layers.* exceeds .* Pass at most 1"):
        hierlib.train(taxonomy, LABELLED_ROWS, model="distilled", encoder=tiny_encoder, student_layers=2)


def test_transformer_student_learns_soft_labels_from_a_teacher_of_another_width(examples, tiny_encoder, monkeypatch):
    monkeypatch.setattr(transformer_student, "EPOCHS", 30)
    rng = np.random.default_rng(0)
    code_vectors = np.linalg.qr(rng.normal(size=(200, len(examples.taxonomy.leaves))))[0].T.astype(np.float32)
    rows = TextBatch.from_texts(["zzz", "qqq"] * 200)
    labels = SoftLabels(np.tile([[3, 7], [9, 1]], (200, 1)), np.tile(np.float32([[0.6, 0.4], [1, 0]]), (200, 1)))
    vectors = np.einsum("rk,rkw->rw", labels.probabilities, code_vectors[labels.leaves]).astype(np.float16)
    initial_student = build_initial_student(open_encoder(tiny_encoder), examples, 1)
    initial_tokens = initial_student.weights["tokens"].copy()
    student, student_code_vectors = train_transformer_student(
        initial_student, examples[:1], TransferSet(rows, labels, vectors, code_vectors), 0, lambda fraction: None
    )
    ranks = np.argsort(-student.encode(["zzz", "qqq"]) @ student_code_vectors.T)
    assert ranks[0, :2].tolist() == [3, 7]
    assert ranks[1, 0] == 9
    assert not np.array_equal(student.weights["tokens"], initial_tokens)
    assert np.array_equal(initial_student.weights["tokens"], initial_tokens)  # The next fold starts from it.


@pytest.mark.slow
def test_ngram_student_uses_side_columns_and_several_text_columns(taxonomy, tiny_encoder):
    ambiguous_rows = pd.DataFrame(
        [
            (f"family firm {number}", site, code)
            for number in range(30)
            for site, code in (("a", "11.05"), ("b", "45.20"))
        ],
        columns=["text", "site", "code"],
    )
    rows = pd.concat([LABELLED_ROWS.assign(site=""), ambiguous_rows]).assign(tasks="")
    columns = {"text_column": ["text", "tasks"], "side_column": ["site"]}
    with shorten_training(held_out_row_count=1):
        coder = hierlib.train(taxonomy, rows, model="distilled", encoder=tiny_encoder, epochs=1, **columns)
    assert (coder.model.model_type, coder.model.cost) == ("distilled", "low")
    assert coder.model.fast.residual_layer
    predictions = coder.predict(pd.DataFrame({"text": "our", "tasks": "family firm", "site": ["a", "b"]}))
    assert predictions["pred_code"].tolist() == ["11.05", "45.20"]


@pytest.mark.slow
def test_without_labelled_rows_the_model_omits_the_encoder(taxonomy, tiny_encoder):
    with shorten_training(held_out_row_count=1):
        coder = hierlib.train(taxonomy, model="distilled", encoder=tiny_encoder, student_layers=1)
    assert coder.provenance.record["details"]["encoder_weight"] == 0
    assert coder.predict(["brewing beer"])["pred_code"].tolist() == ["11.05"]


def test_unlabelled_texts_exclude_duplicates_labelled_texts_the_holdout_and_rule_matches(taxonomy, tmp_path):
    new_texts = [f"new trade {number}" for number in range(40)]
    path = write_texts(tmp_path / "texts.csv", [*new_texts, "NEW TRADE 1", " ", "We brew beer!", "no answer"])
    rules = pd.DataFrame([{"match": "whole", "text": "no answer", "result": "uncodable"}])
    rules.to_csv(tmp_path / "rules.csv", index=False)
    labelled = pd.concat([sample.generate_answers(50), pd.DataFrame({"text": ["we brew beer"], "code": ["11.05"]})])
    settings = CoderSettings.from_values(unlabelled=[path], holdout=0.3, rules=tmp_path / "rules.csv")
    dataset = read_training_dataset(taxonomy, [labelled], settings)
    expected_texts = np.array(new_texts)[~TextBatch.from_texts(new_texts).is_in_holdout(0.3)]
    assert sorted(dataset.unlabelled.texts.to_pylist()) == sorted(expected_texts)
    assert 0 < dataset.counts["texts_unlabelled"] == len(expected_texts) < 40


def test_unlabelled_files_without_a_new_text_are_rejected(taxonomy, tmp_path):
    labelled = sample.generate_answers(50)
    with pytest.raises(InputError, match=r"same.csv.* no text that is not already coded"):
        hierlib.train(taxonomy, labelled, unlabelled=[write_texts(tmp_path / "same.csv", labelled["text"])])


def test_unlabelled_requires_a_student_model():
    with pytest.raises(InputError, match="--unlabelled trains a fast or distilled model"):
        CoderSettings.from_values(unlabelled=["texts.csv"], model="accurate")


@pytest.mark.parametrize(
    ("example_count", "mean_word_count", "expected"),
    [(1000, 1, 2000), (1000, 7, 7000), (1_000_000, 45, 30_000), (1000, 0, 0)],
)
def test_draw_count_follows_the_training_words_up_to_a_limit(example_count, mean_word_count, expected):
    assert training.choose_draw_count(example_count, mean_word_count, fold_count=2) == expected
