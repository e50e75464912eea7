"""Run the same checks on every model type."""

import numpy as np
import pandas as pd
import pytest

import hierlib
from hierlib import sample
from hierlib.settings.model_types import MODELS
from tests.checks import assert_same_results
from tests.models.conftest import shorten_training

CODE_WITH_ONE_EXAMPLE = "01.47"
CODE_WITHOUT_EXAMPLES = "01.41"
SHALLOW_LEAF = "55"
TOP_LEVEL_LEAF = "J"
CANARY_WORD = "quokkaberry"
EDGE_CASE_TEXTS = [None, "", " \n", "😀", "zzqx", "0000", "two\nlines", "beer " * 3000]
SLOW_MODELS = ("flat", "stacked", "hier-loss")  # They share their training code with `multi-output`.
MODEL_PARAMETERS = [pytest.param(name, marks=[pytest.mark.slow] if name in SLOW_MODELS else []) for name in MODELS]
TEXTS = [*sample.generate_answers(120, seed=5)["text"], *EDGE_CASE_TEXTS]


@pytest.fixture(scope="module")
def ragged_taxonomy():
    """Return the sample taxonomy with two branches truncated."""
    nodes = pd.read_csv(sample.TAXONOMY_PATH, dtype=str, keep_default_na=False)
    nodes = nodes[~nodes["code"].str.match(r"55\.|62")]
    return hierlib.Taxonomy(*(nodes[name].tolist() for name in ("code", "parent", "title")))


def generate_labelled_rows(row_count, seed):
    truncated_codes = {"55.10": SHALLOW_LEAF, "62.01": TOP_LEVEL_LEAF, "62.02": TOP_LEVEL_LEAF}
    rows = sample.generate_answers(row_count, seed).replace({"code": truncated_codes})
    return rows[~rows["code"].isin([CODE_WITH_ONE_EXAMPLE, CODE_WITHOUT_EXAMPLES])]


@pytest.fixture(scope="module", params=MODEL_PARAMETERS)
def trained_coder(request, ragged_taxonomy, tiny_encoder):
    model_type = request.param
    extra_rows = pd.DataFrame(
        {"text": [f"{CANARY_WORD} hens", "some sort of shop"], "code": [CODE_WITH_ONE_EXAMPLE, "47"]}
    )
    settings = {"encoder": tiny_encoder} if model_type in ("distilled", "accurate", "ann", "kmeans") else {}
    settings |= {"student_layers": 1} if model_type == "distilled" else {}  # It includes the n-gram student.
    epochs = {"ann": 30, "kmeans": 30, "accurate": 2, "distilled": 2}.get(model_type, 6)
    sources = [generate_labelled_rows(1500, 0), extra_rows]
    with shorten_training(held_out_row_count=1):
        return hierlib.train(
            ragged_taxonomy, sources, model=model_type, epochs=epochs, width=32, embedding=16, **settings
        )


@pytest.fixture(scope="module")
def coder_directory(trained_coder, tmp_path_factory):
    directory = tmp_path_factory.mktemp(trained_coder.model.model_type)
    trained_coder.save(directory)
    return directory


def list_relative_paths(directory):
    return {path.relative_to(directory) for path in directory.rglob("*")}


def test_accuracy_is_far_above_the_baseline_on_branches_of_any_depth(trained_coder):
    rows = generate_labelled_rows(400, 1)
    is_correct = trained_coder.predict(rows)["pred_code"] == rows["code"]
    min_accuracy = 0.25 if trained_coder.model.model_type == "kmeans" else 0.6  # Random guessing scores 0.06.
    assert is_correct.mean() > min_accuracy
    assert is_correct[rows["code"].isin([SHALLOW_LEAF, TOP_LEVEL_LEAF])].mean() > min_accuracy


def test_top_k_codes_are_valid_distinct_and_sorted(trained_coder, ragged_taxonomy):
    assert "exact" in trained_coder.predictor.decoders
    for decoder in trained_coder.predictor.decoders:
        predictions = trained_coder.predict(TEXTS, decoder=decoder, keep_auto_on_drift=True)
        assert len(predictions) == len(TEXTS)
        for row in predictions.itertuples():
            codes = [pair["code"] for pair in row.pred_top_k]
            probabilities = [pair["probability"] for pair in row.pred_top_k]
            assert set(codes) <= set(ragged_taxonomy.leaves)
            assert len(set(codes)) == len(codes)
            assert probabilities == sorted(probabilities, reverse=True)
            assert 0 <= sum(probabilities) <= 1.0001
            assert row.pred_code == (codes[0] if codes else None)
            assert codes or row.pred_decision != "auto"
            assert len(codes) == (0 if row.pred_decision == "empty" else 5) or decoder == "pruned"


def test_code_with_one_example_or_none_has_a_positive_probability(trained_coder, ragged_taxonomy):
    pairs = trained_coder.predict("dairy farming", top_k=100)["pred_top_k"][0]
    codes = {pair["code"] for pair in pairs if pair["probability"] > 0}
    assert codes == set(ragged_taxonomy.leaves) > {CODE_WITH_ONE_EXAMPLE, CODE_WITHOUT_EXAMPLES}


def test_blank_texts_are_empty_and_texts_without_known_words_are_never_auto(trained_coder):
    assert trained_coder.predict(EDGE_CASE_TEXTS[:6])["pred_decision"].tolist() == ["empty"] * 3 + ["review"] * 3
    assert trained_coder.predict([]).shape == (0, 8)


def test_results_do_not_depend_on_the_batch_or_on_letter_case(trained_coder):
    texts = pd.Series(TEXTS)
    expected = trained_coder.predict(texts, keep_auto_on_drift=True)
    batch_results = [
        trained_coder.predict(texts[start : start + 7], keep_auto_on_drift=True) for start in range(0, len(texts), 7)
    ]
    assert_same_results(pd.concat(batch_results), expected)
    assert_same_results(trained_coder.predict(texts[::-1].str.upper(), keep_auto_on_drift=True)[::-1], expected)


@pytest.mark.slow
def test_new_process_gives_the_same_results(trained_coder, coder_directory, run_python, tmp_path):
    input_path = tmp_path / "in.parquet"
    output_path = tmp_path / "out.parquet"
    pd.DataFrame({"text": TEXTS}).to_parquet(input_path)
    script = """
import sys, hierlib, pandas
hierlib.Coder.load(sys.argv[1]).predict(pandas.read_parquet(sys.argv[2])).to_parquet(sys.argv[3])
"""
    result = run_python("-c", script, coder_directory, input_path, output_path, HF_HUB_OFFLINE="1")
    assert result.exit_code == 0, result.stderr
    assert_same_results(pd.read_parquet(output_path), trained_coder.predict(TEXTS))


def test_loaded_coder_can_be_saved_again_but_never_overwrites_files(trained_coder, coder_directory, tmp_path):
    hierlib.Coder.load(coder_directory).save(tmp_path)
    assert list_relative_paths(tmp_path) == list_relative_paths(coder_directory)
    with pytest.raises(hierlib.InputError, match="not empty"):
        trained_coder.save(tmp_path)


def test_saved_files_contain_no_pickle_and_no_training_text(coder_directory):
    paths = [path for path in coder_directory.rglob("*") if path.is_file()]
    assert {".json", ".npy"} <= {path.suffix for path in paths} <= {".json", ".npy", ".h5"}
    for path in paths:
        assert CANARY_WORD.encode() not in path.read_bytes()
        if path.suffix == ".npy":
            assert np.load(path, allow_pickle=False).dtype != object
