"""Write styled tables to worksheets, storing every string as text and never as a formula."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple, TypeAlias

from hierlib.runtime.errors import MAX_TEXT_CHARACTERS

MAX_SHEET_CELL_CHARACTERS = 30_000  # Excel's limit is 32,767.
_MAX_ROW_HEIGHT = 409  # Excel's limit, in points.
_MULTILINE_STYLES = ("plain", "text", "aside")
_UNPRINTABLE_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\ufffe\uffff]")
_PIXELS_PER_CHARACTER = 7  # Of a column's width, in the default font.
_FORMULA_PREFIXES = ("=", "+", "-", "@")

# These are the properties of XlsxWriter formats. The number format "@" means text.
_NOTE_FONT = {"font_size": 9, "font_color": "#66707C"}
_BASE_STYLE = {
    "num_format": "@",
    "align": "left",
    "valign": "top",
    "indent": 1,
    "text_wrap": True,
    "bottom": 1,
    "bottom_color": "#D9DEE5",
}
_STYLES: dict[str, dict[str, object]] = {
    "header": {"bg_color": "#1F3A5F", "bold": True, "font_color": "#FFFFFF"},
    "id": {"text_wrap": False, "font_color": "#A0A6AE"},
    "count": {"num_format": "#,##0"},
    "plain": {"num_format": "General"},  # Excel may show a long text as ### in the format "@".
    "text": {"num_format": "General", "bold": True},
    "aside": {"num_format": "General", "bg_color": "#F3F5F8"},
    "code": {"bold": True, "font_color": "#1F3A5F"},
    "answer": {"bg_color": "#FFF6D6", "bold": True},
}


class SheetColumn(NamedTuple):
    header: str
    width: int  # In characters.
    style: str  # A key of _STYLES.


@dataclass(frozen=True)
class TitleWithNote:
    """A cell with `note` under `title` in a small grey font, so that the titles remain easy to scan."""

    title: str
    note: str

    def __str__(self) -> str:
        """Return the cell's text, without its fonts."""
        return f"{self.title}\n{self.note}"


CellValue: TypeAlias = str | int | list[str] | TitleWithNote | None  # A list contains the lines of one cell.
_CellContent: TypeAlias = str | int | TitleWithNote | None


class SheetWriter:
    """Add sheets and styled cells to an XlsxWriter `workbook`."""

    def __init__(self, workbook: Any) -> None:
        self.workbook = workbook
        self._note_format = workbook.add_format(_NOTE_FONT)
        self._formats = {
            (name, has_quote_prefix): workbook.add_format(_BASE_STYLE | style | {"quote_prefix": has_quote_prefix})
            for name, style in _STYLES.items()
            for has_quote_prefix in (False, True)
        }

    def add_table_sheet(
        self,
        name: str,
        columns: Sequence[SheetColumn],
        rows: Sequence[Sequence[CellValue]],
        frozen_column_count: int = 0,
    ) -> Any:
        """Add and return the sheet `name`. Its header row and its first `frozen_column_count` columns are frozen."""
        sheet = self.workbook.add_worksheet(name)
        sheet.freeze_panes(1, frozen_column_count)
        sheet.hide_gridlines(2)  # On the screen and in print.
        sheet.autofilter(0, 0, len(rows), len(columns) - 1)
        sheet.repeat_rows(0)
        sheet.set_landscape()
        for column_index, column in enumerate(columns):
            sheet.set_column_pixels(column_index, column_index, column.width * _PIXELS_PER_CHARACTER)
            self.write_cell(sheet, 0, column_index, clean_cell_text(column.header), "header")
        for row_index, row in enumerate(rows, 1):
            values = list(map(_convert_value, row))
            sheet.set_row(row_index, _estimate_row_height(values, columns))
            for column_index, (value, column) in enumerate(zip(values, columns, strict=True)):
                self.write_cell(sheet, row_index, column_index, value, column.style)
        return sheet

    def write_cell(self, sheet: Any, row_index: int, column_index: int, value: _CellContent, style: str) -> None:
        """Write `value` to a cell of `sheet` in the named `style`. A string is always stored as text."""
        # With a quote prefix, a text that resembles a formula remains text after an edit.
        has_quote_prefix = isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES)
        cell_format = self._formats[style, has_quote_prefix]
        if isinstance(value, TitleWithNote):
            fragments = (value.title, self._note_format, "\n" + value.note)
            sheet.write_rich_string(row_index, column_index, *fragments, cell_format)
        elif isinstance(value, int):
            sheet.write_number(row_index, column_index, value, cell_format)
        elif value:
            sheet.write_string(row_index, column_index, value, cell_format)
        else:
            sheet.write_blank(row_index, column_index, None, cell_format)


def format_title_with_note(title: str, note: str) -> str | TitleWithNote:
    """Combine `title` and `note` in one cell, or return the one that is not empty."""
    if not (title and note):
        return title or note
    return TitleWithNote(clean_cell_text(title), clean_cell_text(note))


def _convert_value(value: CellValue) -> _CellContent:
    """Convert `value` to a type that `write_cell` accepts: clean strings, and join a list's lines."""
    if isinstance(value, list):
        return "\n".join(map(clean_cell_text, value))[:MAX_SHEET_CELL_CHARACTERS] or None
    return clean_cell_text(value) if isinstance(value, str) else value


def _estimate_row_height(row: Sequence[_CellContent], columns: Sequence[SheetColumn]) -> int:
    """Estimate the height of `row` in points. LibreOffice does not fit rows to wrapped text when it opens a file."""
    line_counts = (
        sum(ceil(max(len(line), 1) / column.width) for line in str(value).split("\n"))
        for value, column in zip(row, columns, strict=True)
        if column.style in _MULTILINE_STYLES
    )
    return min(5 + 15 * max(line_counts, default=1), _MAX_ROW_HEIGHT)


def clean_cell_text(text: str) -> str:
    """Truncate `text` and replace its control characters with spaces. The workbook's metadata keeps the original."""
    truncated = text[:MAX_TEXT_CHARACTERS] + ("…" if len(text) > MAX_TEXT_CHARACTERS else "")
    return _UNPRINTABLE_PATTERN.sub(" ", truncated)


def truncate_to_line(text: str, max_characters: int) -> str:
    """Collapse the whitespace in `text`, and truncate it with an ellipsis after `max_characters`."""
    line = " ".join(text.split())
    return line if len(line) <= max_characters else line[:max_characters].rstrip() + "…"
