"""Test the removal of the words in the scope of a negation cue."""

import re

import numpy as np
import pytest

from hierlib.data.text_batch import TextBatch
from hierlib.text.negation import MAX_SCOPE_WORDS, NO_CUES, remove_negated_words


def list_remaining_words(texts, cues):
    words = remove_negated_words(TextBatch.from_texts(texts).words, TextBatch.from_texts([cues]).words.hashes)
    strings = [words.data[start:end].tobytes().decode() for start, end in zip(words.starts, words.ends, strict=True)]
    assert words.hashes.tolist() == TextBatch.from_texts(strings).words.hashes.tolist()
    return [" ".join(strings[start:end]) for start, end in zip(words.row_offsets, words.row_offsets[1:], strict=False)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Rifles (EXCEPT toy, air) making", "rifles except making"),
        ("[excl. 4.5 mm toy (air) guns] rifles", "excl rifles"),
        ("shoes (except) (boots) repair", "shoes except boots repair"),
        ("a) shoes (leather) except boots", "a shoes leather except boots"),
        ("shoes (exceptional ones)", "shoes exceptional ones"),
        ("obuwie (damskie, oprócz skórzanego) naprawa", "obuwie damskie oprócz naprawa"),
        ("步枪（除玩具）制造", "步 枪 除 制 造"),
        ("除草剂", "除 草 剂"),
        ("(except " + "toy " * MAX_SCOPE_WORDS + "rifles", "except rifles"),
    ],
)
def test_scope_runs_from_a_cue_to_the_bracket_that_closes_around_it(text, expected):
    assert list_remaining_words([text], "except excl oprócz 除") == [expected]


def test_without_cues_the_words_are_not_copied():
    words = TextBatch.from_texts(["rifles except toy"]).words
    assert remove_negated_words(words, NO_CUES) is words


@pytest.mark.parametrize("seed", range(10))
def test_rows_are_independent_and_match_a_regular_expression(seed):
    rng = np.random.default_rng(seed)
    pieces = ["not", "bread", "żółw,", "(not red)", "(fresh, not red wine)", "(red wine)"]
    texts = [" ".join(rng.choice(pieces, rng.integers(5))) + rng.choice(["", " (", " (not red"]) for _ in range(30)]
    expected = [" ".join(re.findall(r"\w+", re.sub(r"(\([^)]*not)[^)]*", r"\1", text))) for text in texts]
    assert list_remaining_words(texts, "not") == expected
