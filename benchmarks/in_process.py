"""Rows per second on one core, top 5, without Spark: `Coder.predict`, the pyfunc, and the peers."""

import os

os.environ.update(OMP_NUM_THREADS="1", TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1", RAYON_NUM_THREADS="1")

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pyarrow as pa

import hierlib
from benchmarks import peers
from benchmarks.answers import generate_answers
from benchmarks.commands import ENCODER_PEER, print_header, print_row, run_command
from hierlib.registry.store import Store

SMALL_ROW_COUNT = 100
SVM_ROW_COUNT = 20_000
ROW_COUNT_BY_COST = {"low": 200_000, "medium": 500_000, "high": 4_000}


def measure_rate(predict, rows):
    predict(rows[-500:])
    start_time = time.process_time()
    predict(rows)
    return len(rows) / (time.process_time() - start_time)


def predict_in_small_batches(predict, rows):
    for start in range(0, len(rows), SMALL_ROW_COUNT):
        predict(rows[start : start + SMALL_ROW_COUNT])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_set", type=Path)
    parser.add_argument("models", nargs="+", help="registered models, trained on that data set")
    parser.add_argument("--rows", type=int, help="default: fewer for a costlier model")
    parser.add_argument("--fasttext", action="store_true", help="also train and time fasttext-pieces")
    parser.add_argument("--svm", action="store_true", help="also train and time the linear SVM")
    parser.add_argument("--peer-encoder", help="also time a classifier on this encoder, in PyTorch and ONNX Runtime")
    arguments = parser.parse_args()

    def build_frame(row_count, repeat_share=0.0):
        return pa.concat_tables(
            generate_answers(arguments.data_set, arguments.rows or row_count, repeat_share)
        ).to_pandas()

    print_header("model", "Coder.predict", "pyfunc", "Coder.predict, 80% repeats", f"{SMALL_ROW_COUNT} rows at a time")
    for name in arguments.models:
        coder = hierlib.load(name)
        pyfunc = mlflow.pyfunc.load_model(Store.open().client.get_model_version_download_uri(*coder.name.split("/")))
        distinct, repeated = (
            build_frame(ROW_COUNT_BY_COST[coder.model.cost], repeat_share) for repeat_share in (0, 0.8)
        )
        rates = (
            measure_rate(coder.predict, distinct),
            measure_rate(pyfunc.predict, distinct),
            measure_rate(coder.predict, repeated),
        )
        small_batch_rate = measure_rate(
            partial(predict_in_small_batches, coder.predict), distinct[: len(distinct) // 10]
        )
        print_row(f"{name} ({coder.model.model_type})", *(f"{value:,.0f}" for value in (*rates, small_batch_rate)))
    if arguments.fasttext:
        model = peers.train_fasttext("fasttext-pieces", *peers.read_training_set(arguments.data_set)[:2])
        speed = measure_rate(
            partial(model.predict, k=peers.TOP_K),
            peers.normalise_for_fasttext(build_frame(ROW_COUNT_BY_COST["low"])["text"]),
        )
        print_row("fasttext-pieces", f"{speed:,.0f}", "-", "-", "-")
    if arguments.svm:
        compute_scores = peers.train_linear_peer("svm", *peers.read_training_set(arguments.data_set)[:2])
        speed = measure_rate(
            lambda texts: np.argpartition(-compute_scores(texts), peers.TOP_K, axis=1),
            build_frame(SVM_ROW_COUNT)["text"].tolist(),
        )
        print_row("svm", f"{speed:,.0f}", "-", "-", "-")
    if arguments.peer_encoder:
        with tempfile.NamedTemporaryFile(suffix=".csv") as texts:
            build_frame(ROW_COUNT_BY_COST["high"]).to_csv(texts.name)
            timed = run_command(*ENCODER_PEER, "time", arguments.peer_encoder, texts.name, len(coder.taxonomy.leaves))
        for runtime, speed in timed.json.items():
            print_row(runtime, f"{speed:,.0f}", "-", "-", "-")


if __name__ == "__main__":
    main()
