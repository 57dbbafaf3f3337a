"""Binary cross-entropy, KL divergence and the sigmoid focal loss."""

from functools import partial

from mindspore import ops

from ..._compiler import functions as F
from ..._compiler.decompositions import clamp_value, get_max_finite
from ..._compiler.ir import Node, Op, sort_topologically
from ..._definitions import inputs
from ..._definitions.binary import compute_binary_entropy, convert_constant_weight
from ..composed.primitives import call_kernel, call_like, get_primitive
from ..interface import LossCall
from ..target import Target
from .elementwise import OVERFLOW_FACTOR, KernelPair, call_loss_kernel, substitute_kernels

_ASCEND_ONLY = "only the Ascend kernel is documented to give this loss's results"


def _find_terms(call: LossCall) -> tuple[Node, list[Node], list[Node]]:
    """The definition's unweighted terms, their operands, and the derivatives for the operands after the first."""
    (terms,) = (node for node in sort_topologically(call.graph.outputs) if node.op is Op.CUSTOM_VJP)
    operand_count = terms.attributes[1]
    return terms, list(terms.inputs[1 : 1 + operand_count]), list(terms.inputs[2 + operand_count :])


def _get_weight(call: LossCall, terms: Node) -> Node | None:
    weight, mask = call.operands[2], call.operands[-1]
    return convert_constant_weight(weight, terms, inputs.convert_mask(mask, terms.shape))


def _pass_gradient(grad_output: Node, x: Node) -> tuple[Node]:
    return (grad_output,)


def _replace_infinities(x: Node, target: Target) -> Node:
    """The largest finite number for each infinite logit, for which the kernel would compute 0 · inf."""
    if target.has_legacy_ascend_chip:
        return x
    limit = get_max_finite(x.dtype)
    if target.device == "Ascend":
        return F.custom_vjp(
            call_kernel(x, "NanToNum", x, attributes=(float("nan"), limit, -limit)), _pass_gradient, [x]
        )
    return F.custom_vjp(clamp_value(x, -limit, limit), _pass_gradient, [x])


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


def lower_bce_with_logits(call: LossCall) -> Node | str:
    target = call.target
    terms, (x, y), derivatives = _find_terms(call)
    valid_mask = inputs.convert_mask(call.operands[-1], x.shape)
    pos_weight = [] if call.operands[3] is None else [convert_constant_weight(call.operands[3], x, valid_mask)]
    derivatives += [F.create_constant(0, x.dtype)] * len(pos_weight)
    if not x.shape or any(not operand.shape for operand in pos_weight):
        return "the kernel needs inputs with at least one axis"
    # The sum of the CPU's kernel loses digits, and only Ascend has a backward kernel.
    kernels = KernelPair(_compute_portable_bce_value, _compute_portable_bce_gradient, can_reduce=False)
    if target.device == "Ascend":
        compute_value = partial(_compute_ascend_bce_value, 1 if target.has_legacy_ascend_chip else OVERFLOW_FACTOR)
        kernels = KernelPair(compute_value, _compute_ascend_bce_gradient, can_reduce=True)
    weight = _get_weight(call, terms)
    weighted_terms = terms if weight is None else F.multiply_no_nan(weight, terms)
    weight = F.create_constant(1, x.dtype) if weight is None else weight
    label_derivative, *other_derivatives = (weight * derivative for derivative in derivatives)
    finite_x = _replace_infinities(x, target)
    # An eager gradient then keeps the guard's result, and needs no copy of the logits.
    guarded = F.substitute_nodes([label_derivative, terms, *other_derivatives], {x: finite_x})
    return substitute_kernels(call, weighted_terms, kernels, (finite_x, y, weight, *pos_weight), guarded)


def lower_bce(call: LossCall) -> Node | str:
    """The Ascend kernels follow PyTorch, as the definition does: logs from -100 up, and a variance from 1e-12 up."""
    terms, (p, y), (label_derivative,) = _find_terms(call)
    if call.target.device != "Ascend" or not p.shape:
        return _ASCEND_ONLY
    kernels = KernelPair(
        lambda reduction, p, y, weight=None: call_loss_kernel(
            "BinaryCrossEntropy", reduction, p, y, weight, attributes=(reduction,)
        ),
        lambda reduction, grad_output, p, y, weight=None: call_kernel(
            p, "BinaryCrossEntropyGrad", p, y, grad_output, weight, attributes=(reduction,)
        ),
        can_reduce=True,
    )
    weight = _get_weight(call, terms)
    # The forward kernel does not broadcast a weight.
    if weight is None or weight.shape != p.shape:
        return substitute_kernels(call, terms, kernels, (p, y), [label_derivative])
    derivatives = (weight * label_derivative, terms)
    return substitute_kernels(call, F.multiply_no_nan(weight, terms), kernels, (p, y, weight), derivatives)


def lower_kl_divergence(call: LossCall) -> Node | str:
    terms, (x, y), derivatives = _find_terms(call)
    # On a 910A the NaN that the guard removes would set the overflow flag.
    if call.target.device != "Ascend" or call.target.has_legacy_ascend_chip or not x.shape:
        return _ASCEND_ONLY
    log_target = call.options.get("log_target", False)

    def compute_value(reduction: str, x: Node, y: Node) -> Node:
        # The kernel is documented to give NaN for a target of 0.
        is_zero = F.equal(F.exp(y), 0) if log_target else y <= 0
        return F.select(is_zero, 0, call_kernel(x, "KLDiv", x, y, "none", log_target))

    def compute_gradient(reduction: str, grad_output: Node, x: Node, y: Node) -> Node:
        return -grad_output * (F.exp(y) if log_target else F.maximum(0, y))

    return substitute_kernels(call, terms, KernelPair(compute_value, compute_gradient, False), (x, y), derivatives)


def lower_sigmoid_focal(call: LossCall) -> Node | str:
    """The definition derives both probabilities from one exponential, where two Sigmoid kernels take fewer passes."""
    if call.target.device != "Ascend":
        return _ASCEND_ONLY
    x, y = _find_terms(call)[1]
    entropy, probability, complement = compute_binary_entropy(x, y), F.sigmoid(x), F.sigmoid(-x)
    replacements = {
        entropy.probability: probability,
        entropy.complement: complement,
        entropy.logit_derivative: (1 - y) * probability - y * complement,
    }
    return F.substitute_nodes(call.graph.outputs, replacements)[0]
