"""The losses of a linear layer. A case's shape is that of the hidden states."""

from functools import partial
from typing import Any

import numpy as np
from mindspore import Tensor, nn, ops
from numpy.random import Generator

from ... import functional, linear
from ..baselines import wrap_built_in
from ..generators import generate_normal
from ..loss_info import Case, ErrorInput, LossInfo
from ..reference import Array, Reference, TermSum
from . import distillation
from .classification import LOSSES as CLASS_LOSSES
from .classification import compute_cross_entropy_reference
from .regression import create_option_errors


def apply_linear_layer(reference: Reference, hidden: Array, weight: Array) -> Reference:
    """From the reference of a loss of `hidden @ weight.T + bias` to one for (hidden, weight, labels, bias)."""

    def compute_vjp(grad_output: Array) -> tuple[TermSum | None, ...]:
        grad_logits = TermSum.wrap(reference.vjp(grad_output)[0])
        rows, hidden_rows = grad_logits.apply(lambda x: x.reshape(-1, len(weight))), hidden.reshape(-1, weight.shape[1])
        grad_hidden = TermSum(grad_logits.value @ weight, grad_logits.magnitude @ np.abs(weight))
        grad_weight = TermSum(rows.value.T @ hidden_rows, rows.magnitude.T @ np.abs(hidden_rows))
        return grad_hidden, grad_weight, None, rows.apply(partial(np.sum, axis=0))

    return Reference(reference.value, compute_vjp)


def compute_linear_cross_entropy_reference(
    hidden: Array, weight: Array, labels: Array, bias: Array, class_weight: Array | None = None, **options: Any
) -> Reference:
    reference = compute_cross_entropy_reference(
        hidden @ weight.T + bias, labels, class_weight, class_axis=-1, **options
    )
    return apply_linear_layer(reference, hidden, weight)


def _compute_objective_reference(hidden: Array, weight: Array, labels: Array, bias: Array, **options: Any) -> Reference:
    reference = distillation.compute_objective_reference(hidden @ weight.T + bias, labels, **options)
    return apply_linear_layer(reference, hidden, weight)


def _compute_distillation_reference(
    hidden: Array, weight: Array, teacher_hidden: Array, teacher_weight: Array, **options: Any
) -> Reference:
    logits, teacher_logits = hidden @ weight.T, teacher_hidden @ teacher_weight.T
    reference = distillation.compute_distillation_reference(logits, teacher_logits, **options)
    value, compute_vjp = apply_linear_layer(reference, hidden, weight)
    return Reference(value, lambda grad_output: (*compute_vjp(grad_output)[:2], None, None))


