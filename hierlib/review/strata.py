"""Read scored runs for `estimate`, in strata: groups of runs whose rows had an equal probability of being drawn."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from hierlib.data.output_columns import DECISION_COLUMN, TOP_K_COLUMN
from hierlib.data.results import DECISIONS, UNCODABLE
from hierlib.data.sample_design import has_enough_answered_draws
from hierlib.data.weighted_rows import SampledRows, WeightedRows, encode_one_hot
from hierlib.data.weights import parse_weights
from hierlib.review.answer_file import AnswerFile
from hierlib.review.domains import DomainIndex
from hierlib.review.sample_answers import SampleAnswers
from hierlib.review.samples import find_samples
from hierlib.review.scored_table import ScoredTable
from hierlib.runtime.errors import InputError, format_count, format_list
from hierlib.settings.review import EstimateSettings
from hierlib.taxonomy import NONE
from hierlib.taxonomy.categories import Categories


@dataclass(frozen=True)
class LocalRun:
    """A scored run whose files are on this machine."""

    name: str  # Its location, for error messages.
    table: ScoredTable


def list_estimate_columns(table: ScoredTable, settings: EstimateSettings) -> list[str]:
    """List the columns to read from `table`."""
    results = [column.get_name(table.prefix) for column in (TOP_K_COLUMN, DECISION_COLUMN)]
    return [*table.columns.input_names, *results, *filter(None, [settings.weight_column, settings.by])]


class StrataReader:
    """Read `runs` in blocks, with the answers in `answer_file` for the rows that were drawn."""

    def __init__(
        self, runs: Sequence[LocalRun], answer_file: AnswerFile, categories: Categories, settings: EstimateSettings
    ) -> None:
        """Raise InputError unless each run with rows has a sample."""
        self._categories = categories
        self._settings = settings
        self._samples = find_samples(answer_file, [run.table for run in runs])
        runs_by_samples = defaultdict(list)
        for run in runs:
            if run.table.row_count:
                runs_by_samples[self._samples.list_covering_ids(run.table)].append(run)
        self._check_sampled(runs_by_samples)
        self.strata: list[list[LocalRun]] = list(runs_by_samples.values())
        self._answers = SampleAnswers.from_answer_file(answer_file, self._samples, categories)
        self._draw_counts = Counter[int]()
        self._read_file_names: set[str] = set()
        self.domains: DomainIndex | None = None
        if settings.by:
            chunks = (batch[0] for run in runs for _, batch in run.table.iter_batches([settings.by]))
            self.domains = DomainIndex(chunks, settings.by, len(categories))

    def _check_sampled(self, runs_by_samples: Mapping[tuple[str, ...], Sequence[LocalRun]]) -> None:
        """Raise `InputError` if there are no runs, or some are under the key (), so that no sample covers them."""
        settings = self._settings
        if not runs_by_samples:
            raise InputError(f"{settings.scored} has no rows. Pass another run as --scored.")
        if () not in runs_by_samples:
            return
        other_count = self._samples.other_sample_count
        others = f" It has {format_count(other_count, 'sample')} of other runs; scoring again makes a new run."
        alternative = ", or pass a sampled batch as --batch" if len(runs_by_samples) > 1 or other_count else ""
        raise InputError(
            f"{settings.answers} has no random sample of {format_list((run.name for run in runs_by_samples[()]), 5)}."
            f"{others if other_count else ''} Draw one with `hierlib review export --sample 1000` and import its "
            f"answers{alternative}."
        )

    def iter_blocks(self, run: LocalRun) -> Iterator[tuple[WeightedRows, SampledRows]]:
        """Yield each block of the rows of `run`, and those of them that were drawn."""
        row_count = 0
        for file in run.table.files:
            drawn_indices = self._samples.get_drawn_rows(file)
            table = replace(run.table, files=[file])
            row_ids = table.format_row_ids(drawn_indices)
            for offset, batch in table.iter_batches(list_estimate_columns(table, self._settings)):
                start, end = np.searchsorted(drawn_indices, [offset, offset + len(batch)])
                rows, case_ids = self._read_block(table, batch, row_count)
                yield rows, self._select_draws(rows, case_ids, drawn_indices[start:end] - offset, row_ids[start:end])
                row_count += len(batch)
        if row_count != run.table.row_count:
            raise InputError(
                f"{run.name} was scored with {format_count(run.table.row_count, 'row')}, but contains {row_count:,}. "
                "Restore its files."
            )

    def _select_draws(
        self, rows: WeightedRows, case_ids: np.ndarray, indices: np.ndarray, row_ids: Sequence[str]
    ) -> SampledRows:
        """Select the draws at `indices` of `rows` and their `case_ids` [rows]. `row_ids` identifies each draw."""
        self._draw_counts.update(case_ids[indices].tolist())
        answers = self._answers.get_draw_answers(row_ids, self._answers.case_index.find(case_ids[indices]))
        return SampledRows(rows[indices], answers)

    def _read_block(self, table: ScoredTable, batch: pa.RecordBatch, offset: int) -> tuple[WeightedRows, np.ndarray]:
        """Convert `batch`, which starts at row `offset` of its run, and return it with its case ids [rows]."""
        cases = table.build_case_batch(batch)
        case_ids = cases.compute_case_ids()
        independent_answers = self._answers.independent[self._answers.case_index.find(case_ids)]
        probabilities, predicted = self._read_probabilities(batch, table.prefix, independent_answers)
        weight_column = self._settings.weight_column
        weights = parse_weights(batch[weight_column], weight_column, offset) if weight_column else np.ones(len(batch))
        rows = WeightedRows(
            probabilities=probabilities,
            predicted=predicted,
            weights=weights,
            domains=self.domains.find(batch[self.domains.column_name]) if self.domains else np.zeros(len(batch), int),
            has_text=cases.has_text,
            is_answered=independent_answers != NONE,
        )
        return rows, case_ids

    def _read_probabilities(
        self, batch: pa.RecordBatch, prefix: str, answers: np.ndarray
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """Return the rows' probabilities [rows, categories], and the categories of their predicted codes [rows].

        A row has probability 1 on its entry of `answers` [rows] unless that is NONE, or else on uncodable if so marked.
        """
        top_k = batch[TOP_K_COLUMN.get_name(prefix)]
        lengths = np.asarray(pc.list_value_length(top_k).fill_null(0))
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        entries = top_k.flatten()
        entry_categories = self._categories.find(entries.field("code"))
        if (entry_categories == NONE).any():
            raise InputError(f"{self._settings.scored} has codes that its model lacks. Use the store that scored it.")
        is_uncodable = np.asarray(pc.equal(batch[DECISION_COLUMN.get_name(prefix)], DECISIONS[UNCODABLE]))
        predicted = np.where(lengths > 0, np.append(entry_categories, NONE)[offsets[:-1]], NONE)
        predicted[is_uncodable] = self._categories.uncodable
        certain = np.where((answers == NONE) & is_uncodable, self._categories.uncodable, answers)
        values = np.asarray(entries.field("probability"), np.float64) * np.repeat(certain == NONE, lengths)
        probabilities = sparse.csr_array((values, entry_categories, offsets), (len(batch), len(self._categories)))
        # The addition also sums the entries of the leaves that share a category.
        return probabilities + encode_one_hot(certain, len(self._categories)), predicted

    def check_draws(self, runs: Sequence[LocalRun]) -> None:
        """After reading `runs`, raise InputError unless each sample read so far drew the texts that were answered."""
        names = self._read_file_names
        names.update(file.name for run in runs for file in run.table.files)
        for sample_id, design in self._samples.designs.items():
            if design.rows_by_file.keys() <= names and self._samples.answered_draws[sample_id] - self._draw_counts:
                raise InputError(
                    f"The sample in {self._settings.answers} does not match the rows of {self._settings.scored}, which "
                    "have changed since it was drawn. Draw another with `hierlib review export --sample 1000`."
                )


def check_sample_size(sample: SampledRows, frame_row_count: int, runs: Sequence[LocalRun]) -> None:
    """Raise InputError if `sample`, of the `frame_row_count` rows with text in `runs`, has too few answered draws."""
    answered_count = int((sample.answers != NONE).sum())
    if not has_enough_answered_draws(answered_count, frame_row_count):
        raise InputError(
            f"The sample has {format_count(answered_count, 'answered draw')} of "
            f"{format_list((run.name for run in runs), 5)}, too few for an interval. Import more of its answers, or "
            "draw a larger one."
        )
