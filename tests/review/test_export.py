import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import load_workbook

import hierlib
from hierlib.review import scored_table
from hierlib.review.workbook import read_metadata
from tests.review.sheets import AUTO_TEXT, fill_answers, read_sheet_rows


def test_each_open_text_is_exported_once_in_descending_order_of_row_count(large_run, export_workbook):
    rows = read_sheet_rows(export_workbook(large_run, "--audit-share", 0))
    counts = [row["count"] for row in rows]
    assert sum(counts) == (pd.read_parquet(large_run)["pred_decision"] == "review").sum()
    assert counts == sorted(counts, reverse=True)
    assert [row["count"] for row in rows if row["text"].lower().strip() in ("zzqx", "ｚｚｑｘ")] == [3]


def test_equal_row_counts_are_sorted_by_ascending_probability(large_run, export_workbook):
    probability_by_text = pd.read_parquet(large_run).groupby("text")["pred_probability"].first()
    rows = read_sheet_rows(export_workbook(large_run, "--audit-share", 0))
    probabilities = [probability_by_text[row["text"]] for row in rows if row["count"] == 1]
    assert len(probabilities) > 20
    assert probabilities == sorted(probabilities)


def test_codes_have_titles_and_the_answer_cell_is_empty_text(large_run, export_workbook, taxonomy):
    path = export_workbook(large_run)
    rows = read_sheet_rows(path)
    assert rows
    for row in rows:
        assert row["answer"] is None
        assert row["title 5"] == taxonomy.titles[taxonomy.node_by_code[row["code 5"]]]
    sheet = load_workbook(path)["Review"]
    assert (sheet["D1"].value, sheet["D2"].number_format) == ("answer", "@")


def test_answer_column_is_frozen_and_validated_against_the_hidden_sheet(large_run, export_workbook):
    workbook = load_workbook(export_workbook(large_run, "--limit", 10))
    sheet = workbook["Review"]
    hidden_sheet = workbook["hierlib"]
    (validation,) = sheet.data_validations.dataValidation
    assert (sheet.freeze_panes, hidden_sheet.sheet_state) == ("E2", "veryHidden")
    assert (validation.sqref, validation.errorStyle) == (f"D2:D{sheet.max_row}", "warning")
    assert validation.formula1 == f"hierlib!$C$1:$C${hidden_sheet.max_row}"


def test_sheet_does_not_depend_on_the_batch_size(large_run, export_workbook, monkeypatch):
    expected_rows = read_sheet_rows(export_workbook(large_run, "--limit", 60))
    monkeypatch.setattr(scored_table, "BATCH_ROW_COUNT", 100)
    assert read_sheet_rows(export_workbook(large_run, "--limit", 60)) == expected_rows
    assert len(expected_rows) == 60


