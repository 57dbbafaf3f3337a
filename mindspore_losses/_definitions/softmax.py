"""Softmax and cross-entropy of tables with the shape (samples, classes, positions), and their VJPs."""

from collections.abc import Callable
from typing import NamedTuple

from .._compiler import functions as F
from .._compiler.composites import define_composite
from .._compiler.decompositions import get_max_finite
from .._compiler.ir import CLASS_AXIS, Node, RankGroup
from .class_layout import count_classes
from .inputs import apply_mask
from .vocabulary import find_max_over_ranks, sum_over_ranks

_CLASS_AXES = (CLASS_AXIS,)


def sum_classes(x: Node, group: RankGroup | None = None) -> Node:
    """With a `group`, each of its ranks holds a part of the classes, here and below."""
    return sum_over_ranks(F.reduce_sum(x, _CLASS_AXES), group)


class Softmax(NamedTuple):
    max_logit: Node
    # The logits minus `max_logit`, and 0 in a masked row, which may hold NaN.
    shifted: Node
    exponentials: Node
    total: Node


def compute_softmax_parts(logits: Node, valid_mask: Node | None = None, group: RankGroup | None = None) -> Softmax:
    max_logit = F.stop_gradient(find_max_over_ranks(F.reduce_max(F.stop_gradient(logits), _CLASS_AXES), group))
    shifted = apply_mask(logits - max_logit, valid_mask)
    exponentials = F.exp(shifted)
    return Softmax(max_logit, shifted, exponentials, sum_classes(exponentials, group))


def compute_softmax_vjp(grad_output: Node, logits: Node, probabilities: Node) -> tuple[Node]:
    return (probabilities * (grad_output - sum_classes(grad_output * probabilities)),)


@define_composite
def compute_softmax(logits: Node, valid_mask: Node | None) -> Node:
    """The softmax over the kept classes, and 0 where masked."""
    if valid_mask is not None:
        # A position with every class masked stays finite.
        logits = F.select(valid_mask, logits, -get_max_finite(logits.dtype))
    parts = compute_softmax_parts(logits)
    probabilities = parts.exponentials * (1 / parts.total)
    return apply_mask(F.custom_vjp(probabilities, compute_softmax_vjp, (logits,), (probabilities,)), valid_mask)


class Targets(NamedTuple):
    """The coefficient of each class's negative log-probability: `dense`, plus `sparse` at the class `indices`.

    A part that is absent is the constant 0.
    """

    dense: Node
    sparse: Node
    indices: Node
    # The error text for an index out of range.
    range_error: str = ""


# Takes the (samples, classes, positions) logits, the targets and the mask, and gives the loss of each position.
TermFunction = Callable[[Node, Targets, Node | None], Node]


def _sum_dense_coefficients(dense: Node, table: Node) -> Node:
    is_uniform = not dense.shape or dense.shape[CLASS_AXIS] == 1
    return dense * count_classes(table) if is_uniform else sum_classes(dense)


def _gather_label_logits(table: Node, targets: Targets) -> Node:
    return F.gather(table, targets.indices, targets.range_error)


def _sum_weighted_logits(table: Node, label_logits: Node, targets: Targets) -> Node:
    """Σ coefficient · logit for each row. A class with a zero coefficient may have the logit -inf."""
    total = F.create_constant(0, table.dtype)
    if not F.is_constant(targets.sparse, 0):
        total = F.multiply_no_nan(targets.sparse, label_logits)
    if F.is_constant(targets.dense, 0):
        return total
    if not targets.dense.shape:
        return total + targets.dense * sum_classes(table)
    return total + sum_classes(F.multiply_no_nan(targets.dense, table))


def compute_nll_terms(log_probs: Node, targets: Targets, valid_mask: Node | None) -> Node:
    """-Σ coefficient · log-probability for each row."""
    label_log_probs = apply_mask(_gather_label_logits(log_probs, targets), valid_mask)
    return -_sum_weighted_logits(apply_mask(log_probs, valid_mask), label_log_probs, targets)


def sum_coefficients(targets: Targets, table: Node) -> Node:
    """The sum of the coefficients over the classes of each row."""
    if F.is_constant(targets.dense, 0):
        return targets.sparse
    return targets.sparse + _sum_dense_coefficients(targets.dense, table)


