"""The divergence between a student's and a teacher's softmax, from logits."""

from functools import partial
from typing import Any

from .._compiler import functions as F
from .._compiler.ir import Node, RankGroup
from .._compiler.shapes import DYNAMIC_RANK, may_equal
from . import inputs
from .class_layout import ClassLayout, get_input_name
from .classification import COMMON_OPTIONS
from .distributions import compute_divergence, convert_option, scale_logits
from .options import Option, validate_float, validate_int
from .reducer import Reducer
from .spec import LossSpec
from .token_log_probs import TEMPERATURE

# The formula is not continuous in `beta` at 0 and 1, so its value must be known when the graph is built.
OPTIONS = (*COMMON_OPTIONS, TEMPERATURE, Option("beta", partial(validate_float, high=1)))


def compute_distillation_terms(
    logits: Node,
    teacher_logits: Node,
    valid_mask: Node | None,
    temperature: F.Operand,
    beta: float,
    group: RankGroup | None = None,
) -> Node:
    """The masked loss of each position, from two tables (samples, classes, positions)."""
    student, teacher = (scale_logits(x, valid_mask, None, temperature) for x in (logits, teacher_logits))
    divergence = compute_divergence(student, teacher, valid_mask, beta, group)
    return inputs.apply_mask(divergence * convert_option(temperature * temperature, logits.dtype), valid_mask)


def _compute_distillation(
    logits: Node,
    teacher_logits: Node,
    mask: Node | None,
    *,
    reducer: Reducer,
    temperature: F.Operand,
    beta: float,
    class_axis: int | None,
) -> Node:
    name, teacher_name = get_input_name(logits), get_input_name(teacher_logits)
    if not may_equal(logits.shape, teacher_logits.shape):
        raise ValueError(
            f"'{name}' and '{teacher_name}' must have one shape, but got {logits.shape} and {teacher_logits.shape}."
        )
    if class_axis is None and (len(logits.shape) > 2 or logits.shape == DYNAMIC_RANK):
        raise ValueError(
            f"'class_axis' must be given for '{name}' of shape {logits.shape}: -1 for (batch, time, vocabulary), "
            f"or 1 for (batch, classes, ...)."
        )
    layout = ClassLayout(logits, -1 if class_axis is None else class_axis)
    dtype, valid_mask = inputs.get_compute_dtype(logits, teacher_logits), layout.convert_mask(mask)
    student, teacher = (layout.reshape_classes(inputs.promote(x, dtype)) for x in (logits, teacher_logits))
    terms = compute_distillation_terms(student, teacher, valid_mask, temperature, beta)
    result = reducer.reduce_terms(terms, None, valid_mask, is_masked=True)
    if reducer.reduction == "none":
        result = layout.restore_positions(result)
    return reducer.finalize_result(result, terms.shape, inputs.get_result_dtype(logits, teacher_logits))


def _validate_class_axis(name: str, value: Any) -> int | None:
    return None if value is None else validate_int(name, value)


DISTILLATION = LossSpec(
    "distillation",
    ("logits", "teacher_logits", "mask"),
    (*OPTIONS, Option("class_axis", _validate_class_axis)),
    _compute_distillation,
    is_float32_under_amp=True,
)
