"""Runs a program with the built-in and with the replacement, in a worker process that may crash."""

import contextlib
import gc
import importlib.util
import multiprocessing
import os
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import NamedTuple

import mindspore as ms
import numpy as np

import mindspore_losses

from .loss_forms import LOSS_FORMS
from .programs import generate_source

TIMEOUT_SECONDS = 300
# A worker's memory grows with each compiled graph.
MAX_RUNS_PER_WORKER = 60

_serial_numbers = count()


class Outcome(NamedTuple):
    arrays: list | None = None
    error: str | None = None


def _flatten_results(value):
    if isinstance(value, (tuple, list)):
        return [array for item in value for array in _flatten_results(item)]
    return [np.array(value.asnumpy() if isinstance(value, ms.Tensor) else value)]


def _run_source(source, is_patched):
    # The graph compiler reads a function's source from its file, and its globals from its module.
    name = f"program_{os.getpid()}_{next(_serial_numbers)}"
    Path(f"{name}.py").write_text(source, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(name, Path(f"{name}.py").absolute())
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    module.fuse = getattr(mindspore_losses, "fuse", None) if is_patched else lambda loss: loss
    with mindspore_losses.patch() if is_patched else contextlib.nullcontext():
        spec.loader.exec_module(module)
        return [array for result in module.run() for array in _flatten_results(result)]


def _serve_requests(connection, directory):
    os.chdir(directory)
    with open("worker.log", "w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    warnings.simplefilter("ignore")
    ms.set_device("CPU")
    # Trace capture reads the source of every caller, and this process starts in a command without a file.
    executor = ThreadPoolExecutor(1)
    while True:
        # MindSpore collects garbage before every compilation, which would traverse all long-lived objects.
        gc.freeze()
        request = connection.recv()
        try:
            connection.send(Outcome(executor.submit(_run_source, *request).result()))
        except Exception as error:
            connection.send(Outcome(error=f"{type(error).__name__}: {str(error)[:2000]}"))


class Worker:
    """A process that is replaced after a crash, and after an error, which can leave MindSpore unusable."""

    def __init__(self, directory):
        # Forking from a server that has imported MindSpore, and run no op, makes a restart cheap.
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["mindspore_losses"])
        self._directory, self._process, self._run_count = directory, None, 0

    def run_source(self, source, is_patched):
        if self._process is None:
            self._connection, child_connection = self._context.Pipe()
            self._process = self._context.Process(target=_serve_requests, args=(child_connection, self._directory))
            self._process.start()
            child_connection.close()
        try:
            self._connection.send((source, is_patched))
            is_ready = self._connection.poll(TIMEOUT_SECONDS)
            outcome = self._connection.recv() if is_ready else Outcome(error=f"Timeout after {TIMEOUT_SECONDS} s")
        except (EOFError, ConnectionError):
            self._process.join()
            log = Path(self._directory, "worker.log").read_text(errors="replace")
            outcome = Outcome(error=f"Crash with exit code {self._process.exitcode}: {log[-1000:]}")
        self._run_count += 1
        if outcome.error or self._run_count % MAX_RUNS_PER_WORKER == 0:
            self.close()
        return outcome

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._process = None


def describe_difference(expected, actual, program):
    if actual.error:
        return actual.error
    if len(expected.arrays) != len(actual.arrays):
        return f"{len(actual.arrays)} results instead of {len(expected.arrays)}"
    tolerance = 1e-4 if program.amp == "none" else 2e-2
    for index, (first, second) in enumerate(zip(expected.arrays, actual.arrays, strict=True)):
        if "huber" in program.loss.lower() and second.dtype == np.float16:
            # A documented difference: the built-in gives float32 for float16 inputs.
            first = first.astype(np.float16)
        if (first.shape, first.dtype) != (second.shape, second.dtype):
            return f"result {index} is {second.dtype}{second.shape} instead of {first.dtype}{first.shape}"
        error = np.abs(first.astype(np.float64) - second).max(initial=0)
        if not error <= tolerance * (np.abs(first).max(initial=0) + 1e-3):
            return f"result {index} differs by {error:.3g}: {second.ravel()[:3]} instead of {first.ravel()[:3]}"
    return None


def find_builtin_fault(program):
    """Why the built-in's result is no reference for the program, if it is not."""
    if program.side_effect == "attribute" and program.mode != "eager" and program.shapes not in ("static", "changing"):
        return "MindSpore writes past a tensor attribute that grows in a graph, with any loss"
    if (program.mode, program.amp, program.control_flow) == ("trace_network", "to_float", "branch"):
        return "A trace drops the casts of the built-in's ops, and with one branch it has no eager reference"
    if (program.loss, program.amp) == ("FusedCell", "O1") and program.options in ("reassigned", "property"):
        return "amp copies the attributes of a Cell that is not fused, and so misses a later assignment"
    if program.transform == "second_order" and "SoftmaxCrossEntropyWithLogits" in LOSS_FORMS[program.loss].callee:
        return "The built-in's second derivative omits the Hessian"
    return None


def compare_program(worker, program):
    """A verdict, and the built-in's error or the difference.

    The verdict is "rejected" by the built-in, "equal" or "different". It is "equal to eager" if the built-in's
    compiled result departs from its own eager one, and the replacement gives the latter.
    """
    if fault := find_builtin_fault(program):
        return "rejected", fault
    source = generate_source(program)
    expected = worker.run_source(source, False)
    if expected.error or not all(np.isfinite(array).all() for array in expected.arrays):
        return "rejected", expected.error or "The built-in's result is not finite"
    actual = worker.run_source(source, True)
    if (difference := describe_difference(expected, actual, program)) is None:
        return "equal", None
    if program.mode != "eager" and not actual.error:
        expected = worker.run_source(generate_source(program._replace(mode="eager")), False)
        if not expected.error and describe_difference(expected, actual, program) is None:
            return "equal to eager", difference
    return "different", difference
