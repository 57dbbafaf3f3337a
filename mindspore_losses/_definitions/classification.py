"""Cross-entropy over classes, and its binary form."""

from functools import partial
from typing import Any

from .._compiler import functions as F
from .._compiler.dtypes import FLOAT_DTYPES
from .._compiler.ir import Node
from .._compiler.shapes import is_static
from . import inputs
from .binary import compute_bce_with_logits, find_mask_warnings
from .class_inputs import prepare_class_inputs
from .class_layout import ClassLayout, count_classes, get_input_name
from .distributions import add_z_loss, scale_logits
from .options import (
    ACROSS_RANKS,
    DTYPE,
    REDUCTION,
    Option,
    create_float_option,
    validate_bool,
    validate_float,
    validate_int,
)
from .reducer import Reducer
from .softmax import Targets, TermFunction, compute_cross_entropy_terms, compute_nll_terms
from .spec import LossSpec


def _validate_ignore_index(name: str, value: Any) -> int | None:
    return None if value is None else validate_int(name, value)


def _validate_softcap(name: str, value: Any) -> float | None:
    return None if value is None else validate_float(name, value, is_positive=True)


IGNORE_INDEX = Option("ignore_index", _validate_ignore_index, accepts_node=True)
LABEL_SMOOTHING = create_float_option("label_smoothing", (0,), high=1)
SOFTCAP = Option("softcap", _validate_softcap, is_scalar=True, special_values=(None,))
Z_LOSS = create_float_option("z_loss", (0,))
CLASS_AXIS_OPTION = Option("class_axis", validate_int)
COMMON_OPTIONS = (REDUCTION, ACROSS_RANKS, DTYPE)
INPUTS = ("logits", "labels", "weight", "mask")


def split_smoothing(label_smoothing: F.Operand, table: Node) -> tuple[Node, Node]:
    """The fraction of a label that stays with it, and the fraction that each class gets."""
    if not isinstance(label_smoothing, Node):
        label_smoothing = F.create_constant(label_smoothing, "float64")
    if F.is_constant(label_smoothing, 0):
        return F.create_constant(1, table.dtype), F.create_constant(0, table.dtype)
    return F.cast(1 - label_smoothing, table.dtype), F.cast(label_smoothing, table.dtype) / count_classes(table)


def create_targets(
    table: Node,
    labels: Node,
    class_weight: Node | None,
    valid_mask: Node | None,
    label_smoothing: F.Operand,
    range_error: str,
) -> tuple[Targets, Node | None]:
    """The coefficients of the classes, and each label's weight in the mean's denominator."""
    labels, has_probabilities = inputs.apply_mask(labels, valid_mask), labels.dtype in FLOAT_DTYPES
    label_fraction, dense = split_smoothing(label_smoothing, table)
    if has_probabilities:
        dense += label_fraction * labels
    if class_weight is not None and not F.is_constant(dense, 0):
        dense *= class_weight
    if has_probabilities:
        zero = F.create_constant(0, dense.dtype)
        return Targets(dense, zero, zero), None
    if class_weight is None:
        return Targets(dense, label_fraction, labels, range_error), None
    label_weight = inputs.apply_mask(F.gather(class_weight, labels, range_error), valid_mask)
    return Targets(dense, label_fraction * label_weight, labels, range_error), label_weight


def convert_sample_weight(weight: Node | None, layout: ClassLayout, valid_mask: Node | None, dtype: str) -> Node | None:
    """The weight of each position with the shape (samples, 1, positions), and 0 where masked."""
    if weight is None:
        return None
    if not layout.has_position_shape(weight.shape):
        raise layout.create_shape_error(weight, "a weight for each position", layout.position_shape)
    return inputs.apply_mask(layout.reshape_positions(inputs.promote(weight, dtype)), valid_mask)


def multiply_weights(first: Node | None, second: Node | None) -> Node | None:
    return second if first is None else first if second is None else first * second


