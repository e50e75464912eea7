"""Test a review directory's ledger on stored workbooks and a stored run, without Spark or a model."""

import shutil
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from hierlib.review.completed_workbook import CompletedWorkbook
from hierlib.review.directory import open_review_directory
from hierlib.review.ledger import Export, Ledger
from hierlib.storage.local_path import LocalPath
from hierlib.storage.runs import find_runs
from tests.review.sheets import fill_answers

STORED_DIRECTORY = Path(__file__).parents[1] / "stored/review-2"


@pytest.fixture
def run():
    return find_runs(LocalPath(STORED_DIRECTORY / "scored"), None)[0]


@pytest.fixture
def sample_workbook(answers_path):
    """Return a filled sample whose questions have row ids, which its stored format lacks."""
    workbook = CompletedWorkbook.read(STORED_DIRECTORY / "sample.xlsx", answers_path)
    questions = {key: replace(question, row_id=key) for key, question in workbook.metadata.questions.items()}
    return replace(workbook, metadata=replace(workbook.metadata, questions=questions))


def test_sample_is_listed_only_with_enough_answered_draws(run, sample_workbook):
    ledger = Ledger(exports={"sample": Export.from_run(run, 10)})
    ledger.add_workbook(sample_workbook.metadata, sample_workbook.path, "sample")

    def return_copy(file_id, answers):
        ledger.mark_returned(replace(sample_workbook, file_id=file_id, answers=answers))
        return list(ledger.find_sample_return_times([run]))

    first, second = sample_workbook.answers[:2]
    assert return_copy("a", []) == return_copy("a", [first]) == return_copy("b", [first]) == []
    assert return_copy("b", [second]) == return_copy("c", []) == [run.batch]
    assert return_copy("b", []) == []


def test_only_cancelled_workbooks_are_released_and_only_blank_ones_deleted(run, sample_workbook, tmp_path):
    workbooks = [replace(sample_workbook.metadata, workbook_id=name, reviewer=name) for name in "ABC"]
    with open_review_directory(tmp_path / "review") as directory:
        blank, filled, missing = (Path(sent.path) for sent in directory.send(Export.from_run(run), workbooks))
        blank.rename(directory.cancelled / "renamed.xlsx")
        fill_answers(filled, lambda row: "01.11", directory.cancelled / filled.name)
        missing.unlink()
        assert directory.release_pending_cases(timedelta(days=1)) == []
    with open_review_directory(tmp_path / "review") as directory:
        assert [key for key, sent in directory.ledger.workbooks.items() if sent.pending_case_ids] == ["C"]
        assert [path.name for path in directory.cancelled.iterdir()] == [filled.name]


def test_review_directory_inside_a_scored_run_is_refused(cli, tmp_path):
    scored = shutil.copytree(STORED_DIRECTORY / "scored", tmp_path / "scored")
    directory = scored / "batch=2027-01" / "review"
    result = cli("review", "send", "--scored", scored, "--output", directory)
    assert (result.exit_code, "which is in use" in result.stderr, directory.exists()) == (2, True, False)
