"""Replacements for the ops that MindSpore's CPU backend runs several times slower than arithmetic.

They give the same values and derivatives. Each takes more ops, so it pays on large tensors only. Small tensors go to
NumPy in eager mode.
"""

from functools import reduce
from operator import add, floordiv

import numpy as np
from mindspore import Tensor, ops

from ..._compat import kernels
from ..._compiler import functions as F
from ..._compiler.interpreter import evaluate_node
from ..._compiler.ir import Node, Op
from ..._compiler.numerics import ELEMENTWISE_FUNCTIONS
from ..._compiler.shapes import is_known, is_static, resize_axis
from ..target import Target
from .gather import flatten_scatter
from .layout import MAX_RANK, concatenate, merge_adjacent_axes
from .primitives import call_like, create_tensor_literal, get_primitive

_MIN_ELEMENT_COUNT = 1 << 16
_MAX_NUMPY_SIZE = 1 << 15
_NUMPY_OPS = (Op.CAST, Op.RESHAPE, Op.BROADCAST, Op.SUM, Op.MEAN, Op.MAX)
_NUMPY_DTYPES = ("bool", "int32", "int64", "float32", "float64")


def _compute_sign(x: Node) -> Node:
    # AbsGrad(x, y) is sign(x) * y.
    constant = F.stop_gradient(x)
    ones = call_like(x, get_primitive(ops.OnesLike), constant)
    return F.stop_gradient(call_like(x, get_primitive(kernels.AbsGrad), constant, ones))


def _convert_condition(condition: Node) -> Node:
    if condition.op is Op.LOGICAL_AND:
        return _convert_condition(condition.inputs[0]) * _convert_condition(condition.inputs[1])
    return F.cast(condition, "float32")


def _apply_gate(like: Node, x: Node, gate: Node) -> Node:
    """ReluGrad(x, y) is x where y > 0 and 0 elsewhere, even where x is NaN."""
    operands = (F.broadcast_like(x, like), F.broadcast_like(F.stop_gradient(gate), like))
    return call_like(like, get_primitive(kernels.ReluGrad), *operands)


def _find_positive_operand(condition: Node) -> Node | None:
    """x, for the condition x > 0."""
    is_match = condition.op is Op.LESS and F.is_constant(condition.inputs[0], 0)
    return condition.inputs[1] if is_match and condition.inputs[1].dtype == "float32" else None


def _rewrite_select(node: Node, target: Target) -> Node:
    condition, first, second = node.inputs
    operand = _find_positive_operand(condition)
    if operand is not None and F.is_constant(second, 0):
        return _apply_gate(node, first, operand)
    # The forms differ in their derivative at 0.
    if operand is second and first is -second and not target.needs_differentiable_ops:
        return -abs(second)
    gate = F.stop_gradient(_convert_condition(condition))
    parts = [
        # A finite constant needs no protection against NaN, and so no expansion.
        x * x_gate if x.op is Op.CONSTANT and abs(x.attributes) < 1e38 else _apply_gate(node, x, x_gate)
        for x, x_gate in ((first, gate), (second, 1 - gate))
        if not F.is_constant(x, 0)
    ]
    return F.broadcast_like(reduce(add, parts), node)


def _rewrite_broadcast(node: Node) -> Node:
    (x,) = node.inputs
    shape = (1,) * (len(node.shape) - len(x.shape)) + x.shape
    if any(size not in (1, new_size) for size, new_size in zip(shape, node.shape, strict=True)):
        # A run-time size may or may not be 1.
        repeats = F.create_literal(tuple(map(floordiv, node.shape, shape)))
        return call_like(node, get_primitive(ops.Tile), F.reshape(x, shape), repeats)
    sizes = merge_adjacent_axes((size == 1, new_size) for size, new_size in zip(shape, node.shape, strict=True))
    source = F.reshape(x, tuple(1 if is_repeated else size for is_repeated, size in sizes))
    repeats = F.create_literal(tuple(size if is_repeated else 1 for is_repeated, size in sizes))
    tiled = F.call(get_primitive(ops.Tile), source, repeats, shape=tuple(size for _, size in sizes), dtype=x.dtype)
    return F.reshape(tiled, node.shape)


