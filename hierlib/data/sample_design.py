"""Record which rows a random sample drew, answered or not, and define how many answers an estimate requires.

A workbook passes the record on to the answers file.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

MIN_ANSWERED_DRAWS = 2  # A variance needs two observations.


def has_enough_answered_draws(answered_count: int, frame_row_count: int) -> bool:
    """Check whether `answered_count` reaches MIN_ANSWERED_DRAWS, or is a census of `frame_row_count` rows."""
    return answered_count >= MIN_ANSWERED_DRAWS or 0 < answered_count == frame_row_count


@dataclass(frozen=True)
class SampleDesign:
    # The indices of the drawn rows in each file that the sample was drawn from. File names are unique across runs.
    rows_by_file: dict[str, list[int]]
    workbook_ids: list[str] = field(default_factory=list)  # The imported workbooks that asked these rows.

    def merge(self, other: Self) -> Self:
        """Combine two exports of one sample. The larger one contains the rows of the smaller."""
        rows_by_file = {
            name: sorted({*self.rows_by_file.get(name, []), *other.rows_by_file.get(name, [])})
            for name in self.rows_by_file | other.rows_by_file
        }
        return type(self)(rows_by_file, sorted({*self.workbook_ids, *other.workbook_ids}))

    def to_dict(self) -> dict[str, Any]:
        """Return the drawn row indices by file and the workbook ids, as an answers file stores them in JSON."""
        return {"rows": self.rows_by_file, "workbooks": self.workbook_ids}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(stored["rows"], stored["workbooks"])


@dataclass(frozen=True)
class SamplingRecord:
    """What an answers file records for `estimate`, besides the answers."""

    designs: dict[str, SampleDesign] = field(default_factory=dict)  # By sample id.
    # The formatted ids of the cases that a workbook of open texts would have had answered, had no sample asked them.
    skipped_cases: frozenset[str] = frozenset()

    def with_design(self, sample_id: str, design: SampleDesign) -> Self:
        """Return a copy in which `design`, the rows drawn for `sample_id`, is merged with its earlier design."""
        merged_design = design.merge(self.designs.get(sample_id, design))
        return replace(self, designs=self.designs | {sample_id: merged_design})

    def to_dict(self) -> dict[str, Any]:
        designs = {sample_id: design.to_dict() for sample_id, design in self.designs.items()}
        return {"samples": designs, "skipped_cases": sorted(self.skipped_cases)}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        designs = {key: SampleDesign.from_dict(design) for key, design in stored.get("samples", {}).items()}
        return cls(designs, frozenset(stored.get("skipped_cases", [])))
