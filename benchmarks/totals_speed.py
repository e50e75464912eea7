"""CPU time and peak memory of `estimate`, `export` and the review commands on copies of a scored run.

The run needs a numeric column for the weights, and a column with few values for the domains.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from openpyxl import load_workbook

from benchmarks.commands import HIERLIB, print_header, print_row, run_command
from hierlib.settings.review import ExportSettings, ImportSettings
from hierlib.storage.manifest import MANIFEST_FILE
from hierlib.workflows.review import export_workbooks, import_answers


def replicate_run(run, copy_count, directory):
    """Write to `directory` a run that has each file of `run` `copy_count` times, and return its row count."""
    manifest = json.loads((run / MANIFEST_FILE).read_text())
    names = [name for name in manifest["files"] if name.endswith(".parquet")]
    sources = {f"{number}-{name}": run / name for number in range(copy_count) for name in names}
    directory.mkdir()
    for name, source in sources.items():
        shutil.copyfile(source, directory / name)
    manifest["files"] = list(sources)
    manifest["counts"]["rows"] *= copy_count
    (directory / MANIFEST_FILE).write_text(json.dumps(manifest))
    return manifest["counts"]["rows"]


def answer_workbook(path, output_path):
    """Copy the workbook at `path` to `output_path`, with the first suggestion as each row's answer."""
    workbook = load_workbook(path)
    header, *rows = workbook["Review"].rows
    names = [cell.value for cell in header]
    code_index = next(index for index, name in enumerate(names) if name.startswith("code "))
    for cells in rows:
        cells[names.index("answer")].value = cells[code_index].value
    workbook.save(output_path)


def answer_sample(scored, answers_path):
    """Draw 1,000 rows of `scored`, and import their answers into `answers_path`."""
    path = answers_path.with_suffix(".xlsx")
    export_workbooks(ExportSettings(scored=str(scored), output=path, sample=1000))
    answer_workbook(path, path)
    import_answers(ImportSettings(workbook=[path], output=answers_path))


def measure_commands(scored, directory, weight_column, domain_column):
    """Yield the name and the measurement of each command on the run `scored`. Outputs go to `directory`."""
    answers = directory / "answers.parquet"
    answer_sample(scored, answers)
    weight_flags = ["--weight-column", weight_column]
    estimate = ["estimate", "--answers", answers, "--output", directory / "totals.csv"]
    report_flags = ["--by", domain_column, "--report", directory / "totals.html"]
    review = directory / "review"
    commands = {
        "estimate": estimate,
        "estimate, with weights, domains and report": [*estimate, *weight_flags, *report_flags],
        "export to Parquet": ["export", "--output", directory / "export.parquet"],
        "review export": ["review", "export", "--output", directory / "by-rows.xlsx"],
        "review export, by weight": ["review", "export", "--output", directory / "by-weight.xlsx", *weight_flags],
        "review send, with a sample": ["review", "send", "--output", review, "--sample", 1000],
    }
    for name, command in commands.items():
        yield name, run_command(*HIERLIB, *command, "--scored", scored)
    for path in (review / "outbox").glob("*.xlsx"):
        answer_workbook(path, review / "inbox" / path.name)
    yield "review collect", run_command(*HIERLIB, "review", "collect", review, "--output", directory / "new.parquet")
    program = "import sys, hierlib; hierlib.estimate(*sys.argv[1:]).to_frame()"
    yield "hierlib.estimate", run_command(sys.executable, "-c", program, scored, answers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 20])
    parser.add_argument("--weight-column", default="weight")
    parser.add_argument("--by", default="region")
    arguments = parser.parse_args()

    print_header("rows", "command", "seconds", "CPU-seconds", "peak MB")
    for copy_count in arguments.copies:
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory)
            row_count = replicate_run(arguments.run, copy_count, directory / "scored")
            for name, result in measure_commands(
                directory / "scored", directory, arguments.weight_column, arguments.by
            ):
                cells = (f"{result.seconds:.1f}", f"{result.cpu_seconds:.1f}", result.peak_mb["driver"])
                print_row(f"{row_count:,}", name, *cells)


if __name__ == "__main__":
    main()
