"""Score on a standalone cluster, whose executors run in the archive that `make executor` builds."""

import subprocess
import sys
import tarfile
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest

import hierlib
from hierlib import sample
from tests.checks import assert_same_results
from tests.models.conftest import shorten_training, tiny_encoder  # noqa: F401
from tests.operations.outputs import list_names, read_complete_run
from tests.operations.processes import (
    BIN,
    ROOT,
    SPARK_VARIABLES,
    build_spark_submit_command,
    find_free_port,
    is_listening,
    start_mlflow_server,
    start_process,
)

pytestmark = pytest.mark.slow

ARCHIVE_VARIABLES = SPARK_VARIABLES | {
    "PYSPARK_DRIVER_PYTHON": sys.executable,
    "PYSPARK_PYTHON": "environment/bin/python",
}
TRAIN_AND_PREDICT_SCRIPT = """
import sys
import hierlib, pandas

demo_directory, input_directory, output_path = sys.argv[1:]
coder = hierlib.train(f"{demo_directory}/taxonomy.csv", f"{demo_directory}/train.csv", "remote", epochs=2)
rows = pandas.read_parquet(input_directory).sort_values("id")
coder.predict(rows)[["pred_code", "pred_decision"]].to_parquet(output_path, index=False)
"""


@pytest.fixture(scope="module")
def archive_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("archive") / "executor"
    subprocess.run(["make", "executor", f"EXECUTOR={directory}", f"PYTHON={sys.executable}"], cwd=ROOT, check=True)
    return directory.with_suffix(".tar.gz")


def build_cluster_options(master_url, archive_path):
    options = ["--master", master_url, "--executor-memory", "1g", "--archives", f"{archive_path}#environment"]
    return [*options, "--conf", "spark.executorEnv.NUMBA_CACHE_DIR=numba-cache"]


def start_daemon(class_name, log_path, *arguments):
    command = [BIN / "spark-class", f"org.apache.spark.deploy.{class_name}", "--host", "127.0.0.1", "--webui-port", 0]
    master_options = "-Dspark.master.rest.enabled=false"  # The REST server has a fixed port.
    variables = SPARK_VARIABLES | {"SPARK_MASTER_OPTS": master_options, "PYTHONPATH": ""}
    return start_process([*command, *arguments], log_path, **variables)


def start_worker(directory, master_url):
    return start_daemon(
        "worker.Worker", directory.with_suffix(".log"), "-c", 1, "-m", "1g", "-d", directory, master_url
    )


def test_archive_is_under_330_mb_and_excludes_tensorflow_and_mlflow(archive_path):
    assert archive_path.stat().st_size < 330e6
    with tarfile.open(archive_path) as archive:
        packages = {name.partition("./packages/")[2] for name in archive.getnames()}
    assert packages & {"hierlib", "openvino", "tensorflow", "keras", "mlflow"} == {"hierlib", "openvino"}


def test_archive_does_not_refer_to_the_python_that_built_it(archive_path, tmp_path):
    subprocess.run(["tar", "-xzf", archive_path, "-C", tmp_path], check=True)
    script = (
        "import ctypes, hashlib, lzma, sqlite3, ssl, hierlib.inference.coder; print(open('/proc/self/maps').read())"
    )
    process = subprocess.run([tmp_path / "bin/python", "-c", script], cwd="/", env={}, capture_output=True, text=True)
    assert str(tmp_path) in process.stdout, process.stderr
    assert str(Path(sys.base_prefix).resolve()) not in process.stdout
    assert not any(path.is_symlink() for path in tmp_path.rglob("*"))


@pytest.mark.parametrize(
    "settings", [{"model": "accurate"}, {"model": "distilled", "student_layers": 1}], ids=["accurate", "distilled"]
)
def test_encoder_model_scores_in_the_archive(
    settings,
    archive_path,
    demo_directory,
    tiny_encoder,  # noqa: F811
    output_directory,
    tmp_path,
):
    taxonomy_path = demo_directory / "taxonomy.csv"
    training_rows = sample.generate_answers(400)
    with shorten_training(held_out_row_count=400):
        coder = hierlib.train(
            taxonomy_path, training_rows, settings["model"], encoder=tiny_encoder, epochs=1, **settings
        )
    assert coder.model.cost == "high"  # Otherwise training has dropped the encoder.
    input_path = demo_directory / "answers.csv"
    port = find_free_port()
    master_url = f"spark://127.0.0.1:{port}"
    arguments = [settings["model"], "--input", input_path, "--output", output_directory]
    command = build_spark_submit_command("score", *arguments, options=build_cluster_options(master_url, archive_path))
    with start_daemon("master.Master", tmp_path / "master.log", "--port", port) as master:
        master.wait_until(lambda: is_listening(port))
        with (
            start_worker(tmp_path / "worker", master_url),
            start_process(command, tmp_path / "job.log", **ARCHIVE_VARIABLES) as job,
        ):
            assert job.wait_for_exit() == 0, job.output[-5000:]
    scored = pd.read_parquet(output_directory)
    assert len(scored) == len(pd.read_csv(input_path))
    assert_same_results(scored, coder.predict(scored[["text"]]))


def test_output_is_exact_when_an_executor_is_lost_and_the_registry_is_down(
    archive_path, run_python, demo_directory, large_frame, large_input_directory, output_directory, tmp_path
):
    port = find_free_port()
    master_url = f"spark://127.0.0.1:{port}"
    options = [*build_cluster_options(master_url, archive_path), "--conf", "spark.sql.files.minPartitionNum=16"]
    arguments = ["remote", "--input", large_input_directory, "--output", output_directory]
    command = build_spark_submit_command("score", *arguments, options=options)
    expected_path = tmp_path / "expected.parquet"
    with ExitStack() as cleanup:
        master = cleanup.enter_context(start_daemon("master.Master", tmp_path / "master.log", "--port", port))
        with start_mlflow_server(tmp_path / "server") as registry_url:
            script_arguments = [demo_directory, large_input_directory, expected_path]
            training = run_python("-c", TRAIN_AND_PREDICT_SCRIPT, *script_arguments, MLFLOW_TRACKING_URI=registry_url)
            assert training.exit_code == 0, training.stderr
            master.wait_until(lambda: is_listening(port))
            job = cleanup.enter_context(
                start_process(command, tmp_path / "job.log", **ARCHIVE_VARIABLES, MLFLOW_TRACKING_URI=registry_url)
            )
            job.wait_until(output_directory.with_name(".coded.hierlib").exists)  # The driver then has the model.

        # The registry has stopped before any worker starts.
        workers = [cleanup.enter_context(start_worker(tmp_path / name, master_url)) for name in ("first", "second")]
        job.wait_until(lambda: job.output.count("Finished task") >= 5)
        executors = job.wait_until(lambda: workers[0].find_descendants("CoarseGrainedExecutorBackend"))
        executors[0].kill()
        assert job.wait_for_exit() == 0, job.output[-5000:]

    assert "ExecutorLostFailure" in job.output
    scored = read_complete_run(output_directory)
    assert scored[["text", "id"]].equals(large_frame)
    expected = pd.read_parquet(expected_path)
    for column in ("pred_code", "pred_decision"):
        assert (scored[column].fillna("") == expected[column].fillna("")).all()
    assert list_names(output_directory.parent) == ["coded"]
