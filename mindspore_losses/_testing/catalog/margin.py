"""The losses with a margin."""

from functools import partial

import numpy as np
from mindspore import Tensor, nn, ops
from numpy.random import Generator

from ... import functional, margin
from ..baselines import ElementwiseOps, reduce_with_ops, wrap_built_in
from ..generators import generate_binary_inputs, generate_normal
from ..loss_info import Case, ErrorInput, LossInfo
from ..reference import Array, Reference, TermSum, divide_no_nan, reduce_terms
from .probability import SHAPE_MISMATCH_ERROR


def _compute_sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def compute_soft_margin_reference(x: Array, y: Array, reduction: str = "mean") -> Reference:
    value, reduction_vjp = reduce_terms(np.asarray(np.logaddexp(0, -x * y)), 1, reduction)

    def compute_vjp(grad_output: Array) -> tuple[Array, Array]:
        scale = -reduction_vjp(grad_output) * _compute_sigmoid(-x * y)
        return scale * y, scale * x

    return Reference(value, compute_vjp)


def compute_multi_label_reference(
    x: Array, y: Array, weight: Array | float = 1.0, reduction: str = "mean"
) -> Reference:
    terms = weight * (y * np.logaddexp(0, -x) + (1 - y) * np.logaddexp(0, x))
    value, reduction_vjp = reduce_terms(np.asarray(terms.mean(-1)), 1, reduction)

    def compute_vjp(grad_output: Array) -> tuple[TermSum, Array]:
        scale = np.asarray(reduction_vjp(grad_output))[..., None] * weight / x.shape[-1]
        return scale * (TermSum.wrap(_compute_sigmoid(x)) - y), -scale * x

    return Reference(value, compute_vjp)


def _get_feature_axis(x: Array | Tensor) -> int:
    return min(1, x.ndim - 1)


def compute_triplet_reference(
    anchor: Array,
    positive: Array,
    negative: Array,
    reduction: str = "mean",
    p: float = 2,
    swap: bool = False,
    eps: float = 1e-6,
    margin: float = 1.0,
) -> Reference:
    axis = _get_feature_axis(anchor)

    def compute_distance(first: Array, second: Array) -> tuple[Array, TermSum]:
        """The distance, and its gradient for `first`."""
        difference = first - second + eps
        distance = np.linalg.norm(difference, p, axis, keepdims=True)
        ratio = divide_no_nan(np.abs(difference), distance)
        gradient = np.sign(difference) * (ratio == 1 if p == np.inf else ratio ** (p - 1))
        return distance, TermSum.wrap(gradient)

    (near, near_gradient), (far, far_gradient) = compute_distance(anchor, positive), compute_distance(anchor, negative)
    swapped, swapped_gradient = compute_distance(positive, negative)
    is_swapped = swap & (swapped < far)
    excess = TermSum.wrap(near) - np.where(is_swapped, swapped, far) + margin
    is_active = ~(excess.value <= 0)
    value, reduction_vjp = reduce_terms((excess * is_active).apply(partial(np.squeeze, axis=axis)), 1, reduction)

    def compute_vjp(grad_output: Array) -> tuple[TermSum, ...]:
        scale = is_active * np.expand_dims(np.broadcast_to(reduction_vjp(grad_output), near.squeeze(axis).shape), axis)
        to_anchor, to_positive = far_gradient * ~is_swapped, swapped_gradient * is_swapped
        return (
            scale * (near_gradient - to_anchor),
            scale * (-near_gradient - to_positive),
            scale * (to_anchor + to_positive),
        )

    return Reference(value, compute_vjp)


def compute_cosine_reference(
    first: Array, second: Array, labels: Array, reduction: str = "mean", margin: float = 0.0
) -> Reference:
    axis = _get_feature_axis(first)
    sum_features = partial(np.sum, axis=axis, keepdims=True)
    first_square, second_square = (sum_features(x * x) + 1e-12 for x in (first, second))
    reciprocal = 1 / np.sqrt(first_square * second_square)
    cosine, signs = TermSum.wrap(first * second).apply(sum_features) * reciprocal, np.expand_dims(labels, axis)
    is_repelled = (signs == -1) & ~(cosine.value <= margin)
    terms = (-cosine + 1) * (signs == 1) + (cosine - margin) * is_repelled
    value, reduction_vjp = reduce_terms(terms.apply(partial(np.squeeze, axis=axis)), 1, reduction)

    def compute_vjp(grad_output: Array) -> tuple[TermSum | None, ...]:
        scale = np.expand_dims(np.broadcast_to(reduction_vjp(grad_output), labels.shape), axis)
        scale = scale * (is_repelled * 1.0 - (signs == 1))
        return (
            scale * (-cosine * (first / first_square) + second * reciprocal),
            scale * (-cosine * (second / second_square) + first * reciprocal),
            None,
        )

    return Reference(value, compute_vjp)


def _generate_signs(shape: tuple[int, ...], dtype: str, generator: Generator) -> Array:
    return np.asarray(generator.choice([-1, 1], shape)).astype(dtype)


def _generate_soft_margin_inputs(case: Case, generator: Generator) -> list[Array]:
    dtype = case.label_dtype or case.dtype
    return [generate_normal(case.shape, case.dtype, generator), _generate_signs(case.shape, dtype, generator)]


