"""Long runs with changing shapes, retained losses, overwritten inputs and forking dataset workers; then a huge tensor.

A step sums three losses, a fused function and a language-model head.

It exits with an error if a step hangs, a result is wrong, or memory grows well beyond what MindSpore itself retains.
By default it takes about 8 minutes and needs about 14 GB of memory.
"""

import argparse
import faulthandler
import time
from collections.abc import Iterator
from typing import Any

import mindspore as ms
import numpy as np
import psutil
from mindspore import Tensor, nn

from mindspore_losses import CrossEntropyLoss, L1Loss, LinearCrossEntropyLoss, MSELoss, fuse
from mindspore_losses._testing.devices import use_mode

COLUMN_COUNT = 300
HEAD_CLASS_COUNT = 1024
# The only nonzero row of the head's weight, that of every label. It sums to 0, so a constant row has uniform logits.
LABEL_WEIGHT = np.resize(np.float32([1, -1]), COLUMN_COUNT) / 1024
ALLOWED_GROWTH_MB = 50
STEP_TIMEOUT_SECONDS = 300


class Batches:
    """Every 25th batch is large enough to run on several threads."""

    def __init__(self, row_counts: list[int]) -> None:
        self.row_counts = row_counts

    def __len__(self) -> int:
        return max(2000, len(self.row_counts))

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        row_count = self.row_counts[index % len(self.row_counts)] + 2000 * (index % 25 == 0)
        return np.full((row_count, COLUMN_COUNT), index % 7, np.float32), np.zeros(row_count, np.int32)


@fuse
def compute_cubic_error(logits: Tensor, target: Tensor) -> Tensor:
    return ((logits - target) ** 3).mean()