def test_audit_rows_are_indistinguishable_from_open_rows(large_run, export_workbook, taxonomy):
    path = export_workbook(large_run, "--limit", 100, "--audit-share", 0.3, "--seed", 1)
    rows = read_sheet_rows(path)
    audit_ids = {case_id for case_id, _ in read_metadata(path).draws}
    auto_texts = set(pd.read_parquet(large_run).query("pred_decision == 'auto'")["text"])
    assert {row["text"] for row in rows if row["id"] in audit_ids} <= auto_texts
    assert {index // 34 for index, row in enumerate(rows) if row["id"] in audit_ids} == {0, 1, 2}
    assert [row["count"] for row in rows] == sorted((row["count"] for row in rows), reverse=True)
    assert not {row["safe code"] for row in rows} & set(taxonomy.leaves)
    assert not any(isinstance(value, float) for row in rows for value in row.values())


def test_audit_row_from_the_index_has_as_many_suggestions_as_the_others(
    score_rows, export_workbook, demo_directory, tmp_path
):
    index_path = tmp_path / "index.csv"
    index_path.write_text("text,code\nlisted,01.47\n")
    coder = hierlib.train(
        demo_directory / "taxonomy.csv", demo_directory / "train.csv", "listing", epochs=1, index=index_path
    )
    run = score_rows({"text": ["listed", "zzqx"]}, model=coder.name)
    row_by_text = {row["text"]: row for row in read_sheet_rows(export_workbook(run))}
    assert row_by_text["listed"]["code 1"] == "01.47"
    assert row_by_text["listed"]["code 5"]


def test_audit_weights_a_text_by_its_row_count(score_rows, export_workbook, submit_answers):
    rare_texts = [f"{AUTO_TEXT} {'!' * length}" for length in range(1, 101)]
    run = score_rows({"text": [AUTO_TEXT] * 900 + rare_texts + [f"zzqx{'v' * length}" for length in range(400)]})
    path = export_workbook(run, "--audit-share", 0.5)
    assert [row["text"] for row in read_sheet_rows(path)].count(AUTO_TEXT) == 1
    audit = submit_answers(path, dict.fromkeys(rare_texts, "01.13") | {AUTO_TEXT: "01.11"})["audit"]
    assert audit["rows"] == 200
    assert 0.78 < audit["precision"] < 0.98  # 90% of the rows are correct, but only one of the 101 texts.
    assert audit["interval"][0] < audit["precision"] < audit["interval"][1]


def test_formulas_and_control_characters_round_trip_as_text(
    score_rows, export_workbook, import_workbooks, apply_answers, answers_path
):
    formula_texts = ["=zzqx(1)", "+zzqx", "-zzqx", "@zzqx", "#DIV/0!"]
    texts = [*formula_texts, "zz\x00qx\x1b\r\nvv\uffff", "_x000D_", "007", "qv " * 20_000]
    run = score_rows({"text": texts})
    path = export_workbook(run)
    assert [cell.data_type for cell in load_workbook(path)["Review"]["C"][1:]] == ["s"] * len(texts)
    assert {row["text"] for row in read_sheet_rows(path)} >= set(formula_texts)
    assert import_workbooks(fill_answers(path, lambda row: "01.13")).exit_code == 0
    assert sorted(pd.read_parquet(answers_path)["text"]) == sorted(texts)
    assert apply_answers(run).json["counts"]["reviewer"] == len(texts)


def test_batches_are_exported_together_or_separately(score_rows, export_workbook, cli, tmp_path):
    score_rows({"text": ["zzqx", "qqvv"]}, batch="mon")
    scored = score_rows({"text": ["zzqx"]}, batch="tue")

    def export_counts(*arguments):
        return {row["text"]: row["count"] for row in read_sheet_rows(export_workbook(*arguments))}

    assert export_counts(scored) == {"zzqx": 2, "qqvv": 1}
    assert export_counts(scored, "--batch", "tue") == export_counts(scored / "batch=tue") == {"zzqx": 1}
    result = cli("review", "export", "--scored", scored, "--batch", "wed", "--output", tmp_path / "x.xlsx")
    assert result.exit_code == 2
    assert "tue, mon" in result.stderr

    score_rows({"words": ["zzqx"]}, batch="wed", text_column="words")
    result = cli("review", "export", "--scored", scored, "--output", tmp_path / "x.xlsx")
    assert result.exit_code == 2
    assert "--batch" in result.stderr


def test_run_without_open_rows_gives_an_empty_sheet(score_rows, export_workbook, import_workbooks, answers_path):
    run = score_rows({"text": [""]})
    path = export_workbook(run)
    assert read_sheet_rows(path) == []
    assert import_workbooks(path).json["audit"]["precision"] is None
    assert read_sheet_rows(export_workbook(run, "--answers", answers_path)) == []


def test_answers_flag_skips_answered_texts(large_run, export_workbook, submit_answers, answers_path):
    assert submit_answers(export_workbook(large_run), {"qqvv": "01.11"})["new"] == 1
    texts = [row["text"] for row in read_sheet_rows(export_workbook(large_run, "--answers", answers_path))]
    assert "Zzqx" in texts
    assert "qqvv" not in texts


def test_export_replaces_only_a_blank_review_workbook(large_run, export_workbook, cli, tmp_path):
    path = export_workbook(large_run)
    assert cli("review", "export", "--scored", large_run, "--output", path).exit_code == 0
    pd.DataFrame({"a": [1]}).to_excel(tmp_path / "other.xlsx")
    for protected_path in (fill_answers(path, {"qqvv": "not a code"}), tmp_path / "other.xlsx"):
        original_bytes = protected_path.read_bytes()
        assert cli("review", "export", "--scored", large_run, "--output", protected_path).exit_code == 2
        assert protected_path.read_bytes() == original_bytes


@pytest.mark.parametrize("missing_pattern", ["_manifest.json", "*.parquet"])
def test_incomplete_run_is_rejected(large_run, cli, tmp_path, missing_pattern):
    shutil.copytree(large_run, tmp_path / "run", ignore=shutil.ignore_patterns(missing_pattern))
    result = cli("review", "export", "--scored", tmp_path / "run", "--output", tmp_path / "x.xlsx")
    assert result.exit_code == 2
    assert str(tmp_path / "run") in result.stderr


def test_text_with_invalid_utf8_gets_its_answer(
    cli, spark, coder, export_workbook, submit_answers, apply_answers, tmp_path
):
    pq.write_table(pa.table({"text": pa.array([b"zzqx \xe9 vv"]).view(pa.string())}), tmp_path / "in.parquet")
    run = tmp_path / "scored"
    cli("score", "shops/1", "--input", tmp_path / "in.parquet", "--output", run)
    assert submit_answers(export_workbook(run), {"zzqx \ufffd vv": "01.11"})["new"] == 1
    assert apply_answers(run).json["counts"]["reviewer"] == 1
