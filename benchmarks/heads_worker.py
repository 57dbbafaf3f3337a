"""Measures one row of `heads.py`, in MindSpore's or in PyTorch's environment. It reads and prints lines of JSON."""

import ctypes
import json
import re
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

# Gives the loss, once the gradients are computed.
Step = Callable[[], float]


def generate_arrays(loss: str, token_count: int, hidden_size: int, class_count: int) -> list[Any]:
    generator = np.random.default_rng(0)
    layers = [
        generator.standard_normal((row_count, hidden_size), np.float32) * np.float32(scale)
        for row_count, scale in [(token_count, 1), (class_count, hidden_size**-0.5)] * (1 + (loss == "distillation"))
    ]
    return layers if loss == "distillation" else [*layers, generator.integers(0, class_count, token_count, np.int32)]


def create_torch_step(request: dict[str, Any], arrays: Sequence[Any]) -> Step:
    import torch

    hidden, weight, labels = map(torch.from_numpy, arrays)
    sources = [x.requires_grad_() for x in (hidden, weight)[: 1 + request["is_weight_trainable"]]]
    labels, options = labels.long(), torch.nn.LinearCrossEntropyOptions()

    def run_step() -> float:
        function = torch.nn.functional.linear_cross_entropy
        value = function(hidden, weight, labels, reduction=request["loss"], options=options).mean()
        torch.autograd.grad(value, sources)
        return value.item()

    return run_step


def create_mindspore_step(request: dict[str, Any], arrays: Sequence[Any]) -> Step:
    import heads_losses
    import mindspore

    from mindspore_losses._benchmarking.workload import synchronize_results

    source, mode = request["implementation"].split(", ")
    mindspore.set_context(mode=mindspore.GRAPH_MODE if mode == "graph" else mindspore.PYNATIVE_MODE)
    loss = (heads_losses.HAND_WRITTEN_LOSSES if source == "baseline" else heads_losses.LOSSES)[request["loss"]]
    step = heads_losses.TrainingStep(loss, (0, 1)[: 1 + request["is_weight_trainable"]])
    inputs = list(map(mindspore.Tensor, arrays))
    if mode == "graph":
        step.compile(*inputs)
    return lambda: float(synchronize_results(step(*inputs))[0])


def read_status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def main() -> None:
    """The first request names the work, and gets its memory. Each further one gets the time of a call."""
    request = dict(zip(("loss", "is_weight_trainable", "sizes"), json.loads(input()), strict=True))
    request["implementation"] = sys.argv[1]
    create_step = create_torch_step if request["implementation"] == "PyTorch" else create_mindspore_step
    # Starting the runtime and compiling kernels are not memory that a call needs.
    create_step(request, generate_arrays(request["loss"], 300, 64, 4096))()
    arrays = generate_arrays(request["loss"], *request["sizes"])
    step = create_step(request, arrays)
    ctypes.CDLL(None).malloc_trim(0)
    # Resets VmHWM to the current resident set size.
    Path("/proc/self/clear_refs").write_text("5")
    initial_bytes, start = read_status_bytes("VmRSS"), time.perf_counter()
    result = {"value": step(), "seconds": time.perf_counter() - start}
    gradient_bytes = sum(x.nbytes for x in arrays[: 1 + request["is_weight_trainable"]])
    print(json.dumps(result | {"peak_bytes": read_status_bytes("VmHWM") - initial_bytes - gradient_bytes}), flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        step()
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
