"""The terms of binary cross-entropy, KL divergence and the sigmoid focal loss."""

from collections.abc import Callable
from functools import partial
from math import nan

from mindspore import ops

from ..._compiler import functions as F
from ..._compiler.autodiff import compute_vjp
from ..._compiler.decompositions import clamp_value, get_max_finite
from ..._compiler.ir import Node
from ..._definitions.binary import apply_weight, compute_bce_with_logits_terms, compute_binary_entropy
from ..._definitions.focal import modulate_binary_entropy
from ..._definitions.probability import (
    compute_bce_terms,
    compute_first_order_bce_terms,
    compute_first_order_kl_terms,
    compute_kl_terms,
)
from ..composed.primitives import call_kernel, call_like, get_primitive
from ..constraints import find_violation, supports_kernels
from ..target import Target
from .elementwise import OVERFLOW_FACTOR, Forms, KernelPair, apply_kernel_pair, call_loss_kernel, spread_over_terms


def _compute_label_derivative(composite: Callable[..., Node], x: Node, y: Node, *arguments: object) -> Node:
    """The partial derivative of an elementwise op's decomposition for `y`, which may be computed from `x`."""
    labels, ones = F.create_input("native_labels", y.shape, y.dtype), F.broadcast_like(F.create_constant(1, y.dtype), y)
    (derivative,) = compute_vjp({composite(x, labels, *arguments): ones}, [labels])
    assert derivative is not None
    return F.substitute_nodes([derivative], {labels: y})[0]


def _replace_infinities(x: Node, target: Target) -> Node:
    """The largest finite number for each infinite logit, for which the kernel would compute 0 · inf."""
    if target.has_legacy_ascend_chip:
        return x
    limit = get_max_finite(x.dtype)
    finite_x = clamp_value(x, -limit, limit)
    if supports_kernels("NanToNum", x, target):
        finite_x = call_kernel(x, "NanToNum", x, attributes=(nan, limit, -limit))
    return F.with_derivative(finite_x, x, F.create_constant(1, x.dtype))


def _compute_ascend_bce_value(factor: float, reduction: str, x: Node, y: Node, weight: Node, *pos_weight: Node) -> Node:
    # As a weight, the factor turns the loss of a replaced logit back into inf without a pass of its own.
    weight = weight * factor
    # MindSpore's vmap rule for this kernel fails on a weight of None.
    ones = F.create_constant(1, x.dtype, (1,))
    weights = (weight if weight.shape else F.reshape(weight, (1,)), *(pos_weight or [ones]))
    value = call_loss_kernel("BCEWithLogitsLoss", reduction, x, y, *weights, attributes=(reduction,))
    return value if reduction == "none" else value * (1 / factor)


def _compute_ascend_bce_gradient(
    reduction: str, grad_output: Node, x: Node, y: Node, weight: Node, *pos_weight: Node
) -> Node:
    weights = (None if F.is_constant(weight, 1) else weight, *(pos_weight or [None]))
    return call_kernel(x, "BinaryCrossEntropyWithLogitsBackward", grad_output, x, y, *weights, reduction)


def _compute_unit_log1p(x: Node) -> Node:
    """For x in [-1, 1]. Below -0.5 the sum is exact, and above it the correction needs no division."""
    return F.log(1 + x) + (x + (1 - (1 + x)))


def _compute_cpu_bce_value(reduction: str, x: Node, y: Node, weight: Node) -> Node:
    """The CPU's kernel is not vectorized, and takes longer than these ops."""
    terms = (F.cast(x > 0, x.dtype) - y) * x + _compute_unit_log1p(F.exp(-abs(x)))
    return terms * (weight * OVERFLOW_FACTOR)


def _compute_portable_bce_value(reduction: str, x: Node, y: Node, weight: Node, *pos_weight: Node) -> Node:
    # The vmap rule fails on a weight of None, and the CPU's kernel takes twice as long if a weight broadcasts.
    ones = call_like(x, get_primitive(ops.OnesLike), x)
    terms = call_kernel(x, "BCEWithLogitsLoss", x, y, ones, *(pos_weight or [ones]), attributes=(reduction,))
    return terms * (weight * OVERFLOW_FACTOR)


def _compute_portable_bce_gradient(
    reduction: str, grad_output: Node, x: Node, y: Node, weight: Node, *pos_weight: Node
) -> Node:
    probability = call_kernel(x, "Sigmoid", x)
    if not pos_weight:
        return (grad_output * weight) * (probability - y)
    positive_part = pos_weight[0] * y
    return (grad_output * weight) * (probability * (1 - y + positive_part) - positive_part)


