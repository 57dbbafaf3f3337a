"""The composite ops on an error d = logits - labels."""

from functools import lru_cache, partial
from typing import Any

from mindspore import Tensor

from ..._compat.kernels import get_kernel_class
from ..._compiler import functions as F
from ..._compiler.dtypes import OBJECT
from ..._compiler.ir import Node, Op
from ..._compiler.shapes import may_equal
from ..._definitions.inputs import apply_mask
from ..composed.primitives import call_kernel, call_like
from ..constraints import MODERATE_RANGE, find_violation, is_option_in_range, supports_kernels
from ..target import Target
from .elementwise import Forms, KernelPair, apply_kernel_pair, call_loss_kernel, spread_over_terms

_LOG_COSH_BOUND = 20
_ZERO = F.create_constant(0, "float64")


def _apply_to_difference(kernels: KernelPair, error: Node) -> Forms | str:
    """The kernels subtract by themselves, so a mask moves from the difference to its operands."""
    is_masked = error.op is Op.SELECT and F.is_constant(error.inputs[2], 0)
    valid_mask, difference = error.inputs[:2] if is_masked else (None, error)
    if difference.op is not Op.SUB or not all(may_equal(x.shape, error.shape) for x in difference.inputs):
        return "the kernels subtract only floats of one shape"
    # Run-time sizes may still differ.
    operands = [F.broadcast_to(apply_mask(x, valid_mask), error.shape) for x in difference.inputs]
    return apply_kernel_pair(kernels, operands)


def _call_forward(name: str, reduction: str, x: Node, y: Node) -> Node:
    return call_loss_kernel(name, reduction, x, y, reduction)


def _call_backward(name: str, reduction: str, grad_output: Node, x: Node, y: Node) -> Node:
    return call_kernel(x, name, grad_output, x, y, reduction)


@lru_cache(maxsize=64)
def _create_smooth_l1_primitive(kernel_class: Any, beta: float, reduction: str) -> Any:
    return kernel_class(beta, reduction)


def _run_smooth_l1(kernel_class: Any, beta: float, reduction: str, *tensors: Tensor) -> Tensor:
    return _create_smooth_l1_primitive(kernel_class, beta, reduction)(*tensors)


def _call_smooth_l1(like: Node, name: str, beta: Node, reduction: str, *operands: Node) -> Node:
    """`beta` is an attribute of the primitive, and in eager mode it is not known until the call."""
    if beta.op is Op.CONSTANT:
        return call_kernel(like, name, *operands, attributes=(beta.attributes, reduction))
    attributes = (F.create_literal(get_kernel_class(name)), F.cast(beta, OBJECT), F.create_literal(reduction))
    return call_like(like, _run_smooth_l1, *attributes, *operands)


def _call_smooth_l1_backward(beta: Node, reduction: str, grad_output: Node, x: Node, y: Node) -> Node:
    return _call_smooth_l1(x, "SmoothL1LossGrad", beta, reduction, x, y, grad_output)


def lower_absolute_error(target: Target, error: Node) -> Forms | str:
    if reason := find_violation("L1LossExt", error, target):
        return reason
    backward = partial(_call_backward, "L1LossBackwardExt")
    if reason := find_violation("L1LossBackwardExt", error, target):
        if not supports_kernels("SmoothL1LossGrad", error, target, _ZERO):
            return reason
        backward = partial(_call_smooth_l1_backward, _ZERO)
    return _apply_to_difference(KernelPair(partial(_call_forward, "L1LossExt"), backward), error)


def lower_squared_error(target: Target, error: Node) -> Forms | str:
    kernels = KernelPair(partial(_call_forward, "MSELossExt"), partial(_call_backward, "MSELossGradExt"))
    return find_violation("MSELossExt MSELossGradExt", error, target) or _apply_to_difference(kernels, error)


def lower_smooth_l1(target: Target, error: Node, beta: F.Operand, scale: F.Operand = 1) -> Forms | str:
    """`scale` · SmoothL1."""
    option = beta if isinstance(beta, Node) else F.create_constant(beta, "float64")

    def compute_value(reduction: str, x: Node, y: Node) -> Node:
        like = x if reduction == "none" else F.create_constant(0, x.dtype)
        return _call_smooth_l1(like, "SmoothL1Loss", option, reduction, x, y) * scale

    def compute_gradient(reduction: str, grad_output: Node, x: Node, y: Node) -> Node:
        if supports_kernels("SmoothL1LossGrad", x, target, option):
            return _call_smooth_l1_backward(option, reduction, grad_output * scale, x, y)
        return spread_over_terms(grad_output * (scale / option), reduction, x) * F.clamp(x - y, -option, option)

    # The accuracy of the GPU kernel's sum is not established.
    kernels = KernelPair(compute_value, compute_gradient, can_reduce=target.device != "GPU")
    return find_violation("SmoothL1Loss", error, target, option) or _apply_to_difference(kernels, error)


def lower_huber(target: Target, error: Node, delta: F.Operand) -> Forms | str:
    return lower_smooth_l1(target, error, delta, delta)


def lower_charbonnier(target: Target, error: Node, eps: F.Operand) -> Forms | str:
    """The definition scales the error by 1 / eps and back, which a moderate eps does not need."""
    if reason := find_violation("ClampTensor", error, target):
        return reason
    if not is_option_in_range(eps, MODERATE_RANGE, target):
        return f"'eps' is not known to lie in {list(MODERATE_RANGE)}"
    # Beyond the bound, the curve is |d| within float32 precision.
    bounded = F.clamp(error, -1e4 * eps, 1e4 * eps)
    root = F.sqrt(F.square(bounded) + eps * eps)
    return {"none": F.with_derivative(F.maximum(root, abs(error)), error, bounded / root)}


def _compute_log_cosh(reduction: str, error: Node) -> Node:
    """log1p(sinh² d) / 2 up to a bound, beyond which the curve is linear within float32 precision."""
    bounded = F.clamp(error, -_LOG_COSH_BOUND, _LOG_COSH_BOUND)
    # A Sinh kernel that subtracts two exponentials would cancel near 0.
    doubled_loss = F.log1p(F.square(F.tanh(bounded) * call_kernel(bounded, "Cosh", bounded)))
    if reduction != "none":
        doubled_loss = F.reshape((F.reduce_mean if reduction == "mean" else F.reduce_sum)(doubled_loss, None), ())
    return 0.5 * doubled_loss + _call_forward("L1LossExt", reduction, error, bounded)


def _compute_log_cosh_gradient(reduction: str, grad_output: Node, error: Node) -> Node:
    return spread_over_terms(grad_output, reduction, error) * F.tanh(F.clamp(error, -_LOG_COSH_BOUND, _LOG_COSH_BOUND))


def lower_log_cosh(target: Target, error: Node) -> Forms | str:
    kernels = KernelPair(_compute_log_cosh, _compute_log_cosh_gradient)
    return find_violation("Tanh Cosh L1LossExt", error, target) or apply_kernel_pair(kernels, (error,))
