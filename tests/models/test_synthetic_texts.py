"""Test the generator of the texts on which a student is distilled."""

from dataclasses import replace

import numpy as np
import pytest

from hierlib.data.text_batch import TextBatch
from hierlib.models.distillation import synthetic
from hierlib.models.distillation.synthetic import TextGenerator
from hierlib.models.fast.word_vectors import WordVectors

TEXTS = ["we bake, and sell bread", "car repair (tyres)", "baker", "面包店老板", "ขายเสื้อ ผ้า", "c++ developer", "?!"]


def build_generator(rows, extra_words=(), seed=0):
    rng = np.random.default_rng(seed)
    words = TextBatch.concatenate([rows.extract_distinct_words(), TextBatch.from_texts(list(extra_words))])
    word_vectors = WordVectors(words, rng.normal(size=(len(words), 4)), np.zeros(len(words), bool))
    return TextGenerator.from_rows(rows, rng.normal(size=(len(rows), 4)), word_vectors)


def generate_texts(generator, draw_count=300, seed=0):
    return generator.generate_texts(draw_count, generator.sources, np.random.default_rng(seed))


@pytest.mark.parametrize("seed", range(10))
def test_texts_are_new_distinct_normalised_and_reproducible(seed):
    rng = np.random.default_rng(seed)
    rows = TextBatch.from_texts(rng.choice(TEXTS, rng.integers(1, 8)).tolist())
    generator = build_generator(rows, ["loaves"], seed)
    generated = generate_texts(generator, seed=seed)
    assert generated.has_text.all()
    assert len(set(generated.keys)) == len(generated) <= 300
    assert not np.isin(generated.word_keys, generator.sources.word_keys).any()
    assert generated.texts.equals(TextBatch.from_texts(generated.texts).texts)
    assert generated.texts.equals(generate_texts(generator, seed=seed).texts)


def test_texts_without_words_give_no_variants():
    assert not len(generate_texts(build_generator(TextBatch.from_texts(["?!"]))))


def test_splice_joins_a_prefix_to_a_suffix_with_the_side_value_of_the_prefix(monkeypatch):
    monkeypatch.setattr(synthetic, "SPLICE_PROBABILITY", 1)
    monkeypatch.setattr(synthetic, "RANDOM_PARTNER_PROBABILITY", 0)
    monkeypatch.setattr(synthetic, "_MAX_WORDS_IN_MEMORY", 100)
    rows = TextBatch.from_texts(["we bake, sell", "car repair"])
    generated = generate_texts(build_generator(replace(rows, side=(TextBatch.from_texts(["a", "b"]).texts,))))
    assert set(zip(generated.texts.to_pylist(), generated.side[0].to_pylist(), strict=True)) == {
        ("we repair", "a"),
        ("we bake, repair", "a"),
        ("car bake, sell", "b"),
        ("car sell", "b"),
    }


def test_splice_keeps_the_final_punctuation_of_its_partner_and_nothing_of_the_next_text(monkeypatch):
    monkeypatch.setattr(synthetic, "SPLICE_PROBABILITY", 1)
    generated = generate_texts(build_generator(TextBatch.from_texts(["fish (retail)", "?!", "*meat (wholesale)"])))
    assert set(generated.texts.to_pylist()) == {"fish (wholesale)", "meat (retail)"}


@pytest.mark.parametrize(("probability", "expected_count"), [(0, 4), (synthetic.RANDOM_PARTNER_PROBABILITY, 12)])
def test_partners_include_texts_that_are_not_similar(probability, expected_count, monkeypatch):
    monkeypatch.setattr(synthetic, "SPLICE_PROBABILITY", 1)
    monkeypatch.setattr(synthetic, "SIMILAR_TEXT_COUNT", 1)
    monkeypatch.setattr(synthetic, "RANDOM_PARTNER_PROBABILITY", probability)
    rows = TextBatch.from_texts(["bread baker", "cake maker", "car dealer", "van seller"])
    assert len(generate_texts(build_generator(rows))) == expected_count


def test_variants_of_a_long_text_come_from_its_start_and_end(monkeypatch):
    monkeypatch.setattr(synthetic, "SPLICE_PROBABILITY", 1)
    generated = generate_texts(build_generator(TextBatch.from_texts(["head " * 100 + "middle " * 400 + "tail " * 50])))
    assert set(generated.extract_distinct_words().texts.to_pylist()) <= {"head", "tail"}
    assert len(generated) > 100


@pytest.mark.parametrize(
    "texts", [["面包店老板", "汽车修理工"], ["ขายเสื้อผ้าสำเร็จรูป", "ซ่อมรถจักรยานยนต์"]], ids=["zh", "th"]
)
def test_unspaced_scripts_get_many_variants_without_spaces(texts):
    generated = generate_texts(build_generator(TextBatch.from_texts(texts)))
    assert len(generated) > 100
    assert not any(" " in text for text in generated.texts.to_pylist())


def test_words_are_replaced_by_their_nearest_neighbours(monkeypatch):
    monkeypatch.setattr(synthetic, "SPLICE_PROBABILITY", 0)
    monkeypatch.setattr(synthetic, "SIMILAR_WORD_COUNT", 1)
    monkeypatch.setattr(synthetic, "_MUTATION_PROBABILITIES", (1, 0, 0, 0))
    words = TextBatch.from_texts(["loaves", "bread", "retail", "sell", "zebra"])
    vectors = np.array([[1, 0.1], [1, 0], [0.1, 1], [0, 1], [-1, -1]])
    generator = TextGenerator.from_rows(
        TextBatch.from_texts(["sell bread"]), np.ones((1, 2)), WordVectors(words, vectors, np.ones(len(words), bool))
    )
    assert set(generate_texts(generator).texts.to_pylist()) == {"retail bread", "sell loaves", "retail loaves"}
