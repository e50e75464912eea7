"""Write the review workbook, with the sheets Review, Codes and Help, and read the metadata on its hidden sheet."""

import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import BinaryIO
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from openpyxl import load_workbook
from xlsxwriter import Workbook

from hierlib.data.cases import Case
from hierlib.review.metadata import FORMAT, WorkbookMetadata
from hierlib.review.questions import Question
from hierlib.review.sheets import (
    MAX_SHEET_CELL_CHARACTERS,
    CellValue,
    SheetColumn,
    SheetWriter,
    clean_cell_text,
    format_title_with_note,
    truncate_to_line,
)
from hierlib.runtime.errors import InputError, check_format_version, format_list

ID_HEADER = "id"
TEXT_HEADER = "text"
ANSWER_HEADER = "answer"
_HIDDEN_SHEET = "hierlib"
_MAX_NOTE_CHARACTERS = 120  # For the notes under a suggestion's title. The sheet Codes has them in full.

_QuestionColumn = tuple[SheetColumn, Callable[[Question], CellValue]]  # A column, and the getter of its cells.


def format_case_text(case: Case) -> str:
    """Format the texts of `case` as its cell in the column `text`."""
    return clean_cell_text(" | ".join(filter(None, case.texts)))


def format_suggestion_header(shortcut_key: str) -> str:
    """Format the header of the column with the suggested code that typing `shortcut_key` selects."""
    return f"code {shortcut_key}"


def write_workbook(file: BinaryIO, metadata: WorkbookMetadata) -> None:
    """Write the workbook that `metadata` describes to `file`, as .xlsx."""
    title_by_code = dict.fromkeys(metadata.uncodable_labels, "No code fits the text") | metadata.taxonomy.title_by_code
    valid_answers = [*metadata.shortcut_keys, *title_by_code]
    help_columns = [SheetColumn("to", 34, "text"), SheetColumn("do this", 100, "plain")]
    # In memory, XlsxWriter stores each distinct title and note once, which is several times faster to read. It also
    # creates no temporary files with respondents' texts, and leaves no open archive if writing to `file` fails.
    buffer = BytesIO()
    with Workbook(buffer, {"in_memory": True}) as workbook:
        writer = SheetWriter(workbook)
        _add_review_sheet(writer, metadata, title_by_code, len(valid_answers))
        _add_codes_sheet(writer, metadata, title_by_code)
        writer.add_table_sheet("Help", help_columns, list(_iter_instructions(metadata)))
        _add_hidden_sheet(writer, metadata, valid_answers)
    file.write(buffer.getvalue())


def read_metadata(path: Path) -> WorkbookMetadata:
    """Read the hidden sheet of the workbook at `path`. Raise InputError if it is missing, damaged or too new."""
    try:
        with warnings.catch_warnings(action="ignore"), closing(load_workbook(path, read_only=True)) as workbook:
            sheet = workbook[_HIDDEN_SHEET]
            sheet.reset_dimensions()  # Some spreadsheet programs store incorrect dimensions.
            version, *chunks = (row[1] for row in sheet.iter_rows(max_col=2, values_only=True) if row[1])
        check_format_version(path, int(version), FORMAT)
        return WorkbookMetadata.deserialize("".join(chunk.removeprefix("#") for chunk in chunks))
    except InputError:
        raise
    except OSError as error:
        problem = f"cannot be read: {error.strerror or error}" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Pass a workbook from `hierlib review export`.") from None
    except (BadZipFile, ParseError, zlib.error, KeyError, ValueError, TypeError, AttributeError):
        raise InputError(
            f"{path} is not a workbook from `hierlib review export`, or its hidden sheet was deleted. "
            "Paste its rows, with their ids, into a workbook exported from the same run."
        ) from None


