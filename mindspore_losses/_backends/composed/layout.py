"""Reshapes, broadcasts, slices and pads as MindSpore ops."""

from collections.abc import Iterable
from functools import partial, update_wrapper
from itertools import groupby
from math import prod
from operator import itemgetter
from typing import Any

import numpy as np
from mindspore import Tensor, ops

from ..._compat.autograd import record_view_gradient
from ..._compiler import functions as F
from ..._compiler.dtypes import FLOAT_DTYPES
from ..._compiler.ir import Node, Op
from ..._compiler.shapes import DYNAMIC_RANK, is_known, is_static, resize_axis
from ..._compiler.sizes import has_run_time_size
from ..constraints import MAX_RANK
from ..target import Target
from .primitives import call_like, create_tensor_literal, get_primitive
from .sizes import create_range


def merge_adjacent_axes(flagged_sizes: Iterable[tuple[bool, int]]) -> list[tuple[bool, int]]:
    """Drop the axes of size 1, and merge neighbours with the same flag. The CPU's ops are then several times faster."""
    runs = groupby((axis for axis in flagged_sizes if axis[1] != 1), key=itemgetter(0))
    return [(flag, prod(size for _, size in run)) for flag, run in runs]


def _get_viewed_input(node: Node, target: Target) -> Node:
    return _record_view(node.inputs[0], target)


def _record_view(x: Node, target: Target) -> Node:
    needs_recording = target.mode == "eager" and target.eager_grad_order > 1
    if needs_recording and x.dtype in FLOAT_DTYPES and x.op is not Op.CONSTANT:
        # Each view needs a call of its own: the sum of two views' gradients would be a constant already.
        return call_like(x, update_wrapper(partial(record_view_gradient), record_view_gradient), x)
    return x


def lower_reshape(node: Node, target: Target) -> Node:
    x = _get_viewed_input(node, target)
    if not node.shape and (target.device, target.mode, node.dtype) == ("GPU", "graph", "bfloat16"):
        raise TypeError("a graph on a GPU has no kernel that gives a bfloat16 scalar. Pass dtype=mindspore.float32.")
    if not node.shape:
        # ONNX has no Reshape to ().
        return call_like(node, get_primitive(ops.Squeeze), x)
    return call_like(node, get_primitive(ops.Reshape), x, F.create_literal(node.shape))


def _reshape_by_pattern(x: Tensor, like: Tensor, pattern: tuple[Any, ...]) -> Tensor:
    shape: Any = ()
    for item in pattern:
        shape += (item,) if isinstance(item, int) else ops.shape(like)[item[0] : item[1]]
    return ops.reshape(x, shape)


def _reshape_to_rank(x: Tensor, like: Tensor, rank: int) -> Tensor:
    shape: Any = ()
    for axis in range(rank):
        shape += (ops.shape(like)[axis],)
    return ops.reshape(x, shape)


def lower_reshape_like(node: Node, target: Target) -> Node:
    if node.attributes == tuple((axis, axis + 1) for axis in range(len(node.shape))):
        # Slices of a dynamic rank's shape would leave the result's rank unknown to MindSpore.
        return call_like(node, _reshape_to_rank, *node.inputs, F.create_literal(len(node.shape)))
    return call_like(node, _reshape_by_pattern, *node.inputs, F.create_literal(node.attributes))


def lower_broadcast(node: Node, target: Target) -> Node:
    x = _get_viewed_input(node, target)
    if len(node.shape) > MAX_RANK or node.size == 0:
        ones = create_tensor_literal(np.ones(node.shape), node.dtype)
        return call_like(node, get_primitive(ops.LogicalAnd if node.dtype == "bool" else ops.Mul), x, ones)
    if has_run_time_size(node.shape):
        if target.device == "CPU" and x.size == 1 and not target.needs_differentiable_ops:
            # The CPU's BroadcastTo fails if the shape turns out to be empty.
            return call_like(node, get_primitive(ops.FillV2), F.create_literal(node.shape), F.reshape(x, ()))
        return call_like(node, ops.broadcast_to, x, F.create_literal(node.shape))
    return call_like(node, get_primitive(ops.BroadcastTo, node.shape), x)