def compute_class_loss(
    logits: Node,
    labels: Node,
    weight: Node | None = None,
    mask: Node | None = None,
    sample_weight: Node | None = None,
    *,
    compute_terms: TermFunction = compute_cross_entropy_terms,
    label_smoothing: F.Operand = 0,
    softcap: F.Operand | None = None,
    z_loss: F.Operand = 0,
    **options: Any,
) -> Node:
    """Reduce `compute_terms`. `options` are those of `prepare_class_inputs`."""
    prepared = prepare_class_inputs(logits, labels, weight, mask, **options)
    valid_mask = prepared.valid_mask
    table = scale_logits(prepared.table, valid_mask, softcap)
    targets, label_weight = create_targets(
        table, prepared.labels, prepared.class_weight, valid_mask, label_smoothing, prepared.range_error
    )
    terms = add_z_loss(compute_terms(table, targets, valid_mask), table, valid_mask, z_loss)
    terms = inputs.apply_mask(terms, valid_mask)
    sample_weight = convert_sample_weight(sample_weight, prepared.layout, valid_mask, table.dtype)
    if sample_weight is not None:
        terms = F.multiply_no_nan(sample_weight, terms)
    return prepared.finalize_result(prepared.reduce_terms(terms, multiply_weights(label_weight, sample_weight)))


def find_float_index_warnings(logits: Node, labels: Node, *_: Node | None) -> list[str]:
    """A warning for float labels that broadcast to the logits, but have the shape of class indices."""
    first, second = logits.shape, labels.shape
    if labels.dtype not in FLOAT_DTYPES or first == second or not is_static(first + second):
        return []
    if second not in (first[:1] + first[2:], (*first[:1], 1, *first[2:])):
        return []
    return [
        f"'{get_input_name(labels)}' is {labels.dtype}, so it holds probabilities, which are broadcast from shape "
        f"{second} to {first}. If it holds class indices, cast it to an integer dtype."
    ]


def get_softmax_cross_entropy_options(*, reducer: Reducer, device: str, sparse: bool = False) -> dict[str, Any]:
    """The options of `prepare_class_inputs` for `SOFTMAX_CROSS_ENTROPY`."""
    # The built-in one-hot encodes the labels, which turns padding into zeros, except for 'mean' on CPU and GPU.
    allows_padding = sparse and (reducer.reduction != "mean" or device == "Ascend")
    return {
        "reducer": reducer,
        "has_probabilities": not sparse,
        "ignore_index": None,
        "class_axis": -1,
        "allows_padding": allows_padding,
    }


def _compute_softmax_cross_entropy(logits: Node, labels: Node, **options: Any) -> Node:
    # As in the built-in, dense labels are constants: a teacher's probabilities need no `stop_gradient`.
    labels = labels if options.get("sparse") else F.stop_gradient(labels)
    return compute_class_loss(logits, labels, **get_softmax_cross_entropy_options(**options))


_INDEX_OPTIONS = (*COMMON_OPTIONS, IGNORE_INDEX, LABEL_SMOOTHING, CLASS_AXIS_OPTION)

CROSS_ENTROPY = LossSpec(
    "cross_entropy",
    (*INPUTS, "sample_weight"),
    (*_INDEX_OPTIONS, SOFTCAP, Z_LOSS),
    compute_class_loss,
    replaces=("nn.CrossEntropyLoss", "ops.cross_entropy"),
    find_warnings=find_float_index_warnings,
    is_float32_under_amp=True,
)
NLL = LossSpec(
    "nll",
    INPUTS,
    _INDEX_OPTIONS,
    partial(compute_class_loss, compute_terms=compute_nll_terms, has_probabilities=False),
    replaces=("nn.NLLLoss", "ops.nll_loss"),
    is_float32_under_amp=True,
)
SOFTMAX_CROSS_ENTROPY = LossSpec(
    "softmax_cross_entropy",
    INPUTS[:2],
    (*COMMON_OPTIONS, Option("sparse", validate_bool)),
    _compute_softmax_cross_entropy,
    replaces=("nn.SoftmaxCrossEntropyWithLogits",),
    target_attributes=("device",),
)
BCE_WITH_LOGITS = LossSpec(
    "bce_with_logits",
    ("logits", "labels", "weight", "pos_weight", "mask"),
    COMMON_OPTIONS,
    compute_bce_with_logits,
    replaces=("nn.BCEWithLogitsLoss", "ops.binary_cross_entropy_with_logits"),
    find_warnings=find_mask_warnings,
    is_float32_under_amp=True,
)
