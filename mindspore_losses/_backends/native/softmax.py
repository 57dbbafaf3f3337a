"""The losses over classes, on the LogSoftmax and Softmax kernels, which subtract each row's maximum."""

from functools import partial

from ..._compiler import functions as F
from ..._compiler.decompositions import get_max_finite
from ..._compiler.ir import CLASS_AXIS, Node
from ..._definitions.inputs import apply_mask
from ..._definitions.softmax import (
    Targets,
    compute_softmax_vjp,
    subtract_targets,
    sum_classes,
    sum_coefficients,
)
from ..composed.gather import clamp_labels, lower_gather
from ..composed.primitives import call_kernel
from ..constraints import find_violation, supports_kernels
from ..target import Target
from .elementwise import OVERFLOW_FACTOR, Forms, spread_over_terms


def _drop_unit_positions(table: Node) -> Node:
    """As the last axis, the class axis is contiguous for a kernel."""
    return F.squeeze(table, (-1,)) if table.shape[2] == 1 else table


def _call_class_kernel(name: str, *tables: Node) -> Node:
    operands = list(map(_drop_unit_positions, tables))
    return F.reshape(call_kernel(operands[0], name, *operands, attributes=(1,)), tables[0].shape)


def _propagate_nan(values: Node, table: Node, target: Target) -> Node:
    """Per-row `values`, and NaN where the kernel's result `table` holds NaN.

    For a row with NaN or +inf, the CPU's kernels give NaN in that class alone.
    """
    if target.device != "CPU":
        return values
    totals = sum_classes(table)
    return F.select(F.equal(totals, totals), values, totals)


def _compute_logit_gradient(grad_output: Node, log_probs: Node, targets: Targets, target: Target) -> Node:
    rows = _drop_unit_positions(log_probs)
    if F.is_constant(targets.dense, 0) and supports_kernels("CrossEntropyLossGrad", rows, target):
        # One kernel for softmax - one-hot, times a factor for each row.
        factors = F.reshape(F.broadcast_to(grad_output * targets.sparse, targets.indices.shape), rows.shape[:1])
        labels = F.reshape(F.cast(targets.indices, "int64"), rows.shape[:1])
        gradient = call_kernel(rows, "CrossEntropyLossGrad", factors, rows, labels, None, None, None, "none")
        return F.reshape(gradient, log_probs.shape)
    if not supports_kernels("LogSoftmaxGrad", rows, target):
        factors = _propagate_nan(grad_output * sum_coefficients(targets, log_probs), log_probs, target)
        return subtract_targets(F.exp(log_probs) * factors, grad_output, targets)
    negated_gradient = -grad_output
    grad_log_probs = F.create_constant(0, log_probs.dtype)
    if not F.is_constant(targets.sparse, 0):
        values = F.broadcast_to(negated_gradient * targets.sparse, targets.indices.shape)
        grad_log_probs = F.scatter(values, targets.indices, log_probs.shape)
    if not F.is_constant(targets.dense, 0):
        grad_log_probs = F.broadcast_to(grad_log_probs + negated_gradient * targets.dense, log_probs.shape)
    return _call_class_kernel("LogSoftmaxGrad", log_probs, grad_log_probs)


def _compute_entropy_vjp(
    target: Target,
    grad_output: Node,
    logits: Node,
    dense: Node,
    sparse: Node,
    indices: Node,
    log_probs: Node,
    label_log_probs: Node,
    valid_mask: Node,
) -> list[Node]:
    grad_logits = _compute_logit_gradient(grad_output, log_probs, Targets(dense, sparse, indices), target)
    # A masked row may hold NaN, which a zero factor does not remove.
    return [apply_mask(x, valid_mask) for x in (grad_logits, -grad_output * log_probs, -grad_output * label_log_probs)]


def _compute_dense_terms(dense: Node, log_probs: Node, target: Target, is_summed: bool) -> Node:
    """-Σ dense · log_probs for each row, or with `is_summed` for all rows."""
    if dense.is_host_scalar:
        return -dense * sum_classes(log_probs)
    finite_log_probs, factor = log_probs, -1.0
    if not target.has_legacy_ascend_chip:
        # A class with a zero coefficient may have the logit -inf. With a coefficient of 1, the factor restores inf.
        finite_log_probs, factor = F.maximum(-get_max_finite(log_probs.dtype), log_probs), -OVERFLOW_FACTOR
    if not is_summed:
        return sum_classes(dense * finite_log_probs) * factor
    vectors = (F.reshape(x, (x.size,)) for x in (dense, finite_log_probs))
    return F.reshape(call_kernel(F.create_constant(0, finite_log_probs.dtype), "Dot", *vectors) * factor, (1,))


def _compute_entropy(target: Target, logits: Node, targets: Targets, valid_mask: Node | None, is_summed: bool) -> Node:
    log_probs = _call_class_kernel("LogSoftmax", logits)
    terms = label_log_probs = indices = F.create_constant(0, logits.dtype)
    if not F.is_constant(targets.sparse, 0):
        # Lowered now, so that the gradient reuses the clamped labels.
        label_log_probs = lower_gather(F.gather(log_probs, targets.indices, targets.range_error), target)
        indices = clamp_labels(targets.indices, logits, target)
        terms = -F.multiply_no_nan(targets.sparse, label_log_probs)
    if F.is_constant(targets.dense, 0):
        terms = _propagate_nan(terms, log_probs, target)
    else:
        terms += _compute_dense_terms(targets.dense, log_probs, target, is_summed)
    residuals = (
        indices,
        log_probs,
        label_log_probs,
        F.create_constant(1, "bool") if valid_mask is None else valid_mask,
    )
    return F.custom_vjp(
        terms, partial(_compute_entropy_vjp, target), (logits, targets.dense, targets.sparse), residuals
    )


def lower_cross_entropy(target: Target, logits: Node, targets: Targets, valid_mask: Node | None) -> Forms | str:
    if reason := find_violation("LogSoftmax", logits, target):
        return reason
    terms = _compute_entropy(target, logits, targets, valid_mask, is_summed=False)
    is_dense = targets.dense.shape == logits.shape and F.is_constant(targets.sparse, 0)
    if not (is_dense and supports_kernels("Dot", logits, target)) or set(terms.shape) == {1}:
        return {"none": terms}
    # Dot multiplies and sums in one kernel.
    total = _compute_entropy(target, logits, targets, valid_mask, is_summed=True)
    return {"none": terms, "sum": total, "mean": spread_over_terms(total, "mean", terms)}


def _call_softmax_backward(grad_output: Node, logits: Node, probabilities: Node) -> tuple[Node]:
    return (call_kernel(logits, "SoftmaxBackward", grad_output, probabilities, 1),)


def lower_softmax(target: Target, logits: Node, valid_mask: Node | None) -> Forms | str:
    if reason := find_violation("Softmax", logits, target):
        return reason
    # A mask of whole positions need not precede the softmax, and zero probabilities give a zero gradient.
    if valid_mask is not None and valid_mask.shape[CLASS_AXIS] != 1:
        logits = F.select(valid_mask, logits, -get_max_finite(logits.dtype))
    probabilities = apply_mask(_call_class_kernel("Softmax", logits), valid_mask)
    rule = _call_softmax_backward if supports_kernels("SoftmaxBackward", logits, target) else compute_softmax_vjp
    return {"none": F.custom_vjp(probabilities, rule, (logits,), (probabilities,))}