class Step(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.l1, self.mse, self.cross_entropy = L1Loss(), MSELoss(), CrossEntropyLoss()
        self.head = LinearCrossEntropyLoss()
        self.head_weight = Tensor(np.pad(LABEL_WEIGHT[None], [(0, HEAD_CLASS_COUNT - 1), (0, 0)]))

    def compute_loss(self, logits: Tensor, labels: Tensor, target: Tensor) -> Tensor:
        distances = self.l1(logits, target) + self.mse(logits, target) + compute_cubic_error(logits, target)
        return distances + self.cross_entropy(logits, labels) + self.head(logits, self.head_weight, labels)

    def construct(self, logits: Tensor, labels: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        return ms.value_and_grad(self.compute_loss, 0)(logits, labels, target)


def run_step(step: Step, mode: str, logits: Tensor, labels: Tensor) -> Tensor:
    """Run one step against a target of -1, check its value and its gradient, and return the value."""
    error, target_buffer = float(logits.asnumpy()[0, 0]) + 1, np.full(logits.shape, -1, np.float32)

    def compute_loss_and_overwrite(logits: Tensor) -> Tensor:
        value = step.compute_loss(logits, labels, Tensor.from_numpy(target_buffer))
        # The backward pass must use the values at the time of the call.
        target_buffer.fill(np.nan)
        return value

    if mode == "eager":
        value, gradient = ms.value_and_grad(compute_loss_and_overwrite, 0)(logits)
    else:
        value, gradient = step(logits, labels, Tensor.from_numpy(target_buffer))
    np.testing.assert_allclose(
        value.asnumpy(), error + error**2 + error**3 + np.log(COLUMN_COUNT * HEAD_CLASS_COUNT), rtol=1e-4
    )
    head_gradient = (1 / HEAD_CLASS_COUNT - 1) * LABEL_WEIGHT[1:] * COLUMN_COUNT
    expected_gradient = (2 + 2 * error + 3 * error**2 + head_gradient) / logits.size
    np.testing.assert_allclose(gradient.asnumpy()[-1, 1:], expected_gradient, rtol=1e-5)
    return value


def generate_batches(source: Batches) -> Iterator[list[Tensor]]:
    while True:
        # Each new dataset forks new workers.
        dataset = ms.dataset.GeneratorDataset(source, ["logits", "labels"], num_parallel_workers=2, shuffle=False)
        yield from dataset.create_tuple_iterator(num_epochs=1)


def get_resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def measure_built_in_growth(mode: str, step_count: int) -> float:
    """The bytes that MindSpore retains per step for three of its own losses, whose sum is kept."""
    l1, mse, logits, history, resident_bytes = nn.L1Loss(), nn.MSELoss(), Tensor([1.0, 2.0]), [], []

    def compute_loss(x: Tensor) -> Tensor:
        return l1(x, x) + mse(x, x) + l1(x, -x)

    def compute_value_and_gradient(x: Tensor) -> tuple[Tensor, Tensor]:
        return ms.value_and_grad(compute_loss, 0)(x)

    step = ms.jit(compute_value_and_gradient) if mode == "graph" else compute_value_and_gradient
    for _ in range(2):
        for _ in range(step_count):
            value, gradient = step(logits)
            history.append(value)
            gradient.asnumpy()
        resident_bytes.append(get_resident_bytes())
    growth = max(0, resident_bytes[1] - resident_bytes[0]) / step_count
    print(f"In {mode} mode a step of the built-in losses retains {growth:.0f} bytes", flush=True)
    return growth


def run_soak(execution: str, seconds: float, row_counts: list[int], calibration_step_count: int) -> None:
    """`execution` is a mode, or "dynamic" for a graph with a dynamic batch size."""
    mode = "eager" if execution == "eager" else "graph"
    allowed_bytes_per_step = measure_built_in_growth(mode, calibration_step_count)
    step, history, resident_mb, step_counts, start = Step(), [], [], [], time.monotonic()
    shapes = set()
    if execution == "dynamic":
        table = Tensor(shape=[None, COLUMN_COUNT], dtype=ms.float32)
        step.set_inputs(table, Tensor(shape=[None], dtype=ms.int32), table)
    with use_mode(mode):
        for logits, labels in generate_batches(Batches(row_counts)):
            faulthandler.dump_traceback_later(STEP_TIMEOUT_SECONDS, exit=True)
            # A retained loss must not keep its inputs or its saved gradient alive.
            history.append(run_step(step, mode, logits, labels))
            shapes.add(logits.shape)
            if time.monotonic() - start > (len(resident_mb) + 1) * seconds / 10:
                resident_mb.append(get_resident_bytes() // 10**6)
                step_counts.append(len(history))
                if len(resident_mb) == 10:
                    break
    print(
        f"{len(history)} {execution} steps on {len(shapes)} shapes, resident MB after each tenth: {resident_mb}",
        flush=True,
    )
    allowed_mb = ALLOWED_GROWTH_MB + allowed_bytes_per_step * (step_counts[9] - step_counts[4]) / 10**6
    if max(resident_mb[5:]) - max(resident_mb[:5]) > allowed_mb:
        raise SystemExit(f"Memory grew by more than {allowed_mb:.0f} MB in the second half of the run.")


def check_huge_tensor(mode: str, element_count: int) -> None:
    faulthandler.dump_traceback_later(STEP_TIMEOUT_SECONDS, exit=True)
    logits = np.zeros(element_count, np.float16)
    logits[:3], logits[-1000:] = 1, -2
    with use_mode(mode):
        value, gradient = ms.value_and_grad(L1Loss("sum"), 0)(Tensor.from_numpy(logits), Tensor(0.0))
    np.testing.assert_equal([float(value), *gradient.asnumpy()[[0, -1001, -1]]], [2003, 1, 0, -1])
    print(f"{element_count} elements, {mode}: the value and the gradient are correct", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--eager-seconds", type=float, default=150)
    parser.add_argument("--graph-seconds", type=float, default=60)
    parser.add_argument("--dynamic-seconds", type=float, default=180)
    parser.add_argument("--huge-element-count", type=int, default=2**31 + 1001)
    parser.add_argument("--calibration-steps", type=int, default=1000, help="steps that measure MindSpore's own growth")
    options = parser.parse_args()
    # Eager mode gets more shapes than the compile cache holds. MindSpore retains every compiled graph, so few there.
    for execution, shape_count in [("eager", 600), ("graph", 10), ("dynamic", 3001)]:
        # In this order, large and small batches are spread evenly over a run.
        row_counts = [1 + index * 1009 % shape_count for index in range(shape_count)]
        run_soak(execution, getattr(options, f"{execution}_seconds"), row_counts, options.calibration_steps)
    for mode in ("eager", "graph"):
        check_huge_tensor(mode, options.huge_element_count)


if __name__ == "__main__":
    main()
