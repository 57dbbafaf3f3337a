"""The losses on probabilities and log-probabilities."""

from functools import partial

import numpy as np
from mindspore import Tensor, nn, ops
from numpy.random import Generator

from ... import functional, probability
from ..baselines import ElementwiseOps, reduce_with_ops, wrap_built_in
from ..generators import generate_binary_inputs, generate_uniform
from ..loss_info import Case, ErrorInput, LossInfo
from ..reference import Array, Reference, TermSum, apply_mask, reduce_terms


def compute_bce_reference(
    x: Array, y: Array, weight: Array | None = None, mask: Array | None = None, reduction: str = "mean"
) -> Reference:
    x, y = apply_mask(x, mask), apply_mask(y, mask)
    element_weight = apply_mask(1.0 if weight is None else weight, mask)
    with np.errstate(divide="ignore"):
        log_p, log_complement = np.maximum(np.log(x), -100), np.maximum(np.log1p(-x), -100)
    terms = np.asarray(-element_weight * (y * log_p + (1 - y) * log_complement))
    value, reduction_vjp = reduce_terms(terms, apply_mask(1.0, mask), reduction)

    def compute_vjp(grad_output: Array) -> tuple[Array | TermSum, ...]:
        scale = reduction_vjp(grad_output) * element_weight
        # MindSpore's derivative of the two logs cancels where x is near y.
        return scale / np.maximum(x * (1 - x), 1e-12) * (TermSum.wrap(x) - y), scale * (
            TermSum.wrap(log_complement) - log_p
        )

    return Reference(value, compute_vjp)


def compute_kl_divergence_reference(
    x: Array, y: Array, mask: Array | None = None, reduction: str = "mean", log_target: bool = False
) -> Reference:
    valid_mask = np.broadcast_to(True if mask is None else mask != 0, x.shape)
    target = np.where(valid_mask, np.exp(y) if log_target else y, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_ratio = (TermSum.wrap(y if log_target else np.log(y)) - x).apply(partial(apply_mask, mask=target > 0))
    terms, counts = target * log_ratio, np.asarray(valid_mask)
    if reduction == "batchmean" and x.ndim:
        sample_axes = tuple(range(1, x.ndim))
        terms, counts = (
            terms.apply(partial(np.sum, axis=sample_axes, keepdims=True)),
            counts.any(sample_axes, keepdims=True),
        )
    value, reduction_vjp = reduce_terms(terms, counts, "mean" if reduction == "batchmean" else reduction)

    def compute_vjp(grad_output: Array) -> tuple[Array | TermSum, ...]:
        scale = reduction_vjp(grad_output) * (target > 0)
        return -scale * target, scale * (log_ratio + 1) * (target if log_target else 1)

    return Reference(value, compute_vjp)


def _generate_bce_inputs(case: Case, generator: Generator) -> list[Array]:
    """The probabilities avoid 0 and 1, where a float16 gradient overflows."""
    probabilities = np.asarray(0.02 + 0.96 * generator.random(case.shape, np.float32)).astype(case.dtype)
    return [probabilities, generate_uniform(case.shape, case.label_dtype or case.dtype, generator)]


def _generate_kl_inputs(case: Case, generator: Generator) -> list[Array]:
    logits, labels = generate_binary_inputs(case, generator)
    return [np.asarray(-np.abs(logits)), labels]


def _compose_bce(probabilities: Tensor, labels: Tensor, weight: Tensor | None = None) -> Tensor:
    terms = (labels - 1) * ops.log1p(-probabilities).clamp(-100) - labels * ops.log(probabilities).clamp(-100)
    return terms if weight is None else terms * weight


class _KLDivergenceOps(nn.Cell):
    def __init__(self, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__()
        self.reduction, self.log_target = reduction, log_target

    def construct(self, logits: Tensor, labels: Tensor, mask: Tensor | None = None) -> Tensor:
        if self.log_target:
            terms = ops.exp(labels) * (labels - logits)
        else:
            terms = labels * (ops.log(labels.clamp(1e-30)) - logits)
        sample_weight = None if mask is None else ops.cast(mask, terms.dtype)
        if self.reduction == "batchmean":
            return reduce_with_ops(terms, sample_weight, "sum") / terms.shape[0]
        return reduce_with_ops(terms, sample_weight, self.reduction)


def _create_built_in_kl(reduction: str = "mean", log_target: bool = False) -> nn.Cell | None:
    return None if log_target else wrap_built_in("KLDivLoss")(reduction=reduction)


_MATRIX = np.full((4, 3), 0.5, np.float32)
SHAPE_MISMATCH_ERROR = ErrorInput(ValueError, r"(?=.*\(4, 3\)).*\(2, 3\)", inputs=(_MATRIX, _MATRIX[:2]))

LOSSES = {
    "binary_cross_entropy": LossInfo(
        loss_class=probability.BCELoss,
        function=functional.binary_cross_entropy,
        reference=compute_bce_reference,
        generate_inputs=_generate_bce_inputs,
        optional_inputs=("mask",),
        full_case={"weight_shape": (5, 1), "mask_shape": (3, 1, 19)},
        extra_cases=[{"weight_shape": (19,), "reduction": "none"}],
        error_inputs=[SHAPE_MISMATCH_ERROR],
        weight_layout="element",
        create_built_in=wrap_built_in("BCELoss"),
        create_plain_ops=partial(ElementwiseOps, _compose_bce),
    ),
    "kl_div": LossInfo(
        loss_class=probability.KLDivLoss,
        function=functional.kl_div,
        reference=compute_kl_divergence_reference,
        generate_inputs=_generate_kl_inputs,
        optional_inputs=("mask",),
        full_case={"mask_shape": (3, 1, 19)},
        extra_cases=[
            {"options": {"log_target": True}},
            {"options": {"log_target": True}, "reduction": "batchmean", "mask_shape": (3, 1, 1)},
        ],
        error_inputs=[SHAPE_MISMATCH_ERROR, ErrorInput(TypeError, "log_target", {"log_target": 1})],
        reductions=("mean", "sum", "none", "batchmean"),
        create_built_in=_create_built_in_kl,
        built_in_supports_float64=True,
        create_plain_ops=_KLDivergenceOps,
    ),
}