def _expand_operands(node: Node) -> Node | None:
    def is_expanded(x: Node) -> bool:
        return 1 < x.size < node.size and x.dtype == "float32"

    if not any(map(is_expanded, node.inputs)):
        return None
    inputs = [_rewrite_broadcast(F.broadcast_to(x, node.shape)) if is_expanded(x) else x for x in node.inputs]
    return F.replace_inputs(node, inputs)


def _rewrite_pad(node: Node) -> Node:
    (x,), (axis, before, after) = node.inputs, node.attributes
    first, last = (
        [create_tensor_literal(np.zeros(resize_axis(x.shape, axis, size)), x.dtype)] if size else []
        for size in (before, after)
    )
    return call_like(node, concatenate, F.create_literal(axis), *first, x, *last)


def _rewrite_scatter_sum(node: Node, target: Target) -> Node | None:
    """Adds to the labels' entries, without a table of zeros. The kernel fails if the table turns out to be empty."""
    table, scattered = node.inputs
    if scattered.op is not Op.SCATTER or not table.shape == scattered.shape == node.shape or not is_known(node.shape):
        return None
    values, indices = flatten_scatter(scattered, target)
    flat, columns = F.reshape(table, (table.size,)), F.reshape(indices, (indices.size, 1))
    addends = values if node.op is Op.ADD else -values
    return F.reshape(call_like(flat, get_primitive(ops.TensorScatterAdd), flat, columns, addends), node.shape)


def _rewrite_first_order_op(node: Node, target: Target) -> Node | None:
    """The forms that MindSpore need not differentiate or batch."""
    if node.op in (Op.ADD, Op.SUB) and (faster := _rewrite_scatter_sum(node, target)) is not None:
        return faster
    if node.op is Op.BROADCAST and not node.inputs[0].is_host_scalar:
        return _rewrite_broadcast(node)
    # Arithmetic broadcasts quickly by itself only in a graph with known shapes.
    is_slow = node.op in (Op.ADD, Op.SUB, Op.MUL) and (target.mode == "eager" or not is_known(node.shape))
    if is_slow or node.op in (Op.MAXIMUM, Op.MINIMUM):
        return _expand_operands(node)
    if node.op is Op.PAD and is_known(node.shape) and node.size <= 2 * node.inputs[0].size:
        return _rewrite_pad(node)
    return None


class _NumpyOp:
    """In eager mode, MindSpore's dispatch threads take far longer than the arithmetic on a small tensor."""

    def __init__(self, node: Node) -> None:
        self._node, self.name = node, f"NumPy {node.op.name.lower()}"

    def __call__(self, *tensors: Tensor) -> Tensor:
        arrays = [x.asnumpy() for x in tensors]
        if self._node.op in (Op.SUM, Op.MEAN):
            arrays[0] = arrays[0].astype(np.float64)
        with np.errstate(all="ignore"):
            return Tensor.from_numpy(np.array(evaluate_node(self._node, *arrays), self._node.dtype, order="C"))


def _can_use_numpy(node: Node, target: Target) -> bool:
    is_allowed = target.mode == "eager" and not target.needs_differentiable_ops and target.allowed_backends != ()
    is_small = all(0 < x.size <= _MAX_NUMPY_SIZE and x.dtype in _NUMPY_DTYPES for x in (node, *node.inputs))
    return is_allowed and is_small and (node.op in ELEMENTWISE_FUNCTIONS or node.op in _NUMPY_OPS)


def rewrite_for_cpu(node: Node, target: Target) -> Node | None:
    """A faster form of the node, if it has one."""
    if _can_use_numpy(node, target):
        return call_like(node, _NumpyOp(node), *node.inputs)
    if node.dtype != "float32" or not is_static(node.shape) or node.size < _MIN_ELEMENT_COUNT:
        return None
    if node.op is Op.SIGN and kernels.AbsGrad:
        return _compute_sign(node.inputs[0])
    if node.op is Op.SELECT and kernels.ReluGrad and kernels.IS_RELU_GRAD_DIFFERENTIABLE:
        return _rewrite_select(node, target)
    is_first_order = not target.needs_differentiable_ops and len(node.shape) <= MAX_RANK
    return _rewrite_first_order_op(node, target) if is_first_order else None
