"""Replaces the terms of an elementwise loss by a pair of kernels, together with their reduction where there is one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ..._compiler import functions as F
from ..._compiler.ir import Node, Op
from ..composed.primitives import call_kernel
from ..interface import LossCall

# The next float32 after 1. Times this, the largest finite number overflows, and any other moves by at most 2 ulp.
OVERFLOW_FACTOR = 1 + 2.0**-23


class KernelPair(NamedTuple):
    # Takes the reduction and the operands.
    compute_value: Callable[..., Node]
    # Takes the reduction, the output's gradient and the operands, and gives the first operand's gradient.
    compute_gradient: Callable[..., Node]
    # Whether the kernels also reduce, and as accurately as the composed graph does.
    can_reduce: bool


def call_loss_kernel(name: str, reduction: str, *arguments: object, attributes: tuple[object, ...] = ()) -> Node:
    """A kernel whose result has the shape of its first argument for 'none', and is a scalar otherwise."""
    assert isinstance(arguments[0], Node)
    like = arguments[0] if reduction == "none" else F.create_constant(0, "float32")
    return call_kernel(like, name, *arguments, attributes=attributes)


def _compute_vjp(
    kernels: KernelPair, reduction: str, operand_count: int, grad_output: Node, *nodes: Node
) -> list[Node]:
    operands, derivatives = nodes[:operand_count], nodes[operand_count:]
    if reduction != "none":
        grad_output = F.reshape(grad_output, ())
        gradient = kernels.compute_gradient(reduction, grad_output, *operands)
    elif grad_output.op is not Op.BROADCAST:
        gradient = kernels.compute_gradient(reduction, grad_output, *operands)
    elif grad_output.inputs[0].size == 1:
        gradient = kernels.compute_gradient("sum", F.reshape(grad_output.inputs[0], ()), *operands)
    else:
        # Expanding the output's gradient would cost as much, and could leave a full-size constant in the graph.
        gradient = grad_output * kernels.compute_gradient("sum", F.create_constant(1, "float32"), *operands)
    scale = grad_output / operands[0].size if reduction == "mean" else grad_output
    return [gradient, *([scale * derivative for derivative in derivatives] or [-gradient] * (operand_count - 1))]


def substitute_kernels(
    call: LossCall, terms: Node, kernels: KernelPair, operands: Sequence[Node], derivatives: Sequence[Node] = ()
) -> Node:
    """The loss's value, with `kernels` in place of the node `terms` of its definition.

    `derivatives` are those of `terms` for the operands after the first. Without them, `terms` is a function of one
    operand, or of the difference of two.
    """
    replaced = {"none": terms}
    if kernels.can_reduce and terms.size > 1:
        replaced |= {"sum": F.reduce_sum(terms, None), "mean": F.reduce_mean(terms, None)}
    replacements = {}
    for reduction, node in replaced.items():
        value = F.reshape(kernels.compute_value(reduction, *operands), node.shape)
        rule = partial(_compute_vjp, kernels, reduction, len(operands))
        replacements[node] = F.custom_vjp(value, rule, operands, derivatives)
    return F.substitute_nodes(call.graph.outputs, replacements)[0]
