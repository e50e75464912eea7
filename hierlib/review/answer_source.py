"""Provide the answers for `review apply`, and detect whether a finished table already has them."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Self

import numpy as np

from hierlib.data.answers import OLD_CODE_COLUMN
from hierlib.data.cases import LatestAnswers
from hierlib.data.text_batch import InputColumns
from hierlib.inference.coder import Coder
from hierlib.review.answer_file import AnswerFile, compute_file_digest, require_answers_table
from hierlib.review.scored_table import ScoredTable
from hierlib.runtime.errors import format_count
from hierlib.storage.local_path import LocalPath
from hierlib.storage.manifest import FinishedManifest, Manifest
from hierlib.storage.runs import ScoredRun
from hierlib.text.hashing import MISSING, HashIndex

logger = logging.getLogger(__name__)


@dataclass
class AnswerSource:
    """The answers file at `path`, read once for each model version. `load_coder` loads a "NAME/VERSION"."""

    path: Path
    file_digest: str
    load_coder: Callable[[str], Coder]
    _coder_cache: dict[str, Coder] = field(default_factory=dict)
    _answer_cache: dict[tuple[str, bool], LatestAnswers] = field(default_factory=dict)
    _digest_cache: dict[str, str] = field(default_factory=dict)

    @classmethod
    def open(cls, path: Path, load_coder: Callable[[str], Coder]) -> Self:
        """Validate and hash `path`. If an import replaces it later, the digest is outdated rather than too new."""
        require_answers_table(path)
        return cls(path, compute_file_digest(path), load_coder)

    def read_for_run(self, run: ScoredRun) -> tuple[InputColumns, LatestAnswers]:
        """Return the input columns of `run`, and the deciding answers, with case ids in its model's text form.

        Raises InputError if the store's model of that name is not the one that scored `run`.
        """
        if run.model not in self._coder_cache:
            self._coder_cache[run.model] = self.load_coder(run.model)
        coder = self._coder_cache[run.model]
        run.manifest.check_model_digest(run.manifest.prefix, run.model, coder.digest, run.location)
        key = (run.model, run.is_recoding)
        if key not in self._answer_cache:
            answer_file = AnswerFile.read_for_model(self.path, coder)
            _warn_about_old_codes(answer_file, run.is_recoding)
            self._answer_cache[key] = answer_file.select_latest()
        return run.get_input_columns(coder.columns), self._answer_cache[key]

    def compute_matching_digest(self, run: ScoredRun) -> str | None:
        """Hash the answers whose case occurs in `run`. Return None unless `run` is local, since it is read to do so."""
        if not isinstance(run.location, LocalPath):
            return None
        if run.digest not in self._digest_cache:
            columns, answers = self.read_for_run(run)
            files = [run.location.path / name for name in run.parquet_files]
            scored = replace(ScoredTable.from_runs([run], columns), files=files)
            self._digest_cache[run.digest] = _hash_matching_answers(scored, answers)
        return self._digest_cache[run.digest]

    def is_applied(self, run: ScoredRun, manifest: Manifest | None) -> bool:
        """Check whether the table with `manifest` was made from `run`, and from the same answers for its cases."""
        if not isinstance(manifest, FinishedManifest) or manifest.scored_digest != run.digest:
            return False
        if manifest.answers_digest == self.file_digest:
            return True
        return manifest.matching_digest is not None and manifest.matching_digest == self.compute_matching_digest(run)


def _hash_matching_answers(scored: ScoredTable, answers: LatestAnswers) -> str:
    """Hash the case id, code and conflict flag of each of `answers` whose case occurs in `scored`."""
    case_index = HashIndex(answers.case_ids)
    is_matched = np.zeros(len(answers.case_ids), bool)
    for _, batch in scored.iter_batches(scored.columns.input_names):
        indices = case_index.find(scored.compute_case_ids(batch))
        is_matched[indices[indices != MISSING]] = True
    entries = [
        [int(answers.case_ids[index]), answers.codes[index], bool(answers.is_conflict[index])]
        for index in np.flatnonzero(is_matched)
    ]
    return sha256(json.dumps(entries).encode()).hexdigest()


def _warn_about_old_codes(answer_file: AnswerFile, is_recoding: bool) -> None:
    """Warn about answers that have an old code although the run has none, or lack one although it has."""
    old_code_count = sum(map(bool, answer_file.table[OLD_CODE_COLUMN].to_pylist()))
    if is_recoding and old_code_count < len(answer_file):
        answer_count = format_count(len(answer_file) - old_code_count, "answer")
        logger.warning("Applied only to rows without an old code: %s given without one.", answer_count)
    if not is_recoding and old_code_count:
        answer_count = format_count(old_code_count, "answer")
        logger.warning("Ignored, because this run has no --old-code-column: %s given for an old code.", answer_count)