def broadcast_like(x: Tensor, like: Tensor) -> Tensor:
    return ops.broadcast_to(x, ops.shape(like))


def lower_select(node: Node, target: Target) -> Node:
    select = get_primitive(ops.Select)
    if not is_static(node.shape):
        return call_like(node, select, *node.inputs)
    # A Select that broadcasts is slower on CPU, and MindSpore 2.7 cannot vmap it.
    inputs = [F.broadcast_to(x, node.shape) for x in node.inputs]
    if len(node.shape) <= MAX_RANK:
        return call_like(node, select, *inputs)
    flat = [F.reshape(x, (node.size,)) for x in inputs]
    return F.reshape(call_like(flat[1], select, *flat), node.shape)


def _crop_dynamic_axis(x: Tensor, axis: int, start: int, removed_count: int) -> Tensor:
    return ops.gather(x, ops.range(start, start + ops.shape(x)[axis] - removed_count, 1), axis)


def lower_slice(node: Node, target: Target) -> Node:
    axis, start, size = node.attributes
    if size < 0:
        return call_like(node, _crop_dynamic_axis, *node.inputs, *map(F.create_literal, (axis, start, -size)))
    if not is_known(node.shape) or target.needs_differentiable_ops:
        # Slice and SliceGrad accept no dynamic size, and the latter has no gradient of its own.
        indices = create_range((size,), "int32", start=start)
        return call_like(
            node, get_primitive(ops.Gather), _get_viewed_input(node, target), indices, F.create_literal(axis)
        )
    if node.dtype == "bool" and target.device == "Ascend":
        # Its Slice has no bool kernel.
        return F.cast(F.slice_axis(F.cast(node.inputs[0], "float32"), axis, start, size), "bool")
    begin = resize_axis((0,) * len(node.shape), axis, start)
    sizes = F.create_literal(node.shape)
    return call_like(node, get_primitive(ops.Slice), _get_viewed_input(node, target), F.create_literal(begin), sizes)


def _average_pairs(x: Tensor, axis: int) -> Tensor:
    size = ops.shape(x)[axis]
    first = ops.range(0, size, 2)
    second = ops.minimum(first + 1, ops.scalar_to_tensor(size - 1, first.dtype))
    return 0.5 * (ops.gather(x, first, axis) + ops.gather(x, second, axis))


def lower_average_pairs(node: Node, target: Target) -> Node:
    return call_like(node, _average_pairs, *node.inputs, F.create_literal(node.attributes % len(node.shape)))


def _pad_dynamic_rank(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    zeros = ops.zeros_like(ops.gather(x, Tensor([0]), axis))
    return ops.concat((zeros,) * before + (x,) + (zeros,) * after, axis)


def lower_pad(node: Node, target: Target) -> Node:
    if node.shape == DYNAMIC_RANK:
        return call_like(node, _pad_dynamic_rank, *node.inputs, *map(F.create_literal, node.attributes))
    axis, *widths = node.attributes
    paddings = tuple(tuple(widths) if index == axis else (0, 0) for index in range(-len(node.shape), 0))
    return call_like(node, get_primitive(ops.Pad, paddings), _get_viewed_input(node, target))


def lower_transpose(node: Node, target: Target) -> Node:
    axes = F.create_literal(tuple(axis % len(node.shape) for axis in node.attributes))
    return call_like(node, get_primitive(ops.Transpose), _get_viewed_input(node, target), axes)


def lower_join(node: Node, target: Target) -> Node:
    # The gradient of each part is a view.
    parts = (_record_view(x, target) for x in F.get_joined_parts(node))
    return call_like(node, concatenate, F.create_literal(node.attributes), *parts)


def _create_class_indices(table: Tensor) -> Tensor:
    return ops.reshape(ops.range(0, ops.shape(table)[1], 1), (-1, 1))


def lower_iota(node: Node, target: Target) -> Node:
    if node.inputs:
        return F.cast(F.call(_create_class_indices, *node.inputs, shape=node.shape, dtype="int64"), node.dtype)
    return create_range(node.shape, node.dtype)


def concatenate(axis: int, *parts: Tensor) -> Tensor:
    return ops.concat(parts, axis)
