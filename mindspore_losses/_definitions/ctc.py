"""Connectionist temporal classification: MindSpore's kernel, with guards on its inputs and its result."""

from dataclasses import replace
from math import inf
from typing import Any

from .._compiler import functions as F
from .._compiler.decompositions import clamp_value, get_max_finite
from .._compiler.ir import Node, Op
from .._compiler.shapes import DYNAMIC_DIM, DYNAMIC_RANK, may_equal
from . import inputs
from .class_layout import get_input_name, promote_indices
from .classification import COMMON_OPTIONS
from .options import Option, validate_bool, validate_int
from .reducer import Reducer
from .spec import LossSpec


def _get_axis_size(x: Node, axis: int) -> Node:
    if x.shape[axis] != DYNAMIC_DIM:
        return F.create_constant(x.shape[axis], "int32")
    counts = F.reduce_sum(F.broadcast_like(F.create_constant(1, "float32"), x), (axis,))
    return F.cast(F.reduce_max(counts, None), "int32")


def _clamp_indices(x: Node, high: Node, requirement: str) -> tuple[Node, Node]:
    """`x` in [0, high], outside which the kernel would leave its buffers; and a 0 that rejects any other value."""
    clamped = clamp_value(x, 0, F.cast(high, x.dtype))
    offending = F.cast(F.select(F.equal(clamped, x), 0, x), "float32")
    return F.cast(clamped, "int32"), F.reduce_sum(F.check_range(offending, 0, 0, f"{requirement}, but got %.8g."), None)


def _arrange_inputs(log_probs: Node, targets: Node, lengths: tuple[Node, Node], blank: int) -> list[Node]:
    """The inputs with the shapes (T, N, C), (N, S), (N,) and (N,)."""
    table = inputs.promote(log_probs, inputs.get_compute_dtype(log_probs))
    labels, *counts = (promote_indices(x, None) for x in (targets, *lengths))
    if table.shape == DYNAMIC_RANK:
        table = F.reshape_like(table, table, (0, 1), (1, 2), (2, 3))
    elif len(table.shape) == 2:
        table = F.reshape_like(table, table, (0, 1), 1, (1, 2))
        labels = F.reshape_like(labels, labels, 1, -1) if len(labels.shape) == 1 else labels
    if labels.shape == DYNAMIC_RANK:
        labels = F.reshape_like(labels, labels, (0, 1), (1, 2))
    counts = [F.reshape_like(x, x, -1) if x.shape in ((), DYNAMIC_RANK) else x for x in counts]
    if len(table.shape) != 3 or 0 in table.shape or DYNAMIC_DIM < table.shape[2] <= blank:
        raise ValueError(
            f"'{get_input_name(log_probs)}' must have shape (T, N, C) or (T, C), with T and N at least 1 and C above "
            f"blank={blank}, but has shape {log_probs.shape}."
        )
    sample_count = table.shape[1]
    if not may_equal(labels.shape, (sample_count, DYNAMIC_DIM)) or not all(
        may_equal(x.shape, (sample_count,)) for x in counts
    ):
        raise ValueError(
            f"with '{get_input_name(log_probs)}' of shape {log_probs.shape}, 'targets' must have shape (N, S) and both "
            f"lengths (N,), but they have the shapes {targets.shape}, {lengths[0].shape} and {lengths[1].shape}."
        )
    return [table, labels, *counts]


def _compute_ctc(
    log_probs: Node, targets: Node, *lengths: Node, reducer: Reducer, blank: int, zero_infinity: bool, device: str
) -> tuple[Node, Node]:
    """The loss, and the kernel's forward variables."""
    table, labels, input_lengths, target_lengths = _arrange_inputs(log_probs, targets, (lengths[0], lengths[1]), blank)
    input_lengths, input_check = _clamp_indices(
        input_lengths, _get_axis_size(table, -3), "'input_lengths' must be from 0 to the number of time steps"
    )
    target_lengths, target_check = _clamp_indices(
        target_lengths, _get_axis_size(labels, -1), "'target_lengths' must be from 0 to the width of 'targets'"
    )
    positions = F.create_class_indices(F.reshape_like(labels, labels, (None, None), 1), "int32")
    is_label = F.reshape_like(positions, positions, -1) < F.reshape_like(target_lengths, target_lengths, -1, 1)
    labels, label_check = _clamp_indices(
        inputs.apply_mask(labels, is_label),
        _get_axis_size(table, -1) - 1,
        "'targets' must hold class indices in [0, C)",
    )
    # The kernel raises an error for a target that is longer than its input. No alignment exists, so the loss is inf.
    is_too_long = input_lengths < target_lengths
    operands = (table, labels, input_lengths, F.select(is_too_long, 0, target_lengths))
    step_count, sample_count, _ = table.shape
    # On Ascend the number of states follows from the values of `target_lengths`.
    state_count = DYNAMIC_DIM if device == "Ascend" or labels.shape[1] == DYNAMIC_DIM else 2 * labels.shape[1] + 1
    log_alpha = Node(
        Op.CTC_ALPHA, operands, (sample_count, step_count, state_count), table.dtype, (blank, zero_infinity)
    )
    log_alpha = F.stop_gradient(log_alpha)
    terms = Node(Op.CTC_LOSS, (*operands, log_alpha), (sample_count,), table.dtype, (blank, zero_infinity))
    if zero_infinity:
        # The CPU's kernel applies this option only to the gradient.
        terms = F.select(is_too_long | (terms >= get_max_finite(terms.dtype)), 0, terms)
    else:
        terms = F.select(is_too_long, inf, terms)
    terms += F.cast(input_check + target_check + label_check, terms.dtype)
    if reducer.reduction == "mean":
        terms /= F.maximum(1, F.cast(target_lengths, terms.dtype))
    dtype = inputs.get_result_dtype(log_probs)
    result = reducer.finalize_result(reducer.reduce_terms(terms), terms.shape, dtype)
    is_unbatched = len(log_probs.shape) == 2
    return F.reshape(result, ()) if is_unbatched else result, F.cast(log_alpha, dtype)


def _validate_blank(name: str, value: Any) -> int:
    if validate_int(name, value) < 0:
        raise ValueError(f"'{name}' must be a class index from 0, but got {value!r}.")
    return int(value)


CTC_WITH_ALPHA = LossSpec(
    "ctc",
    ("log_probs", "targets", "input_lengths", "target_lengths"),
    (*COMMON_OPTIONS, Option("blank", _validate_blank), Option("zero_infinity", validate_bool)),
    _compute_ctc,
    required_input_count=4,
    replaces=("nn.CTCLoss", "ops.ctc_loss"),
    target_attributes=("device",),
)
CTC = replace(CTC_WITH_ALPHA, formula=lambda *nodes, **options: _compute_ctc(*nodes, **options)[0])
