"""RMSE and relative L2, on Ascend's vector norm kernel."""

from math import inf

from ..._compiler import functions as F
from ..._compiler.decompositions import clamp_norm_scale
from ..._compiler.ir import Node, Op
from ..._definitions.reducer import divide_or_zero
from ..composed.primitives import call_kernel
from ..interface import LossCall


def _call_norm_kernel(norm: Node, x: Node, order: float) -> Node:
    axes = range(-len(x.shape), 0) if norm.attributes is None else norm.attributes
    like = F.reduce_sum(x, tuple(axes))
    kernel_axes = tuple(axis + len(x.shape) for axis in axes)
    return F.reshape(call_kernel(like, "LinalgVectorNorm", x, order, kernel_axes, True, None), norm.shape)


def _compute_norm_vjp(grad_output: Node, x: Node, scaled: Node, scaled_norm: Node) -> tuple[Node]:
    return (divide_or_zero(grad_output, scaled_norm) * scaled,)


def _replace_norm(node: Node) -> Node:
    if node.op is not Op.NORM:
        return node
    (x,) = node.inputs
    # The kernel is not documented to keep the squares in range.
    scale = clamp_norm_scale(_call_norm_kernel(node, x, inf))
    scaled = x * (1 / scale)
    scaled_norm = _call_norm_kernel(node, scaled, 2.0)
    return F.custom_vjp(scale * scaled_norm, _compute_norm_vjp, (x,), (scaled, scaled_norm))


def lower_norms(call: LossCall) -> Node | str:
    if call.target.device != "Ascend" or call.target.has_legacy_ascend_chip:
        return "only an Ascend from the 910B on has a cheaper form of this loss"
    (value,) = F.rewrite_nodes(call.graph.outputs, _replace_norm)
    return "the norm kernel takes no weight" if value is call.graph.outputs[0] else value
