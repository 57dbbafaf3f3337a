"""Distillation and token log-probabilities, on logits."""

from functools import partial
from typing import Any

import mindspore
import numpy as np
from mindspore import Tensor, nn, ops
from numpy.random import Generator

from ... import distillation, functional
from ..baselines import reduce_with_ops
from ..generators import generate_class_inputs, generate_normal, get_position_shape
from ..loss_info import Case, ErrorInput, LossInfo
from ..reference import Array, Reference, TermSum, apply_mask, reduce_terms
from .classification import apply_softcap, compute_log_softmax
from .regression import create_option_errors

# The weight of the entropy in the scalar objective by which the shared tests see both results of `token_log_probs`.
ENTROPY_WEIGHT = 0.5


def _sum_classes(terms: TermSum) -> TermSum:
    return terms.apply(lambda array: array.sum(-1, keepdims=True))


def _apply_softmax_jacobian(probabilities: Array, scores: TermSum) -> TermSum:
    return probabilities * (scores - _sum_classes(probabilities * scores))


def compute_distillation_reference(
    logits: Array,
    teacher_logits: Array,
    mask: Array | None = None,
    reduction: str = "mean",
    temperature: float = 1.0,
    beta: float = 0.0,
    class_axis: int = -1,
) -> Reference:
    logits, teacher_logits = (np.moveaxis(x, class_axis, -1) for x in (logits, teacher_logits))
    is_valid = np.broadcast_to(True if mask is None else mask != 0, logits.shape[:-1])[..., None]
    log_student, log_teacher = (
        compute_log_softmax(apply_mask(x, is_valid) / temperature) for x in (logits, teacher_logits)
    )
    student, teacher = np.exp(log_student.value), np.exp(log_teacher.value)
    if beta == 0:
        terms, derivative = teacher * (log_teacher - log_student), TermSum.wrap(student) - teacher
    elif beta == 1:
        terms, derivative = (
            student * (log_student - log_teacher),
            _apply_softmax_jacobian(student, log_student - log_teacher),
        )
    else:
        log_mixture = np.logaddexp(np.log(beta) + log_teacher.value, np.log1p(-beta) + log_student.value)
        scores = (1 - beta) * (log_student - log_mixture)
        terms = beta * teacher * (log_teacher - log_mixture) + student * scores
        derivative = _apply_softmax_jacobian(student, scores)
    terms = (temperature**2 * is_valid * terms).apply(partial(np.sum, axis=-1))
    value, reduction_vjp = reduce_terms(terms, is_valid[..., 0], reduction)

    def compute_vjp(grad_output: Array) -> tuple[TermSum, None]:
        gradient = np.asarray(reduction_vjp(grad_output))[..., None] * is_valid * temperature * derivative
        return gradient.apply(partial(np.moveaxis, source=-1, destination=class_axis)), None

    return Reference(value, compute_vjp)


def compute_log_prob_references(
    logits: Array, labels: Array, temperature: float = 1.0, softcap: float | None = None, ignore_index: int = -100
) -> tuple[Reference, Reference]:
    """Those of the log-probabilities and of the entropy."""
    is_valid = labels[..., None] != ignore_index
    capped, slope = apply_softcap(apply_mask(logits, is_valid), softcap)
    log_probs = compute_log_softmax(capped / temperature)
    probabilities, is_label = np.exp(log_probs.value), labels[..., None] == np.arange(logits.shape[-1])

    def create_reference(terms: TermSum, derivative: TermSum) -> Reference:
        return Reference(
            (is_valid * terms).apply(partial(np.sum, axis=-1)),
            lambda grad_output: (
                np.asarray(grad_output)[..., None] * is_valid / temperature * derivative * slope,
                None,
            ),
        )

    return (
        create_reference(is_label * log_probs, TermSum.wrap(1.0 * is_label) - probabilities),
        create_reference(-probabilities * log_probs, _apply_softmax_jacobian(probabilities, -log_probs)),
    )


def compute_objective_reference(logits: Array, labels: Array, **options: Any) -> Reference:
    log_probs, entropy = compute_log_prob_references(logits, labels, **options)

    def compute_vjp(grad_output: Array) -> tuple[TermSum, None]:
        return TermSum.wrap(entropy.vjp(ENTROPY_WEIGHT * grad_output)[0]) - log_probs.vjp(grad_output)[0], None

    return Reference((ENTROPY_WEIGHT * TermSum.wrap(entropy.value) - log_probs.value).apply(np.sum), compute_vjp)


def reduce_objective(results: tuple[Tensor, Tensor], dtype: Any) -> Tensor:
    return ops.cast((ENTROPY_WEIGHT * results[1] - results[0]).sum(), dtype)


class LogProbObjective(nn.Cell):
    """Σ (ENTROPY_WEIGHT · entropy − log_probs). It stands for the class that `token_log_probs` does not have."""

    def __init__(self, dtype: Any = None, **options: Any) -> None:
        super().__init__()
        self.result_dtype, self.options = dtype, options

    def get_dtypes(self, x: Tensor) -> tuple[Any, Any]:
        """That of the sum, so that it is rounded once, and that of the result."""
        wide = mindspore.float64 if x.dtype == mindspore.float64 else mindspore.float32
        return wide, x.dtype if self.result_dtype is None else self.result_dtype

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        wide, dtype = self.get_dtypes(logits)
        return reduce_objective(functional.token_log_probs(logits, labels, dtype=wide, **self.options), dtype)


