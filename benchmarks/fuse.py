"""Times the value and gradients of twelve hand-written losses: as written, fused, and in JAX and `torch.compile`."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import mindspore as ms
import numpy as np
from fuse_losses import CASES, Case
from measurement import time_implementations
from mindspore import Tensor, nn
from storage import Row
from subprocess_runner import Framework, create_framework_timers, create_local_timer

from mindspore_losses import explain, fuse
from mindspore_losses._compat.tensors import synchronize_tensor

LARGE_SIZE, SMALL_SIZE = 3_000_000, 320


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


def measure_case(name: str, size: int, seconds: float, frameworks: Sequence[Framework]) -> Row:
    """The times of each implementation, after checking that all give the same value."""
    case = CASES[name]
    arrays, loss = case.create_inputs(size), case.create_loss()
    inputs, fused = list(map(Tensor, arrays)), fuse(loss)
    report = explain(fused, *inputs)
    if len(report.unfused) != case.has_matrix_product:
        raise RuntimeError(str(report))
    steps = {
        f"{label}, {mode}": _create_step(code, case, inputs, mode)
        for mode in ("eager", "graph")
        for label, code in (("baseline", loss), ("package", fused))
    }
    values = [float(step()) for step in steps.values()]
    # MindSpore's own float32 sums lose digits at this size.
    np.testing.assert_allclose(values, values[-1], rtol=1e-2)
    timers = {label: create_local_timer(step, nullcontext) for label, step in steps.items()}
    weights = [x.asnumpy() for x in loss.trainable_params()] if isinstance(loss, nn.Cell) else []
    for framework in frameworks:
        option = len(weights) + case.gradient_count
        timers |= create_framework_timers(framework, "create_fuse_calls", name, weights + arrays, option, values[-1])
    return {"size": size, "times": time_implementations(timers, seconds)}
