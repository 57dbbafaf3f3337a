"""The bandwidth of the generated kernels without MindSpore's runtime, beside that of a device-to-device copy."""

from collections.abc import Callable
from ctypes import c_size_t, c_void_p, create_string_buffer
from functools import cache, partial
from itertools import count
from statistics import median
from timeit import repeat

import numpy as np
from storage import Row

from mindspore_losses._backends.cuda import compile_program
from mindspore_losses._backends.cuda.driver import get_current_device
from mindspore_losses._backends.generated import GeneratedBackend
from mindspore_losses._backends.interface import LossCall
from mindspore_losses._backends.target import Target
from mindspore_losses._compiler import functions as F
from mindspore_losses._compiler.autodiff import differentiate_outputs
from mindspore_losses._compiler.dtypes import get_storage_bytes
from mindspore_losses._compiler.gradient_plan import ResidualPolicy, plan_gradients
from mindspore_losses._compiler.ir import Graph, create_graph
from mindspore_losses._testing import LOSSES, Case, SampleInput
from mindspore_losses._testing.cuda_runner import DeviceBuffer, launch_program

_LAUNCHES_PER_BURST, _BURST_COUNT = 10, 5
_BUFFER_BYTES = 4 * 4096 * 32768


@cache
def _get_buffer(dtype: str, index: int) -> DeviceBuffer:
    """Random floats, or labels that are valid for any class count. Programs never write to their inputs."""
    values = np.random.default_rng(index).standard_normal(1 << 20, np.float32)
    values = values.astype(dtype) if "float" in dtype else (values > 0).astype("uint8" if dtype == "int2" else dtype)
    return DeviceBuffer(get_current_device(), np.resize(values, _BUFFER_BYTES // values.itemsize))


def _time_launches(launch: Callable[[], object]) -> float:
    device = get_current_device()

    def run_burst() -> None:
        for _ in range(_LAUNCHES_PER_BURST):
            launch()
        device.call("cuCtxSynchronize")

    with device.use_context():
        return median(repeat(run_burst, number=1, repeat=_BURST_COUNT)) / _LAUNCHES_PER_BURST


def measure_copy_bandwidth() -> float:
    """Bytes read plus bytes written, per second."""
    addresses = (c_void_p(_get_buffer(dtype, 0).address) for dtype in ("uint8", "float32"))
    copy = partial(get_current_device().call, "cuMemcpyAsync", *addresses, c_size_t(_BUFFER_BYTES), None)
    return 2 * _BUFFER_BYTES / _time_launches(copy)


def create_graphs(case: Case) -> dict[str, Graph]:
    """The graphs that compute the value and the gradient of the logits, by name."""
    sample = SampleInput(Case(case.loss, (2,) * len(case.shape), case.dtype))
    has_indices = LOSSES[case.loss].class_axis is not None
    labels = ((case.shape[0], *case.shape[2:]), "int32") if has_indices else (case.shape, case.dtype)
    config = sample.create_loss()._get_config()
    input_types = [(case.shape, case.dtype), labels] + [None] * (len(config.variant.input_names) - 2)
    graph, one = LossCall(config, input_types, Target("GPU", "graph")).graph, F.create_constant(1, "float64")
    plan = plan_gradients(graph, graph.inputs[:1], ResidualPolicy(is_fused=True, owns_residuals=True), one)
    graphs = {
        "value": graph,
        "value and gradient": create_graph(
            *graph.outputs, *differentiate_outputs(graph.outputs, [one], graph.inputs[:1])
        ),
        "eager backward": create_graph(*plan.gradients),
    }
    return {name: GeneratedBackend("cuda", "GPU").decompose(graph) for name, graph in graphs.items()}


def measure_graph(graph: Graph) -> Row:
    """The bandwidth counts each input and output once, so any further traffic lowers it."""
    program, index = compile_program(graph), count()
    assert program.workspace_bytes <= _BUFFER_BYTES
    addresses = [_get_buffer(x.dtype, next(index) if x.size > 1 << 24 else 0).address for x in graph.inputs]
    addresses += [_get_buffer("uint8", position).address for position in range(len(graph.outputs) + 1)]
    seconds = _time_launches(partial(launch_program, program, addresses))
    byte_count = sum(get_storage_bytes(x.shape, x.dtype) for x in (*graph.inputs, *graph.outputs))
    return {"seconds": seconds, "bandwidth": byte_count / seconds}


def measure_kernels(case: Case) -> Row:
    programs = {name: measure_graph(graph) for name, graph in create_graphs(case).items()}
    return {"programs": programs, "copy_bandwidth": measure_copy_bandwidth()}


def get_gpu_name() -> str:
    name = create_string_buffer(256)
    get_current_device().call("cuDeviceGetName", name, len(name), 0)
    return name.value.decode()
