"""Define the ledger of a review directory: which workbooks were sent, and which were imported. It contains no text.

Every field declares its stored key as an alias, so that renaming an attribute does not change the format.
"""

import json
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Annotated, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError

from hierlib.data.sample_design import MIN_ANSWERED_DRAWS, has_enough_answered_draws
from hierlib.files.atomic import write_atomically
from hierlib.review.completed_workbook import CompletedWorkbook
from hierlib.review.metadata import WorkbookMetadata
from hierlib.review.questions import strip_draw_number
from hierlib.runtime.errors import InputError, check_format_version
from hierlib.settings.scoring import DEFAULT_BATCH
from hierlib.storage.runs import ScoredRun

FORMAT = 1


class _Record(BaseModel):
    model_config = ConfigDict(defer_build=True, populate_by_name=True)


class _Header(_Record):
    format_version: Annotated[int, Field(alias="format")] = FORMAT


class Export(_Record):
    """One export of a batch. It has one workbook for each reviewer, or none if there was no text to ask."""

    batch: Annotated[str, Field(alias="batch")]
    sample_size: Annotated[int | None, Field(alias="sample")]  # None for the open texts and the audit.
    run_digest: Annotated[str, Field(alias="run")]

    @classmethod
    def from_run(cls, run: ScoredRun, sample_size: int | None = None) -> Self:
        """Identify the export of the open texts of `run`, or of a sample of `sample_size` of its rows.

        A sample refers to the run's files, so each run needs a new one. The open texts are the same after a rerun of
        `score` that has the same model, input and counts.
        """
        manifest = run.manifest
        contents = json.dumps([manifest.model, manifest.input, manifest.counts.to_dict()], sort_keys=True)
        digest = run.digest if sample_size else sha256(contents.encode()).hexdigest()
        return cls(batch=run.batch or manifest.batch or DEFAULT_BATCH, sample_size=sample_size, run_digest=digest)


class SentWorkbook(_Record):
    file_name: Annotated[str, Field(alias="file")]
    export_name: Annotated[str | None, Field(alias="export")]  # None for a senior reviewer's workbook.
    model_name: Annotated[str, Field(alias="model")]
    pending_case_ids: Annotated[list[str], Field(alias="pending")]  # Empty once returned, overdue or cancelled.
    sent_at: Annotated[AwareDatetime, Field(alias="sent")]
    returned_at: Annotated[AwareDatetime | None, Field(alias="returned")] = None
    # For a sample, the row ids of up to MIN_ANSWERED_DRAWS answered draws, by the `file_id` of each imported copy.
    answered_row_ids: Annotated[dict[str, list[str]], Field(alias="answered")] = {}


class Ledger(_Header):
    exports: Annotated[dict[str, Export], Field(alias="exports")] = {}  # By the stem of their file names.
    workbooks: Annotated[dict[str, SentWorkbook], Field(alias="workbooks")] = {}  # By workbook id.
    imported_digests: Annotated[dict[str, str], Field(alias="imported")] = {}  # By path within the inbox.

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read `path`, or return an empty ledger if it does not exist."""
        if not path.exists():
            return cls()
        try:
            contents = path.read_bytes()
            check_format_version(path, _Header.model_validate_json(contents).format_version, FORMAT)
            return cls.model_validate_json(contents)
        except (OSError, ValidationError):
            raise InputError(
                f"{path} is unreadable or damaged. Restore it, or delete it to export every batch again."
            ) from None

    def write(self, path: Path) -> None:
        with write_atomically(path) as file:
            file.write(self.model_dump_json(by_alias=True).encode())

    def find_exports(self, export: Export) -> list[str]:
        """List the names of the recorded exports that include `export`. A larger sample includes a smaller one."""
        return [
            name
            for name, recorded in self.exports.items()
            if (recorded.batch, recorded.run_digest) == (export.batch, export.run_digest)
            and (recorded.sample_size or 0) >= (export.sample_size or 0)
        ]

    def choose_export_name(self, export: Export) -> str:
        """Return BATCH or BATCH-sample, with a number if an earlier export has that name."""
        stem = f"{export.batch}-sample" if export.sample_size else export.batch
        names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        return next(name for name in names if name not in self.exports)

    def add_workbook(self, workbook: WorkbookMetadata, path: Path, export_name: str | None) -> None:
        """Record that `workbook` was written to `path`, which makes its cases pending."""
        self.workbooks[workbook.workbook_id] = SentWorkbook(
            file_name=path.name,
            export_name=export_name,
            model_name=workbook.model_name,
            pending_case_ids=list(dict.fromkeys(map(strip_draw_number, workbook.questions))),
            sent_at=datetime.now(UTC),
        )

    def mark_returned(self, workbook: CompletedWorkbook) -> None:
        """Record the return time and the answered draws of `workbook`, and clear its pending cases."""
        metadata = workbook.metadata
        if sent := self.workbooks.get(metadata.workbook_id):  # A workbook from `review export` has no record.
            sent.returned_at = datetime.now(UTC)
            sent.pending_case_ids = []
            if metadata.sample_id:
                row_ids = (metadata.questions[answer.case_id].row_id for answer in workbook.answers)
                sent.answered_row_ids[workbook.file_id] = list(filter(None, row_ids))[:MIN_ANSWERED_DRAWS]

    def release_workbook(self, workbook_id: str) -> None:
        """Clear the pending cases of the workbook `workbook_id`, if it has a record."""
        if sent := self.workbooks.get(workbook_id):
            sent.pending_case_ids = []

    def release_overdue(self, timeout: timedelta) -> list[str]:
        """Release the cases of workbooks that have been pending for longer than `timeout`. Return their file names."""
        now = datetime.now(UTC)
        overdue = [sent for sent in self.workbooks.values() if sent.pending_case_ids and now - sent.sent_at > timeout]
        for sent in overdue:
            sent.pending_case_ids = []
        return [sent.file_name for sent in overdue]

    def collect_pending_ids(self, *, senior_only: bool = False) -> Collection[str]:
        """Collect the ids of the cases that are with a reviewer, or with `senior_only` with a senior reviewer."""
        workbooks = (sent for sent in self.workbooks.values() if not senior_only or sent.export_name is None)
        return {case_id for sent in workbooks for case_id in sent.pending_case_ids}

    def collect_pending_sample_ids(self) -> Collection[str]:
        """Collect the ids of the cases that are with a reviewer only because a sample drew them."""
        sample_names = {name for name, export in self.exports.items() if export.sample_size}
        other_workbooks = (sent for sent in self.workbooks.values() if sent.export_name not in sample_names)
        return set(self.collect_pending_ids()).difference(*(sent.pending_case_ids for sent in other_workbooks))

    def find_sample_return_times(self, runs: Sequence[ScoredRun]) -> dict[str, datetime]:
        """Map the batch of each of `runs` whose samples have enough answers for `estimate` to their last import."""
        return_times = {}
        for run in runs:
            sample = Export.from_run(run, sample_size=1)
            names = self.find_exports(sample)
            workbooks = [sent for sent in self.workbooks.values() if sent.export_name in names]
            row_ids = {row_id for sent in workbooks for ids in sent.answered_row_ids.values() for row_id in ids}
            counts = run.manifest.counts
            if has_enough_answered_draws(len(row_ids), counts.row_count - counts.empty):
                return_times[sample.batch] = max(sent.returned_at for sent in workbooks if sent.returned_at)
        return return_times
