"""Sums, means and maxima as MindSpore ops."""

from math import nan

from mindspore import Tensor, ops

from ..._compiler import functions as F
from ..._compiler.ir import Node, Op
from ..._compiler.shapes import DYNAMIC_DIM, is_known, is_static
from ..constraints import MAX_RANK, supports_kernels
from ..target import Target
from .layout import merge_adjacent_axes
from .primitives import call_kernel, call_like, get_primitive

REDUCTION_PRIMITIVES = {Op.SUM: ops.ReduceSum, Op.MEAN: ops.ReduceMean, Op.MAX: ops.ReduceMax}
# On Ascend, ReduceSum and ReduceMean have no aclnn kernel in eager mode, but in a graph DVM fuses only them.
_EAGER_ASCEND_KERNELS = {Op.SUM: "SumExt", Op.MEAN: "MeanExt"}


def replace_if_empty(result: Tensor, x: Tensor, empty_result: Tensor) -> Tensor:
    return ops.select(ops.scalar_to_tensor(ops.size(x), empty_result.dtype) > 0, result, empty_result)


def find_row_extrema(x: Node, kernel: str, target: Target) -> Node | None:
    """The extrema along the last axis, where `kernel` may run. It is five times as fast as ReduceMax or ReduceMin."""
    # It raises for an input that turns out to be empty.
    is_allowed = is_known(x.shape) and not (target.is_exporting or target.needs_differentiable_ops)
    if not (is_allowed and supports_kernels(kernel, x, target)):
        return None
    return F.get_item(F.call(get_primitive(getattr(ops, kernel), -1, True), x), 1, (*x.shape[:-1], 1), x.dtype)


def lower_reduction(node: Node, target: Target) -> Node:
    return F.replace_empty_result(_call_reduction(node, target), node.inputs[0], nan if node.op is Op.MEAN else 0)


def _call_reduction(node: Node, target: Target) -> Node:
    (x,), axes = node.inputs, node.attributes
    # Without keep_dims, an eager second derivative silently loses terms.
    primitive = get_primitive(REDUCTION_PRIMITIVES[node.op], True)
    if not is_static(x.shape):
        source, axes = (F.reshape(x, (DYNAMIC_DIM,)), (0,)) if axes is None else (x, axes)
        if target.device == "CPU" and axes == (-2,) and x.shape[-1] == 1 and not target.is_exporting:
            # The op is ten times as fast along the last axis.
            rows = call_like(F.squeeze(node, (-1,)), primitive, F.squeeze(x, (-1,)), F.create_literal((-1,)))
            result = call_like(node, get_primitive(ops.ExpandDims), rows, F.create_literal(-1))
        else:
            result = call_like(node, primitive, source, F.create_literal(axes))
        # The ops leave the result of an empty input unwritten.
        return call_like(
            node, replace_if_empty, result, x, F.create_constant(nan if node.op is Op.MEAN else 0, x.dtype)
        )
    sizes = [(axes is None or axis in axes, size) for axis, size in enumerate(x.shape, -len(x.shape))]
    if target.device == "CPU" or len(sizes) > MAX_RANK:
        sizes = merge_adjacent_axes(sizes)
    source = F.reshape(x, tuple(size for _, size in sizes))
    reduced_axes = F.create_literal(tuple(axis for axis, (is_reduced, _) in enumerate(sizes) if is_reduced))
    shape = tuple(1 if is_reduced else size for is_reduced, size in sizes)
    is_first_order_eager = target.mode == "eager" and not target.needs_differentiable_ops
    kernel = _EAGER_ASCEND_KERNELS.get(node.op)
    if is_first_order_eager and kernel and supports_kernels(kernel, source, target):
        like = F.create_constant(0, x.dtype, shape)
        return F.reshape(call_kernel(like, kernel, source, reduced_axes, True), node.shape)
    is_row_maximum = node.op is Op.MAX and reduced_axes.attributes == (len(sizes) - 1,)
    if is_row_maximum and (maxima := find_row_extrema(source, "ArgMaxWithValue", target)) is not None:
        return F.reshape(maxima, node.shape)
    return F.reshape(F.call(primitive, source, reduced_axes, shape=shape, dtype=x.dtype), node.shape)
