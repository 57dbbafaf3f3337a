"""The terms of an elementwise loss as a pair of kernels, together with their reduction where there is one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ..._compiler import functions as F
from ..._compiler.ir import Node, Op
from ..composed.primitives import call_kernel

# An op's value under "none", and optionally cheaper forms of its "sum" and "mean" over all elements.
Forms = dict[str, Node]

# The next float32 after 1. Times this, the largest finite number overflows, and any other moves by at most 2 ulp.
OVERFLOW_FACTOR = 1 + 2.0**-23


class KernelPair(NamedTuple):
    # Takes the reduction and the operands.
    compute_value: Callable[..., Node]
    # Takes the reduction, the output's gradient and the operands, and gives the first operand's gradient.
    compute_gradient: Callable[..., Node]
    # Whether the kernels also reduce, and as accurately as the composed graph does.
    can_reduce: bool = True


def call_loss_kernel(name: str, reduction: str, *arguments: object, attributes: tuple[object, ...] = ()) -> Node:
    """A kernel whose result has the shape of its first argument for 'none', and is a scalar otherwise."""
    assert isinstance(arguments[0], Node)
    like = arguments[0] if reduction == "none" else F.create_constant(0, "float32")
    return call_kernel(like, name, *arguments, attributes=attributes)


def spread_over_terms(x: Node, reduction: str, terms: Node) -> Node:
    """The scalar `x`, divided by the number of terms for 'mean'."""
    return x / terms.size if reduction == "mean" else x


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
    grad_labels = spread_over_terms(grad_output, reduction, operands[0]) * derivatives[0] if derivatives else -gradient
    return [gradient, grad_labels][:operand_count]


def apply_kernel_pair(kernels: KernelPair, operands: Sequence[Node], *label_derivative: Node) -> Forms:
    """Operands after the second get no gradient. Without `label_derivative`, the second gets the first's, negated."""
    can_reduce = kernels.can_reduce and set(operands[0].shape) != {1}
    return {
        reduction: F.custom_vjp(
            kernels.compute_value(reduction, *operands),
            partial(_compute_vjp, kernels, reduction, len(operands)),
            operands[:2],
            (*operands[2:], *label_derivative),
        )
        for reduction in (("none", "sum", "mean") if can_reduce else ("none",))
    }
