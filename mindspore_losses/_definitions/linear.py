"""The losses of a linear layer's logits: each is its twin's row function in a chunked map over the tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

from .._compiler import functions as F
from .._compiler.chunked_map import RowCall, bind_rows, map_rows, sum_rows
from .._compiler.ir import CLASS_AXIS, Node, RankGroup
from .._compiler.shapes import DYNAMIC_DIM, DYNAMIC_RANK, is_known, is_static, may_equal
from . import distillation, inputs, token_log_probs
from .class_layout import ClassLayout, exclude_ignored, format_range_error, get_input_name
from .classification import (
    COMMON_OPTIONS,
    IGNORE_INDEX,
    LABEL_SMOOTHING,
    SOFTCAP,
    Z_LOSS,
    convert_sample_weight,
    create_targets,
    multiply_weights,
)
from .distributions import add_z_loss, convert_option, scale_logits
from .options import Option, accept_value
from .projection import Precision, compute_logits
from .reducer import Reducer, divide_or_zero
from .spec import LossSpec
from .vocabulary import VOCAB_GROUP, replicate_input

# A graph cannot tell whether it will be differentiated. This hint changes only the speed.
_IS_TRAINING = Option("is_training", accept_value)
_TARGET_ATTRIBUTES = ("device", "mode", "has_amp_strategy", "eager_grad_order", "vocab_group")


def _validate_layer(hidden: Node, weight: Node, bias: Node | None) -> None:
    hidden_size = DYNAMIC_DIM if hidden.shape == DYNAMIC_RANK else hidden.shape[-1] if hidden.shape else None
    if hidden_size is None or not may_equal(weight.shape, (DYNAMIC_DIM, hidden_size)) or 0 in weight.shape:
        raise ValueError(
            f"'{get_input_name(hidden)}' must have shape (..., H) and '{get_input_name(weight)}' shape (V, H), "
            f"with V and H at least 1, but got {hidden.shape} and {weight.shape}."
        )
    if bias is not None and weight.shape != DYNAMIC_RANK and not may_equal(bias.shape, weight.shape[:1]):
        raise ValueError(f"'bias' must have shape {weight.shape[:1]}, but has shape {bias.shape}.")


@dataclass
class _Head:
    """One call's linear layer, and what else the three losses share. T is the token count."""

    hidden: Node
    weight: Node
    bias: Node | None
    # Further inputs that decide the dtypes.
    other_floats: tuple[Node, ...]
    reducer: Reducer
    device: str
    mode: str
    has_amp_strategy: bool
    eager_grad_order: int
    vocab_group: RankGroup | None
    is_training: bool = True

    def __post_init__(self) -> None:
        _validate_layer(self.hidden, self.weight, self.bias)
        floats = (self.hidden, self.weight, *([] if self.bias is None else [self.bias]), *self.other_floats)
        self.dtype, self.result_dtype = inputs.get_compute_dtype(*floats), inputs.get_result_dtype(*floats)
        self.layout = ClassLayout(self.hidden, -1)
        # Of the whole vocabulary.
        self.class_count = DYNAMIC_DIM if self.weight.shape == DYNAMIC_RANK else self.weight.shape[0]
        if self.vocab_group is not None:
            if not is_known(self.weight.shape):
                raise ValueError(f"with 'vocab_group', 'weight' must have a static shape, but has {self.weight.shape}.")
            self.class_count *= self.vocab_group.size

    def convert_layer(self, hidden: Node, weight: Node) -> tuple[Node, Node, Precision]:
        """Matrices (T, H) and (V, H). Matrix units are several times faster on 16 bits, and accumulate in float32."""
        dtype = inputs.get_result_dtype(hidden, weight)
        is_supported = (self.device, dtype) in (("GPU", "float16"), ("Ascend", "float16"), ("Ascend", "bfloat16"))
        dtype = dtype if is_supported and self.dtype == "float32" else self.dtype
        # Eager code suspends amp.
        precision = Precision(dtype, dtype == "float16" or (self.has_amp_strategy and self.mode == "graph"))
        matrix = F.reshape_like(inputs.promote(weight, dtype), weight, (0, 1), (1, 2))
        rows = F.reshape_like(inputs.promote(hidden, dtype), hidden, -1, (-1, None))
        if is_static(self.hidden.shape + matrix.shape):
            # Sizes that are known only at run time are thereby checked, and the weight may make the hidden size known.
            rows = F.reshape(rows, (prod(self.hidden.shape[:-1]), matrix.shape[1]))
        elif is_static(matrix.shape):
            rows = F.reshape(rows, (DYNAMIC_DIM, matrix.shape[1]))
        return rows, matrix, precision

    def convert_labels(self, labels: Node, mask: Node | None, ignore_index: Any) -> tuple[Node, Node | None, Node]:
        """The labels, the mask and the `token_factors` of `bind_rows`, each with the shape (T, 1, 1)."""
        indices = self.layout.convert_indices(labels, ignore_index)
        valid_mask = exclude_ignored(indices, ignore_index, self.layout.convert_mask(mask))
        indices = inputs.apply_mask(indices, valid_mask)
        factors = F.broadcast_like(F.create_constant(1, self.dtype), indices)
        if self.class_count != DYNAMIC_DIM:
            # Checking the labels first raises before any product, and also covers the other ranks' classes.
            table = F.create_constant(-1, self.dtype, (1, self.class_count, 1))
            factors = -F.gather(table, indices, format_range_error(labels, self.class_count, ignore_index))
        return indices, valid_mask, inputs.apply_mask(factors, valid_mask)

    def bind_rows(
        self,
        compute_terms: Callable[..., Sequence[Node]],
        output_count: int,
        token_factors: Node,
        rows: dict[str, Node],
        **shared: Any,
    ) -> RowCall:
        """`compute_terms(logits, valid_mask, group, **rows, **shared)`, times `token_factors`.

        A factor is 1, or 0 for a masked token. For a label out of range it is what an accelerator's GATHER gives.
        """
        hidden, weight, precision = self.convert_layer(self.hidden, self.weight)
        bias = self.bias
        if bias is not None:
            bias = F.reshape_like(inputs.promote(bias, self.dtype), weight, (0, 1))
        rows = {"hidden": replicate_input(hidden, self.vocab_group), "token_factors": token_factors, **rows}
        shared |= {"weight": weight, "bias": bias, "precision": precision, "group": self.vocab_group}
        return bind_rows(partial(_compute_rows, compute_terms), output_count, rows, shared, self.is_training)

    def map_rows(self, call: RowCall) -> Sequence[Node]:
        # An eager backward pass would need a copy of the weight. Only the CPU's loop skips an unused Jacobian.
        is_cheaper = self.device == "CPU" and call.function.value_count == 1
        return map_rows(call, saves_jacobians=self.eager_grad_order > 0 or is_cheaper)

    def reduce_rows(
        self,
        call: RowCall,
        valid_mask: Node | None,
        sample_weight: Node | None = None,
        label_weight: Node | None = None,
    ) -> Node:
        """The loss from the one output of `call`. `label_weight` is part of that output already."""
        reducer, weight = self.reducer, multiply_weights(label_weight, sample_weight)
        if reducer.reduction == "none" or 0 in call.inputs[0].shape:
            (terms,) = self.map_rows(call)
            terms = terms if sample_weight is None else F.multiply_no_nan(sample_weight, terms)
            result = reducer.reduce_terms(terms, weight, valid_mask, is_masked=True)
            result = self.layout.restore_positions(result) if reducer.reduction == "none" else result
        else:
            token_factors = call.inputs[1]
            coefficients = F.create_constant(1, self.dtype) if sample_weight is None else sample_weight
            if reducer.reduction == "mean":
                coefficients = divide_or_zero(
                    coefficients, reducer.compute_denominator(token_factors, weight, valid_mask)
                )
            result = sum_rows(call, F.broadcast_like(coefficients, token_factors))
        return reducer.finalize_result(result, (), self.result_dtype)


