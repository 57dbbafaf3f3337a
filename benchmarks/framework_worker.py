"""Runs PyTorch or JAX in an environment of its own. Each line of JSON on stdin gets one line on stdout."""

import ctypes
import gc
import json
import runpy
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

# Loaded by path, because importing the package would import MindSpore.
time_batch = runpy.run_path(str(Path(__file__).parents[1] / "mindspore_losses/_benchmarking/timing.py"))["time_batch"]
# The glibc option for the size above which a freed block returns to the system at once.
M_MMAP_THRESHOLD = -3


def release_memory() -> None:
    """Memory that JAX frees asynchronously, or that the allocator holds, would hide what a call allocates."""
    time.sleep(0.2)
    gc.collect()
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, 1 << 20)
    libc.malloc_trim(0)


def main() -> None:
    implementations = import_module(f"{sys.argv[1]}_implementations")
    calls: dict[str, Callable[[], Any]] = {}
    for line in sys.stdin:
        response = None
        match json.loads(line):
            case ["get_version"]:
                response = implementations.VERSION
            case ["prepare", factory, loss, path, option]:
                calls.clear()
                calls.update(getattr(implementations, factory)(loss, list(np.load(path).values()), option))
                response = {name: float(call()) for name, call in calls.items()}
            case ["time", name]:
                response = time_batch(calls[name])
            case ["call", name]:
                response = float(calls[name]())
            case ["release_memory"]:
                release_memory()
        print(json.dumps(response), flush=True)


if __name__ == "__main__":
    main()
