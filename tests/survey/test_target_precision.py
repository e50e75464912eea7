"""Training meets its target precision and predicts its metrics, on rows with repeats, label noise and vague texts."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.surveys import VAGUE_TEXTS, evaluate_batch
from hierlib import sample
from hierlib.policy.decoders import Decoder
from hierlib.policy.fitting import fit_policy
from hierlib.policy.known_texts import KnownTexts
from hierlib.policy.population import HeldOutPredictions, KnownRows, Population
from hierlib.quality.gate import is_precision_below_target
from hierlib.text.lexicon import VocabularyCoverage


def assert_expected_metrics(coder, batch):
    """Check the metrics of `batch` against the targets and training's estimates, and return them."""
    metrics, drift = evaluate_batch(coder, batch)
    expected = coder.provenance.record["expected"]
    assert metrics["auto_precision"] >= 0.95
    assert expected["auto_share"] == pytest.approx(metrics["auto_share"], abs=0.03)
    assert expected["top1"] == pytest.approx(metrics["top1"], abs=0.02)
    assert expected["known"]["share"] == pytest.approx(metrics["known"]["share"], abs=0.02)
    assert drift.drifted_measures == set()
    return metrics


def assert_new_text_precision(metrics):
    """Detect a gross miss of 90% on new texts. One training in ten may miss it; `test_miss_rate.py` tests that rate."""
    auto_count = metrics["new"]["auto_rows"]
    assert auto_count > 0
    assert metrics["new"]["auto_precision"] >= 0.88
    correct_count = round(metrics["new"]["auto_precision"] * auto_count)
    assert not is_precision_below_target(correct_count, auto_count, 0.90, significance=0.001)


def test_with_zipf_frequencies_most_rows_are_auto_and_training_predicts_the_share(trained_survey):
    metrics = assert_expected_metrics(trained_survey.coder, trained_survey.batch)
    assert_new_text_precision(metrics)
    assert metrics["auto_share"] > 0.87


@pytest.mark.slow
def test_label_noise_does_not_prevent_automation(create_survey, train_coder):
    survey = create_survey(noise_rate=0.02)
    metrics = assert_expected_metrics(train_coder(survey.draw(6000)), survey.draw(10_000))
    assert_new_text_precision(metrics)
    assert metrics["known"]["auto_share"] > 0.98
    assert metrics["new"]["auto_share"] > 0.15


def test_three_vague_texts_over_half_the_rows_go_to_review_without_drift(create_survey, fit_coder):
    survey = create_survey(vague_share=0.55)
    coder = fit_coder(survey.draw(6000))
    known = assert_expected_metrics(coder, survey.draw(10_000))["known"]
    assert known["auto_share"] * known["share"] == pytest.approx(known["share"] - 0.55, abs=0.02)
    results = coder.predict(VAGUE_TEXTS.tolist(), keep_auto_on_drift=True)
    assert set(results["pred_decision"]) == {"review"}
    assert results["pred_probability"].tolist() == pytest.approx([0.8] * 3, abs=0.04)


@pytest.mark.slow
def test_a_copy_with_a_full_stop_is_the_same_text(generate_texts, train_coder):
    rows = generate_texts(2000, 1)
    coder = train_coder(pd.concat([rows, rows.assign(text=rows["text"] + ".")]))
    metrics, _ = evaluate_batch(coder, generate_texts(5000, 2))
    assert metrics["new"]["auto_share"] > 0.4
    assert metrics["new"]["auto_precision"] >= 0.9


def test_the_repeated_rows_of_a_unit_count_once(generate_texts, train_coder):
    firms = generate_texts(1500, 1).assign(firm=lambda rows: rows.index)
    coder = train_coder(pd.concat([firms] * 4), id_column="firm")
    metrics, _ = evaluate_batch(coder, generate_texts(5000, 2))
    assert coder.provenance.record["counts"]["rows_repeated_by_a_unit"] == 3 * len(firms)
    assert coder.provenance.record["expected"]["new"]["share"] == 1
    assert metrics["auto_precision"] >= 0.95


@pytest.mark.slow
def test_frequent_texts_in_the_holdout_do_not_lower_the_precision(create_survey, train_coder):
    survey = create_survey()
    metrics = assert_expected_metrics(train_coder(survey.draw(6000), holdout=0.3), survey.draw(10_000))
    assert_new_text_precision(metrics)


def test_a_known_text_gets_its_most_frequent_label_whatever_its_punctuation(trained_survey):
    text, code = trained_survey.training_rows.value_counts().index[0]
    results = trained_survey.coder.predict([text.upper() + "!", text + " zzqx", ""])
    assert results["pred_known"].tolist() == [True, False, False]
    assert results.loc[0, ["pred_code", "pred_decision", "pred_source"]].tolist() == [code, "auto", "model"]