def _generate_triplets(case: Case, generator: Generator) -> list[Array]:
    return [generate_normal(case.shape, case.dtype, generator) for _ in range(3)]


def _generate_pairs(case: Case, generator: Generator) -> list[Array]:
    first, second = (generate_normal(case.shape, case.dtype, generator) for _ in range(2))
    label_shape = case.shape[:1] + case.shape[2:] if len(case.shape) > 1 else ()
    return [first, second, _generate_signs(label_shape, case.label_dtype or case.dtype, generator)]


class _TripletOps(nn.Cell):
    def __init__(
        self, reduction: str = "mean", p: float = 2, swap: bool = False, eps: float = 1e-6, margin: float = 1.0
    ) -> None:
        super().__init__()
        self.reduction, self.p, self.swap, self.eps, self.margin = reduction, p, swap, eps, margin

    def compute_distance(self, first: Tensor, second: Tensor) -> Tensor:
        difference = first - second + self.eps
        if self.p == 2:
            return ops.sqrt(ops.square(difference).sum(_get_feature_axis(first)))
        return (ops.abs(difference) ** self.p).sum(_get_feature_axis(first)) ** (1 / self.p)

    def construct(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        far = self.compute_distance(anchor, negative)
        if self.swap:
            far = ops.minimum(far, self.compute_distance(positive, negative))
        terms = ops.maximum(self.compute_distance(anchor, positive) - far + self.margin, 0)
        return reduce_with_ops(terms, None, self.reduction)


def _compose_soft_margin(logits: Tensor, labels: Tensor) -> Tensor:
    return ops.log1p(ops.exp(-labels * logits))


_MATRIX = np.ones((4, 3), np.float32)
_EMBEDDING_SHAPE_ERROR = ErrorInput(ValueError, r"(?=.*\(4, 3\)).*\(4, 2\)", inputs=(_MATRIX, _MATRIX[:, :2], _MATRIX))

# The built-in SoftMarginLoss and TripletMarginLoss have no CPU kernel, so their baselines are plain ops.
LOSSES = {
    "soft_margin": LossInfo(
        loss_class=margin.SoftMarginLoss,
        function=functional.soft_margin_loss,
        reference=compute_soft_margin_reference,
        generate_inputs=_generate_soft_margin_inputs,
        extra_cases=[{"label_dtype": "int32"}],
        error_inputs=[SHAPE_MISMATCH_ERROR],
        create_plain_ops=partial(ElementwiseOps, _compose_soft_margin),
    ),
    "multi_label_soft_margin": LossInfo(
        loss_class=margin.MultiLabelSoftMarginLoss,
        function=functional.multilabel_soft_margin_loss,
        reference=compute_multi_label_reference,
        generate_inputs=generate_binary_inputs,
        full_case={"weight_shape": (19,)},
        extra_cases=[{"shape": (19,), "reduction": "none", "label_dtype": "int64"}],
        error_inputs=[
            SHAPE_MISMATCH_ERROR,
            ErrorInput(ValueError, "class axis", inputs=(np.ones((), np.float32),) * 2),
        ],
        ranks=range(1, 10),
        weight_layout="element",
        create_built_in=wrap_built_in("MultiLabelSoftMarginLoss"),
        built_in_supports_float64=True,
    ),
    "triplet_margin": LossInfo(
        loss_class=margin.TripletMarginLoss,
        function=functional.triplet_margin_loss,
        reference=compute_triplet_reference,
        generate_inputs=_generate_triplets,
        sample_shape=(7, 19),
        options={"p": 3, "swap": True, "eps": 0.01, "margin": 0.5},
        extra_cases=[
            {"shape": (3, 5, 19), "reduction": "none", "options": {"p": 1, "margin": -0.25}},
            {"shape": (19,), "options": {"p": np.inf, "margin": 5}},
            {"options": {"p": 1.7}},
        ],
        error_inputs=[
            _EMBEDDING_SHAPE_ERROR,
            ErrorInput(ValueError, "'p'", {"p": 0}),
            ErrorInput(ValueError, "margin.*finite", {"margin": -np.inf}),
            ErrorInput(TypeError, "swap", {"swap": 1}),
        ],
        ranks=range(1, 10),
        supports_float_labels=False,
        supports_integer_labels=False,
        create_plain_ops=_TripletOps,
    ),
    "cosine_embedding": LossInfo(
        loss_class=margin.CosineEmbeddingLoss,
        function=functional.cosine_embedding_loss,
        reference=compute_cosine_reference,
        generate_inputs=_generate_pairs,
        sample_shape=(7, 19),
        options={"margin": -0.1},
        extra_cases=[{"shape": (3, 5, 19), "reduction": "none", "label_dtype": "int64"}, {"shape": (19,)}],
        error_inputs=[_EMBEDDING_SHAPE_ERROR, ErrorInput(ValueError, r"margin.*\[-1, 1\]", {"margin": 1.5})],
        ranks=range(1, 10),
        create_built_in=wrap_built_in("CosineEmbeddingLoss"),
        built_in_supports_float64=True,
    ),
}
