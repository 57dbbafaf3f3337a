"""The peak memory of one call, beyond its inputs."""

import ctypes
import multiprocessing
import os
import re
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import mindspore

from .._testing import SampleInput, create_default_case
from .._testing.devices import use_mode
from ..patching import unpatch
from .workload import Step, Workload


def measure_resident_growth(call: Callable[[], object], pid: int) -> int:
    """The bytes by which the resident set of process `pid` peaks above its size before `call`. Linux only."""

    def read_status_bytes(field: str) -> int:
        return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])

    # Resets VmHWM to the current resident set size.
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    initial_bytes = read_status_bytes("VmRSS")
    call()
    return read_status_bytes("VmHWM") - initial_bytes


def measure_device_growth(call: Callable[[], object]) -> int:
    """The bytes by which the accelerator's allocated memory peaks above its size before `call`."""
    # The first call copies the inputs to the device.
    call()
    mindspore.runtime.synchronize()
    initial_bytes = mindspore.runtime.memory_allocated()
    mindspore.runtime.reset_peak_memory_stats()
    call()
    return int(mindspore.runtime.max_memory_allocated() - initial_bytes)


def _create_step(workload: Workload, is_baseline: bool) -> Step:
    sample = SampleInput(workload.case)
    loss = sample.create_baseline()[1] if is_baseline else sample.create_loss(workload.interface)
    return Step(workload, loss, sample.create_tensors())


def _measure_on_cpu(workload: Workload, is_baseline: bool) -> int:
    mindspore.set_device("CPU")
    with unpatch(), use_mode(workload.mode):
        # Starting the runtime and compiling are not memory that a call needs.
        small_case = create_default_case(workload.case.loss, label_dtype=workload.case.label_dtype)
        _create_step(replace(workload, case=small_case), is_baseline)()
        step = _create_step(workload, is_baseline)
        if workload.mode == "graph":
            step.function.compile(*step.inputs)
        # Freed memory that the allocator holds would hide what the call allocates.
        ctypes.CDLL(None).malloc_trim(0)
        return measure_resident_growth(step, os.getpid())


def measure_peak_bytes(workload: Workload, is_baseline: bool) -> int | None:
    """Device memory on an accelerator, and resident memory on CPU. None on a CPU outside Linux."""
    if mindspore.get_context("device_target") != "CPU":
        with unpatch(), use_mode(workload.mode):
            return measure_device_growth(_create_step(workload, is_baseline))
    if sys.platform != "linux":
        return None
    # Memory pools keep what earlier calls freed, so each measurement needs a new process.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(1, context) as executor:
        return executor.submit(_measure_on_cpu, workload, is_baseline).result()