def _add_review_sheet(
    writer: SheetWriter, metadata: WorkbookMetadata, title_by_code: Mapping[str, str], valid_answer_count: int
) -> None:
    """Add the sheet with one row for each question. The columns up to and including the answer are frozen."""
    case_columns = list(_iter_case_columns(metadata))
    answer_column: _QuestionColumn = (SheetColumn(ANSWER_HEADER, 13, "answer"), lambda _: None)
    columns = [*case_columns, answer_column, *_iter_suggestion_columns(metadata, title_by_code)]
    rows = [[get_cell(question) for _, get_cell in columns] for question in metadata.questions.values()]
    answer_index = len(case_columns)
    sheet = writer.add_table_sheet("Review", [column for column, _ in columns], rows, answer_index + 1)
    validation = {
        "validate": "list",
        "source": f"={_HIDDEN_SHEET}!$C$1:$C${valid_answer_count}",
        "error_type": "warning",  # Not an error, because import also accepts other formats of a code.
        "error_message": "This value is neither the key of a suggestion nor a code on the sheet Codes.",
    }
    sheet.data_validation(1, answer_index, max(len(rows), 1), answer_index, validation)


def _iter_case_columns(metadata: WorkbookMetadata) -> Iterator[_QuestionColumn]:
    """Yield the columns to the left of the answer, which describe the case."""
    questions = metadata.questions.values()

    def get_side_value(index: int, question: Question) -> str | None:
        """Return the question's value in the side column (an additional model input) at `index`."""
        return question.case.side_values[index]

    def format_successors(question: Question) -> str:
        """List the new codes to which the question's old code corresponds, or "any" if there is no entry."""
        return format_list(metadata.successors.get(question.case.old_code or "", ["any"]))

    def get_context_value(name: str, question: Question) -> str | None:
        """Return the question's value for the --show column `name`, or None if it is empty."""
        return question.context.get(name) or None

    yield SheetColumn(ID_HEADER, 6, "id"), lambda question: question.case_id
    if metadata.sample_id is None:
        yield SheetColumn("count", 10, "count"), lambda question: question.row_count
    yield SheetColumn(TEXT_HEADER, 38, "text"), lambda question: format_case_text(question.case)
    for index, name in enumerate(metadata.side_column_names or metadata.columns.side):
        yield SheetColumn(f"given: {name}", 20, "plain"), partial(get_side_value, index)
    if any(question.case.old_code for question in questions):
        yield SheetColumn("old code", 12, "plain"), lambda question: question.case.old_code
        yield SheetColumn("possible codes", 18, "plain"), format_successors
    for name in dict.fromkeys(name for question in questions for name in question.context):
        yield SheetColumn(f"context: {name}", 22, "plain"), partial(get_context_value, name)


def _iter_suggestion_columns(metadata: WorkbookMetadata, title_by_code: Mapping[str, str]) -> Iterator[_QuestionColumn]:
    """Yield the columns to the right of the answer: previous answers, examples, suggestions and the safe code."""
    questions = metadata.questions.values()
    note_by_code = {
        code: truncate_to_line(note, _MAX_NOTE_CHARACTERS)
        for code, note in zip(metadata.taxonomy.codes, metadata.taxonomy.notes, strict=True)
    }

    def get_suggested_code(rank: int, question: Question) -> str | None:
        """Return the suggested code at the zero-based `rank`, or None if there are fewer suggestions."""
        return question.suggested_codes[rank] if rank < len(question.suggested_codes) else None

    def format_suggested_title(rank: int, question: Question) -> CellValue:
        """Format the title and note of the suggested code at `rank`, or return None if it has neither."""
        code = get_suggested_code(rank, question) or ""
        return format_title_with_note(title_by_code.get(code, ""), note_by_code.get(code, "")) or None

    if metadata.is_senior:
        yield SheetColumn("answers so far", 28, "aside"), lambda question: _format_lines(question.previous_answers)
    if any(question.examples for question in questions):
        yield SheetColumn("similar coded texts", 44, "aside"), lambda question: _format_lines(question.examples)
    code_width = max(11, min(max(map(len, title_by_code)) + 3, 30))
    title_width = 40 if any(note_by_code.values()) else 28
    suggestion_count = max((len(question.suggested_codes) for question in questions), default=0)
    for rank, key in enumerate(metadata.shortcut_keys[:suggestion_count]):
        yield SheetColumn(format_suggestion_header(key), code_width, "code"), partial(get_suggested_code, rank)
        yield SheetColumn(f"title {key}", title_width, "plain"), partial(format_suggested_title, rank)
    if metadata.sample_id is None:  # In a sample, the safe code would reveal the model's confidence.
        yield SheetColumn("safe code", code_width + 2, "code"), lambda question: question.safe_code
        yield SheetColumn("safe title", 28, "plain"), lambda question: title_by_code.get(question.safe_code or "")


