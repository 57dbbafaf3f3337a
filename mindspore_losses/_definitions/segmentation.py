"""The soft Dice loss."""

from .._compiler import functions as F
from .._compiler.dtypes import INTEGER_DTYPES
from .._compiler.ir import CLASS_AXIS, Node
from .._compiler.shapes import DYNAMIC_RANK, may_equal
from . import inputs
from .class_layout import ClassLayout, exclude_ignored, format_range_error, promote_indices
from .classification import COMMON_OPTIONS, IGNORE_INDEX
from .options import Option, create_choice_option, create_float_option, validate_bool
from .reducer import Reducer, divide_or_zero
from .softmax import compute_softmax
from .spec import LossSpec


def _convert_mask(mask: Node | None, logits: Node, layout: ClassLayout) -> Node | None:
    """A mask has a class axis only if it has the rank of the logits."""
    if mask is None or DYNAMIC_RANK in (mask.shape, logits.shape):
        return layout.convert_mask(mask)
    if len(mask.shape) < len(logits.shape) or mask.shape[1] == 1:
        return layout.convert_mask(mask)
    valid_mask = inputs.convert_mask(mask, logits.shape)
    assert valid_mask is not None
    return layout.reshape_classes(F.broadcast_like(valid_mask, logits))


def _encode_one_hot(indices: Node, table: Node, range_error: str) -> Node:
    # Looking up the zeros checks the labels' range.
    zeros = F.broadcast_like(F.create_constant(0, table.dtype), F.reduce_max(F.stop_gradient(table), (-3, -1)))
    is_label = F.equal(F.create_class_indices(table, indices.dtype), indices)
    return F.select(is_label, 1, F.gather(zeros, indices, range_error))


def _convert_labels(
    labels: Node, logits: Node, layout: ClassLayout, table: Node, valid_mask: Node | None, ignore_index: int | None
) -> tuple[Node, Node | None]:
    """The target of each class, and `valid_mask` without the ignored labels."""
    is_integer = labels.dtype in INTEGER_DTYPES
    # With one class, a label is the target itself.
    is_per_position = (is_integer or layout.class_count == 1) and layout.has_position_shape(labels.shape)
    if not is_per_position and not may_equal(labels.shape, logits.shape):
        raise ValueError(
            f"'labels' must have the shape {logits.shape} of 'logits', or hold integer class indices of shape "
            f"{layout.position_shape}, but is {labels.dtype} with shape {labels.shape}."
        )
    values = promote_indices(labels, ignore_index) if is_integer else inputs.promote(labels, table.dtype)
    values = layout.reshape_positions(values) if is_per_position else layout.reshape_classes(values)
    label_mask = exclude_ignored(values, ignore_index, valid_mask) if is_integer else valid_mask
    if not is_per_position or layout.class_count == 1:
        return inputs.promote(values, table.dtype), label_mask
    position_mask = label_mask
    if label_mask is not None and label_mask.shape[CLASS_AXIS] != 1:
        position_mask = F.reduce_sum(F.cast(label_mask, table.dtype), (CLASS_AXIS,)) > 0
    range_error = format_range_error(labels, layout.class_count, ignore_index)
    return _encode_one_hot(inputs.apply_mask(values, position_mask), table, range_error), label_mask


def _apply_activation(table: Node, valid_mask: Node | None, activation: str | None) -> Node:
    """The probabilities, and 0 where masked."""
    if activation is None:
        return inputs.apply_mask(table, valid_mask)
    if activation == "sigmoid":
        return inputs.apply_mask(F.sigmoid(inputs.apply_mask(table, valid_mask)), valid_mask)
    if table.shape[CLASS_AXIS] == 1:
        raise ValueError("'activation' is 'softmax', which is constant for 1 class. Pass activation='sigmoid'.")
    return compute_softmax(table, valid_mask)


def _compute_soft_dice(
    logits: Node,
    labels: Node,
    mask: Node | None,
    *,
    reducer: Reducer,
    activation: str | None,
    smooth: F.Operand,
    squared: bool,
    per_sample: bool,
    ignore_index: int | None,
) -> Node:
    if len(logits.shape) < 2 and logits.shape != DYNAMIC_RANK:
        raise ValueError(f"'logits' must have shape (N, C, ...), but has shape {logits.shape}.")
    layout = ClassLayout(logits, 1)
    table = layout.reshape_classes(inputs.promote(logits, inputs.get_compute_dtype(logits, labels)))
    targets, valid_mask = _convert_labels(
        labels, logits, layout, table, _convert_mask(mask, logits, layout), ignore_index
    )
    p, t = _apply_activation(table, valid_mask, activation), inputs.apply_mask(targets, valid_mask)

    def sum_region(x: Node) -> Node:
        total = F.reduce_sum(x, (-1,) if per_sample else (-3, -1))
        return total if per_sample or reducer.world_size == 1 else F.all_reduce(total)

    denominator = sum_region(F.square(p) + F.square(t) if squared else p + t) + smooth
    terms = F.select(F.equal(denominator, 0), 0, 1 - divide_or_zero(2 * sum_region(p * t) + smooth, denominator))
    has_kept_element = None if valid_mask is None else sum_region(F.cast(valid_mask, table.dtype)) > 0
    result = reducer.reduce_terms(terms, None, has_kept_element, is_masked=True)
    if reducer.reduction == "none":
        result = F.squeeze(result, (-1,) if per_sample else (-3, -1))
    return reducer.finalize_result(result, terms.shape, inputs.get_result_dtype(logits, labels))


SOFT_DICE = LossSpec(
    "soft_dice",
    ("logits", "labels", "mask"),
    (
        *COMMON_OPTIONS,
        create_choice_option("activation", "softmax", "sigmoid", None),
        create_float_option("smooth"),
        Option("squared", validate_bool),
        Option("per_sample", validate_bool),
        IGNORE_INDEX,
    ),
    _compute_soft_dice,
    is_float32_under_amp=True,
)