def _compute_rows(
    compute_terms: Callable[..., Sequence[Node]],
    *,
    hidden: Node,
    token_factors: Node,
    weight: Node,
    bias: Node | None,
    precision: Precision,
    **arguments: Any,
) -> list[Node]:
    factors = F.stop_gradient(token_factors)
    valid_mask = F.not_equal(factors, 0)
    logits = compute_logits(_mask_hidden(hidden, valid_mask), weight, bias, precision)
    return [factors * terms for terms in compute_terms(logits, valid_mask, **arguments)]


def _mask_hidden(hidden: Node, valid_mask: Node) -> Node:
    """NaN in a masked token would otherwise reach the weight's gradient."""
    return inputs.apply_mask(hidden, F.reshape_like(valid_mask, hidden, (0, 1), 1))


def _compute_cross_entropy_rows(
    logits: Node,
    valid_mask: Node,
    *,
    group: RankGroup | None,
    labels: Node,
    class_weight: Node | None,
    label_smoothing: F.Operand,
    softcap: F.Operand | None,
    z_loss: F.Operand,
    range_error: str,
) -> tuple[Node]:
    # A masked token's hidden state is 0, so its logits need no mask.
    logits = vocabulary = scale_logits(logits, None, softcap)
    if group is not None:
        vocabulary = F.create_constant(0, logits.dtype, (1, group.size * logits.shape[CLASS_AXIS], 1))
    targets, _ = create_targets(vocabulary, labels, class_weight, None, label_smoothing, range_error)
    terms = token_log_probs.compute_sharded_cross_entropy(logits, targets, None, group)
    return (inputs.apply_mask(add_z_loss(terms, logits, None, z_loss, group), valid_mask),)


