"""Define the result of `estimate`: a table of totals and its HTML page, which contains no row's text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from hierlib.files.blocks import TableStream
from hierlib.files.writers.table import write_table
from hierlib.quality.difference_estimator import Totals
from hierlib.quality.pages import embed_page, render_page, write_page
from hierlib.runtime.errors import format_count
from hierlib.taxonomy.categories import Categories

if TYPE_CHECKING:
    import pandas as pd

_MAX_PRINTED_ROWS = 100
_MAX_TITLE_LENGTH = 60
_MAX_PAGE_ROWS = 3000
_MAX_PAGE_DOMAINS = 100


@dataclass(frozen=True, repr=False)
class Estimates:
    """Each code's estimated total, with a 95% interval for coding error. A notebook shows it as its report."""

    totals: Totals
    categories: Categories
    domains: Sequence[str | None]  # The values of `domain_column`, with None for a missing one. Else just [None].
    domain_column: str | None
    weight_column: str | None
    scored: str
    batch: str | None
    answers_path: Path
    models: list[str]
    output_path: Path | None = None
    report_path: Path | None = None

    @cached_property
    def is_listed(self) -> np.ndarray:
        """Mark the categories [categories] to list: every code of the level, and the others only if they occur."""
        return self.categories.is_terminal | (self.totals.total + self.totals.machine_total).any(axis=0)

    @cached_property
    def table(self) -> pa.Table:
        """Build one row for each domain and listed category."""
        totals = self.totals
        mask = np.broadcast_to(self.is_listed, totals.total.shape)
        domain_indices, category_indices = np.nonzero(mask)
        columns = {"domain": pa.array(self.domains, pa.string()).take(domain_indices)} if self.domain_column else {}
        columns |= {
            "code": pa.array(self.categories.codes).take(category_indices),
            "title": pa.array(self.categories.titles).take(category_indices),
            "total": totals.total[mask],
            "low": totals.low[mask],
            "high": totals.high[mask],
            "machine_total": totals.machine_total[mask],
            "standard_error": totals.standard_error[mask],
            "unanswered_low": totals.unanswered_low[mask],
            "unanswered_high": totals.unanswered_high[mask],
        }
        return pa.table(columns)

    @property
    def can_narrow(self) -> bool:
        """Return whether any confidence interval has a positive width, which a larger sample could reduce."""
        return bool((self.totals.high > self.totals.low).any())

    @property
    def draws_for_half_width(self) -> int:
        """Return the number of answered sample rows that would halve every standard error."""
        return self.totals.compute_required_draws(0.5)

    @property
    def max_unanswered_change(self) -> float:
        """Return the most by which answering the remaining draws could change any one total."""
        totals = self.totals
        return float(np.maximum(totals.unanswered_high - totals.total, totals.total - totals.unanswered_low).max())

    def format_total(self, value: float) -> str:
        """Format a total without decimals, unless the weights are so small that it needs them."""
        magnitude = int(np.floor(np.log10(self._max_total or 1)))
        return f"{value:,.{max(2 - magnitude, 0) if self.weight_column else 0}f}"

    @cached_property
    def _max_total(self) -> float:
        """Return the largest upper confidence bound of any total."""
        return float(self.totals.high.max())

    def format_largest_totals(self) -> tuple[list[str], list[list[str]]]:
        """Format the header and rows of the _MAX_PRINTED_ROWS largest totals, in the table's order."""
        indices = np.sort(np.argsort(-self.table["total"].to_numpy(), kind="stable")[:_MAX_PRINTED_ROWS])
        header = [*filter(None, [self.domain_column]), "code", "title", "machine's count", "total", "95% CI"]
        rows = []
        for row in self.table.take(indices).to_pylist():
            domain = [row["domain"] or "(missing)"] if self.domain_column else []
            counts = [self.format_total(row[key]) for key in ("machine_total", "total")]
            interval = f"{self.format_total(row['low'])} to {self.format_total(row['high'])}"
            rows.append(
                [*domain, row["code"], shorten(row["title"], _MAX_TITLE_LENGTH, placeholder="…"), *counts, interval]
            )
        return header, rows

    def format_summary(self) -> str:
        """Format the lines to print under the largest totals."""
        lines = self.list_notes()
        if len(self.table) > _MAX_PRINTED_ROWS:
            lines.insert(0, f"These are the largest {_MAX_PRINTED_ROWS} of {len(self.table):,} totals.")
        return "\n".join(lines)

    def list_notes(self) -> list[str]:
        """List, as sentences, the basis of the totals and what would make them more precise."""
        totals = self.totals
        draws = format_count(totals.answered_draw_count, "answered draw")
        notes = [f"Corrected by {draws} from {format_count(totals.frame_row_count, 'row')} with text."]
        if totals.answered_row_count:
            notes.append(f"Answers from other workbooks apply to {format_count(totals.answered_row_count, 'row')}.")
        if totals.row_count > totals.frame_row_count:
            blank_rows = format_count(totals.row_count - totals.frame_row_count, "row")
            notes.append(f"Not sampled, and counted only where an old code gave a code: {blank_rows} without text.")
        if totals.unanswered_draw_count:
            notes.append(
                f"Unanswered: {totals.unanswered_draw_count:,} of {format_count(totals.draw_count, 'draw')}. The "
                "intervals assume that they resemble the answered ones. Their answers could change a total by up to "
                f"{self.format_total(self.max_unanswered_change)}."
            )
        if self.can_narrow:
            notes.append(f"Intervals half as wide need a sample of about {self.draws_for_half_width:,} rows.")
        return notes

    def write(self, output_path: Path | None, report_path: Path | None) -> Self:
        """Write the table to `output_path` and the HTML page to `report_path`, where set, and record both paths."""
        if output_path:
            table = self.table
            write_table(output_path, TableStream("The estimates", table.schema, len(table), lambda: iter([table])))
        if report_path:
            write_page(report_path, self.to_html())
        return replace(self, output_path=output_path, report_path=report_path)

    def to_frame(self) -> "pd.DataFrame":
        """Return the table of totals, as `--output` writes it."""
        return self.table.to_pandas()

    def to_html(self) -> str:
        """Render the page that `--report` writes."""
        return _render_report(self)

    def _repr_html_(self) -> str:
        """Return the HTML report, embedded for display in a notebook."""
        return embed_page(self.to_html())

    def __repr__(self) -> str:
        """Format the largest estimated totals as a text table, followed by the summary."""
        import pandas as pd

        header, rows = self.format_largest_totals()
        return f"{pd.DataFrame(rows, columns=header).to_string(index=False)}\n{self.format_summary()}"

    def __getitem__(self, key: str) -> Any:
        """Return the value of a key of `--json`."""
        return self.to_dict()[key]

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return {
            "scored": self.scored,
            "batch": self.batch,
            "answers": str(self.answers_path),
            "models": self.models,
            "level": self.categories.level,
            "weight_column": self.weight_column,
            "by": self.domain_column,
            "rows": self.totals.row_count,
            "rows_with_text": self.totals.frame_row_count,
            "answered_rows": self.totals.answered_row_count,
            "draws": self.totals.draw_count,
            "unanswered_draws": self.totals.unanswered_draw_count,
            "draws_for_half_width": self.draws_for_half_width,
            "estimates": self.table.to_pylist(),
            "output": self.output_path and str(self.output_path),
            "report": self.report_path and str(self.report_path),
        }


