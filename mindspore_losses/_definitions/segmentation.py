"""The soft Dice loss."""

from .._compiler import functions as F
from .._compiler.dtypes import INTEGER_DTYPES
from .._compiler.ir import CLASS_AXIS, Node
from .._compiler.shapes import DYNAMIC_RANK, may_equal
from . import inputs
from .class_layout import ClassLayout, exclude_ignored, format_range_error, promote_indices
from .classification import COMMON_OPTIONS, IGNORE_INDEX
from .domains import DENSE_LABELS, Domain
from .options import Option, create_choice_option, create_float_option, validate_bool
from .reducer import Reducer, divide_or_zero
from .softmax import compute_softmax, sum_classes
from .spec import LossSpec

_PROBABILITIES = Domain(0, 1, "With activation=None it holds probabilities. For logits, pass 'softmax' or 'sigmoid'.")
_TARGETS = DENSE_LABELS._replace(remedy=f"{DENSE_LABELS.remedy[:-1]} or 'ignore_index'.")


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


def _find_ignored_class(table: Node, ignore_index: int | None) -> Node | None:
    """Whether each class is `ignore_index`, or None if none is. With one class, a label is a target and no index."""
    class_count = table.shape[CLASS_AXIS]
    if ignore_index is None or ignore_index < 0 or class_count == 1 or 0 < class_count <= ignore_index:
        return None
    return F.equal(F.create_class_indices(table, "int64"), ignore_index)


def _exclude_ignored_targets(
    values: Node, table: Node, valid_mask: Node | None, ignore_index: int | None
) -> Node | None:
    """`valid_mask` without the targets that equal `ignore_index`, and without the positions of the ignored class."""
    is_ignored_class = _find_ignored_class(table, ignore_index)
    if is_ignored_class is None or ignore_index not in (0, 1):
        valid_mask = exclude_ignored(values, ignore_index, valid_mask)
    if is_ignored_class is None:
        return valid_mask
    is_kept = F.equal(sum_classes(F.cast(is_ignored_class & F.equal(values, 1), table.dtype)), 0)
    return is_kept if valid_mask is None else is_kept & valid_mask


def _convert_labels(
    labels: Node, logits: Node, layout: ClassLayout, table: Node, valid_mask: Node | None, ignore_index: int | None
) -> tuple[Node, Node | None]:
    """The target of each class, which is 0 where masked, and `valid_mask` without the ignored labels."""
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
    if not is_per_position or layout.class_count == 1:
        can_hold_index = labels.dtype != "bool" or _find_ignored_class(table, ignore_index) is not None
        label_mask = _exclude_ignored_targets(values, table, valid_mask, ignore_index if can_hold_index else None)
        targets = inputs.apply_mask(inputs.promote(values, table.dtype), label_mask)
        return _TARGETS.check_values(targets, labels), label_mask
    position_mask = label_mask = exclude_ignored(values, ignore_index, valid_mask)
    if label_mask is not None and label_mask.shape[CLASS_AXIS] != 1:
        position_mask = F.reduce_sum(F.cast(label_mask, table.dtype), (CLASS_AXIS,)) > 0
    range_error = format_range_error(labels, layout.class_count, ignore_index)
    targets = _encode_one_hot(inputs.apply_mask(values, position_mask), table, range_error)
    return inputs.apply_mask(targets, label_mask), label_mask


def _apply_activation(table: Node, valid_mask: Node | None, activation: str | None) -> Node:
    """The probabilities, and 0 where masked."""
    if activation is None:
        return inputs.apply_mask(table, valid_mask)
    if activation == "sigmoid":
        return inputs.apply_mask(F.sigmoid(inputs.apply_mask(table, valid_mask)), valid_mask)
    if table.shape[CLASS_AXIS] == 1:
        raise ValueError("'activation' is 'softmax', which is constant for 1 class. Pass activation='sigmoid'.")
    return compute_softmax(table, valid_mask)


def _drop_background(x: Node, terms: Node) -> Node:
    return F.crop_axis(F.broadcast_like(x, terms), CLASS_AXIS, 1, 0)


def _apply_class_weight(terms: Node, class_weight: Node | None) -> Node:
    if class_weight is None:
        return terms
    if not may_equal(class_weight.shape, (terms.shape[CLASS_AXIS],)):
        raise ValueError(
            f"'class_weight' must have shape {(terms.shape[CLASS_AXIS],)}, with no entry for a background that is not "
            f"included, but has shape {class_weight.shape}."
        )
    return terms * F.reshape_like(inputs.promote(class_weight, terms.dtype), class_weight, -1, 1)


def _compute_soft_dice(
    logits: Node,
    labels: Node,
    mask: Node | None,
    class_weight: Node | None,
    *,
    reducer: Reducer,
    activation: str | None,
    smooth: F.Operand,
    squared: bool,
    per_sample: bool,
    ignore_index: int | None,
    include_background: bool = True,
    jaccard: bool = False,
    ignore_absent: bool = False,
) -> Node:
    if len(logits.shape) < 2 and logits.shape != DYNAMIC_RANK:
        raise ValueError(f"'logits' must have shape (N, C, ...), but has shape {logits.shape}.")
    layout = ClassLayout(logits, 1)
    table = layout.reshape_classes(inputs.promote(logits, inputs.get_compute_dtype(logits, labels)))
    t, valid_mask = _convert_labels(labels, logits, layout, table, _convert_mask(mask, logits, layout), ignore_index)
    p = _apply_activation(table, valid_mask, activation)
    if activation is None:
        p = _PROBABILITIES.check_values(p, logits)

    def sum_region(x: Node) -> Node:
        total = F.reduce_sum(x, (-1,) if per_sample else (-3, -1))
        return total if per_sample or reducer.world_size == 1 else F.all_reduce(total)

    intersection, total = sum_region(p * t), sum_region(F.square(p) + F.square(t) if squared else p + t)
    denominator = (2 * (total - intersection) if jaccard else total) + smooth
    terms = F.select(F.equal(denominator, 0), 0, 1 - divide_or_zero(2 * intersection + smooth, denominator))
    is_counted = None
    if ignore_absent:
        is_counted = sum_region(F.stop_gradient(t)) > 0
    elif valid_mask is not None:
        is_counted = sum_region(F.cast(valid_mask, table.dtype)) > 0
    if (is_ignored_class := _find_ignored_class(table, ignore_index)) is not None:
        is_kept_class = F.equal(F.cast(is_ignored_class, table.dtype), 0)
        is_counted = is_kept_class if is_counted is None else is_counted & is_kept_class
    if not include_background and layout.class_count != 1:
        is_counted = None if is_counted is None else _drop_background(F.cast(is_counted, terms.dtype), terms) > 0
        terms = _drop_background(terms, terms)
    result = reducer.reduce_terms(_apply_class_weight(terms, class_weight), None, is_counted)
    if reducer.reduction == "none":
        result = F.squeeze(result, (-1,) if per_sample else (-3, -1))
    return reducer.finalize_result(result, terms.shape, inputs.get_result_dtype(logits, labels))


SOFT_DICE = LossSpec(
    "soft_dice",
    ("logits", "labels", "mask", "class_weight"),
    (
        *COMMON_OPTIONS,
        create_choice_option("activation", "softmax", "sigmoid", None),
        create_float_option("smooth"),
        Option("squared", validate_bool),
        Option("per_sample", validate_bool),
        IGNORE_INDEX._replace(accepts_node=False),
        Option("include_background", validate_bool),
        Option("jaccard", validate_bool),
        Option("ignore_absent", validate_bool),
    ),
    _compute_soft_dice,
    is_float32_under_amp=True,
)