def _compute_linear_cross_entropy(
    hidden: Node,
    weight: Node,
    labels: Node,
    bias: Node | None,
    mask: Node | None,
    sample_weight: Node | None,
    class_weight: Node | None,
    *,
    ignore_index: int | None,
    label_smoothing: F.Operand,
    softcap: F.Operand | None = None,
    z_loss: F.Operand = 0,
    **fields: Any,
) -> Node:
    head = _Head(hidden, weight, bias, (), **fields)
    indices, valid_mask, token_factors = head.convert_labels(labels, mask, ignore_index)
    range_error, label_weight = format_range_error(labels, head.class_count, ignore_index), None
    if class_weight is not None:
        if not may_equal(class_weight.shape, (head.class_count,)):
            raise ValueError(f"'class_weight' must have shape {(head.class_count,)}, but has {class_weight.shape}.")
        class_weight = F.reshape(inputs.promote(class_weight, head.dtype), (1, head.class_count, 1))
        label_weight = inputs.apply_mask(F.gather(class_weight, indices, range_error), valid_mask)
        class_weight = replicate_input(class_weight, head.vocab_group)
    call = head.bind_rows(
        _compute_cross_entropy_rows,
        1,
        token_factors,
        {"labels": indices},
        class_weight=class_weight,
        label_smoothing=convert_option(label_smoothing, head.dtype),
        softcap=convert_option(softcap, head.dtype),
        z_loss=convert_option(z_loss, head.dtype),
        range_error=range_error,
    )
    sample_weight = convert_sample_weight(sample_weight, head.layout, valid_mask, head.dtype)
    return head.reduce_rows(call, valid_mask, sample_weight, label_weight)


def _compute_log_prob_rows(
    logits: Node,
    valid_mask: Node,
    *,
    group: RankGroup | None,
    labels: Node,
    temperature: F.Operand,
    softcap: F.Operand | None,
    range_error: str,
) -> list[Node]:
    logits = scale_logits(logits, None, softcap, temperature)
    results = token_log_probs.compute_log_probs_and_entropy(logits, labels, None, range_error, group)
    return [inputs.apply_mask(x, valid_mask) for x in results]


