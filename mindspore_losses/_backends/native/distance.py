"""The losses of an error d = logits - labels."""

from functools import lru_cache
from math import inf
from typing import Any

from mindspore import Tensor

from ..._compat.kernels import get_kernel_class
from ..._compiler import functions as F
from ..._compiler.composites import decompose_composites
from ..._compiler.dtypes import OBJECT
from ..._compiler.ir import Node, Op
from ..._definitions import inputs
from ..._definitions.options import is_moderate
from ..._definitions.regression import ERROR_FUNCTIONS
from ..composed.primitives import call_kernel, call_like
from ..interface import LossCall
from .elementwise import KernelPair, call_loss_kernel, substitute_kernels

_LOG_COSH_BOUND = 20
_ASCEND_ONLY = "only an Ascend has a cheaper form of this loss"
_EXTREME_OPTION = "an option is so large or so small that intermediate results could leave the range of float32"


def _create_ascend_kernels(forward_name: str, backward_name: str) -> KernelPair:
    return KernelPair(
        lambda reduction, x, y: call_loss_kernel(forward_name, reduction, x, y, reduction),
        lambda reduction, grad_output, x, y: call_kernel(x, backward_name, grad_output, x, y, reduction),
        can_reduce=True,
    )


_L1_KERNELS = _create_ascend_kernels("L1LossExt", "L1LossBackwardExt")
_MSE_KERNELS = _create_ascend_kernels("MSELossExt", "MSELossGradExt")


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


def _create_smooth_l1_kernels(beta: Node, scale: Node | float, device: str) -> KernelPair:
    """The kernels of `scale` · SmoothL1."""

    def compute_value(reduction: str, x: Node, y: Node) -> Node:
        like = x if reduction == "none" else F.create_constant(0, x.dtype)
        return _call_smooth_l1(like, "SmoothL1Loss", beta, reduction, x, y) * scale

    def compute_gradient(reduction: str, grad_output: Node, x: Node, y: Node) -> Node:
        return _call_smooth_l1(x, "SmoothL1LossGrad", beta, reduction, x, y, grad_output * scale)

    # The accuracy of the GPU kernel's sum is not established.
    return KernelPair(compute_value, compute_gradient, can_reduce=device != "GPU")


def _select_kernels(call: LossCall, terms: Node, error: Node) -> KernelPair | str:
    target = call.target
    if terms is abs(error):
        return _L1_KERNELS if target.device == "Ascend" else _ASCEND_ONLY
    if terms is F.square(error):
        # A 910A lacks the backward kernel.
        return _MSE_KERNELS if target.device == "Ascend" and not target.has_legacy_ascend_chip else _ASCEND_ONLY
    if target.device == "CPU":
        return "the CPU's SmoothL1Loss kernel is slower than the composed graph"
    if call.options.get("delta") == inf or not all(map(is_moderate, call.config.scalar_values)):
        return _EXTREME_OPTION
    if "delta" in call.options:
        return _create_smooth_l1_kernels(call.options["delta"], call.options["delta"], target.device)
    return _create_smooth_l1_kernels(call.options["beta"], 1, target.device)


def _get_masked_operands(call: LossCall) -> tuple[Node, Node, Node, Node]:
    """The definition's nodes for the terms, the error, the logits and the labels."""
    logits, labels, _, mask = call.operands
    assert logits is not None
    assert labels is not None
    operands = inputs.compute_error(logits, labels)
    error, x, y = (inputs.apply_mask(x, inputs.convert_mask(mask, operands[0].shape)) for x in operands)
    return decompose_composites([ERROR_FUNCTIONS[call.spec](error, **call.options)])[0], error, x, y


def lower_distance(call: LossCall) -> Node | str:
    """L1, MSE, SmoothL1 and Huber, which is delta · SmoothL1."""
    logits, labels = call.inputs[:2]
    if logits.shape != labels.shape or not logits.shape:
        return "the kernels need inputs of one shape, with at least one axis"
    if "float" not in logits.dtype + labels.dtype:
        return "the kernels do not subtract integers exactly"
    terms, error, x, y = _get_masked_operands(call)
    kernels = _select_kernels(call, terms, error)
    return kernels if isinstance(kernels, str) else substitute_kernels(call, terms, kernels, (x, y))


def _compute_charbonnier(error: Node, eps: Node) -> Node:
    # Beyond the bound, the curve is |d| within float32 precision.
    bounded = F.clamp(error, -1e4 * eps, 1e4 * eps)
    root = F.sqrt(F.square(bounded) + F.square(eps))
    return F.with_derivative(F.maximum(root, abs(error)), error, bounded / root)


def lower_charbonnier(call: LossCall) -> Node | str:
    """The definition scales the error by 1 / eps and back, which a moderate eps does not need."""
    if call.target.device != "Ascend":
        return _ASCEND_ONLY
    if not isinstance(call.options["eps"], Node):
        return lower_distance(call)
    if not all(map(is_moderate, call.config.scalar_values)):
        return _EXTREME_OPTION
    terms, error, *_ = _get_masked_operands(call)
    return F.substitute_nodes(call.graph.outputs, {terms: _compute_charbonnier(error, call.options["eps"])})[0]


def _compute_log_cosh(reduction: str, error: Node) -> Node:
    """log1p(sinh² d) / 2 up to a bound, beyond which the curve is linear within float32 precision."""
    bounded = F.clamp(error, -_LOG_COSH_BOUND, _LOG_COSH_BOUND)
    # A Sinh kernel that subtracts two exponentials would cancel near 0.
    doubled = F.log1p(F.square(F.tanh(bounded) * call_kernel(bounded, "Cosh", bounded)))
    if reduction != "none":
        doubled = F.reshape((F.reduce_mean if reduction == "mean" else F.reduce_sum)(doubled, None), ())
    return 0.5 * doubled + _L1_KERNELS.compute_value(reduction, error, bounded)


def _compute_log_cosh_gradient(reduction: str, grad_output: Node, error: Node) -> Node:
    factor = grad_output / error.size if reduction == "mean" else grad_output
    return factor * F.tanh(F.clamp(error, -_LOG_COSH_BOUND, _LOG_COSH_BOUND))


def lower_log_cosh(call: LossCall) -> Node | str:
    if call.target.device != "Ascend":
        return _ASCEND_ONLY
    terms, error, *_ = _get_masked_operands(call)
    if not error.shape:
        return "the kernels need inputs with at least one axis"
    return substitute_kernels(call, terms, KernelPair(_compute_log_cosh, _compute_log_cosh_gradient, True), (error,))
