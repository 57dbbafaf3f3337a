"""The losses over classes, on the LogSoftmax and Softmax kernels, which subtract each row's maximum."""

from functools import partial

from ..._compiler import functions as F
from ..._compiler.composites import get_composite_arguments
from ..._compiler.decompositions import get_max_finite
from ..._compiler.ir import CLASS_AXIS, Node, Op, sort_topologically
from ..._definitions.inputs import apply_mask
from ..._definitions.softmax import (
    Targets,
    compute_cross_entropy_terms,
    subtract_targets,
    sum_classes,
    sum_coefficients,
)
from ..composed.gather import clamp_labels, lower_gather
from ..composed.primitives import call_kernel
from ..interface import LossCall
from ..target import Target
from .elementwise import OVERFLOW_FACTOR


def _call_class_kernel(name: str, *tables: Node) -> Node:
    """A kernel along the class axis. As the last axis, it is contiguous for the kernel."""
    shape = tables[0].shape
    operands = [F.reshape(x, shape[:2] if shape[2] == 1 else shape) for x in tables]
    return F.reshape(call_kernel(operands[0], name, *operands, attributes=(1,)), shape)


def _propagate_nan(values: Node, table: Node, target: Target) -> Node:
    """Per-row `values`, and NaN where the kernel's result `table` holds NaN.

    For a row with NaN or +inf, the CPU's kernels give NaN in that class alone.
    """
    if target.device != "CPU":
        return values
    totals = sum_classes(table)
    return F.select(F.equal(totals, totals), values, totals)


def _compute_logit_gradient(grad_output: Node, log_probs: Node, targets: Targets, target: Target) -> Node:
    if target.device == "CPU":
        # Its LogSoftmaxGrad takes twice as long as these ops.
        factors = _propagate_nan(grad_output * sum_coefficients(targets, log_probs), log_probs, target)
        scaled_probabilities = F.exp(log_probs) * factors
        return subtract_targets(scaled_probabilities, grad_output, targets)
    has_fused_kernel = target.device == "Ascend" and not target.has_legacy_ascend_chip
    row_count, class_count, position_count = log_probs.shape
    if has_fused_kernel and position_count == 1 and F.is_constant(targets.dense, 0):
        # One kernel for softmax - one-hot, times a factor for each row.
        rows = F.reshape(log_probs, (row_count, class_count))
        factors = F.reshape(F.broadcast_to(grad_output * targets.sparse, targets.indices.shape), (row_count,))
        labels = F.reshape(F.cast(targets.indices, "int64"), (row_count,))
        gradient = call_kernel(rows, "CrossEntropyLossGrad", factors, rows, labels, None, None, None, "none")
        return F.reshape(gradient, log_probs.shape)
    negated = -grad_output
    grad_log_probs = F.create_constant(0, log_probs.dtype)
    if not F.is_constant(targets.sparse, 0):
        values = F.broadcast_to(negated * targets.sparse, targets.indices.shape)
        grad_log_probs = F.scatter(values, targets.indices, log_probs.shape)
    if not F.is_constant(targets.dense, 0):
        grad_log_probs = F.broadcast_to(grad_log_probs + negated * targets.dense, log_probs.shape)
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
    if target.has_legacy_ascend_chip:
        return -sum_classes(dense * log_probs)
    # A class with a zero coefficient may have the logit -inf. With a coefficient of 1, the factor restores inf.
    finite = F.maximum(-get_max_finite(log_probs.dtype), log_probs)
    if not is_summed:
        return sum_classes(dense * finite) * -OVERFLOW_FACTOR
    vectors = (F.reshape(x, (x.size,)) for x in (dense, finite))
    return F.reshape(call_kernel(F.create_constant(0, finite.dtype), "Dot", *vectors) * -OVERFLOW_FACTOR, (1,))


def _compute_entropy(
    logits: Node, targets: Targets, valid_mask: Node | None, *, target: Target, is_summed: bool = False
) -> Node:
    """The native form of `compute_cross_entropy_terms`."""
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


def lower_cross_entropy(call: LossCall) -> Node:
    target, totals = call.target, {}

    def compute_entropy(logits: Node, targets: Targets, valid_mask: Node | None) -> Node:
        terms = _compute_entropy(logits, targets, valid_mask, target=target)
        # Dot multiplies and sums in one kernel.
        has_dot = target.device == "Ascend" and not target.has_legacy_ascend_chip
        if has_dot and targets.dense.shape == logits.shape and F.is_constant(targets.sparse, 0):
            total = _compute_entropy(logits, targets, valid_mask, target=target, is_summed=True)
            totals.update({F.reduce_sum(terms, None): total, F.reduce_mean(terms, None): total / terms.size})
        return terms

    def lower_composite(node: Node) -> Node:
        if node.op is not Op.COMPOSITE:
            return node
        is_entropy = node.attributes[0] is compute_cross_entropy_terms
        return compute_entropy(*get_composite_arguments(node)) if is_entropy else node.inputs[0]

    (value,) = F.rewrite_nodes(call.composite_graph.outputs, lower_composite)
    return F.substitute_nodes([value], totals)[0]


def _compute_softmax_vjp(grad_output: Node, logits: Node, probabilities: Node) -> tuple[Node]:
    return (call_kernel(logits, "SoftmaxBackward", grad_output, probabilities, 1),)


def lower_soft_dice(call: LossCall) -> Node | str:
    nodes = sort_topologically(call.graph.outputs)
    softmax = next((node for node in nodes if node.op is Op.CUSTOM_VJP), None)
    if softmax is None:
        return "only the activation 'softmax' has a cheaper form"
    # Only Ascend has a backward kernel.
    rule = _compute_softmax_vjp if call.target.device == "Ascend" else softmax.attributes[0]
    replaced, logits, valid_mask = softmax, softmax.inputs[1], None
    if logits.op is Op.SELECT and logits.inputs[0].shape[CLASS_AXIS] == 1:
        # A mask of whole positions need not precede the softmax, and zero probabilities give a zero gradient.
        valid_mask, logits, _ = logits.inputs
        replaced = apply_mask(softmax, valid_mask)
    probabilities = apply_mask(_call_class_kernel("Softmax", logits), valid_mask)
    native = F.custom_vjp(probabilities, rule, (logits,), (probabilities,))
    return F.substitute_nodes(call.graph.outputs, {replaced: native})[0]