def _compute_linear_token_log_probs(
    hidden: Node,
    weight: Node,
    labels: Node,
    bias: Node | None,
    *,
    temperature: F.Operand,
    softcap: F.Operand | None,
    ignore_index: int | None,
    **fields: Any,
) -> tuple[Node, ...]:
    head = _Head(hidden, weight, bias, (), **fields)
    indices, _, token_factors = head.convert_labels(labels, None, ignore_index)
    call = head.bind_rows(
        _compute_log_prob_rows,
        2,
        token_factors,
        {"labels": indices},
        temperature=convert_option(temperature, head.dtype),
        softcap=convert_option(softcap, head.dtype),
        range_error=format_range_error(labels, head.class_count, ignore_index),
    )
    dtype = head.reducer.dtype or head.result_dtype
    return tuple(F.cast(F.reshape_like(x, labels, (None, None)), dtype) for x in head.map_rows(call))


def _compute_distillation_rows(
    logits: Node,
    valid_mask: Node,
    *,
    group: RankGroup | None,
    teacher_hidden: Node,
    teacher_weight: Node,
    teacher_precision: Precision,
    temperature: F.Operand,
    beta: float,
) -> tuple[Node]:
    teacher_logits = compute_logits(_mask_hidden(teacher_hidden, valid_mask), teacher_weight, None, teacher_precision)
    terms = distillation.compute_distillation_terms(logits, teacher_logits, None, temperature, beta, group)
    return (inputs.apply_mask(terms, valid_mask),)


def _compute_linear_distillation(
    hidden: Node,
    weight: Node,
    teacher_hidden: Node,
    teacher_weight: Node,
    mask: Node | None,
    *,
    temperature: F.Operand,
    beta: float,
    **fields: Any,
) -> Node:
    head = _Head(hidden, weight, None, (teacher_hidden, teacher_weight), **fields)
    _validate_layer(teacher_hidden, teacher_weight, None)
    for student, teacher, kept in ((hidden, teacher_hidden, slice(-1)), (weight, teacher_weight, slice(1))):
        if DYNAMIC_RANK not in (student.shape, teacher.shape) and not may_equal(
            student.shape[kept], teacher.shape[kept]
        ):
            raise ValueError(
                f"'{get_input_name(student)}' and '{get_input_name(teacher)}' may differ only in their last axis, "
                f"but have the shapes {student.shape} and {teacher.shape}."
            )
    teacher_rows, teacher_matrix, precision = head.convert_layer(teacher_hidden, teacher_weight)
    valid_mask = head.layout.convert_mask(mask)
    kept_tokens = head.layout.convert_mask(F.create_constant(1, "bool") if mask is None else mask)
    assert kept_tokens is not None
    call = head.bind_rows(
        _compute_distillation_rows,
        1,
        F.cast(kept_tokens, head.dtype),
        {"teacher_hidden": teacher_rows},
        teacher_weight=teacher_matrix,
        teacher_precision=precision,
        temperature=convert_option(temperature, head.dtype),
        beta=beta,
    )
    return head.reduce_rows(call, valid_mask)


_define_linear_loss = partial(LossSpec, is_float32_under_amp=True, target_attributes=_TARGET_ATTRIBUTES)

LINEAR_CROSS_ENTROPY = _define_linear_loss(
    "linear_cross_entropy",
    ("hidden", "weight", "labels", "bias", "mask", "sample_weight", "class_weight"),
    (*COMMON_OPTIONS, IGNORE_INDEX, LABEL_SMOOTHING, SOFTCAP, Z_LOSS, VOCAB_GROUP, _IS_TRAINING),
    _compute_linear_cross_entropy,
    required_input_count=3,
)
LINEAR_TOKEN_LOG_PROBS = _define_linear_loss(
    "linear_token_log_probs",
    ("hidden", "weight", "labels", "bias"),
    (*token_log_probs.OPTIONS, VOCAB_GROUP),
    _compute_linear_token_log_probs,
    required_input_count=3,
)
LINEAR_DISTILLATION = _define_linear_loss(
    "linear_distillation",
    ("hidden", "weight", "teacher_hidden", "teacher_weight", "mask"),
    (*distillation.OPTIONS, VOCAB_GROUP, _IS_TRAINING),
    _compute_linear_distillation,
    required_input_count=4,
)
