"""Assemble the examples, the rules and the calibration sample of one training run from the user's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np

from hierlib.data.labelled import LabelledDataset, build_text_batch
from hierlib.data.labelled_reader import concatenate_datasets
from hierlib.data.sources import DataSource, read_source_table
from hierlib.data.text_batch import InputColumns, TextBatch
from hierlib.engine.source_resolution import resolve_source
from hierlib.models import TrainingExamples
from hierlib.models.taxonomy_texts import extract_title_texts
from hierlib.policy.rules import Rules
from hierlib.runtime.errors import InputError, format_list
from hierlib.settings.training import CoderSettings
from hierlib.taxonomy import NONE, Taxonomy
from hierlib.training import leakage
from hierlib.training.calibration import match_review_codes
from hierlib.training.calibration_sample import read_calibration_sample
from hierlib.training.examples import build_examples
from hierlib.training.labels import ResolvedLabels, add_uncodable_text_rules, resolve_labels
from hierlib.training.leakage import ReservedData
from hierlib.training.old_codes import OldCodedRows, add_old_coded_examples, read_old_and_new_codes
from hierlib.training.reading import get_training_columns, read_index_file, read_training_source
from hierlib.training.rules_file import read_rules_file

MAX_UNLABELLED_TEXTS = 500_000


@dataclass(frozen=True)
class TrainingDataset:
    """Everything that `fit_coder` needs, after the leakage rules are applied."""

    columns: InputColumns
    examples: TrainingExamples
    labels: ResolvedLabels
    is_held_out: np.ndarray  # [entries of labels.dataset]: True if --holdout excludes the entry from the examples.
    rules: Rules
    review_codes: tuple[str, ...]
    reserved: ReservedData
    training_text_keys: np.ndarray  # The word keys of the labelled texts that determine the model or its policy.
    counts: dict[str, int]  # Stored in the model, and printed, under these keys.
    old_coded: OldCodedRows | None = None  # `add_derived_examples` converts these to examples.
    unlabelled: TextBatch | None = None  # A teacher labels these for a student.
    preparation_seconds: float = 0  # The training time that `add_derived_examples` took.


@dataclass(frozen=True)
class _Inputs:
    """The labelled inputs as they were read."""

    file_rules: Rules
    labelled: LabelledDataset
    old_coded: OldCodedRows | None
    index_entries: LabelledDataset
    calibration_sample: LabelledDataset | None

    @property
    def unknown_code_row_count(self) -> int:
        """Return the number of labelled, old-coded and index rows whose code is unknown."""
        parts = (self.labelled, self.old_coded, self.index_entries)
        return sum(part.unknown_code_row_count for part in parts if part is not None)


def read_training_dataset(
    taxonomy: Taxonomy, sources: Sequence[DataSource], settings: CoderSettings, test_rows: TextBatch | None = None
) -> TrainingDataset:
    """Read `sources` and the files in `settings`, and apply the leakage rules. No text of `test_rows` is trained on."""
    columns = get_training_columns(settings)
    review_codes = match_review_codes(settings.review_code, taxonomy)
    inputs = _read_inputs(taxonomy, sources, columns, settings)
    reserved = ReservedData(settings.holdout, inputs.calibration_sample, test_rows)
    usable, reading_counts = _select_usable_rows(inputs, reserved)
    labels = resolve_labels(usable, inputs.index_entries, inputs.file_rules, taxonomy)
    rules = add_uncodable_text_rules(labels.explicit_rules, labels.dataset)

    is_held_out = reserved.is_in_holdout(labels.dataset.rows)
    trainable = leakage.select_trainable_labels(labels, is_held_out)
    index_entries = leakage.select_trainable_index_entries(labels, reserved)
    old_coded = leakage.select_trainable_old_coded(inputs.old_coded, labels, reserved) if inputs.old_coded else None
    selection_counts = reading_counts | {
        "rows_held_out": labels.dataset.count_rows(is_held_out),
        "rows_uncodable": labels.dataset.count_rows(labels.dataset.nodes == NONE),
        "rows_in_old_codes": int(old_coded.row_counts.sum()) if old_coded else 0,
    }
    if sources and not trainable and not old_coded:
        raise InputError(_format_no_rows_error(selection_counts))

    examples = build_examples(trainable, taxonomy).add_rows(index_entries.rows, index_entries.nodes)
    dataset = TrainingDataset(
        columns=columns,
        examples=examples.add_texts(extract_title_texts(taxonomy)),
        labels=labels,
        is_held_out=is_held_out,
        rules=replace(rules, uncodable_codes=tuple(settings.uncodable_code)),
        review_codes=review_codes,
        reserved=reserved,
        training_text_keys=leakage.collect_training_text_keys(labels, is_held_out, reserved),
        counts=selection_counts | _count_trained_rows(trainable, labels, taxonomy),
        old_coded=old_coded,
    )
    unlabelled = _read_unlabelled_texts(dataset, settings) if settings.unlabelled else None
    return replace(dataset, unlabelled=unlabelled, counts=dataset.counts | {"texts_unlabelled": len(unlabelled or ())})


def add_derived_examples(dataset: TrainingDataset, seed: int) -> TrainingDataset:
    """Add the old-coded rows, and the taxonomy's notes unless they are harmful. Both steps train `fast` models."""
    start_time = perf_counter()
    from hierlib.models.fast.training import add_notes_unless_harmful

    labelled = dataset.examples
    if dataset.old_coded:
        labelled = add_old_coded_examples(labelled, dataset.old_coded, seed)
    examples = add_notes_unless_harmful(labelled, seed)
    counts = dataset.counts | {"sentences_from_notes": len(examples) - len(labelled)}
    return replace(dataset, examples=examples, counts=counts, preparation_seconds=perf_counter() - start_time)


