"""Estimate each code's total from scored runs and the answers for a random sample of their rows."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from hierlib.data.answers import list_uncodable_labels
from hierlib.data.weighted_rows import SampledRows
from hierlib.engine.run_resolution import fetch_local_files, find_scored_runs
from hierlib.engine.source_resolution import expand_local_paths
from hierlib.files.atomic import check_output_paths
from hierlib.inference.coder import Coder
from hierlib.quality.difference_estimator import PopulationSums, Shape, estimate_totals
from hierlib.quality.estimates import Estimates
from hierlib.review.answer_file import AnswerFile
from hierlib.review.runs import load_common_coder
from hierlib.review.scored_table import ScoredTable
from hierlib.review.strata import LocalRun, StrataReader, check_sample_size, list_estimate_columns
from hierlib.runtime.entry_points import name_keyword_arguments
from hierlib.runtime.progress import show_progress
from hierlib.settings.review import EstimateSettings
from hierlib.storage.runs import ScoredRun
from hierlib.taxonomy.categories import Categories
from hierlib.workflows.versions import load


@name_keyword_arguments()
def estimate(scored: str | Path, answers: str | Path, **settings: Any) -> Estimates:
    """Estimate each code's total in the runs `scored`, corrected by the random sample in the file `answers`.

    `settings` are the flags of `hierlib estimate`, such as `level=1` or `weight_column="weight"`.
    """
    return estimate_scored_runs(EstimateSettings.from_values(scored=scored, answers=answers, **settings))


def estimate_scored_runs(settings: EstimateSettings) -> Estimates:
    """Estimate the totals of `settings.scored`, and write --output and --report if they are set."""
    outputs = {"--output": settings.output, "--report": settings.report}
    check_output_paths(outputs, expand_local_paths([settings.answers, settings.scored]))
    with ExitStack() as resources:
        scored_runs = find_scored_runs(settings, resources)
        coder = load_common_coder(scored_runs, load)
        answer_file = AnswerFile.read(settings.answers, coder.columns, coder.taxonomy, coder.predictor.uncodable_codes)
        uncodable_label = list_uncodable_labels(coder.taxonomy, coder.predictor.uncodable_codes)[0]
        categories = Categories.from_taxonomy(coder.taxonomy, settings.level, uncodable_label)
        runs = [_fetch_run(run, coder, settings, resources) for run in scored_runs]
        reader = StrataReader(runs, answer_file, categories, settings)
        domains = reader.domains.values if reader.domains else [None]
        shape = (len(domains), len(categories))
        totals = estimate_totals(_read_strata(reader, shape, sum(run.table.row_count for run in runs)), shape)
    estimates = Estimates(
        totals=totals,
        categories=categories,
        domains=domains,
        domain_column=settings.by,
        weight_column=settings.weight_column,
        scored=settings.scored,
        batch=settings.batch,
        answers_path=settings.answers,
        models=ScoredTable.from_runs(scored_runs, coder.columns).models,
    )
    return estimates.write(settings.output, settings.report)


def _fetch_run(run: ScoredRun, coder: Coder, settings: EstimateSettings, resources: ExitStack) -> LocalRun:
    table = ScoredTable.from_runs([run], coder.columns)
    files = fetch_local_files([run], [*table.required_columns, *list_estimate_columns(table, settings)], resources)
    return LocalRun(str(run.location), replace(table, files=files))


def _read_strata(reader: StrataReader, shape: Shape, row_count: int) -> Iterator[tuple[PopulationSums, SampledRows]]:
    """Yield the sums and the sample of each stratum of `reader`, whose runs have `row_count` rows in all."""
    read_count = 0
    with show_progress("Summing the rows") as report_progress:
        for runs in reader.strata:
            population = PopulationSums(shape)
            sampled_blocks = []
            for rows, sampled_rows in (block for run in runs for block in reader.iter_blocks(run)):
                population.add(rows)
                sampled_blocks.append(sampled_rows)
                read_count += len(rows)
                report_progress(read_count / row_count)
            sample = SampledRows.concatenate(sampled_blocks)
            reader.check_draws(runs)  # Changed rows have no answers, so report them before the sample's size.
            check_sample_size(sample, population.frame_row_count, runs)
            yield population, sample
