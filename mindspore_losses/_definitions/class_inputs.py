"""Validates the inputs of a loss over classes and brings them to one layout, for its formula and for back ends."""

from typing import NamedTuple

from .._compiler import functions as F
from .._compiler.dtypes import FLOAT_DTYPES
from .._compiler.ir import Node
from .._compiler.shapes import can_broadcast_to
from . import inputs
from .class_layout import ClassLayout, count_classes, exclude_ignored, format_range_error
from .domains import Domain
from .reducer import Reducer


class ClassInputs(NamedTuple):
    """N is the sample count, C the class count and M the position count. Floats have the compute dtype."""

    # The logits, (N, C, M).
    table: Node
    # Probabilities (N, C, M), or class indices (N, 1, M). A masked position may hold any value.
    labels: Node
    # (1, C, 1).
    class_weight: Node | None
    # (N, 1, M), false at masked, ignored and padded positions.
    valid_mask: Node | None
    # Whether an index out of range adds 0 and counts in the mean's denominator. Otherwise it raises `range_error`.
    allows_padding: bool
    range_error: str
    layout: ClassLayout
    reducer: Reducer
    result_dtype: str

    @property
    def has_probabilities(self) -> bool:
        return self.labels.dtype in FLOAT_DTYPES

    def reduce_terms(self, terms: Node, label_weight: Node | None = None) -> Node:
        """Reduce (N, 1, M) terms that are weighted, and 0 where masked."""
        counted_mask = None if self.allows_padding else self.valid_mask
        return self.reducer.reduce_terms(terms, label_weight, counted_mask, is_masked=True)

    def finalize_result(self, reduced: Node) -> Node:
        """Give the result of `reduce_terms` the user's shape and dtype."""
        if self.reducer.reduction == "none":
            reduced = self.layout.restore_positions(reduced)
        return self.reducer.finalize_result(reduced, self.table.shape, self.result_dtype)


def prepare_class_inputs(
    logits: Node,
    labels: Node,
    weight: Node | None = None,
    mask: Node | None = None,
    *,
    reducer: Reducer,
    has_probabilities: bool | None = None,
    ignore_index: int | None = -100,
    class_axis: int = 1,
    allows_padding: bool = False,
    label_domain: Domain | None = None,
) -> ClassInputs:
    """Without `has_probabilities`, float labels are probabilities and integer labels are class indices."""
    if has_probabilities is None:
        has_probabilities = labels.dtype in FLOAT_DTYPES
    operands = (logits, labels) if has_probabilities else (logits,)
    dtype, layout = inputs.get_compute_dtype(*operands), ClassLayout(logits, class_axis)
    table = layout.reshape_classes(inputs.promote(logits, dtype))
    class_weight, valid_mask = layout.convert_class_weight(weight, dtype), layout.convert_mask(mask)
    range_error = format_range_error(labels, layout.class_count, ignore_index)
    if has_probabilities:
        if not can_broadcast_to(labels.shape, logits.shape):
            raise layout.create_shape_error(labels, "probabilities", logits.shape)
        values = inputs.promote(labels, dtype)
        values = layout.reshape_classes(values if values.shape == logits.shape else F.broadcast_like(values, logits))
        labels = label_domain.check_values(inputs.apply_mask(values, valid_mask), labels) if label_domain else values
    else:
        labels = layout.convert_indices(labels, ignore_index)
        valid_mask = exclude_ignored(labels, ignore_index, valid_mask)
        if allows_padding:
            valid_mask = (labels >= 0) & (labels < F.cast(count_classes(table), labels.dtype))
    result_dtype = inputs.get_result_dtype(*operands)
    return ClassInputs(
        table, labels, class_weight, valid_mask, allows_padding, range_error, layout, reducer, result_dtype
    )
