"""The soft Dice loss."""

from functools import partial

import numpy as np
from mindspore import Tensor, nn, ops

from ... import functional, segmentation
from ..baselines import combine_weights, reduce_with_ops
from ..generators import generate_class_inputs
from ..loss_info import ErrorInput, LossInfo
from ..reference import Array, Reference, TermSum, divide_no_nan, reduce_terms
from .regression import create_option_errors


def _apply_activation(x: Array, valid_mask: Array, activation: str | None) -> Array:
    x = np.where(valid_mask, x, 0)
    if activation == "softmax":
        exponentials = valid_mask * np.exp(x - x.max(1, keepdims=True))
        return divide_no_nan(exponentials, exponentials.sum(1, keepdims=True))
    return valid_mask * np.exp(-np.logaddexp(0, -x)) if activation == "sigmoid" else x


def compute_soft_dice_reference(
    x: Array,
    y: Array,
    mask: Array | None = None,
    reduction: str = "mean",
    activation: str | None = "softmax",
    smooth: float = 1e-5,
    squared: bool = False,
    per_sample: bool = True,
    ignore_index: int | None = -100,
    include_background: bool = True,
    class_weight: Array | None = None,
    jaccard: bool = False,
    ignore_absent: bool = False,
) -> Reference:
    valid_mask = np.ones(x.shape, bool)
    if mask is not None:
        valid_mask &= (mask[:, None] if mask.ndim == x.ndim - 1 else mask) != 0
    has_indices = y.ndim < x.ndim
    t = y[:, None] if has_indices else y
    classes = np.arange(x.shape[1])
    is_kept_class = (classes != ignore_index) | (len(classes) == 1)
    if has_indices or is_kept_class.all():
        valid_mask &= t != ignore_index
    else:
        valid_mask &= t[:, ~is_kept_class] != 1
    if has_indices and len(classes) > 1:
        t = t == classes.reshape((-1,) + (1,) * (x.ndim - 2))
    p, t = _apply_activation(x, valid_mask, activation), np.where(valid_mask, t, 0.0)
    axes = (*(() if per_sample else (0,)), *range(2, x.ndim))
    exponent = 2 if squared else 1
    numerator = 2 * (p * t).sum(axes, keepdims=True) + smooth
    total_factor, overlap_factor = (2, 1) if jaccard else (1, 0)
    denominator = (total_factor * (p**exponent + t**exponent) - 2 * overlap_factor * p * t).sum(
        axes, keepdims=True
    ) + smooth
    terms = TermSum.wrap(denominator.squeeze(axes) != 0) * 1.0 - divide_no_nan(numerator, denominator).squeeze(axes)
    is_counted = (t > 0 if ignore_absent else valid_mask).any(axes) & is_kept_class
    first_class = int(not include_background and len(classes) > 1)
    factors = is_counted[..., first_class:] * (1.0 if class_weight is None else class_weight)
    weighted_terms = terms.apply(lambda array: array[..., first_class:]) * factors
    value, reduction_vjp = reduce_terms(weighted_terms, is_counted[..., first_class:], reduction)

    def compute_vjp(grad_output: Array) -> tuple[Array | TermSum | None, ...]:
        term_gradient = np.zeros(terms.value.shape)
        term_gradient[..., first_class:] = reduction_vjp(grad_output) * factors
        scale = valid_mask * divide_no_nan(term_gradient.reshape(numerator.shape), denominator**2)
        total_scale, overlap_scale = total_factor * exponent * numerator, 2 * (denominator + overlap_factor * numerator)
        grad_p = scale * (TermSum.wrap(total_scale * p ** (exponent - 1)) - overlap_scale * t)
        grad_t = scale * (TermSum.wrap(total_scale * t ** (exponent - 1)) - overlap_scale * p)
        if activation == "softmax":
            grad_p = p * (grad_p - (p * grad_p).apply(partial(np.sum, axis=1, keepdims=True)))
        elif activation == "sigmoid":
            grad_p = grad_p * p * (1 - p)
        return grad_p, None if has_indices else grad_t

    return Reference(value, compute_vjp)


