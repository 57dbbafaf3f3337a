"""Range checks where each op is a kernel of its own: a reduction of the input, and then arithmetic on scalars."""

from collections.abc import Sequence
from functools import cache, reduce
from math import isfinite, nan
from operator import or_

import numpy as np
from mindspore import Tensor, nn, ops

from ..._compiler import functions as F
from ..._compiler.decompositions import get_max_finite
from ..._compiler.dtypes import FLOAT_DTYPES
from ..._compiler.ir import Graph, Node, Op, RangeCheck, find_dependents, sort_topologically
from ..._compiler.shapes import is_static
from ..constraints import supports_kernels
from ..target import Target
from .primitives import call_like, create_tensor_literal, get_primitive
from .reductions import find_row_extrema, replace_if_empty

# It stays out of range when vmap adds the offset of a batch.
_INVALID_INDEX = 2**30


def _validate_on_host(x: Tensor, check: RangeCheck) -> Tensor:
    """A kernel's error arrives asynchronously in eager mode, where it can abort the process during a later op."""
    values = x.asnumpy()
    for find_extremum, bound in ((np.fmin, check.low), (np.fmax, check.high)):
        extremum = find_extremum.reduce(values, None, initial=0) if isfinite(bound) else 0
        if extremum < check.low or extremum > check.high:
            raise ValueError(check.error_text.replace("%.8g", f"{extremum:.8g}"))
    return x


class _FailingKernel(nn.Cell):
    """Sums `ones`, or fails for an index other than 0. MindSpore's error quotes the failed kernel's scope."""

    def __init__(self, error_text: str) -> None:
        super().__init__()
        self.error_text, self.sum_segments = error_text, ops.UnsortedSegmentSum()

    def get_scope(self) -> str:
        return self.error_text

    def construct(self, ones: Tensor, index: Tensor) -> Tensor:
        return self.sum_segments(ones, index, 1)


_get_failing_kernel = cache(_FailingKernel)


def _compute_extremum(x: Node, primitive_class: type, target: Target) -> Node:
    if len(x.shape) > 1:
        extrema = find_row_extrema(
            x, "ArgMinWithValue" if primitive_class is ops.ReduceMin else "ArgMaxWithValue", target
        )
        x = x if extrema is None else extrema
    flat = F.reshape(x, (x.size if is_static(x.shape) else -1,))
    extremum = F.call(get_primitive(primitive_class, True), flat, F.create_literal((0,)), shape=(1,), dtype=x.dtype)
    return (
        F.replace_empty_result(extremum, x, 0)
        if is_static(x.shape)
        else call_like(extremum, replace_if_empty, extremum, x, F.create_constant(0, x.dtype))
    )


def _find_violation(x: Node, check: RangeCheck, result: Node, target: Target) -> Node:
    """A bool with one element."""
    radius = (check.high - check.low) / 2
    # IsClose tests both bounds in one read. It also rejects NaN, which makes a scalar result NaN anyway.
    is_portable = target.is_exporting or target.needs_differentiable_ops or not is_static(x.shape)
    is_radius_exact = radius <= 1 and float(np.float16(radius)) == radius
    if is_radius_exact and not result.shape and not is_portable and supports_kernels("IsClose", x, target):
        center = create_tensor_literal([check.low + radius], x.dtype)
        is_inside = F.call(get_primitive(ops.IsClose, 0.0, radius, False), x, center, shape=x.shape, dtype="bool")
        return F.call(
            get_primitive(ops.LogicalNot), F.call(get_primitive(ops.ReduceAll), is_inside, dtype="bool"), dtype="bool"
        )
    # MindSpore cannot export ReduceMin to ONNX.
    minimum = (
        -_compute_extremum(-x, ops.ReduceMax, target)
        if target.is_exporting
        else _compute_extremum(x, ops.ReduceMin, target)
    )
    violations = [minimum < check.low] if isfinite(check.low) else []
    violations += [_compute_extremum(x, ops.ReduceMax, target) > check.high] if isfinite(check.high) else []
    return reduce(or_, violations)


def _compute_factor(is_invalid: Node, error_text: str, target: Target) -> Node:
    """1, or NaN if `is_invalid`. On a CPU a kernel then raises an error."""
    one = create_tensor_literal([1], "float32")
    index = F.cast(is_invalid, "int32") * _INVALID_INDEX
    if target.device == "CPU" and not (target.is_exporting or target.is_tracing):
        ones = call_like(one, get_primitive(ops.OnesLike), F.cast(is_invalid, "float32"))
        return call_like(one, _get_failing_kernel(error_text.replace("%.8g", "a value outside it")), ones, index)
    if target.device == "CPU":
        # The CPU's Gather raises an error. An export that runs on another device gives NaN.
        one = call_like(one, get_primitive(ops.Gather), one, index, F.create_literal(0))
    return F.select(is_invalid, nan, one)


def reject_if_out_of_range(result: Node, checks: Sequence[Node], target: Target) -> Node:
    """`result`, if the inputs of the CHECK_RANGE nodes `checks` are in range."""
    for node in checks:
        x, check = F.stop_gradient(node.inputs[0]), node.attributes
        if 0 in x.shape:
            continue
        if target.device == "CPU" and target.mode == "eager" and not target.is_tracing:
            result = F.depend(result, call_like(x, _validate_on_host, x, F.create_literal(check)))
            continue
        is_invalid = _find_violation(x, check, result, target)
        # A CPU can do nothing with bfloat16 but cast it.
        wide = result if result.dtype == "float64" else F.cast(result, "float32")
        if target.has_legacy_ascend_chip:
            # A 910A turns NaN into 0. It gives the largest loss instead, with zero gradients.
            largest = get_max_finite("float16" if result.dtype == "float16" else "float32")
            wide = F.select(F.reshape(is_invalid, ()), largest, wide)
        else:
            factor = F.stop_gradient(_compute_factor(is_invalid, check.error_text, target))
            wide *= F.cast(F.reshape(factor, ()), wide.dtype)
        result = F.cast(wide, result.dtype)
    return result


def hoist_range_checks(graph: Graph, target: Target) -> Graph:
    """Move each CHECK_RANGE to the outputs. Done before differentiation, the gradients get its factor for free."""
    order = sort_topologically(graph.outputs)
    dependents = {node: find_dependents(order, [node]) for node in order if node.op is Op.CHECK_RANGE}
    if not dependents:
        return graph
    unchecked = F.rewrite_nodes(
        [*graph.outputs, *(node.inputs[0] for node in dependents)],
        lambda node: node.inputs[0] if node.op is Op.CHECK_RANGE else node,
    )
    checks = {
        node: F.replace_inputs(node, [x]) for node, x in zip(dependents, unchecked[len(graph.outputs) :], strict=True)
    }
    outputs = tuple(
        reject_if_out_of_range(result, [checks[node] for node in checks if output in dependents[node]], target)
        if output.dtype in FLOAT_DTYPES
        else result
        for output, result in zip(graph.outputs, unchecked, strict=False)
    )
    return Graph(graph.inputs, outputs)