def lower_bce_with_logits(
    target: Target, x: Node, y: Node, weight: Node | None, pos_weight: Node | None
) -> Forms | str:
    if reason := find_violation("BCEWithLogitsLoss Sigmoid", x, target):
        return reason
    # The sum of the CPU's kernel loses digits.
    kernels = KernelPair(_compute_portable_bce_value, _compute_portable_bce_gradient, can_reduce=False)
    if target.device == "CPU" and pos_weight is None:
        kernels = kernels._replace(compute_value=_compute_cpu_bce_value)
    if supports_kernels("BinaryCrossEntropyWithLogitsBackward", x, target):
        factor = 1 if target.has_legacy_ascend_chip else OVERFLOW_FACTOR
        kernels = KernelPair(partial(_compute_ascend_bce_value, factor), _compute_ascend_bce_gradient)
    # An eager gradient then keeps the guard's result, and needs no copy of the logits.
    finite_x = _replace_infinities(x, target)
    operands = [finite_x, y, F.create_constant(1, x.dtype) if weight is None else weight]
    operands += [] if pos_weight is None else [F.reshape(pos_weight, pos_weight.shape or (1,))]
    derivative = _compute_label_derivative(compute_bce_with_logits_terms, finite_x, y, weight, pos_weight)
    return apply_kernel_pair(kernels, operands, derivative)


_BCE_KERNELS = KernelPair(
    lambda reduction, p, y, weight=None: call_loss_kernel(
        "BinaryCrossEntropy", reduction, p, y, weight, attributes=(reduction,)
    ),
    lambda reduction, grad_output, p, y, weight=None: call_kernel(
        p, "BinaryCrossEntropyGrad", p, y, grad_output, weight, attributes=(reduction,)
    ),
)


def lower_bce(target: Target, p: Node, y: Node, weight: Node | None) -> Forms | str:
    if target.device == "CPU":
        compute_terms = partial(compute_first_order_bce_terms, weight=None, compute_log1p=_compute_unit_log1p)
        terms = compute_terms(p, y)
        if supports_kernels("BinaryCrossEntropyGrad", p, target):
            kernels = KernelPair(lambda _, p, y: compute_terms(p, y), _BCE_KERNELS.compute_gradient, can_reduce=False)
            terms = apply_kernel_pair(kernels, (p, y), _compute_label_derivative(compute_terms, p, y))["none"]
        return {"none": apply_weight(terms, weight)}
    if reason := find_violation("BinaryCrossEntropy BinaryCrossEntropyGrad", p, target):
        return reason
    # The forward kernel does not broadcast a weight.
    if weight is not None and weight.shape != p.shape:
        forms = apply_kernel_pair(_BCE_KERNELS, (p, y), _compute_label_derivative(compute_bce_terms, p, y, None))
        return {"none": apply_weight(forms["none"], weight)}
    operands = (p, y) if weight is None else (p, y, weight)
    return apply_kernel_pair(_BCE_KERNELS, operands, _compute_label_derivative(compute_bce_terms, p, y, weight))


def _compute_reduced_kl(reduction: str, x: Node, y: Node) -> Node:
    # The kernel multiplies by 0 where y <= 0, so x must be finite there. ReluGrad(x, y) is 0 there, and x elsewhere.
    kernel_reduction = "none" if reduction == "none" else "sum"
    operands = (call_kernel(x, "ReluGrad", x, y), y)
    value = call_loss_kernel("KLDivLoss", reduction, *operands, attributes=(kernel_reduction,))
    return spread_over_terms(value, reduction, x)


def lower_kl_divergence(target: Target, x: Node, y: Node, log_target: bool) -> Forms | str:
    if target.device == "CPU" and not log_target:
        return {"none": compute_first_order_kl_terms(x, y, log_target)}

    def compute_terms(reduction: str, x: Node, y: Node) -> Node:
        # The kernel gives NaN for a negative target, and for 0 · inf.
        is_zero = F.equal(F.exp(y), 0) if log_target else y <= 0
        return F.select(is_zero, 0, call_kernel(x, "KLDiv", x, y, "none", log_target))

    def compute_gradient(reduction: str, grad_output: Node, x: Node, y: Node) -> Node:
        # A target is negative by a rounding error at most, which is not worth two passes to remove from a mean.
        targets = F.exp(y) if log_target else y if can_reduce else F.maximum(0, y)
        return -spread_over_terms(grad_output, reduction, x) * targets

    can_reduce = not log_target and supports_kernels("KLDivLoss ReluGrad", x, target)
    if not can_reduce and (reason := find_violation("KLDiv", x, target)):
        return reason
    kernels = KernelPair(_compute_reduced_kl if can_reduce else compute_terms, compute_gradient, can_reduce)
    return apply_kernel_pair(kernels, (x, y), _compute_label_derivative(compute_kl_terms, x, y, log_target))


def lower_sigmoid_focal(target: Target, x: Node, y: Node, gamma: F.Operand) -> Forms | str:
    """The definition derives both probabilities from one exponential, where two Sigmoid kernels take fewer passes."""
    if reason := find_violation("Sigmoid Log1p", x, target):
        return reason
    probability, complement = F.sigmoid(x), F.sigmoid(-x)
    entropy = compute_binary_entropy(x, y)._replace(
        probability=probability, complement=complement, logit_derivative=(1 - y) * probability - y * complement
    )
    return {"none": modulate_binary_entropy(x, y, gamma, entropy)}
