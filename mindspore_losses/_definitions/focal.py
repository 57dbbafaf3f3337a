"""Focal losses: cross-entropy scaled by (1 - p)^gamma, where p is the probability of the label."""

from functools import partial
from typing import Any

import numpy as np

from .._compiler import functions as F
from .._compiler.composites import define_composite
from .._compiler.decompositions import get_min_normal
from .._compiler.ir import Node
from . import inputs
from .binary import BinaryEntropy, attach_derivatives, compute_binary_entropy, convert_operands, find_mask_warnings
from .classification import (
    CLASS_AXIS_OPTION,
    COMMON_OPTIONS,
    IGNORE_INDEX,
    INPUTS,
    compute_class_loss,
    find_float_index_warnings,
)
from .domains import DENSE_LABELS
from .options import Option, create_float_option, validate_float
from .reducer import Reducer
from .softmax import Targets, compute_cross_entropy_terms, compute_softmax_parts, sum_classes
from .spec import LossSpec


def _compute_modulation(error_probability: Node, gamma: F.Operand) -> tuple[Node, Node]:
    """`error_probability ** gamma` and its derivative. For gamma < 1 the derivative at 0 is taken as 0."""
    one = F.create_constant(1, error_probability.dtype)
    if gamma == 0:
        return one, 0 * one
    if gamma == 1:
        return error_probability, one
    if gamma == 2:
        return F.square(error_probability), 2 * error_probability
    # The reciprocal of a subnormal number overflows.
    is_zero = error_probability < get_min_normal(error_probability.dtype)
    base = F.select(is_zero, 1, error_probability)
    modulation = F.select(is_zero, 0, F.exp(gamma * F.log(base)))
    return modulation, gamma * (modulation / base)


def _multiply_entropy(modulation: Node, entropy: Node) -> Node:
    """Where MindSpore differentiates this, an infinite entropy must not meet the modulation's zero derivative."""
    return F.select(F.equal(entropy, np.inf), F.stop_gradient(modulation), modulation) * entropy


def modulate_binary_entropy(x: Node, y: Node, gamma: F.Operand, entropy: BinaryEntropy) -> Node:
    p, complement = entropy.probability, entropy.complement
    modulation, modulation_derivative = _compute_modulation(y * complement + (1 - y) * p, gamma)
    logit_factor = modulation_derivative * (p * complement) * (1 - 2 * y)
    label_factor = modulation_derivative * (complement - p)
    return attach_derivatives(
        _multiply_entropy(modulation, entropy.value),
        (x, modulation * entropy.logit_derivative + F.multiply_no_nan(logit_factor, entropy.value)),
        (y, F.multiply_no_nan(modulation, entropy.label_derivative) + F.multiply_no_nan(label_factor, entropy.value)),
    )


@define_composite
def compute_sigmoid_focal_terms(x: Node, y: Node, gamma: F.Operand) -> Node:
    return modulate_binary_entropy(x, y, gamma, compute_binary_entropy(x, y))


def _compute_sigmoid_focal(
    logits: Node,
    labels: Node,
    weight: Node | None,
    mask: Node | None,
    *,
    reducer: Reducer,
    alpha: F.Operand | None,
    gamma: F.Operand,
) -> Node:
    x, y, valid_mask = convert_operands(logits, labels, mask)
    y = DENSE_LABELS.check_values(y, labels)
    terms = compute_sigmoid_focal_terms(x, y, gamma)
    if alpha is not None:
        terms = (alpha * y + (1 - alpha) * (1 - y)) * terms
    weight = inputs.convert_weight(weight, x, valid_mask)
    result = reducer.reduce_terms(terms if weight is None else F.multiply_no_nan(weight, terms), weight, valid_mask)
    return reducer.finalize_result(result, x.shape, inputs.get_result_dtype(logits, labels))


def _modulate_entropy(negative_log_probs: Node, gamma: F.Operand) -> Node:
    modulation, modulation_derivative = _compute_modulation(-F.expm1(-negative_log_probs), gamma)
    derivative = modulation + F.multiply_no_nan(modulation_derivative * F.exp(-negative_log_probs), negative_log_probs)
    return F.with_derivative(_multiply_entropy(modulation, negative_log_probs), negative_log_probs, derivative)


def _compute_softmax_focal_terms(logits: Node, targets: Targets, valid_mask: Node | None, gamma: F.Operand) -> Node:
    if gamma == 0:
        return compute_cross_entropy_terms(logits, targets, valid_mask)
    if F.is_constant(targets.dense, 0):
        unweighted = targets._replace(sparse=F.create_constant(1, logits.dtype))
        entropy = compute_cross_entropy_terms(logits, unweighted, valid_mask)
        return F.multiply_no_nan(targets.sparse, _modulate_entropy(entropy, gamma))
    parts = compute_softmax_parts(logits, valid_mask)
    return sum_classes(F.multiply_no_nan(targets.dense, _modulate_entropy(F.log(parts.total) - parts.shifted, gamma)))


def _compute_softmax_focal(*nodes: Any, gamma: F.Operand, **options: Any) -> Node:
    compute_terms = partial(_compute_softmax_focal_terms, gamma=gamma)
    return compute_class_loss(*nodes, compute_terms=compute_terms, label_domain=DENSE_LABELS, **options)


def _validate_alpha(name: str, value: Any) -> float | None:
    return None if value is None else validate_float(name, value, high=1)


_GAMMA = create_float_option("gamma", (0, 1, 2))

SIGMOID_FOCAL = LossSpec(
    "sigmoid_focal",
    INPUTS,
    (*COMMON_OPTIONS, Option("alpha", _validate_alpha, is_scalar=True, special_values=(None,)), _GAMMA),
    _compute_sigmoid_focal,
    find_warnings=find_mask_warnings,
    is_float32_under_amp=True,
)
SOFTMAX_FOCAL = LossSpec(
    "softmax_focal",
    INPUTS,
    (*COMMON_OPTIONS, IGNORE_INDEX, CLASS_AXIS_OPTION, _GAMMA),
    _compute_softmax_focal,
    find_warnings=find_float_index_warnings,
    is_float32_under_amp=True,
)
