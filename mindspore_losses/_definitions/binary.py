"""Binary cross-entropy with logits, and what the elementwise losses on two inputs of one shape share."""

from typing import NamedTuple

from .._compiler import functions as F
from .._compiler.composites import define_composite
from .._compiler.ir import Node
from .._compiler.shapes import may_equal
from . import inputs
from .class_layout import get_input_name
from .reducer import Reducer


def convert_operands(logits: Node, labels: Node, mask: Node | None) -> tuple[Node, Node, Node | None]:
    """Both inputs in the compute dtype and 0 where masked, and the bool mask."""
    if not may_equal(logits.shape, labels.shape):
        raise ValueError(
            f"'{get_input_name(logits)}' and '{get_input_name(labels)}' must have the same shape, "
            f"but got {logits.shape} and {labels.shape}."
        )
    dtype, valid_mask = inputs.get_compute_dtype(logits, labels), inputs.convert_mask(mask, logits.shape)
    labels = F.require_shape(labels, logits.shape)
    x, y = (inputs.apply_mask(inputs.promote(operand, dtype), valid_mask) for operand in (logits, labels))
    return x, y, valid_mask


def find_mask_warnings(logits: Node, labels: Node, *weights_and_masks: Node | None) -> list[str]:
    return inputs.find_ambiguous_masks(logits.shape, *weights_and_masks)


def _apply_derivatives(grad_output: Node, *operands: Node) -> list[Node]:
    return [F.scale_gradient(grad_output, derivative) for derivative in operands[len(operands) // 2 :]]


def attach_derivatives(value: Node, *pairs: tuple[Node, Node]) -> Node:
    """An elementwise function, with an (operand, partial derivative) pair for each operand."""
    return F.custom_vjp(value, _apply_derivatives, [x for x, _ in pairs], [derivative for _, derivative in pairs])


class BinaryEntropy(NamedTuple):
    value: Node
    logit_derivative: Node
    label_derivative: Node
    # sigmoid(x) and sigmoid(-x), each accurate where it is small.
    probability: Node
    complement: Node


def compute_binary_entropy(x: Node, y: Node, pos_weight: Node | None = None) -> BinaryEntropy:
    """-pos_weight · y · log sigmoid(x) - (1 - y) · log sigmoid(-x) and its derivatives, from one exp and one log."""
    is_positive = x > 0
    # Not abs, whose gradient of 0 at 0 would make the derivative wrong there.
    exponential = F.exp(F.select(is_positive, -x, x))
    softplus_term, larger = F.log1p(exponential), 1 / (1 + exponential)
    smaller = exponential * larger
    if pos_weight is None:
        linear_factor, softplus_factor = F.cast(is_positive, x.dtype) - y, F.create_constant(1, x.dtype)
        label_derivative = -x
    else:
        linear_factor, softplus_factor = F.select(is_positive, 1 - y, -pos_weight * y), 1 - y + pos_weight * y
        label_derivative = (pos_weight - 1) * softplus_term - F.select(is_positive, x, pos_weight * x)
    return BinaryEntropy(
        value=F.multiply_no_nan(linear_factor, x) + softplus_factor * softplus_term,
        logit_derivative=linear_factor + softplus_factor * F.select(is_positive, -smaller, smaller),
        label_derivative=label_derivative,
        probability=F.select(is_positive, larger, smaller),
        complement=F.select(is_positive, smaller, larger),
    )


def convert_constant_weight(
    weight: Node | None, like: Node, valid_mask: Node | None, name: str = "weight"
) -> Node | None:
    """As in the built-ins, no gradient flows through a weight, such as a focal weight computed from the logits."""
    return None if weight is None else inputs.convert_weight(F.stop_gradient(weight), like, valid_mask, name)


def apply_weight(terms: Node, weight: Node | None) -> Node:
    return terms if weight is None else F.multiply_no_nan(weight, terms)


@define_composite
def compute_bce_with_logits_terms(x: Node, y: Node, weight: Node | None, pos_weight: Node | None) -> Node:
    """Both weights must be constants for differentiation."""
    entropy = compute_binary_entropy(x, y, pos_weight)
    terms = attach_derivatives(entropy.value, (x, entropy.logit_derivative), (y, entropy.label_derivative))
    return apply_weight(terms, weight)


def compute_bce_with_logits(
    logits: Node, labels: Node, weight: Node | None, pos_weight: Node | None, mask: Node | None, *, reducer: Reducer
) -> Node:
    x, y, valid_mask = convert_operands(logits, labels, mask)
    pos_weight = convert_constant_weight(pos_weight, x, valid_mask, "pos_weight")
    terms = compute_bce_with_logits_terms(x, y, convert_constant_weight(weight, x, valid_mask), pos_weight)
    # As in the built-ins, 'mean' divides by the number of kept elements, and not by their weights.
    result = reducer.reduce_terms(terms, None, valid_mask)
    return reducer.finalize_result(result, x.shape, inputs.get_result_dtype(logits, labels))
