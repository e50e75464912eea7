"""Run the `distilled` model: an n-gram student, optionally mixed with a transformer student."""

from dataclasses import dataclass

from hierlib.models.accurate.model import AccurateModel


@dataclass(frozen=True)
class DistilledModel(AccurateModel):
    """An ensemble whose `fast` member is the n-gram student. With `--student-layers 0` that is its only member."""

    model_type = "distilled"
    has_neighbours = False  # They add no accuracy to the two students, and would take a quarter of the time.