def _generate_layer(case: Case, hidden_size: int, generator: Generator) -> list[Array]:
    """Without a `class_count`, there are 8 classes per token, which is about the ratio in a language model."""
    hidden = generate_normal((*case.shape[:-1], hidden_size), case.dtype, generator)
    class_count = case.class_count or max(8 * hidden.size // max(hidden_size, 1), 8)
    weight = generate_normal((class_count, hidden_size), "float32", generator) * max(hidden_size, 1) ** -0.5
    return [hidden, weight.astype(case.dtype, copy=False)]


def _generate_inputs(case: Case, generator: Generator) -> list[Array]:
    hidden, weight = _generate_layer(case, case.shape[-1], generator)
    labels = np.asarray(generator.integers(0, len(weight), case.shape[:-1])).astype(case.label_dtype or "int32")
    return [hidden, weight, labels, generate_normal((len(weight),), case.dtype, generator)]


def _generate_layer_pair(case: Case, generator: Generator) -> list[Array]:
    """The teacher's hidden size is half as large again."""
    return [x for size in (case.shape[-1], case.shape[-1] * 3 // 2) for x in _generate_layer(case, size, generator)]


def _compute_logits(hidden: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return ops.dense(hidden.reshape(-1, hidden.shape[-1]), weight, bias)


class _DenseThenLoss(nn.Cell):
    def __init__(self, create_loss: Any, **options: Any) -> None:
        super().__init__()
        self.loss = create_loss(**options)

    def construct(self, hidden: Tensor, weight: Tensor, labels: Tensor, bias: Tensor, *masks: Tensor) -> Tensor:
        flat_masks = [mask.broadcast_to(labels.shape).reshape(-1) for mask in masks]
        result = self.loss(_compute_logits(hidden, weight, bias), labels.reshape(-1), *flat_masks)
        return result.reshape(labels.shape) if result.ndim else result


class _DenseThenDistillation(nn.Cell):
    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.loss = distillation.DistillationOps(**options)

    def construct(
        self, hidden: Tensor, weight: Tensor, teacher_hidden: Tensor, teacher_weight: Tensor, *masks: Tensor
    ) -> Tensor:
        flat_masks = [mask.broadcast_to(hidden.shape[:-1]).reshape(-1) for mask in masks]
        result = self.loss(
            _compute_logits(hidden, weight), _compute_logits(teacher_hidden, teacher_weight), *flat_masks
        )
        return result.reshape(hidden.shape[:-1]) if result.ndim else result


class LinearLogProbObjective(distillation.LogProbObjective):
    def construct(self, hidden: Tensor, weight: Tensor, labels: Tensor, bias: Tensor) -> Tensor:  # type: ignore[override]
        wide, dtype = self.get_dtypes(hidden)
        results = functional.linear_token_log_probs(hidden, weight, labels, bias, dtype=wide, **self.options)
        return distillation.reduce_objective(results, dtype)


_HIDDEN, _WEIGHT, _LABELS = np.zeros((4, 3), np.float32), np.zeros((5, 3), np.float32), np.zeros(4, np.int32)
_LAYER_ERRORS = [
    ErrorInput(ValueError, r"(?=.*\(4, 3\)).*\(3, 5\)", inputs=(_HIDDEN, _WEIGHT.T.copy(), _LABELS, None)),
    ErrorInput(ValueError, r"(?=.*\(4, 3\)).*\(2,\)", inputs=(_HIDDEN, _WEIGHT, _LABELS[:2], None)),
    ErrorInput(ValueError, r"bias.*\(3,\)", inputs=(_HIDDEN, _WEIGHT, _LABELS, _HIDDEN[0])),
]
_CLASS_WEIGHT = np.linspace(0.5, 2, 7, dtype=np.float32)
_create_linear_info = partial(
    LossInfo,
    benchmark_shape=(640, 128),
    ranks=range(1, 10),
    class_axis=-1,
    get_full_mask_shape=lambda case: case.shape[:-1],
    supports_float_labels=False,
    has_half_precision_matmul=True,
)

LOSSES = {
    "linear_cross_entropy": _create_linear_info(
        loss_class=linear.LinearCrossEntropyLoss,
        function=functional.linear_cross_entropy,
        reference=compute_linear_cross_entropy_reference,
        generate_inputs=_generate_inputs,
        optional_inputs=("mask",),
        options={"label_smoothing": 0.1, "ignore_index": 1},
        full_case={"class_count": 7, "mask_shape": (3, 5)},
        extra_cases=[
            {"shape": (19,), "label_dtype": "int64"},
            {"class_count": 7, "options": {"softcap": 1.5, "z_loss": 0.1, "class_weight": _CLASS_WEIGHT}},
        ],
        error_inputs=[
            *_LAYER_ERRORS,
            ErrorInput(
                ValueError, r"class_weight.*\(5,\)", {"class_weight": _CLASS_WEIGHT}, (_HIDDEN, _WEIGHT, _LABELS)
            ),
            ErrorInput(ValueError, "communication.init", {"vocab_group": "group"}, (_HIDDEN, _WEIGHT, _LABELS)),
            ErrorInput(TypeError, "vocab_group", {"vocab_group": 2}),
            *create_option_errors("label_smoothing", 1.1),
        ],
        create_built_in=partial(_DenseThenLoss, wrap_built_in("CrossEntropyLoss")),
        create_plain_ops=partial(_DenseThenLoss, CLASS_LOSSES["cross_entropy"].create_plain_ops),
    ),
    "linear_token_log_probs": _create_linear_info(
        loss_class=LinearLogProbObjective,
        function=functional.linear_token_log_probs,
        reference=_compute_objective_reference,
        generate_inputs=_generate_inputs,
        options=distillation.LOG_PROB_OPTIONS,
        full_case={"class_count": 7},
        error_inputs=_LAYER_ERRORS,
        has_public_class=False,
        reductions=(),
        create_plain_ops=partial(_DenseThenLoss, distillation.LogProbOps),
    ),
    "linear_distillation": _create_linear_info(
        loss_class=linear.LinearDistillationLoss,
        function=functional.linear_distillation_loss,
        reference=_compute_distillation_reference,
        generate_inputs=_generate_layer_pair,
        optional_inputs=("mask",),
        options=distillation.DISTILLATION_OPTIONS,
        full_case={"class_count": 7, "mask_shape": (3, 5)},
        extra_cases=[{"shape": (19,), "options": {"beta": 1.0}}],
        error_inputs=[
            ErrorInput(ValueError, r"teacher_hidden.*\(2, 3\)", inputs=(_HIDDEN, _WEIGHT, _HIDDEN[:2], _WEIGHT)),
            ErrorInput(ValueError, r"teacher_weight.*\(4, 3\)", inputs=(_HIDDEN, _WEIGHT, _HIDDEN, _WEIGHT[:4])),
            *create_option_errors("beta", 1.1),
        ],
        supports_integer_labels=False,
        create_plain_ops=_DenseThenDistillation,
    ),
}
