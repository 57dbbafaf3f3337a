"""The cost of the range checks on generated kernels: each loss with its checks, against the same loss without them.

Usage: python benchmarks/domain_checks.py [--smoke-test]
"""

import argparse
from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

from mindspore_losses._benchmarking.timing import time_batch, time_interleaved
from mindspore_losses._benchmarking.workload import Step, Workload
from mindspore_losses._definitions.domains import Domain
from mindspore_losses._integration.dispatch import clear_compile_cache
from mindspore_losses._testing import LOSSES, Case, SampleInput, devices

# The `Case` fields of each call that has a checked input.
CHECKED_CALLS = {
    "BCE": {"loss": "binary_cross_entropy"},
    "KL divergence": {"loss": "kl_div"},
    "Sigmoid focal": {"loss": "sigmoid_focal"},
    "Softmax focal, dense": {"loss": "softmax_focal", "label_dtype": "float32"},
    "Dice, sigmoid": {"loss": "soft_dice", "label_dtype": "float32", "options": {"activation": "sigmoid"}},
    "Dice, softmax, dense": {"loss": "soft_dice", "label_dtype": "float32"},
}


def create_step(workload: Workload, has_checks: bool) -> Step:
    sample = SampleInput(workload.case)
    step = Step(workload, sample.create_loss(), sample.create_tensors())
    clear_compile_cache()
    # The first call compiles the graph, which later calls reuse.
    with nullcontext() if has_checks else patch.object(Domain, "check_values", lambda domain, x, source: x):
        step()
    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke-test", action="store_true", help="use tiny inputs")
    is_smoke_test = parser.parse_args().smoke_test
    print("| Loss | Gradient | Without checks, ms | With checks, ms | Cost |\n|---|---|---|---|---|")
    with devices.use_mode("graph"):
        for title, fields in CHECKED_CALLS.items():
            info = LOSSES[fields["loss"]]
            case = Case(shape=info.sample_shape if is_smoke_test else info.benchmark_shape, **fields)
            for gradients in ("logits",) if is_smoke_test else ("none", "logits"):
                workload = Workload(case, "graph", gradients)
                timers = {str(flag): partial(time_batch, create_step(workload, flag)) for flag in (False, True)}
                timings = time_interleaved(timers, 0 if is_smoke_test else 8)
                unchecked, checked = (1000 * timing.median for timing in timings.values())
                print(f"| {title} | {gradients} | {unchecked:.3f} | {checked:.3f} | {checked / unchecked - 1:+.1%} |")


if __name__ == "__main__":
    main()
