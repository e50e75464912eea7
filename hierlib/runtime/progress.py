"""Progress reporting: a bar on a terminal, and log records elsewhere. Neither ever contains a user's text."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

logger = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 20

ProgressCallback = Callable[[float], None]  # A job calls this with the completed fraction of its work, from 0 to 1.

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def show_progress(label: str) -> Iterator[ProgressCallback]:
    """Yield a callback that shows the progress of the job named `label`.

    It draws a bar if standard error is a terminal, and otherwise logs at most once per LOG_INTERVAL_SECONDS.
    """
    if not console.is_terminal:
        yield _start_progress_log(label)
        return
    columns = TextColumn(label, markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=1)
        yield lambda fraction: bar.update(task, completed=fraction)


def _start_progress_log(label: str) -> ProgressCallback:
    """Log the start of the job named `label`, and return a callback that logs its progress and remaining time."""
    logger.info("%s ...", label)
    first_report: tuple[float, float] | None = None  # Its time and its completed fraction.
    last_log_time = 0.0

    def log_progress(fraction: float) -> None:
        """Log the completed `fraction` and the estimated remaining time, at most once per log interval.

        The rate is measured from the first completed step, because the setup before it can take minutes.
        """
        nonlocal first_report, last_log_time
        if not 0 < fraction < 1:
            return
        now = monotonic()
        if first_report is None:
            first_report = now, fraction
            last_log_time = now
        first_time, first_fraction = first_report
        if now - last_log_time >= LOG_INTERVAL_SECONDS and fraction > first_fraction:
            last_log_time = now
            remaining = timedelta(seconds=round((now - first_time) * (1 - fraction) / (fraction - first_fraction)))
            logger.info("%s: %.0f%%, about %s remaining", label, 100 * fraction, remaining)

    return log_progress


def split_progress(callback: ProgressCallback, part_count: int) -> list[ProgressCallback]:
    """Return one callback for each of `part_count` equal, possibly concurrent parts. `callback` gets their mean."""
    fractions = [0.0] * part_count

    def update_part(part_index: int, fraction: float) -> None:
        """Record the completed `fraction` of one part, and pass the mean of all parts to `callback`."""
        fractions[part_index] = fraction
        callback(sum(fractions) / part_count)

    return [partial(update_part, part_index) for part_index in range(part_count)]
