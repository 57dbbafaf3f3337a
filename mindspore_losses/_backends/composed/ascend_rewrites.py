"""Forms that suit Ascend: ops with an aclnn kernel in eager mode, and ops that DVM can fuse in a graph.

An op without an aclnn kernel is compiled at run time. MindSpore need not be able to differentiate these forms.
"""

from ..._compiler import functions as F
from ..._compiler.ir import Node, Op
from ..._compiler.shapes import is_static
from ..constraints import supports_kernels
from ..dtypes import MINDSPORE_DTYPES
from ..target import Target
from .primitives import call_kernel


def _rewrite_select(node: Node, target: Target) -> Node:
    condition, first, second = node.inputs
    # DVM fuses neither LogicalAnd nor LogicalOr. A per-row condition is computed outside the fused kernel anyway.
    if target.executor == "graph" and condition.shape == node.shape and node.shape[-2:-1] != (1,):
        if condition.op is Op.LOGICAL_AND:
            return F.select(condition.inputs[0], F.select(condition.inputs[1], first, second), second)
        if condition.op is Op.LOGICAL_OR:
            return F.select(condition.inputs[0], first, F.select(condition.inputs[1], first, second))
    # The kernel broadcasts, so no operand is expanded in memory.
    return call_kernel(node, "Select", *node.inputs)


def _rewrite_signed_product(node: Node) -> Node | None:
    """DVM does not fuse Sign."""
    for sign, factor in (node.inputs, node.inputs[::-1]):
        if sign.op is Op.SIGN:
            (x,) = sign.inputs
            return F.select(x > 0, factor, F.select(x < 0, -factor, 0))
    return None


def _rewrite_pad(node: Node) -> Node:
    axis, before, after = node.attributes
    return call_kernel(node, "ConstantPadND", node.inputs[0], (0, 0) * (-axis - 1) + (before, after), 0)


def _rewrite_count(node: Node) -> Node | None:
    """The kernel casts while it sums, so a mask is read once."""
    (x,) = node.inputs
    if node.attributes is not None or x.op is not Op.CAST or x.inputs[0].dtype != "bool":
        return None
    count = call_kernel(F.create_constant(0, x.dtype), "SumExt", x.inputs[0], None, False, MINDSPORE_DTYPES[x.dtype])
    return F.reshape(count, node.shape)


def rewrite_for_ascend(node: Node, target: Target) -> Node | None:
    """A better form of the node, if it has one."""
    if not all(is_static(x.shape) for x in (node, *node.inputs)):
        return None
    match node.op:
        case Op.SELECT if supports_kernels("Select", node, target):
            return _rewrite_select(node, target)
        case Op.MUL if target.executor == "graph":
            return _rewrite_signed_product(node)
        case Op.PAD if supports_kernels("ConstantPadND", node, target):
            return _rewrite_pad(node)
        case Op.SUM if supports_kernels("SumExt", node.inputs[0], target):
            return _rewrite_count(node)
    return None
