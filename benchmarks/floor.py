"""The lower bound of a call: the time of its generated kernels, plus MindSpore's cost for one op."""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from operator import add
from typing import Any
from unittest import mock

from mindspore import Tensor, nn, ops

from mindspore_losses._backends.cpu import compile_program
from mindspore_losses._backends.generated import HostOp
from mindspore_losses._benchmarking.timing import BatchTimer, time_batch
from mindspore_losses._benchmarking.workload import Step, Workload
from mindspore_losses._compat.tensors import get_host_memory
from mindspore_losses._compiler import functions as F
from mindspore_losses._compiler.ir import Graph
from mindspore_losses._testing import Case
from mindspore_losses._testing.devices import use_mode


class _SingleOp(nn.Cell):
    def construct(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.sub(x, y)


@cache
def create_single_op_step(mode: str, gradients: str) -> Step:
    """One subtraction of scalars, with the same gradients as the loss."""
    step = Step(Workload(Case("l1", ()), mode, gradients), _SingleOp(), (Tensor(1.0), Tensor(2.0)))
    with use_mode(mode):
        step()
    return step


def create_traffic_timer(inputs: Sequence[Tensor | None]) -> BatchTimer:
    """Time a kernel that reads each input of the first one's size once, and writes a gradient of that size."""
    tensors = [x for x in inputs if x is not None and x.size == inputs[0].size]
    nodes = [F.create_input(f"input_{index}", (x.size,), "float32") for index, x in enumerate(tensors)]
    program = compile_program(Graph(tuple(nodes), (-reduce(add, nodes),)))
    return lambda: time_batch(partial(program.run, [get_host_memory(x)[0] for x in tensors]))


def create_kernel_timer(eager_step: Callable[[], object]) -> BatchTimer:
    """Time the kernels of an eager call, in a loop that runs nothing of MindSpore."""
    call_op = HostOp.__call__

    def time_kernels() -> list[float]:
        batches: list[list[float]] = []

        def time_and_call(op: HostOp, *inputs: Tensor) -> Any:
            memories = list(map(get_host_memory, inputs))
            batches.append(time_batch(partial(op.program.run, [address for address, _ in memories])))
            return call_op(op, *inputs)

        with mock.patch.object(HostOp, "__call__", time_and_call), use_mode("eager"):
            eager_step()
        if not batches:
            raise RuntimeError("The eager call ran no generated kernel.")
        return [sum(times) for times in zip(*batches, strict=False)]

    return time_kernels
