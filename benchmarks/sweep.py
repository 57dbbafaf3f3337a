"""A seeded sample of losses, dtypes and options on shapes that nothing was tuned for, to find the worst ratios."""

import random
from collections.abc import Iterator
from functools import partial
from itertools import count, cycle
from typing import Any

import mindspore
import numpy as np
from cases import Benchmark
from measurement import time_implementations
from mindspore import Tensor, nn
from subprocess_runner import create_local_timer

from mindspore_losses import L1Loss
from mindspore_losses._benchmarking.workload import synchronize_results
from mindspore_losses._testing import LOSSES, Case, get_unsupported_reason
from mindspore_losses._testing.devices import get_float_dtypes, use_mode

_SHAPES = [
    (7, 3),
    (33, 29),
    (1013, 17),
    (400_009, 1),
    (100_003, 3),
    (3, 100_003),
    (577, 631),
    (9, 101, 99, 13),
    (2, 3, 151, 157),
    (50_021, 2, 5),
]


def _draw_case(name: str, generator: random.Random) -> Case:
    choose = generator.choice
    shape = choose(_SHAPES)
    broadcasts = [None] * 5 + [shape, (*shape[:-1], 1), (shape[0], 1, *shape[2:])]
    return Case(
        name,
        shape,
        choose(["float32", "float32", *get_float_dtypes("CPU")]),
        choose(["mean", "mean", "sum", "none"]),
        label_shape=choose([None] * 4 + broadcasts),
        mask_shape=choose(broadcasts),
        axis=choose([None] * 5 + [0, -1, tuple(range(1, len(shape)))]),
    )


def generate_benchmarks(seed: int) -> Iterator[Benchmark]:
    """Cycle through the losses, so that a short sweep covers each of them."""
    generator = random.Random(seed)
    for name in cycle(LOSSES):
        case = _draw_case(name, generator)
        while get_unsupported_reason(case):
            case = _draw_case(name, generator)
        gradients, interface = generator.choice(["none", "logits", "logits"]), generator.choice(["class", "function"])
        yield Benchmark(case, gradients, interface)


IRREGULAR_INPUTS = ("l1 of a transposed view", "l1 with a new size each call")


def measure_irregular_inputs(name: str, size: int, seconds: float) -> dict[str, Any]:
    """Time eager L1 with its gradient, on about `size` squared elements."""
    arrays = np.random.default_rng(0).random((2, size, size), np.float32)
    logits, labels, call_indices = Tensor(arrays[0]), Tensor(arrays[1]), count()

    def create_inputs() -> tuple[Tensor, ...]:
        if name == IRREGULAR_INPUTS[0]:
            return logits.T, labels
        length = size * size - next(call_indices) % size
        return tuple(Tensor.from_numpy(array.reshape(-1)[:length]) for array in arrays)

    def run_step(step: Any) -> None:
        synchronize_results(step(*create_inputs()))

    timers = {}
    for source, loss in {"package": L1Loss(), "baseline": nn.L1Loss()}.items():
        timer = create_local_timer(partial(run_step, mindspore.value_and_grad(loss, 0)), partial(use_mode, "eager"))
        timer()
        timers[f"{source}, eager"] = timer
    return {"name": name, "baseline": "built-in", "times": time_implementations(timers, seconds)}