@dataclass(frozen=True)
class _TotalRow:
    code: str
    title: str
    total: float
    low: float
    high: float
    machine_total: float

    @property
    def is_miscounted(self) -> bool:
        """Return whether the total of the predicted codes is outside the estimate's confidence interval."""
        return not self.low * (1 - 1e-9) <= self.machine_total <= self.high * (1 + 1e-9)

    @property
    def is_imprecise(self) -> bool:
        """Return whether the confidence interval is wider than the total."""
        return self.high - self.low > self.total


@dataclass(frozen=True)
class _DomainSection:
    value: str | None
    rows: list[_TotalRow]  # The largest total comes first.
    omitted_count: int

    @property
    def scale(self) -> float:
        """Return the value at the right end of the bars."""
        return max((max(row.high, row.machine_total) for row in self.rows), default=0) or 1


def _render_report(estimates: Estimates) -> str:
    """Render the largest totals of the largest domains, so that the page's size is bounded."""
    totals = estimates.totals
    domain_indices = np.sort(np.argsort(-totals.total.sum(axis=1), kind="stable")[:_MAX_PAGE_DOMAINS])
    sections = [_build_section(estimates, index, _MAX_PAGE_ROWS // len(domain_indices)) for index in domain_indices]
    sections.sort(key=_get_natural_sort_key)
    rows = [row for section in sections for row in section.rows]
    return render_page(
        "estimates.html",
        estimates=estimates,
        totals=totals,
        sections=sections,
        omitted_domain_count=len(estimates.domains) - len(sections),
        row_count=len(rows),
        miscounted_rows=[row for row in rows if row.is_miscounted],
        imprecise_count=sum(row.is_imprecise for row in rows),
    )


def _get_natural_sort_key(section: _DomainSection) -> tuple[bool, list[str | tuple[int, str]]]:
    """Return a key that sorts the domain "Region 2" before "Region 10", and a missing value last."""
    parts = re.split(r"([0-9]+)", (section.value or "").casefold())
    return section.value is None, [(len(part), part) if index % 2 else part for index, part in enumerate(parts)]


def _build_section(estimates: Estimates, domain: int, max_row_count: int) -> _DomainSection:
    """Build the report's table of the `max_row_count` largest totals in the subpopulation with index `domain`."""
    totals = estimates.totals
    categories = estimates.categories
    values = np.stack([totals.total[domain], totals.low[domain], totals.high[domain], totals.machine_total[domain]])
    indices = np.flatnonzero(estimates.is_listed)
    indices = indices[np.argsort(-values[0, indices], kind="stable")]
    rows = [
        _TotalRow(categories.codes[index], categories.titles[index], *values[:, index].tolist())
        for index in indices[:max_row_count]
    ]
    return _DomainSection(estimates.domains[domain], rows, len(indices) - len(rows))
