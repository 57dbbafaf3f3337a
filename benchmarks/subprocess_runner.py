"""Runs PyTorch and JAX in processes of their own, which alternate with MindSpore on the same cores."""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mindspore_losses._benchmarking.timing import BatchTimer, time_batch

# Worker threads spin for a while after their last task, which would slow the next implementation.
_SETTLE_SECONDS = 0.02


class Framework:
    """A worker process, which is suspended except while it handles a request."""

    def __init__(self, python: Path, name: str, device: str = "CPU", script: str = "framework_worker.py") -> None:
        self.name = name
        command = [str(python), str(Path(__file__).with_name(script)), name]
        # Importing MindSpore sets OMP_NUM_THREADS outside os.environ. Inherited, it would limit PyTorch's threads.
        environment = {**os.environ, "BENCHMARK_DEVICE": device, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1, env=environment
        )

    def send_request(self, *request: Any) -> Any:
        time.sleep(_SETTLE_SECONDS)
        self.process.send_signal(signal.SIGCONT)
        print(json.dumps(request), file=self.process.stdin)
        response = self.process.stdout.readline()
        self.process.send_signal(signal.SIGSTOP)
        return json.loads(response)


@contextmanager
def start_frameworks(python: Path, device: str = "CPU") -> Iterator[list[Framework]]:
    frameworks = [Framework(python, name, device) for name in ("torch", "jax")]
    try:
        yield frameworks
    finally:
        for framework in frameworks:
            framework.process.kill()


def create_local_timer(call: Callable[[], object], create_context: Callable[[], AbstractContextManager]) -> BatchTimer:
    def time_local_batch() -> list[float]:
        time.sleep(_SETTLE_SECONDS)
        with create_context():
            return time_batch(call)

    return time_local_batch


def create_framework_timers(
    framework: Framework, factory: str, loss: str, arrays: Sequence[Any], option: Any, expected_value: float
) -> dict[str, BatchTimer]:
    """Pass `arrays` to the framework's `factory` function, and check that it computes `expected_value`."""
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, *arrays)
        values = framework.send_request("prepare", factory, loss, file.name, option)
    np.testing.assert_allclose(list(values.values()), expected_value, rtol=1e-2)
    return {name: partial(framework.send_request, "time", name) for name in values}