class LogProbOps(nn.Cell):
    def __init__(self, temperature: float = 1.0, softcap: float | None = None, ignore_index: int = -100) -> None:
        super().__init__()
        self.temperature, self.softcap, self.ignore_index = temperature, softcap, ignore_index

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        logits = logits if self.softcap is None else self.softcap * ops.tanh(logits / self.softcap)
        log_probs, is_valid = ops.log_softmax(logits / self.temperature, -1), labels != self.ignore_index
        chosen = ops.gather_elements(log_probs, -1, (labels * is_valid).unsqueeze(-1)).squeeze(-1)
        return reduce_objective((chosen * is_valid, -(log_probs.exp() * log_probs).sum(-1) * is_valid), logits.dtype)


class DistillationOps(nn.Cell):
    def __init__(
        self, reduction: str = "mean", temperature: float = 1.0, beta: float = 0.0, class_axis: int = -1
    ) -> None:
        super().__init__()
        self.reduction, self.temperature, self.beta, self.class_axis = reduction, temperature, beta, class_axis

    def construct(self, logits: Tensor, teacher_logits: Tensor, mask: Tensor | None = None) -> Tensor:
        student = ops.log_softmax(logits / self.temperature, self.class_axis)
        teacher = ops.stop_gradient(ops.log_softmax(teacher_logits / self.temperature, self.class_axis))
        if self.beta == 0:
            terms = teacher.exp() * (teacher - student)
        elif self.beta == 1:
            terms = student.exp() * (student - teacher)
        else:
            mixture = ops.log(self.beta * teacher.exp() + (1 - self.beta) * student.exp())
            terms = self.beta * teacher.exp() * (teacher - mixture) + (1 - self.beta) * student.exp() * (
                student - mixture
            )
        weight = None if mask is None else mask.astype(logits.dtype)
        return reduce_with_ops(self.temperature**2 * terms.sum(self.class_axis), weight, self.reduction)


def _generate_logit_pair(case: Case, generator: Generator) -> list[Array]:
    return [generate_normal(case.shape, dtype, generator) for dtype in (case.dtype, case.label_dtype or case.dtype)]


_LOGITS, _LABELS = np.zeros((4, 3), np.float32), np.zeros(4, np.int32)
DISTILLATION_OPTIONS = {"temperature": 2.0, "beta": 0.3}
LOG_PROB_OPTIONS = {"temperature": 0.7, "softcap": 3.0, "ignore_index": 1}

LOSSES = {
    "distillation": LossInfo(
        loss_class=distillation.DistillationLoss,
        function=functional.distillation_loss,
        reference=compute_distillation_reference,
        generate_inputs=_generate_logit_pair,
        optional_inputs=("mask",),
        options=DISTILLATION_OPTIONS,
        full_case={"mask_shape": (3, 5)},
        extra_cases=[
            {"options": {"beta": 1.0, "temperature": 0.5}, "mask_shape": (3, 1), "reduction": "none"},
            {"shape": (2, 7, 3, 5), "options": {"class_axis": 1}, "mask_shape": (3, 5), "reduction": "none"},
        ],
        derive_options=lambda case: {"class_axis": case.options.get("class_axis", -1)},
        error_inputs=[
            ErrorInput(ValueError, r"(?=.*\(4, 3\)).*\(3,\)", inputs=(_LOGITS, _LOGITS[0])),
            ErrorInput(ValueError, r"class_axis.*\(1, 4, 3\)", inputs=(_LOGITS[None], _LOGITS[None])),
            *create_option_errors("beta", -0.1, 1.1),
            *create_option_errors("temperature", 0.0),
        ],
        ranks=range(1, 10),
        class_axis=-1,
        get_full_mask_shape=partial(get_position_shape, class_axis=-1),
        supports_integer_labels=False,
        create_plain_ops=DistillationOps,
    ),
    "token_log_probs": LossInfo(
        loss_class=LogProbObjective,
        function=functional.token_log_probs,
        reference=compute_objective_reference,
        generate_inputs=partial(generate_class_inputs, class_axis=-1),
        options=LOG_PROB_OPTIONS,
        error_inputs=[
            ErrorInput(ValueError, r"(?=.*\(4, 3\)).*\(2,\)", inputs=(_LOGITS, _LABELS[:2])),
            ErrorInput(TypeError, "must be integers", inputs=(_LOGITS, _LOGITS[:, 0].copy())),
            ErrorInput(ValueError, "temperature", {"temperature": 0.0}, (_LOGITS, _LABELS)),
        ],
        has_public_class=False,
        reductions=(),
        ranks=range(1, 10),
        class_axis=-1,
        supports_float_labels=False,
        create_plain_ops=LogProbOps,
    ),
}
