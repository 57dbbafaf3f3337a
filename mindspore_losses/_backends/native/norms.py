"""The L2 norm, on Ascend's vector norm kernel."""

from math import inf

from ..._compiler import functions as F
from ..._compiler.decompositions import clamp_norm_scale
from ..._compiler.ir import Node
from ..._definitions.reducer import divide_or_zero
from ..composed.primitives import call_kernel
from ..constraints import find_violation
from ..target import Target
from .elementwise import Forms


def _call_norm_kernel(norm: Node, x: Node, order: float) -> Node:
    axes = range(-len(x.shape), 0) if norm.attributes is None else norm.attributes
    like = F.reduce_sum(x, tuple(axes))
    kernel_axes = tuple(axis + len(x.shape) for axis in axes)
    return F.reshape(call_kernel(like, "LinalgVectorNorm", x, order, kernel_axes, True, None), norm.shape)


def _compute_norm_vjp(grad_output: Node, x: Node, scaled_x: Node, scaled_norm: Node) -> tuple[Node]:
    return (divide_or_zero(grad_output, scaled_norm) * scaled_x,)


def lower_norm(target: Target, node: Node) -> Forms | str:
    (x,) = node.inputs
    if reason := find_violation("LinalgVectorNorm", x, target):
        return reason
    # The kernel squares without scaling.
    scale = clamp_norm_scale(_call_norm_kernel(node, x, inf))
    scaled_x = x * (1 / scale)
    scaled_norm = _call_norm_kernel(node, scaled_x, 2.0)
    return {"none": F.custom_vjp(scale * scaled_norm, _compute_norm_vjp, (x,), (scaled_x, scaled_norm))}
