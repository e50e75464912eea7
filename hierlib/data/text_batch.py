"""A coder's input: the names of the columns that it reads, and batches of their normalised and hashed rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hierlib.files import cast_to_text
from hierlib.files.columns import match_columns
from hierlib.files.values import build_text_array
from hierlib.runtime.errors import InputError, format_count, format_list
from hierlib.settings.base import ColumnSettings, LabelledSettings, RequestSettings
from hierlib.text.characters import get_buffers
from hierlib.text.hashing import hash_texts
from hierlib.text.normalise import convert_to_form, normalise_columns
from hierlib.text.words import Words, hash_word_sequences, split_words

# A text form is a version of the rules that normalise and split text. A model keeps the form it was trained in, because
# it stores hashes. Form 2 adds the dotted İ, Arabic and Hebrew marks, unspaced scripts, and names such as C++.
TEXT_FORM = 2
HOLDOUT_SALT = 0

_HASH_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)
# How R, pandas, Excel, SQL, SAS, SPSS and Stata write a missing value, after normalisation.
_MISSING_MARKER = r"(na|n/a|#n/a|<na>|nan|null|#null!|\\n|\.[a-z]?)"
_MAX_SPLIT_BYTES = 1 << 20  # Splitting into words allocates about 13 times the size of the texts.


@dataclass(frozen=True)
class InputColumns:
    """The names of the columns that a coder reads. Side columns are categorical features, such as the industry."""

    text: tuple[str, ...] = ("text",)
    side: tuple[str, ...] = ()
    code: str = "code"
    old_code: str | None = None
    text_form: int = TEXT_FORM

    def to_dict(self) -> dict[str, Any]:
        """Return the keys that a saved model stores. `old_code` is omitted, because each run sets it."""
        return {"text": self.text, "side": self.side, "code": self.code, "text_form": self.text_form}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Read the output of `to_dict`. Models of format 1 stored no text form, and all use form 1."""
        return cls(tuple(stored["text"]), tuple(stored["side"]), stored["code"], text_form=stored.get("text_form", 1))

    @property
    def input_names(self) -> list[str]:
        """List the input column names, in the order in which `TextBatch.from_arrays` takes their arrays."""
        return [*self.text, *self.side, *([self.old_code] if self.old_code else [])]

    def parse_side_values(self, assignments: Sequence[str]) -> list[str]:
        """Parse the COLUMN=VALUE `assignments` of --side-value into a value for each side column, or else ""."""
        value_by_column: dict[str, str] = {}
        for assignment in assignments:
            name, equals_sign, value = assignment.partition("=")
            matches = match_columns(name, self.side)
            if not equals_sign or not matches or matches[0] in value_by_column:
                raise InputError(
                    f"--side-value cannot be {assignment!r}. Write COLUMN=VALUE, at most once for each of the model's "
                    f"side columns: {format_list(self.side)}."
                )
            value_by_column[matches[0]] = value
        return [value_by_column.get(name, "") for name in self.side]

    def with_overrides(self, settings: ColumnSettings) -> Self:
        """Return a copy in which the column names given in `settings` replace those from training."""
        if settings.side_column and len(settings.side_column) != len(self.side):
            raise InputError(
                f"--side-column names {format_list(settings.side_column)}, but the model was trained with "
                f"{format_count(len(self.side), 'side column')} ({format_list(self.side)}). "
                "Pass one name for each, in order."
            )
        return replace(
            self,
            text=tuple(settings.text_column) or self.text,
            side=tuple(settings.side_column) or self.side,
            code=(settings.code_column if isinstance(settings, LabelledSettings) else None) or self.code,
            old_code=settings.old_code_column if isinstance(settings, RequestSettings) else None,
        )


