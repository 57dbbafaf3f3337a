"""The focal losses."""

from functools import partial

import numpy as np
from mindspore import Tensor, nn, ops

from ... import focal, functional
from ..baselines import ElementwiseOps, reduce_with_ops
from ..generators import generate_binary_inputs, generate_class_inputs, get_position_shape
from ..loss_info import LossInfo
from ..reference import Array, Reference, TermSum, apply_mask, divide_no_nan, reduce_terms
from .probability import SHAPE_MISMATCH_ERROR
from .regression import create_option_errors


def compute_sigmoid_focal_reference(
    x: Array,
    y: Array,
    weight: Array | None = None,
    mask: Array | None = None,
    reduction: str = "mean",
    alpha: float | None = 0.25,
    gamma: float = 2.0,
) -> Reference:
    x, y = apply_mask(x, mask), apply_mask(y, mask)
    element_weight = apply_mask(1.0 if weight is None else weight, mask)
    positive_loss, negative_loss = np.logaddexp(0, -x), np.logaddexp(0, x)
    p, complement = np.exp(-positive_loss), np.exp(-negative_loss)
    entropy = y * positive_loss + (1 - y) * negative_loss
    error_probability = y * complement + (1 - y) * p
    modulation = error_probability**gamma
    alpha_t = 1.0 if alpha is None else alpha * y + (1 - alpha) * (1 - y)
    terms = np.asarray(element_weight * alpha_t * modulation * entropy)
    value, reduction_vjp = reduce_terms(terms, element_weight, reduction)

    def compute_vjp(grad_output: Array) -> tuple[Array | TermSum, ...]:
        scale = reduction_vjp(grad_output) * element_weight * modulation
        modulation_term = gamma * divide_no_nan(entropy, error_probability)
        grad_x = alpha_t * (TermSum.wrap(p) - y + modulation_term * (1 - 2 * y) * p * complement)
        grad_y = (
            alpha_t * (modulation_term * (TermSum.wrap(complement) - p) - x)
            + (0 if alpha is None else 2 * alpha - 1) * entropy
        )
        return scale * grad_x, scale * grad_y

    return Reference(value, compute_vjp)


def compute_softmax_focal_reference(
    x: Array,
    y: Array,
    weight: Array | None = None,
    mask: Array | None = None,
    reduction: str = "mean",
    ignore_index: int | None = -100,
    gamma: float = 2.0,
    class_axis: int = 1,
) -> Reference:
    axis = 0 if x.ndim == 1 else class_axis
    x = np.moveaxis(x, axis, -1)
    class_weight = np.ones(x.shape[-1]) if weight is None else weight
    valid_mask = np.broadcast_to(True if mask is None else mask != 0, x.shape[:-1])[..., None]
    has_probabilities = y.dtype.kind == "f"
    if has_probabilities:
        targets = np.where(valid_mask, np.moveaxis(y, axis, -1), 0)
    else:
        valid_mask = valid_mask & (y[..., None] != ignore_index)
        targets = valid_mask & (y[..., None] == np.arange(x.shape[-1]))
    x = np.where(valid_mask, x, 0)
    log_p = x - np.logaddexp.reduce(x, -1, keepdims=True)
    p, complement = np.exp(log_p), -np.expm1(log_p)
    class_terms = -class_weight * complement**gamma * log_p
    counts = valid_mask[..., 0] if has_probabilities else (targets * class_weight).sum(-1)
    # An absolute rounding error in log_p is amplified by this derivative.
    derivative = class_weight * complement**gamma * (gamma * p * divide_no_nan(log_p, complement) - 1)
    class_terms = TermSum(class_terms, class_terms - derivative)
    terms = (targets * class_terms).apply(partial(np.sum, axis=-1))
    value, reduction_vjp = reduce_terms(terms, counts, reduction)

    def compute_vjp(grad_output: Array) -> tuple[Array | TermSum | None, ...]:
        scale = np.asarray(reduction_vjp(grad_output))[..., None] * valid_mask
        restore_axis = partial(np.moveaxis, source=-1, destination=axis)
        grad_log_p = targets * derivative
        grad_x = scale * (TermSum.wrap(grad_log_p) - p * grad_log_p.sum(-1, keepdims=True))
        return grad_x.apply(restore_axis), (scale * class_terms).apply(restore_axis) if has_probabilities else None

    return Reference(value, compute_vjp)


