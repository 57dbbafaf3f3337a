"""Looks up each label's entry in a table, and scatters gradients back into one."""

from math import nan

import numpy as np
from mindspore import Tensor, ops

from ..._compiler import functions as F
from ..._compiler.decompositions import clamp_value, decompose_scatter, get_max_finite
from ..._compiler.ir import CLASS_AXIS, Node
from ..._compiler.shapes import DYNAMIC_DIM, is_known, is_static
from ..constraints import supports_kernels
from ..target import Target
from .primitives import call_kernel, call_like, get_primitive
from .sizes import create_range


def _get_last_class(table: Tensor, like: Tensor) -> Tensor:
    return ops.scalar_to_tensor(ops.shape(table)[1] - 1, like.dtype)


def _list_classes(table: Tensor, like: Tensor) -> Tensor:
    return ops.cast(ops.range(0, ops.shape(table)[1], 1), like.dtype)


def _compute_dynamic_indices(table: Tensor, labels: Tensor) -> Tensor:
    samples, classes, positions = ops.shape(table)
    starts = ops.reshape(ops.range(0, samples * classes * positions, classes * positions), (-1, 1, 1))
    return starts + ops.range(0, positions, 1) + labels * positions


def _compute_flat_indices(table: Node, labels: Node) -> Node:
    samples, classes, positions = table.shape
    if (samples, positions) == (1, 1):
        return labels
    if not is_static(table.shape):
        return F.call(_compute_dynamic_indices, table, F.cast(labels, "int64"), shape=labels.shape, dtype="int64")
    labels = F.cast(labels, "int32" if is_known(table.shape) and table.size < 2**31 else "int64")
    # Two vectors, since one constant for all positions would be large where the classes are few.
    indices = labels * positions + create_range((samples, 1, 1), labels.dtype, step=classes * positions)
    return indices if positions == 1 else indices + create_range((positions,), labels.dtype)


def _uses_aclnn_gather(table: Node, target: Target) -> bool:
    """GatherD has no second derivative and no ONNX form, but elsewhere than on Ascend it has no advantage."""
    is_supported = supports_kernels("ClampScalar GatherD", table, target)
    return is_supported and is_static(table.shape) and not target.needs_differentiable_ops


def clamp_labels(labels: Node, table: Node, target: Target) -> Node:
    """The nearest valid class of each label. An accelerator's kernel would read or write out of bounds."""
    class_count = table.shape[CLASS_AXIS]
    if _uses_aclnn_gather(table, target):
        return call_kernel(labels, "ClampScalar", labels, 0, class_count - 1)
    if class_count == DYNAMIC_DIM:
        return clamp_value(labels, 0, F.call(_get_last_class, table, labels, dtype=labels.dtype))
    return clamp_value(labels, 0, class_count - 1)


def _validate_wide_labels(labels: Tensor, classes: Tensor) -> Tensor:
    """GatherNd reads only 32 bits of an index. GatherD reads all 64, but wraps a negative one, which is kept here."""
    wrapped = ops.gather_elements(classes, 0, ops.reshape(labels, (-1,)))
    return ops.minimum(labels, ops.reshape(wrapped, ops.shape(labels)))


def _validate_labels(labels: Node, table: Node) -> Node:
    """The labels themselves. The CPU's GatherNd raises an error that names a label out of range and the class count."""
    class_count = table.shape[CLASS_AXIS]
    if class_count == DYNAMIC_DIM:
        classes = F.call(_list_classes, table, labels, shape=(DYNAMIC_DIM,), dtype=labels.dtype)
    else:
        classes = create_range((class_count,), labels.dtype)
    if labels.dtype == "int64":
        labels = call_like(labels, _validate_wide_labels, labels, classes)
    columns = call_like(labels, get_primitive(ops.ExpandDims), labels, F.create_literal(-1))
    return call_like(labels, get_primitive(ops.GatherNd), classes, columns)


def _validate_labels_on_host(labels: Tensor, class_count: int, error_text: str) -> Tensor:
    """A kernel's error arrives asynchronously in eager mode, where it can abort the process during a later op."""
    values = labels.asnumpy()
    invalid = values[(values < 0) | (values >= class_count)]
    if invalid.size:
        raise ValueError(error_text.replace("%lld", str(invalid[0])))
    return labels


def _gather_flat(node: Node, table: Node, indices: Node) -> Node:
    flat = F.reshape(table, (table.size if is_static(table.shape) else DYNAMIC_DIM,))
    return call_like(node, get_primitive(ops.Gather), flat, indices, F.create_literal(0))


def _gather_with_aclnn(node: Node, table: Node, labels: Node, target: Target) -> Node:
    if table.shape[::2] == labels.shape[::2]:
        return call_kernel(node, "GatherD", table, 1, labels)
    if not supports_kernels("IndexSelect", table, target):
        return _gather_flat(node, table, labels)
    flat_labels = F.reshape(labels, (labels.size,))
    like = F.create_constant(0, node.dtype, flat_labels.shape)
    return F.reshape(call_kernel(like, "IndexSelect", F.reshape(table, (table.size,)), 0, flat_labels), node.shape)


def lower_gather(node: Node, target: Target) -> Node:
    table, labels = node.inputs
    if 0 in node.shape and is_static(node.shape):
        return F.create_constant(0, node.dtype, node.shape)
    if target.device == "CPU" and target.mode == "eager" and not target.is_tracing:
        literals = map(F.create_literal, (table.shape[CLASS_AXIS], node.attributes))
        labels = call_like(labels, _validate_labels_on_host, labels, *literals)
        return _gather_flat(node, table, _compute_flat_indices(table, labels))
    if target.device == "CPU" and not target.is_exporting:
        return _gather_flat(node, table, _compute_flat_indices(table, _validate_labels(labels, table)))
    clamped = clamp_labels(labels, table, target)
    is_valid = F.equal(clamped, labels)
    if _uses_aclnn_gather(table, target):
        values = _gather_with_aclnn(node, table, clamped, target)
    else:
        indices = _compute_flat_indices(table, clamped)
        if target.device == "CPU":
            # The CPU's Gather raises an error for an index past the end.
            indices = F.select(is_valid, indices, int(np.iinfo(indices.dtype).max))
        values = _gather_flat(node, table, indices)
    # A 910A turns NaN into 0. The logit of an impossible class gives the largest loss instead.
    return F.select(is_valid, values, -get_max_finite("float32") if target.has_legacy_ascend_chip else nan)


def flatten_scatter(node: Node, target: Target) -> tuple[Node, Node]:
    """The values of a scatter, and their indices in the flattened table."""
    values, labels = node.inputs
    indices = _compute_flat_indices(node, clamp_labels(labels, node, target))
    return F.reshape(F.broadcast_to(values, labels.shape), (labels.size,)), F.reshape(indices, (labels.size,))


def lower_scatter(node: Node, target: Target) -> Node:
    if not (supports_kernels("UnsortedSegmentSum", node, target) and is_static(node.shape) and node.inputs[1].size):
        return decompose_scatter(node)
    segment_count = F.create_literal(node.size) if is_known(node.shape) else F.create_constant(node.size, "int64")
    values, indices = flatten_scatter(node, target)
    if not is_known(node.shape):
        # The kernel rejects empty inputs, and skips a negative index.
        values, indices = (F.join([x, F.create_constant(-1, x.dtype, (1,))], -1) for x in (values, indices))
    operands = (values, indices, segment_count)
    flat = F.call(get_primitive(ops.UnsortedSegmentSum), *operands, shape=(node.size,), dtype=node.dtype)
    return F.reshape(flat, node.shape)