def _format_lines(code_text_pairs: Sequence[tuple[str, str]]) -> list[str]:
    return [f"{code}  {text}" for code, text in code_text_pairs]


def _add_codes_sheet(writer: SheetWriter, metadata: WorkbookMetadata, title_by_code: Mapping[str, str]) -> None:
    """Add the sheet that lists every code and uncodable label, with a column of notes if the taxonomy has any."""
    taxonomy = metadata.taxonomy
    columns = [SheetColumn("code", 14, "code"), SheetColumn("kind", 12, "plain"), SheetColumn("title", 60, "plain")]
    if any(taxonomy.notes):
        columns.append(SheetColumn("notes", 120, "plain"))
    rows: list[list[CellValue]] = [
        [code, "full" if is_leaf else "inner", title, list(filter(str.strip, notes.splitlines()))]
        for code, is_leaf, title, notes in zip(
            taxonomy.codes, taxonomy.is_leaf, taxonomy.titles, taxonomy.notes, strict=True
        )
    ]
    rows += [[label, "uncodable", title_by_code[label], None] for label in metadata.uncodable_labels]
    writer.add_table_sheet("Codes", columns, [row[: len(columns)] for row in rows])


def _iter_instructions(metadata: WorkbookMetadata) -> Iterator[tuple[str, str]]:
    """Yield the rows of the sheet Help: a reviewer's task, and how to do it."""
    if metadata.is_senior:
        yield (
            "Settle a disagreement",
            "Answer it as below. Your answer is final. The first suggestions are the answers so far.",
        )
    if metadata.shortcut_keys:
        key = metadata.shortcut_keys[0]
        yield (
            "Take a suggestion",
            f"Type its key in the yellow column: {key} takes “{format_suggestion_header(key)}”, and so on.",
        )
    yield (
        "Give another code",
        "Type it with its leading zeros. The sheet Codes has every code, with its title and any notes.",
    )
    yield "Give part of a code", "If the text is too vague for a full code, type the inner code that it does support."
    if metadata.uncodable_labels:
        yield "Say that no code fits", "Type " + " or ".join(f"“{label}”" for label in metadata.uncodable_labels) + "."
    yield "Leave a text to someone else", "Leave the cell empty."
    if metadata.sample_id and not metadata.is_senior:
        yield "Answer a repeated text", "Each row is another record. Code it by itself, even if its text recurs."
    elif any(question.context for question in metadata.questions.values()):
        yield (
            "Read the context",
            "One answer codes all rows with that text. Their most frequent values are separated by |.",
        )
    yield (
        "Keep just what you typed",
        "If your spreadsheet completes it to an earlier answer, press Delete before Enter.",
    )
    yield "Hand the work back", "Save as .xlsx. You may sort, filter and delete whole rows, and add columns."


def _add_hidden_sheet(writer: SheetWriter, metadata: WorkbookMetadata, valid_answers: Sequence[str]) -> None:
    """Add the hidden sheet. Columns A and B have the format version and `metadata`, and C the drop-down list."""
    sheet = writer.workbook.add_worksheet(_HIDDEN_SHEET)
    sheet.very_hidden()
    sheet.write_row(0, 0, ["format", FORMAT])
    encoded = metadata.serialize()
    for row_index, start in enumerate(range(0, len(encoded), MAX_SHEET_CELL_CHARACTERS), 1):
        chunk = encoded[start : start + MAX_SHEET_CELL_CHARACTERS]
        sheet.write_row(row_index, 0, ["metadata", "#" + chunk])  # `#` forces the type text.
    for row_index, answer in enumerate(valid_answers):
        writer.write_cell(sheet, row_index, 2, clean_cell_text(answer), "code")