def _compose_sigmoid_focal(logits: Tensor, labels: Tensor, alpha: float | None = 0.25, gamma: float = 2.0) -> Tensor:
    p = ops.sigmoid(logits)
    entropy = ops.relu(logits) - logits * labels + ops.log1p(ops.exp(-ops.abs(logits)))
    terms = entropy * (1 - (p * labels + (1 - p) * (1 - labels))) ** gamma
    return terms if alpha is None else (alpha * labels + (1 - alpha) * (1 - labels)) * terms


class _SoftmaxFocalOps(nn.Cell):
    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        gamma: float = 2.0,
        class_axis: int = 1,
    ) -> None:
        super().__init__()
        self.weight, self.ignore_index, self.reduction = weight, ignore_index, reduction
        self.gamma, self.class_axis = gamma, class_axis

    def construct(self, logits: Tensor, labels: Tensor, mask: Tensor | None = None) -> Tensor:
        axis = self.class_axis % logits.ndim
        log_p = ops.log_softmax(logits, axis)
        sample_weight = None if mask is None else ops.cast(mask, logits.dtype)
        if labels.ndim == logits.ndim:
            terms = -labels * (1 - ops.exp(log_p)) ** self.gamma * log_p
            if self.weight is not None:
                terms = terms * self.weight.reshape((-1,) + (1,) * (logits.ndim - axis - 1))
            return reduce_with_ops(terms.sum(axis), sample_weight, self.reduction)
        is_valid = labels != self.ignore_index
        labels = labels * ops.cast(is_valid, labels.dtype)
        log_p = ops.gather_elements(log_p, axis, labels.expand_dims(axis)).squeeze(axis)
        label_weight = ops.cast(is_valid, logits.dtype)
        if self.weight is not None:
            label_weight = label_weight * ops.gather(self.weight, labels, 0)
        sample_weight = label_weight if sample_weight is None else sample_weight * label_weight
        return reduce_with_ops(-((1 - ops.exp(log_p)) ** self.gamma) * log_p, sample_weight, self.reduction)


LOSSES = {
    "sigmoid_focal": LossInfo(
        loss_class=focal.SigmoidFocalLoss,
        function=functional.sigmoid_focal_loss,
        reference=compute_sigmoid_focal_reference,
        generate_inputs=generate_binary_inputs,
        optional_inputs=("weight", "mask"),
        options={"alpha": 0.4, "gamma": 1.5},
        full_case={"weight_shape": (5, 1), "mask_shape": (3, 1, 19)},
        extra_cases=[{"options": {"alpha": None, "gamma": 0.0}}, {"options": {"gamma": 0.3}, "label_dtype": "bool"}],
        error_inputs=[SHAPE_MISMATCH_ERROR, *create_option_errors("alpha", 1.1), *create_option_errors("gamma", -1)],
        weight_layout="element",
        create_plain_ops=partial(ElementwiseOps, _compose_sigmoid_focal),
    ),
    "softmax_focal": LossInfo(
        loss_class=focal.SoftmaxFocalLoss,
        function=functional.softmax_focal_loss,
        reference=compute_softmax_focal_reference,
        generate_inputs=generate_class_inputs,
        optional_inputs=("mask",),
        benchmark_shape=(3072, 1000),
        options={"gamma": 1.5, "ignore_index": 1},
        full_case={"weight_shape": (5,), "mask_shape": (3, 19)},
        extra_cases=[
            {"label_dtype": "float32", "weight_shape": (5,), "mask_shape": (3, 1)},
            {"label_dtype": "int64", "reduction": "none", "options": {"gamma": 0.3, "class_axis": -1}},
        ],
        error_inputs=create_option_errors("gamma", -1),
        ranks=range(1, 10),
        class_axis=1,
        weight_layout="class",
        get_full_mask_shape=get_position_shape,
        create_plain_ops=_SoftmaxFocalOps,
    ),
}
