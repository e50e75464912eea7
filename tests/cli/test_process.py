"""Ctrl-C handling and thread pool limits."""

import signal
import sys
import threading

import pytest

import hierlib
from hierlib import sample
from hierlib.models.fast import training as fast_training
from tests.operations.processes import start_process


def test_ctrl_c_stops_every_training_thread_at_its_next_step(taxonomy, monkeypatch):
    original_fit_fast = fast_training.fit_fast
    worker_threads = set()
    fitted_models = []
    first_step_lock = threading.Lock()
    interrupt_handled = threading.Event()

    def fit_and_interrupt(examples, settings, report_progress, *options):
        def interrupt_at_first_step(progress):
            if progress and first_step_lock.acquire(blocking=False):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            if progress:
                interrupt_handled.wait(30)
            report_progress(progress)

        worker_threads.add(threading.current_thread())
        fitted_models.append(original_fit_fast(examples, settings, interrupt_at_first_step, *options))

    monkeypatch.setattr(fast_training, "fit_fast", fit_and_interrupt)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores SIGINT.
    try:
        with pytest.raises(KeyboardInterrupt):
            hierlib.train(taxonomy, sample.generate_answers(300), epochs=2)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        interrupt_handled.set()
    for thread in worker_threads:
        thread.join(60)
    assert {thread.is_alive() for thread in worker_threads} == {False}
    assert fitted_models == []


STUB_TRAINING_SCRIPT = """
import hashlib, signal, time
import hierlib.workflows.train
from hierlib.cli import main

def wait_in_python():
    print("started", flush=True)
    time.sleep(3600)

def block_in_c():
    print("started", flush=True)
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1, 6400)

def suppress_interrupt():
    try:
        wait_in_python()
    except KeyboardInterrupt:
        time.sleep(3600)

def convert_interrupt_to_error():
    try:
        wait_in_python()
    except KeyboardInterrupt:
        raise ImportError("initialization failed")

signal.signal(signal.SIGINT, signal.default_int_handler)
hierlib.workflows.train.train_and_describe = lambda settings: {stub_name}()
main(["train", "shops", "--taxonomy", "taxonomy.csv", "--data", "train.csv"])
"""


@pytest.mark.parametrize(
    ("stub_name", "signal_number"),
    [
        ("block_in_c", signal.SIGINT),
        ("block_in_c", signal.SIGTERM),
        ("suppress_interrupt", signal.SIGINT),
        ("convert_interrupt_to_error", signal.SIGINT),
    ],
)
@pytest.mark.slow
def test_signal_exits_with_130_and_no_traceback_even_if_a_library_intercepts_it(tmp_path, stub_name, signal_number):
    script = STUB_TRAINING_SCRIPT.format(stub_name=stub_name)
    with start_process([sys.executable, "-c", script], tmp_path / "log") as command:
        command.wait_until(lambda: command.output)
        command.process.send_signal(signal_number)
        assert command.process.wait(60) == 130
        assert command.output == "started\n"


@pytest.mark.slow
def test_thread_pools_are_limited_to_the_available_cpus(run_python):
    script = """
import hierlib.runtime.resources
hierlib.runtime.resources.get_cpu_count = lambda: 1

import pyarrow, threadpoolctl
from hierlib.cli.process import limit_thread_pools

limit_thread_pools()
sizes = [pyarrow.cpu_count(), *(pool["num_threads"] for pool in threadpoolctl.threadpool_info())]

from hierlib.runtime.tensors import tf

pools = tf.config.threading
print({*sizes, pools.get_intra_op_parallelism_threads(), pools.get_inter_op_parallelism_threads()})
"""
    result = run_python("-c", script)
    assert result.stdout == "{1}\n", result.stderr