@dataclass(frozen=True)
class TextBatch:
    """A batch of input rows with normalised text. Words and hashes are computed lazily."""

    texts: pa.LargeStringArray  # Several text columns are joined into one text.
    side: tuple[pa.LargeStringArray, ...] = ()  # Normalised values; a missing one is "".
    old_codes: pa.LargeStringArray | None = None
    text_form: int = TEXT_FORM
    # The holdout is selected by the texts in form 1. None means that they equal `texts`.
    form_1_texts: pa.LargeStringArray | None = None
    text_presence: tuple[pa.BooleanArray, ...] = ()  # If several text columns were joined, where each has a value.

    @classmethod
    def from_arrays(cls, arrays: Sequence[pa.Array | pa.ChunkedArray], columns: InputColumns) -> Self:
        """Normalise `arrays`, one for each of `columns.input_names`, into a batch."""
        side_start = len(columns.text)
        side_arrays = arrays[side_start : side_start + len(columns.side)]
        return replace(
            cls._from_form_1(normalise_columns(arrays[:side_start]), columns.text_form),
            side=tuple(convert_to_form(normalise_columns([values]), columns.text_form) for values in side_arrays),
            old_codes=cast_to_text(arrays[-1]).fill_null("") if columns.old_code else None,
            text_presence=tuple(map(_find_present_values, arrays[:side_start])) if side_start > 1 else (),
        )

    @classmethod
    def from_texts(
        cls, texts: Sequence[str | None] | pa.Array, side_column_count: int = 0, text_form: int = TEXT_FORM
    ) -> Self:
        """Normalise `texts` into a batch that has `side_column_count` side columns, all empty."""
        form_1_texts = normalise_columns([pa.array(texts, pa.large_string())])
        return cls._from_form_1(form_1_texts, text_form).with_empty_side_columns(side_column_count)

    @classmethod
    def _from_form_1(cls, form_1_texts: pa.LargeStringArray, text_form: int) -> Self:
        """Build a batch by converting `form_1_texts`, normalised as in model format 1, to the version `text_form`."""
        texts = convert_to_form(form_1_texts, text_form)
        return cls(texts, text_form=text_form, form_1_texts=None if texts is form_1_texts else form_1_texts)

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Join the rows of `batches`, which must share one `text_form` (version of the normalisation rules)."""
        text_forms = {batch.text_form for batch in batches}
        if len(text_forms) > 1:
            raise ValueError(f"Cannot concatenate batches in the text forms {sorted(text_forms)}. Use one text_form.")
        old_codes = [batch.old_codes for batch in batches if batch.old_codes is not None]
        has_form_1_texts = any(batch.form_1_texts is not None for batch in batches)
        # Texts that were never in separate columns, such as a taxonomy's titles, have no masks, and then none is kept.
        presence_masks = zip(*(batch.text_presence for batch in batches if len(batch)), strict=False)
        return cls(
            pa.concat_arrays([batch.texts for batch in batches]),
            tuple(pa.concat_arrays(values) for values in zip(*(batch.side for batch in batches), strict=True)),
            pa.concat_arrays(old_codes) if old_codes else None,
            batches[0].text_form,
            pa.concat_arrays([batch._get_form_1_texts() for batch in batches]) if has_form_1_texts else None,
            tuple(map(pa.concat_arrays, presence_masks)),
        )

    def with_empty_side_columns(self, side_column_count: int) -> Self:
        """Return the same texts with `side_column_count` empty side columns and no old codes."""
        empty_values = pa.repeat(pa.scalar("", pa.large_string()), len(self))
        return replace(self, side=(empty_values,) * side_column_count, old_codes=None)

    def with_side_values(self, side_values: Sequence[str]) -> Self:
        """Return the same texts with a side column for each of `side_values`, which has that value in every row."""
        values = convert_to_form(normalise_columns([build_text_array(side_values)]), self.text_form)
        return replace(self, side=tuple(pa.repeat(value, len(self)) for value in values))

    def _get_form_1_texts(self) -> pa.LargeStringArray:
        """Return the texts in form 1, their normal form in model format 1, by which the holdout is selected."""
        return self.texts if self.form_1_texts is None else self.form_1_texts

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, selector: np.ndarray | slice) -> Self:
        """Select rows by a slice, an array of indices or a boolean mask."""

        def select_values(values: pa.Array | None) -> pa.Array | None:
            """Index `values` by `selector`, which is a slice, a boolean mask or indices. None stays None."""
            if values is None:
                return None
            if isinstance(selector, slice):
                return values[selector]
            return values.filter(selector) if selector.dtype == bool else values.take(selector)

        return type(self)(
            select_values(self.texts),
            tuple(map(select_values, self.side)),
            select_values(self.old_codes),
            self.text_form,
            select_values(self.form_1_texts),
            tuple(map(select_values, self.text_presence)),
        )

    def iter_chunks(self, max_rows: int, max_bytes: int = 1 << 20) -> Iterator[slice]:
        """Yield slices of at most `max_rows` rows and `max_bytes` bytes of text, but of at least one row."""
        offsets = get_buffers(self.texts)[1]
        start = 0
        while start < len(self):
            end_by_bytes = int(np.searchsorted(offsets, offsets[start] + max_bytes, "right")) - 1
            end = max(start + 1, min(start + max_rows, end_by_bytes))
            yield slice(start, end)
            start = end

    @property
    def has_text(self) -> np.ndarray:
        """Return a mask [rows] of the rows whose normalised text is not empty."""
        return is_nonempty(self.texts)

    @property
    def is_missing_marker(self) -> np.ndarray:
        """Mark the rows whose text columns contain only markers of a missing value, such as `NA` or `.`."""
        return np.asarray(pc.match_substring_regex(self.texts, f"^{_MISSING_MARKER}( {_MISSING_MARKER})*$"), bool)

    @cached_property
    def words(self) -> Words:
        """Split the texts into words, by the version `text_form` of the normalisation and splitting rules."""
        return split_words(self.texts, self.text_form)

    @cached_property
    def text_hashes(self) -> np.ndarray:
        return hash_texts(self.texts)

    @cached_property
    def word_keys(self) -> np.ndarray:
        """Hash each row's sequence of words. `baker`, `Baker.` and `baker !` get the same key."""
        chunks = [] if "words" in self.__dict__ else list(self.iter_chunks(len(self), _MAX_SPLIT_BYTES))
        if len(chunks) > 1:
            return np.concatenate([self[chunk].word_keys for chunk in chunks])
        return hash_word_sequences(self.words, self.texts)

    @cached_property
    def keys(self) -> np.ndarray:
        """Hash each row's words and side values. Rows that differ only in punctuation get the same key."""
        return _combine_hashes(self.word_keys, self.side)

    def extract_distinct_words(self) -> Self:
        """Return a batch with one row for each distinct word in the texts."""
        word_by_hash: dict[int, str] = {}
        for chunk in self.iter_chunks(len(self)):
            words = self[chunk].words
            for index in np.unique(words.hashes, return_index=True)[1]:
                word_hash = words.hashes[index]
                if word_hash not in word_by_hash:
                    word_by_hash[word_hash] = words.data[words.starts[index] : words.ends[index]].tobytes().decode()
        return type(self)(pa.array(word_by_hash.values(), pa.large_string()), text_form=self.text_form)

    def compute_case_ids(self) -> np.ndarray:
        """Hash everything that a row's result depends on: its text, side values and old code."""
        return _combine_hashes(self.text_hashes, [*self.side, *([] if self.old_codes is None else [self.old_codes])])

    def is_in_holdout(self, share: float) -> np.ndarray:
        """Mark the rows that `--holdout share` selects. The selection depends only on each row's text."""
        return self.hash_to_unit_interval(HOLDOUT_SALT) < share

    def hash_to_unit_interval(self, salt: int) -> np.ndarray:
        """Hash each text to a float in [0, 1), for a split that keeps equal texts together.

        Each `salt` gives an independent split. HOLDOUT_SALT hashes the text in form 1, so that models of every format
        hold out the same texts.
        """
        hashes = hash_texts(self._get_form_1_texts()) if salt == HOLDOUT_SALT else self.text_hashes
        mixed = (hashes ^ np.uint64(salt * int(_HASH_MULTIPLIER) % 2**64)) * _HASH_MULTIPLIER
        return ((mixed ^ (mixed >> np.uint64(32))) * _HASH_MULTIPLIER >> np.uint64(11)) / 2**53


def is_nonempty(values: pa.LargeStringArray) -> np.ndarray:
    """Mark the normalised `values` that are not empty."""
    return np.diff(get_buffers(values)[1]) > 0


def _find_present_values(values: pa.Array | pa.ChunkedArray) -> pa.BooleanArray:
    """Mark the raw `values` that are neither null, empty nor spaces alone."""
    texts = cast_to_text(values)
    return pc.and_not(pc.not_equal(pc.binary_length(texts), 0), pc.ascii_is_space(texts)).fill_null(False)


def _combine_hashes(hashes: np.ndarray, columns: Sequence[pa.LargeStringArray]) -> np.ndarray:
    """Mix the hashes of the values of each of `columns` into `hashes` [rows]."""
    for values in columns:
        hashes = hashes * _HASH_MULTIPLIER + hash_texts(values)
    return hashes
