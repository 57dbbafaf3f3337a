"""Cross-entropy over classes, and its binary form."""

from functools import partial
from typing import Any

from .._compiler import functions as F
from .._compiler.dtypes import FLOAT_DTYPES
from .._compiler.ir import Node
from .._compiler.shapes import is_static
from . import inputs
from .binary import compute_bce_with_logits, find_mask_warnings
from .class_inputs import ClassInputs, prepare_class_inputs
from .class_layout import count_classes, get_input_name
from .options import ACROSS_RANKS, DTYPE, REDUCTION, Option, create_float_option, validate_bool, validate_int
from .reducer import Reducer
from .softmax import Targets, TermFunction, compute_cross_entropy_terms, compute_nll_terms
from .spec import LossSpec


def _validate_ignore_index(name: str, value: Any) -> int | None:
    return None if value is None else validate_int(name, value)


IGNORE_INDEX = Option("ignore_index", _validate_ignore_index, accepts_node=True)
LABEL_SMOOTHING = create_float_option("label_smoothing", (0,), high=1)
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


def create_targets(prepared: ClassInputs, label_smoothing: F.Operand) -> tuple[Targets, Node | None]:
    """The coefficients of the classes, and each label's weight in the mean's denominator."""
    class_weight, valid_mask = prepared.class_weight, prepared.valid_mask
    labels = inputs.apply_mask(prepared.labels, valid_mask)
    label_fraction, dense = split_smoothing(label_smoothing, prepared.table)
    if prepared.has_probabilities:
        dense += label_fraction * labels
    if class_weight is not None and not F.is_constant(dense, 0):
        dense *= class_weight
    if prepared.has_probabilities:
        zero = F.create_constant(0, dense.dtype)
        return Targets(dense, zero, zero), None
    if class_weight is None:
        return Targets(dense, label_fraction, labels, prepared.range_error), None
    label_weight = inputs.apply_mask(F.gather(class_weight, labels, prepared.range_error), valid_mask)
    return Targets(dense, label_fraction * label_weight, labels, prepared.range_error), label_weight


def compute_class_loss(
    *nodes: Any,
    compute_terms: TermFunction = compute_cross_entropy_terms,
    label_smoothing: F.Operand = 0,
    **options: Any,
) -> Node:
    """Reduce `compute_terms`. `nodes` and `options` are those of `prepare_class_inputs`."""
    prepared = prepare_class_inputs(*nodes, **options)
    targets, label_weight = create_targets(prepared, label_smoothing)
    terms = inputs.apply_mask(compute_terms(prepared.table, targets, prepared.valid_mask), prepared.valid_mask)
    return prepared.finalize_result(prepared.reduce_terms(terms, label_weight))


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
    INPUTS,
    _INDEX_OPTIONS,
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
