"""The kernels in the graphs that are lowered for each accelerator. Nothing here runs them."""

import pytest
from mindspore import ops

from mindspore_losses._backends import constraints
from mindspore_losses._backends.composed import ComposedBackend
from mindspore_losses._backends.interface import LossCall
from mindspore_losses._backends.native import NativeBackend
from mindspore_losses._backends.target import Target
from mindspore_losses._compat.kernels import KERNEL_CLASSES
from mindspore_losses._compiler import functions as F
from mindspore_losses._compiler.autodiff import compute_vjp
from mindspore_losses._compiler.ir import Graph, Op, sort_topologically
from mindspore_losses._definitions import regression
from mindspore_losses._integration import dispatch
from mindspore_losses._testing import LOSSES, SampleInput, create_default_case, create_full_case

ASCEND_910B = Target("Ascend", "graph", chip="ascend910b")
GRAPH_ENGINE = ASCEND_910B._replace(may_use_graph_engine=True)
GPU = Target("GPU", "graph")
# The portable graph has primitives of the same names.
PORTABLE_NAMES = {"Select", "Sub"}


class CallIntercepted(Exception):
    pass


def create_call(case, target):
    def intercept(config, arguments):
        raise CallIntercepted(LossCall(config, dispatch.get_input_types(config.variant, arguments), target))

    sample = SampleInput(case)
    with dispatch.intercept_calls(intercept), pytest.raises(CallIntercepted) as interception:
        sample.create_loss().construct(*sample.create_tensors())
    return interception.value.args[0]


def list_kernels(graph, target, backend=NativeBackend):
    """The primitives of the graph's outputs and of its first input's gradient."""
    seeds = {x: F.create_input(f"grad_{index}", x.shape, x.dtype) for index, x in enumerate(graph.outputs)}
    outputs = (*graph.outputs, *compute_vjp(seeds, graph.inputs[:1]))
    nodes = sort_topologically(backend().lower(Graph((*graph.inputs, *seeds.values()), outputs), target).outputs)
    return [x.attributes.name for x in nodes if x.op is Op.CALL and isinstance(x.attributes, ops.Primitive)]


def list_loss_kernels(case, target, backend=NativeBackend):
    return list_kernels(backend().lower_composites(create_call(case, target).composite_graph, target), target, backend)


def test_every_kernel_has_a_row():
    # CTC has no portable form, so it calls the built-in's kernels on every device.
    kernels = set(KERNEL_CLASSES) - {"CTCLossV2Grad"}
    assert kernels <= {name for row in constraints.CONSTRAINTS for name in row.kernels.split()}


@pytest.mark.slow
@pytest.mark.parametrize("name", LOSSES)
def test_lowerings_call_only_the_kernels_of_their_chip_and_executor(name):
    chips = ("ascend910", "ascend310p", "ascend910b", "")
    targets = [GPU, *(target._replace(chip=chip) for chip in chips for target in (ASCEND_910B, GRAPH_ENGINE))]
    listed = {name for row in constraints.CONSTRAINTS for name in row.kernels.split()} - PORTABLE_NAMES
    for target in targets:
        rows = [row for row in constraints.CONSTRAINTS if (target.chip or target.device) in row.chips]
        allowed = {name for row in rows if target.executor in row.executors for name in row.kernels.split()}
        for case in (create_default_case(name), create_full_case(name)):
            assert listed.intersection(list_loss_kernels(case, target)) <= allowed, target


def test_l1_is_abs_and_reduce_mean_under_graph_engine():
    call = create_call(create_default_case("l1"), GRAPH_ENGINE)
    assert "GE" in NativeBackend().get_fallback_reason(call, GRAPH_ENGINE)
    kernels = set(list_loss_kernels(create_default_case("l1"), GRAPH_ENGINE, ComposedBackend))
    assert kernels - {"Reshape", "Squeeze"} == {"Sub", "Abs", "ReduceMean", "Sign", "Mul"}


@pytest.mark.parametrize(("row_count", "expected"), [(200_000, "CrossEntropyLossGrad"), (200_001, "LogSoftmaxGrad")])
def test_cross_entropy_gradient_respects_the_row_limit(row_count, expected):
    kernels = list_loss_kernels(create_default_case("cross_entropy", shape=(row_count, 2)), ASCEND_910B)
    assert [kernel for kernel in kernels if kernel.endswith("Grad")] == [expected]


def test_unknown_size_exceeds_a_limit():
    rows = F.create_input("rows", (-1, 5), "float32")
    assert "200000 rows" in constraints.find_violation("CrossEntropyLossGrad", rows, ASCEND_910B)
    assert constraints.supports_kernels("LogSoftmaxGrad", rows, ASCEND_910B)


@pytest.mark.parametrize(
    ("shape", "mode", "is_expected"),
    [((8, 5), "graph", True), ((2, 5, 4, 6), "graph", False), ((8, 5), "eager", False)],
)
def test_gpu_log_softmax_gradient_runs_only_on_matrices_in_a_graph(shape, mode, is_expected):
    kernels = list_loss_kernels(create_default_case("cross_entropy", shape=shape), GPU._replace(mode=mode))
    assert "LogSoftmax" in kernels
    assert ("LogSoftmaxGrad" in kernels) == is_expected


@pytest.mark.parametrize(("class_count", "is_expected"), [(2**16 - 1, True), (2**16, False)])
def test_gpu_segment_sum_stays_within_int32(class_count, is_expected):
    table, labels = F.create_input("x", (2**15, class_count, 1), "float32"), F.create_input("y", (2**15, 1, 1), "int64")
    kernels = list_kernels(Graph((table, labels), (F.gather(table, labels, "%lld"),)), GPU, ComposedBackend)
    assert ("UnsortedSegmentSum" in kernels) == is_expected


@pytest.mark.parametrize(
    ("values", "expected"), [((0.5,), (0.1, 1e12)), ((0.1,), (0.1, 0.1)), ((1e-3, 2.0), (1e-15, 1e12))]
)
def test_option_bounds_are_limits_of_the_table(values, expected):
    assert constraints.round_option_bounds(values) == expected


def test_losses_inside_an_expression_get_their_kernels():
    x, y = (F.create_input(name, (4, 3), "float32") for name in "xy")
    squared = F.reduce_mean(regression.compute_squared_error(F.exp(x) - y), None)
    smooth = regression.compute_smooth_l1(x - 2 * y, F.create_constant(0.5, "float64"))
    graph = Graph((x, y), (0.2 * squared + F.reduce_max(smooth, None),))
    kernels = set(list_kernels(NativeBackend().lower_composites(graph, ASCEND_910B), ASCEND_910B))
    assert kernels >= {"MSELossExt", "MSELossGradExt", "SmoothL1Loss", "SmoothL1LossGrad"}
    assert "ReduceMean" not in kernels
