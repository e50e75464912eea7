"""The `train` command."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hierlib.cli.command import app, register_command
from hierlib.cli.printing import format_percent, print_row_type_table
from hierlib.runtime.errors import format_count, format_list
from hierlib.settings.training import TrainSettings

if TYPE_CHECKING:
    from hierlib.workflows.versions import RegisteredVersion

_COMMON_FLAGS = (
    "taxonomy",
    "data",
    "text_column",
    "code_column",
    "side_column",
    "model",
    "precision",
    "holdout",
    "index",
)

_MAX_AUTO_SHARE_FOR_HINT = 0.8

# The label and the unit of each count in the training record.
_COUNT_LABELS = {
    "rows_with_inner_codes": ("Labelled with an inner node, and training the leaves under it", "row"),
    "rows_from_reviewers": ("From reviewers", "answer"),
    "rows_in_old_codes": ("With only an old code, which trains but cannot show a precision", "row"),
    "rows_with_unknown_codes": ("Excluded for an unknown code", "row"),
    "rows_repeated_by_a_unit": ("Excluded as a repeated text of one --id-column unit", "row"),
    "rows_uncodable": ("Labelled as uncodable", "row"),
    "rows_without_text": ("Excluded for having no text", "row"),
    "rows_held_out": ("Held out for `promote`", "row"),
    "rows_kept_for_testing": ("Excluded for also being in --calibration-data", "row"),
    "texts_unlabelled": ("Read for distillation", "unlabelled text"),
    "sentences_from_notes": ("Added from the taxonomy's notes", "sentence"),
    "codes_without_examples": ("Without an example, and learned from the taxonomy alone", "code"),
    "index_texts": ("In the index", "text"),
    "index_conflicts": ("Listed under two codes, and left to the model", "index text"),
    "answer_conflicts": ("In conflict, so that the text stays `review`", "answer"),
    "answers_inconclusive": ("Not used, since earlier labels of the text disagree", "answer"),
}


def print_training_result(version: RegisteredVersion) -> None:
    counts = version["counts"]
    print(f"Registered {version['model']} ({version['kind']}) as {' and '.join(version['aliases'])}.")
    row_count = counts["rows_trained"] + counts["rows_in_old_codes"]
    training_rows = format_count(row_count, "row") if row_count else "no coded rows"
    print(f"Trained on {training_rows} in {version['seconds']:.0f} s.")
    for key, (label, unit) in _COUNT_LABELS.items():
        # Rows with only an old code are examples too, but `codes_without_examples` ignores them.
        if counts[key] and not (key == "codes_without_examples" and counts["rows_in_old_codes"]):
            print(f"  {label}: {format_count(counts[key], unit)}.")
    if "suspects" in counts:
        print(f"  Listed in the --suspects file: {format_count(counts['suspects'], 'label')}.")
    if version["details"].get("encoder_weight") == 0:
        print("  The encoder did not improve accuracy on these texts, so the model omits it.")
    if version["details"].get("student_encoder_weight") == 0:
        print("  The transformer student did not improve accuracy on these texts, so the model has n-grams alone.")
    print_expected_metrics(version)
    if _should_suggest_distillation(version):
        print("To automate more at nearly this scoring speed, train with --model distilled. It downloads an encoder.")


def _should_suggest_distillation(version: RegisteredVersion) -> bool:
    """Return whether `version` is a `fast` model without a teacher that leaves many of its coded rows to review."""
    expected = version["expected"]
    has_no_teacher = version["kind"] == "fast" and "encoder" not in version["details"]
    return has_no_teacher and bool(expected["rows"]) and (expected["auto_share"] or 0) < _MAX_AUTO_SHARE_FOR_HINT


def print_expected_metrics(version: RegisteredVersion) -> None:
    """Print the metrics that calibration predicts for `version` in production."""
    expected = version["expected"]
    if not expected["rows"]:
        print("No coded rows could measure this model, so it suggests codes, but none of its predictions is `auto`.")
        print("To automate, score real texts, label `hierlib review export --sample N`, and run `hierlib calibrate`.")
        return
    accuracies = f"top-1 {format_percent(expected['top1'])}, top-5 {format_percent(expected['top5'])}"
    print(f"On {version['precision_rests_on']}: {accuracies}.")
    print_row_type_table(expected, expected["precisions"])
    if expected["auto_share"]:
        print("These are weighted estimates, so a precision's row count is an effective sample size.")
    if version["review_codes"]:
        print(f"Never `auto`, by --review-code: {format_list(version['review_codes'])}.")
    if unreliable_codes := expected.get("unreliable_codes"):
        print(f"Sent to `review`, since their `auto` rows were too often wrong: {format_list(unreliable_codes)}.")
    _print_expected_automation(version)


def _print_expected_automation(version: RegisteredVersion) -> None:
    """Print the share of rows that will be `auto`, with the remedy if the thresholds cannot reach the target."""
    expected = version["expected"]
    target = format_percent(version["precision"])
    auto_share = format_percent(expected["auto_share"])
    if version["threshold"] is not None or version["known_threshold"] is not None:
        print(f"Expect {auto_share} `auto` at a precision of {target} or more.")
        if version["threshold"] is None:
            print("No new text will be `auto`: no threshold demonstrates the target precision on new texts.")
        if not version["calibrated_on"]:
            print("That holds for rows like the training rows. If production texts differ, run `hierlib calibrate`.")
    elif expected["auto_share"]:
        print(f"Expect {auto_share} `auto`, all from the index, answers and rules.")
        if (expected["auto_precision"] or 0) < version["precision"]:
            print(f"Their precision misses the target of {target}. Correct them, or the labels that they contradict.")
    else:
        print(f"Nothing will be `auto`: these rows cannot demonstrate {target} precision at any threshold.")
        print("Add labelled rows, or lower --precision.")


@register_command(app, "train", TrainSettings, print_training_result, arguments=("name",), common_flags=_COMMON_FLAGS)
def run_train(settings: TrainSettings) -> RegisteredVersion:
    """Train a model, calibrate it, and register it as NAME's challenger."""
    from hierlib.workflows.train import train_and_describe

    return train_and_describe(settings)
