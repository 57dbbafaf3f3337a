"""The cost of the range checks on generated kernels: each loss with its checks, against the same loss without them."""

from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

from measurement import time_implementations
from storage import Row

from mindspore_losses._benchmarking.timing import time_batch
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


def measure_checks(title: str, gradients: str, seconds: float) -> Row:
    fields = CHECKED_CALLS[title]
    info = LOSSES[fields["loss"]]
    workload = Workload(
        Case(shape=info.benchmark_shape if seconds else info.sample_shape, **fields), "graph", gradients
    )
    with devices.use_mode("graph"):
        timers = {
            name: partial(time_batch, create_step(workload, name == "checked")) for name in ("unchecked", "checked")
        }
        return {"times": time_implementations(timers, seconds)}
