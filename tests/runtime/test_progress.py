import logging

from rich.console import Console

from hierlib.runtime import progress


def test_logged_remaining_time_excludes_the_setup_before_the_first_step(monkeypatch, caplog):
    clock_readings = iter([600, 605, 630])
    monkeypatch.setattr(progress, "console", Console(force_terminal=False))
    monkeypatch.setattr(progress, "monotonic", lambda: next(clock_readings))
    with caplog.at_level(logging.INFO, progress.logger.name), progress.show_progress("Training") as report_progress:
        for fraction in (0, 0.01, 0.05, 0.25):
            report_progress(fraction)
    assert caplog.messages == ["Training ...", "Training: 25%, about 0:01:34 remaining"]


def test_split_progress_reports_the_mean_of_its_parts():
    reported = []
    report_first, report_second = progress.split_progress(reported.append, 2)
    report_second(1)
    report_first(0.5)
    assert reported == [0.5, 0.75]