class _SoftDiceOps(nn.Cell):
    def __init__(
        self,
        reduction: str = "mean",
        activation: str | None = "softmax",
        smooth: float = 1e-5,
        squared: bool = False,
        per_sample: bool = True,
        ignore_index: int = -100,
    ) -> None:
        super().__init__()
        self.reduction, self.activation, self.smooth = reduction, activation, smooth
        self.squared, self.per_sample, self.ignore_index = squared, per_sample, ignore_index

    def construct(self, logits: Tensor, labels: Tensor, mask: Tensor | None = None) -> Tensor:
        p = logits
        if self.activation is not None:
            p = ops.softmax(logits, 1) if self.activation == "softmax" else ops.sigmoid(logits)
        if labels.ndim < logits.ndim:
            is_valid = ops.cast(labels != self.ignore_index, p.dtype).expand_dims(1)
            p, labels = p * is_valid, ops.cast(ops.one_hot(labels, p.shape[1], 1.0, 0.0, axis=1), p.dtype) * is_valid
        if mask is not None:
            p, labels = p * ops.cast(mask, p.dtype), labels * ops.cast(mask, p.dtype)
        axes = (() if self.per_sample else (0,)) + tuple(range(2, p.ndim))
        total = (p * p + labels * labels if self.squared else p + labels).sum(axes)
        terms = 1 - (2 * (p * labels).sum(axes) + self.smooth) / (total + self.smooth)
        is_counted = ops.arange(p.shape[1]) != self.ignore_index if 0 <= self.ignore_index < p.shape[1] else None
        return reduce_with_ops(terms, combine_weights(terms, None, is_counted), self.reduction)


_LOGITS = np.zeros((2, 3, 4), np.float32)
_CLASS_WEIGHT = np.array([0.5, 1, 2, 0, 3], np.float32)

LOSSES = {
    "soft_dice": LossInfo(
        loss_class=segmentation.SoftDiceLoss,
        function=functional.soft_dice_loss,
        reference=compute_soft_dice_reference,
        generate_inputs=generate_class_inputs,
        optional_inputs=("mask",),
        benchmark_shape=(6, 8, 256, 256),
        options={"smooth": 0.5, "ignore_index": 1},
        full_case={"mask_shape": (3, 1, 19)},
        extra_cases=[
            {"shape": (2, 3, 5, 7), "reduction": "none", "options": {"squared": True, "per_sample": False}},
            {"label_dtype": "float32", "mask_shape": (3, 5, 19), "options": {"squared": True}},
            {
                "label_dtype": "float32",
                "mask_shape": (5, 1),
                "options": {"activation": "sigmoid"},
                "shape": (2, 5, 5, 3),
            },
            {"label_dtype": "int64", "options": {"activation": "sigmoid", "ignore_index": 0}},
            {"reduction": "none", "options": {"include_background": False, "class_weight": _CLASS_WEIGHT[1:]}},
            {
                "label_dtype": "float32",
                "options": {"jaccard": True, "class_weight": _CLASS_WEIGHT, "per_sample": False},
            },
            {"shape": (3, 5, 4), "options": {"ignore_absent": True, "include_background": False, "ignore_index": 2}},
        ],
        error_inputs=[
            ErrorInput(ValueError, r"(?=.*\(2, 3, 4\)).*\(2, 5\)", inputs=(_LOGITS, np.zeros((2, 5), np.int32))),
            ErrorInput(ValueError, "sigmoid", inputs=(_LOGITS[:, :1], _LOGITS[:, :1])),
            ErrorInput(ValueError, "activation.*relu", {"activation": "relu"}),
            ErrorInput(
                ValueError, r"class_weight.*\(3,\).*\(5,\)", {"class_weight": _CLASS_WEIGHT}, (_LOGITS, _LOGITS)
            ),
            *create_option_errors("smooth", -1),
        ],
        ranks=range(2, 10),
        class_axis=1,
        create_plain_ops=_SoftDiceOps,
    ),
}
