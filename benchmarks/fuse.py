"""Times the value and gradients of twelve hand-written losses: as written, fused, and in JAX and `torch.compile`.

python benchmarks/fuse.py [--frameworks-python PYTHON] [--loss NAME ...] [--smoke-test]
"""

import argparse
import json
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import mindspore as ms
import numpy as np
from fuse_losses import CASES, Case
from mindspore import Tensor, nn
from subprocess_runner import Framework, create_framework_timers, create_local_timer, start_frameworks

from mindspore_losses import explain, fuse
from mindspore_losses._benchmarking.timing import time_interleaved
from mindspore_losses._compat.tensors import synchronize_tensor

_LARGE_SIZE, _SMALL_SIZE = 3_000_000, 320
_PEERS = ("JAX", "torch.compile")


def _create_step(loss: Any, case: Case, inputs: list[Tensor], mode: str) -> Callable[[], Tensor]:
    parameters = loss.trainable_params() if isinstance(loss, nn.Cell) else []
    differentiate = ms.value_and_grad(loss, tuple(range(case.gradient_count)), parameters or None)

    def compute(*values: Tensor) -> Any:
        return differentiate(*values)

    step = ms.jit(compute) if mode == "graph" else compute

    def run_step() -> Tensor:
        value, gradients = step(*inputs)
        for gradient in gradients if isinstance(gradients, tuple) else (gradients,):
            synchronize_tensor(gradient[-1] if isinstance(gradient, tuple) else gradient)
        synchronize_tensor(value)
        return value

    return run_step


def measure_case(name: str, size: int, frameworks: list[Framework], seconds: float) -> dict[str, Any]:
    """The median seconds of each implementation, after checking that all give the same value."""
    case = CASES[name]
    arrays, loss = case.create_inputs(size), case.create_loss()
    inputs, fused = list(map(Tensor, arrays)), fuse(loss)
    report = explain(fused, *inputs)
    if len(report.unfused) != case.has_matrix_product:
        raise RuntimeError(str(report))
    steps = {
        f"{label} {mode}": _create_step(code, case, inputs, mode)
        for mode in ("eager", "graph")
        for label, code in (("written", loss), ("fused", fused))
    }
    values = [float(step()) for step in steps.values()]
    # MindSpore's own float32 sums lose digits at this size.
    np.testing.assert_allclose(values, values[-1], rtol=1e-2)
    timers = {label: create_local_timer(step, nullcontext) for label, step in steps.items()}
    weights = [x.asnumpy() for x in loss.trainable_params()] if isinstance(loss, nn.Cell) else []
    for framework in frameworks:
        option = len(weights) + case.gradient_count
        timers |= create_framework_timers(framework, "create_fuse_calls", name, weights + arrays, option, values[-1])
    timings = time_interleaved(timers, seconds, min_rounds=5 if seconds else 1)
    return {"loss": name, "size": size, "seconds": {label: timing.median for label, timing in timings.items()}}


def _compute_speedups(row: dict[str, Any]) -> dict[str, float]:
    seconds = row["seconds"]
    speedups = {mode: seconds[f"written {mode}"] / seconds[f"fused {mode}"] for mode in ("eager", "graph")}
    peers = [seconds[name] for name in _PEERS if name in seconds]
    return speedups | ({"graph against the faster peer": min(peers) / seconds["fused graph"]} if peers else {})


def _print_table(rows: list[dict[str, Any]]) -> None:
    labels, speedups = list(rows[0]["seconds"]), list(map(_compute_speedups, rows))
    header = [f"{rows[0]['size']:,} elements", *(f"{label}, ms" for label in labels), *speedups[0]]
    lines = [header, ["---"] * len(header)]
    for row, ratios in zip(rows, speedups, strict=True):
        times = (f"{1e3 * row['seconds'][label]:.3g}" for label in labels)
        lines.append([row["loss"], *times, *(f"{ratio:.1f}x" for ratio in ratios.values())])
    means = (f"{geometric_mean(ratios[key] for ratios in speedups):.1f}x" for key in speedups[0])
    lines.append(["geometric mean", *[""] * len(labels), *means])
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frameworks-python", type=Path, help="the Python of an environment with PyTorch and JAX")
    parser.add_argument("--loss", action="append", choices=CASES, help="by default all")
    parser.add_argument("--output", type=Path, help="a file for the rows, as JSON lines")
    parser.add_argument("--smoke-test", action="store_true", help="run once, on small inputs")
    arguments = parser.parse_args()
    python, rows = arguments.frameworks_python, []
    with start_frameworks(python) if python else nullcontext([]) as frameworks:
        runs = [(_LARGE_SIZE, frameworks, 3.0), (_SMALL_SIZE, [], 1.0)]
        for size, peers, seconds in [(_SMALL_SIZE, frameworks, 0.0)] if arguments.smoke_test else runs:
            table = list(
                map(partial(measure_case, size=size, frameworks=peers, seconds=seconds), arguments.loss or CASES)
            )
            _print_table(table)
            rows += table
    if arguments.output:
        arguments.output.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


if __name__ == "__main__":
    main()