def _read_inputs(
    taxonomy: Taxonomy, sources: Sequence[DataSource], columns: InputColumns, settings: CoderSettings
) -> _Inputs:
    """Read --rules, the --data `sources`, --index and --calibration-data."""
    file_rules = read_rules_file(settings.rules, taxonomy, settings) if settings.rules else Rules()
    old_coded = None
    if settings.correspondence and sources:
        labelled, old_coded = read_old_and_new_codes(sources, taxonomy, columns, settings)
    else:
        parts = (read_training_source(source, taxonomy, columns, settings) for source in sources)
        labelled = concatenate_datasets(parts, columns)
    index_files = (read_index_file(path, taxonomy, columns, settings) for path in settings.index)
    index_entries = concatenate_datasets(index_files, columns)
    sample = None
    if settings.calibration_data:
        sample_source = resolve_source(settings.calibration_data, settings)
        sample = read_calibration_sample(sample_source, taxonomy, columns, settings, settings.uncodable_code)
    return _Inputs(file_rules, labelled, old_coded, index_entries, sample)


def _select_usable_rows(inputs: _Inputs, reserved: ReservedData) -> tuple[LabelledDataset, dict[str, int]]:
    """Drop the units' repeats, the `reserved` rows and the rows without text. Return the rest, and the counts."""
    deduplicated = leakage.drop_unit_repeats(inputs.labelled)
    reserved_counts = leakage.count_reserved_rows(deduplicated, reserved)
    has_text = deduplicated.rows.has_text
    counts = {
        "rows_read": inputs.labelled.count_rows(),
        "rows_with_unknown_codes": inputs.unknown_code_row_count,
        "rows_repeated_by_a_unit": inputs.labelled.count_rows() - deduplicated.count_rows(),
        "rows_without_text": deduplicated.count_rows(~has_text),
        "rows_kept_for_testing": int(reserved_counts.sum()),
    }
    return deduplicated.with_row_counts((deduplicated.row_counts - reserved_counts) * has_text), counts


def _count_trained_rows(trainable: LabelledDataset, labels: ResolvedLabels, taxonomy: Taxonomy) -> dict[str, int]:
    """Count the `trainable` rows by type, and the index entries and answers of `labels`."""
    return {
        "rows_trained": trainable.count_rows(),
        "rows_with_inner_codes": trainable.count_rows(~taxonomy.is_leaf[trainable.nodes]),
        "rows_from_reviewers": int(trainable.is_reviewed.sum()),
        "codes_without_examples": len(np.setdiff1d(taxonomy.leaf_nodes, trainable.nodes)),
        "index_texts": len(labels.explicit_rules.index),
        "index_conflicts": len(labels.ambiguous_case_ids),
        "answer_conflicts": len(labels.answers.conflicts),
        "answers_inconclusive": len(labels.answers.inconclusive),
    }


def _format_no_rows_error(counts: dict[str, int]) -> str:
    """Explain an empty training set with the number of rows read and the other non-zero `counts`."""
    details = format_list(
        f"{name.replace('_', ' ')}: {count:,}" for name, count in counts.items() if count or name == "rows_read"
    )
    return f"No rows are left to train on ({details}). Pass --data rows with a text and a code."


def _read_unlabelled_texts(dataset: TrainingDataset, settings: CoderSettings) -> TextBatch:
    """Read the distinct --unlabelled texts that no label or rule of `dataset` covers, and that are not held out."""
    batches = []
    for name in settings.unlabelled:
        source = resolve_source(name, settings)
        source_table = read_source_table(source, dataset.columns.input_names, [], settings, merge=True)
        batches.append(build_text_batch(source_table, dataset.columns))
    rows = TextBatch.concatenate(batches)
    labelled_parts = (dataset.labels.dataset, dataset.examples, dataset.old_coded)
    used_keys = [dataset.training_text_keys, *(part.rows.word_keys for part in labelled_parts if part is not None)]
    is_unused = leakage.is_unused_text(rows, np.concatenate(used_keys), dataset.reserved)
    selected = rows[is_unused & ~dataset.rules.match(rows).is_matched]
    if not len(selected):
        raise InputError(
            f"--unlabelled {format_list(settings.unlabelled)} has no text that is not already coded. "
            "Pass texts that are not in --data, or omit the flag."
        )
    # The keys are hashes, so the lowest keys are a random sample.
    return selected[np.unique(selected.keys, return_index=True)[1][:MAX_UNLABELLED_TEXTS]]