@pytest.fixture(scope="module")
def coder_with_inner_labels(train_coder):
    labels = [
        *[("retail", "47")] * 30,
        *[("mostly retail", code) for code in ["47", *["47.71"] * 3]],
        ("retail in town", "47"),
        *[("general emporium", code) for code in ["47.71"] * 28 + ["47"] * 6 + ["10.71"] * 5],
        *[("zorblat", "47")] * 39,  # 47 has three leaves.
    ]
    return train_coder([sample.generate_answers(1500), pd.DataFrame(labels, columns=["text", "code"])])


def test_a_text_labelled_with_an_inner_node_is_review_with_that_safe_code(coder_with_inner_labels):
    results = coder_with_inner_labels.predict(["retail", "mostly retail", "retail in town"], keep_auto_on_drift=True)
    assert results[["pred_decision", "pred_safe_code"]].to_numpy().tolist() == [["review", "47"]] * 3


def test_a_vague_text_has_the_probability_that_its_labels_give(coder_with_inner_labels):
    results = coder_with_inner_labels.predict(["general emporium", "zorblat"], keep_auto_on_drift=True)
    assert (results.loc[0, "pred_code"], set(results["pred_decision"])) == ("47.71", {"review"})
    assert results["pred_probability"].tolist() == pytest.approx([30.5 / 40, 13.5 / 40], abs=0.5 / 40)


@pytest.mark.parametrize(("inner_code", "expected_decision"), [("47", "auto"), ("10", "review")])
def test_an_inner_label_is_an_error_only_if_it_excludes_the_leaf(fit_coder, inner_code, expected_decision):
    """Each text has the leaf 47.71 twice. A third of them also have an inner label, which alone makes them vague."""
    texts = [f"shop {first}{second}" for first in "abcdefghijklmnopqr" for second in "abcdefghij"]
    labels = [(text, "47.71") for text in texts * 2] + [(text, inner_code) for text in texts[::3]]
    coder = fit_coder(pd.DataFrame(labels, columns=["text", "code"]))
    assert coder.predict([texts[1]], keep_auto_on_drift=True)["pred_decision"].tolist() == [expected_decision]


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(-1, 12)), min_size=1, max_size=14))
def test_leaf_probabilities_sum_to_the_share_of_codable_labels(taxonomy, rows):
    keys, nodes = np.array(rows).T
    known_texts = KnownTexts.from_labels(keys.astype(np.uint64), nodes, np.full(len(rows), np.nan), taxonomy)
    leaves = np.arange(len(taxonomy.leaves))
    prior = np.full(len(leaves), 1 / len(leaves))
    for key in set(keys):
        text_ids = known_texts.find(np.full(len(leaves), key, np.uint64))
        probabilities = known_texts.estimate_leaf_probability(text_ids, leaves, prior, taxonomy)
        assert probabilities.sum() == pytest.approx((np.sum(nodes[keys == key] >= 0) + 1) / (np.sum(keys == key) + 1))


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(-1, 4)), min_size=2, max_size=14), st.booleans())
def test_leave_one_out_evidence_equals_training_without_the_row(taxonomy, rows, has_support):
    keys, nodes = np.array(rows, np.int64).T
    keys = keys.astype(np.uint64)
    support = (nodes % 3) / 3 if has_support else np.full(len(rows), np.nan)
    known_texts = KnownTexts.from_labels(keys, nodes, support, taxonomy)
    for index in np.flatnonzero(np.bincount(keys.astype(int))[keys] > 1):
        retrained = KnownTexts.from_labels(*(np.delete(array, index) for array in (keys, nodes, support)), taxonomy)
        evidence = known_texts.get_leave_one_out_evidence(known_texts.find(keys[[index]]), nodes[[index]])
        np.testing.assert_array_equal(evidence, retrained.get_evidence(retrained.find(keys[[index]])))


def test_label_noise_in_frequent_texts_does_not_stop_the_threshold_search(taxonomy):
    """Each text has 2% label noise. Which rows a strict threshold accepts depends on the texts' row counts."""
    no_logits = np.empty((0, len(taxonomy.leaves)), np.float32)
    no_coverage = VocabularyCoverage(*np.empty((3, 0), bool))
    no_new_texts = HeldOutPredictions(no_logits, np.empty(0, int), no_coverage, np.empty(0))
    keys = np.repeat(np.arange(1, 301), 2 + 900 // np.arange(1, 301)).astype(np.uint64)
    for seed in range(40):
        rng = np.random.default_rng(seed)
        nodes = taxonomy.leaf_nodes[(rng.random(len(keys)) < 0.02) * rng.integers(1, 20, len(keys))]
        known_texts = KnownTexts.from_labels(keys, nodes, np.full(len(keys), np.nan), taxonomy)
        evidence = known_texts.get_leave_one_out_evidence(known_texts.find(keys), nodes)
        population = Population(no_new_texts, 0, KnownRows(evidence, nodes, np.ones(len(keys)), nodes < 0))
        assert fit_policy(population, Decoder(taxonomy), 0.95).known_threshold is not None