def subtract_targets(table: Node, factor: Node, targets: Targets) -> Node:
    """`table` minus `factor` times each class's coefficient."""
    if not F.is_constant(targets.dense, 0):
        table -= factor * targets.dense
    if not F.is_constant(targets.sparse, 0):
        table -= F.scatter(factor * targets.sparse, targets.indices, table.shape)
    return table


def _compute_cross_entropy_vjp(
    grad_output: Node,
    logits: Node,
    dense: Node,
    sparse: Node,
    indices: Node,
    coefficient_sum: Node,
    label_logits: Node,
    shifted: Node,
    exponentials: Node,
    total: Node,
) -> tuple[Node, Node, Node]:
    # The factors are per row, so an element costs one exp, one multiplication and one subtraction.
    scaled_probabilities = exponentials * (grad_output * coefficient_sum / total)
    grad_logits = subtract_targets(scaled_probabilities, grad_output, Targets(dense, sparse, indices))
    return grad_logits, grad_output * (F.log(total) - shifted), grad_output * (F.log(total) - label_logits)


def compose_cross_entropy(
    logits: Node, targets: Targets, valid_mask: Node | None, group: RankGroup | None = None
) -> Node:
    """`compute_cross_entropy_terms`. With a `group`, the targets are those of this rank's classes."""
    parts = compute_softmax_parts(logits, valid_mask, group)
    coefficient_sum = sum_over_ranks(sum_coefficients(targets, logits), group)
    label_logits = F.create_constant(0, logits.dtype)
    if not F.is_constant(targets.sparse, 0):
        label_logits = apply_mask(_gather_label_logits(logits, targets) - parts.max_logit, valid_mask)
    weighted_logits = sum_over_ranks(_sum_weighted_logits(parts.shifted, label_logits, targets), group)
    # Both parts are non-negative, so nothing cancels.
    terms = coefficient_sum * F.log(parts.total) - weighted_logits
    residuals = (targets.indices, coefficient_sum, label_logits, parts.shifted, parts.exponentials, parts.total)
    return F.custom_vjp(terms, _compute_cross_entropy_vjp, (logits, targets.dense, targets.sparse), residuals)


@define_composite
def compute_cross_entropy_terms(logits: Node, targets: Targets, valid_mask: Node | None) -> Node:
    """-Σ coefficient · log softmax(logits) for each row. The caller must mask the result with `valid_mask`."""
    return compose_cross_entropy(logits, targets, valid_mask)


def _subtract_label_gradient(
    grad_output: Node, logits: Node, indices: Node, exponentials: Node, factor: Node, label_factor: Node
) -> tuple[Node]:
    return (exponentials * (grad_output * factor) - F.scatter(grad_output * label_factor, indices, logits.shape),)


def compute_confident_cross_entropy(logits: Node, targets: Targets, valid_mask: Node | None) -> Node:
    """`compute_cross_entropy_terms` with a softmax over the classes other than the label.

    Their sum is not rounded away against the label's 1, so a confident prediction keeps its loss and its gradient.
    It takes further elementwise ops, which only a fused kernel has for free.
    """
    if not F.is_constant(targets.dense, 0):
        return compose_cross_entropy(logits, targets, valid_mask)
    lowest, classes = -get_max_finite(logits.dtype), F.create_class_indices(logits, targets.indices.dtype)
    others = compute_softmax_parts(F.select(F.equal(classes, targets.indices), lowest, logits), valid_mask)
    label_logits = _gather_label_logits(logits, targets)
    margin = apply_mask(others.max_logit - label_logits, valid_mask)
    # The exponentials of the other classes' maximum and of the label, relative to the larger. Infinity gives NaN.
    smaller = F.exp(F.select(margin > 0, -margin, margin))
    other_scale = F.select(margin > 0, 1, smaller)
    label_scale = F.select(margin > 0, smaller, apply_mask(label_logits - label_logits, valid_mask) + 1)
    # The label's placeholder counts in the total if no logit is above it.
    other_sum = (others.total - F.cast(F.equal(others.max_logit, lowest), logits.dtype)) * other_scale
    terms = F.select(margin > 0, margin, 0) + F.log1p(other_sum + (label_scale - 1))
    factor = other_scale / (other_sum + label_scale)
    residuals = (targets.indices, others.exponentials, factor, factor * others.total)
    return F.multiply_no_nan(targets.sparse, F.custom_vjp(terms, _subtract_label_gradient, (logits,), residuals))
