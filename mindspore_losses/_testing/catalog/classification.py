"""The cross-entropy losses."""

from functools import partial
from typing import Any

import numpy as np
from mindspore import Tensor, nn, ops

from ... import classification, functional
from ..baselines import ElementwiseOps, reduce_with_ops, wrap_built_in
from ..generators import generate_binary_inputs, generate_class_inputs, get_position_shape
from ..loss_info import ErrorInput, LossInfo
from ..reference import Array, Reference, TermSum, apply_mask, reduce_terms
from .regression import create_option_errors


def compute_log_softmax(logits: Array) -> TermSum:
    """Along the last axis. A relative error in the sum is an absolute error in its logarithm, hence the 1."""
    shifted = logits - logits.max(-1, keepdims=True)
    log_sum = np.log(np.exp(shifted).sum(-1, keepdims=True))
    return TermSum.wrap(shifted) - TermSum(log_sum, log_sum + 1)


def apply_softcap(logits: Array, softcap: float | None) -> tuple[Array, TermSum | float]:
    """The capped logits and their derivative."""
    if softcap is None:
        return logits, 1.0
    return softcap * np.tanh(logits / softcap), TermSum.wrap(1.0) - np.tanh(logits / softcap) ** 2


def compute_cross_entropy_reference(
    logits: Array,
    labels: Array,
    weight: Array | None = None,
    mask: Array | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    class_axis: int = 1,
    applies_softmax: bool = True,
    has_constant_labels: bool = False,
    softcap: float | None = None,
    z_loss: float = 0.0,
    sample_weight: Array | float = 1.0,
) -> Reference:
    axis = class_axis % logits.ndim
    logits = np.moveaxis(logits, axis, -1)
    class_count = logits.shape[-1]
    class_weight = np.ones(class_count) if weight is None else weight
    is_valid = np.broadcast_to(True if mask is None else mask != 0, logits.shape[:-1])[..., None]
    has_probabilities = labels.dtype.kind == "f"
    if has_probabilities:
        targets, counts = apply_mask(np.moveaxis(labels, axis, -1), is_valid), is_valid[..., 0]
    else:
        is_valid = is_valid & (labels[..., None] != ignore_index)
        targets = is_valid & (labels[..., None] == np.arange(class_count))
        counts = (targets * class_weight).sum(-1)
    logits, slope = apply_softcap(apply_mask(logits, is_valid), softcap)
    log_probs = compute_log_softmax(logits) if applies_softmax else TermSum.wrap(logits)
    coefficients = is_valid * class_weight * ((1 - label_smoothing) * targets + label_smoothing / class_count)
    terms = -log_probs.apply(lambda array: (coefficients * apply_mask(array, coefficients)).sum(-1))
    log_sum = is_valid * (TermSum.wrap(logits) - log_probs).apply(lambda array: array[..., :1]) if z_loss else None
    if log_sum is not None:
        terms += (z_loss * log_sum * log_sum).apply(lambda array: array[..., 0])
    value, reduction_vjp = reduce_terms(sample_weight * terms, sample_weight * counts, reduction)

    def compute_vjp(grad_output: Array) -> tuple[TermSum, TermSum | None]:
        restore_axis = partial(np.moveaxis, source=-1, destination=axis)
        scale = np.asarray(sample_weight * reduction_vjp(grad_output))[..., None]
        grad_logits = TermSum.wrap(-scale * coefficients)
        if applies_softmax:
            grad_logits += scale * coefficients.sum(-1, keepdims=True) * np.exp(log_probs.value)
        if log_sum is not None:
            grad_logits += scale * 2 * z_loss * np.exp(log_probs.value) * log_sum
        grad_logits *= slope
        if not has_probabilities:
            return grad_logits.apply(restore_axis), None
        grad_labels = -scale * (is_valid & (not has_constant_labels)) * (1 - label_smoothing) * class_weight * log_probs
        return grad_logits.apply(restore_axis), grad_labels.apply(restore_axis)

    return Reference(value, compute_vjp)


def compute_bce_with_logits_reference(
    logits: Array,
    labels: Array,
    weight: Array | None = None,
    mask: Array | None = None,
    reduction: str = "mean",
    pos_weight: Array | float = 1.0,
) -> Reference:
    logits, labels = apply_mask(logits, mask), apply_mask(labels, mask)
    sample_weight = apply_mask(1.0 if weight is None else weight, mask)
    positive_loss, negative_loss = np.logaddexp(0, -logits), np.logaddexp(0, logits)
    terms = sample_weight * (pos_weight * labels * positive_loss + (1 - labels) * negative_loss)
    value, reduction_vjp = reduce_terms(terms, apply_mask(1.0, mask), reduction)

    def compute_vjp(grad_output: Array) -> tuple[TermSum, TermSum]:
        scale = reduction_vjp(grad_output) * sample_weight
        derivative = TermSum.wrap((1 - labels + pos_weight * labels) * np.exp(-positive_loss)) - pos_weight * labels
        return scale * derivative, scale * (TermSum.wrap(pos_weight * positive_loss) - negative_loss)

    return Reference(value, compute_vjp)


def _compose_bce_with_logits(logits: Tensor, labels: Tensor, weight: Tensor | None = None) -> Tensor:
    terms = ops.relu(logits) - logits * labels + ops.log1p(ops.exp(-ops.abs(logits)))
    return terms if weight is None else terms * weight


class _MaskedBuiltIn(nn.Cell):
    """Moves the class axis to where the built-in expects it, and turns the mask into ignored labels."""

    def __init__(self, class_name: str, class_axis: int = 1, reduction: str = "mean", **options: Any) -> None:
        super().__init__()
        self.class_axis, self.reduction, self.ignore_index = class_axis, reduction, options.get("ignore_index", -100)
        self.loss: Any = wrap_built_in(class_name)(reduction=reduction, **options)
        self.unreduced_loss: Any = wrap_built_in(class_name)(reduction="none", **options)

    def construct(self, logits: Tensor, labels: Tensor, mask: Tensor | None = None) -> Tensor:
        has_probabilities = labels.ndim == logits.ndim
        if logits.ndim > 1 and self.class_axis % logits.ndim != 1:
            logits = logits.movedim(self.class_axis, 1)
            labels = labels.movedim(self.class_axis, 1) if has_probabilities else labels
        if mask is None:
            return self.loss(logits, labels)
        if has_probabilities:
            return reduce_with_ops(self.unreduced_loss(logits, labels), mask.astype(logits.dtype), self.reduction)
        return self.loss(logits, labels.masked_fill(mask == 0, self.ignore_index))


_LOGITS, _INDICES = np.zeros((4, 3), np.float32), np.zeros(4, np.int32)
_LABEL_SHAPE_ERROR = ErrorInput(ValueError, r"(?=.*\(4, 3\)).*\(2,\)", inputs=(_LOGITS, _INDICES[:2]))
_WEIGHT_SHAPE_ERROR = ErrorInput(ValueError, r"weight.*\(5,\)", {"weight": np.ones(5, np.float32)}, (_LOGITS, _INDICES))
_SMOOTHED = {"weight_shape": (7,), "options": {"label_smoothing": 0.2, "ignore_index": 3}}

LOSSES = {
    "cross_entropy": LossInfo(
        loss_class=classification.CrossEntropyLoss,
        function=functional.cross_entropy,
        reference=compute_cross_entropy_reference,
        generate_inputs=generate_class_inputs,
        options={"label_smoothing": 0.1, "ignore_index": 1},
        optional_inputs=("mask",),
        full_case={"weight_shape": (5,), "mask_shape": (3, 19)},
        extra_cases=[
            {"mask_shape": (3, 1), "reduction": "none", "options": {"class_axis": -1, "label_smoothing": 0.2}},
            {"shape": (2, 3, 7, 5), "label_dtype": "float32", "mask_shape": (3, 5), "options": {"class_axis": 2}},
            {"shape": (7,), "label_dtype": "int64", **_SMOOTHED},
            {"shape": (7,), "label_dtype": "float32", "reduction": "none", **_SMOOTHED},
            {"mask_shape": (3, 19), "weight_shape": (5,), "options": {"softcap": 1.5, "z_loss": 0.1}},
            {"shape": (4, 7), "label_dtype": "float32", "reduction": "none", "options": {"z_loss": 0.1}},
            {"shape": (4, 7)},
            {"shape": (4, 1)},
            {"shape": (4, 7), "label_dtype": "float32", **_SMOOTHED},
            {"shape": (4, 7), "label_dtype": "int64", "reduction": "none", **_SMOOTHED},
            {"shape": (2, 7, 3, 5), "reduction": "none", **_SMOOTHED},
            {"shape": (2, 7, 3, 5), "label_dtype": "float32", **_SMOOTHED},
        ],
        error_inputs=[
            _LABEL_SHAPE_ERROR,
            _WEIGHT_SHAPE_ERROR,
            ErrorInput(ValueError, r"sample_weight.*\(4,\).*\(3,\)", inputs=(_LOGITS, _INDICES, None, _LOGITS[0])),
            *create_option_errors("label_smoothing", -0.1, 1.1),
            *create_option_errors("softcap", 0.0),
            *create_option_errors("z_loss", -1.0),
        ],
        ranks=range(1, 10),
        class_axis=1,
        weight_layout="class",
        get_full_mask_shape=get_position_shape,
        create_built_in=wrap_built_in("CrossEntropyLoss"),
        create_plain_ops=partial(_MaskedBuiltIn, "CrossEntropyLoss"),
    ),
    "softmax_cross_entropy": LossInfo(
        loss_class=classification.SoftmaxCrossEntropyWithLogits,
        function=functional.softmax_cross_entropy_with_logits,
        reference=partial(compute_cross_entropy_reference, class_axis=-1, has_constant_labels=True),
        generate_inputs=partial(generate_class_inputs, class_axis=-1),
        sample_shape=(15, 19),
        full_case={"label_dtype": "float32"},
        extra_cases=[{"shape": (3, 5, 19)}, {"shape": (3, 5, 19), "label_dtype": "float32", "reduction": "none"}],
        derive_options=lambda case: {"sparse": not case.has_float_labels},
        error_inputs=[_LABEL_SHAPE_ERROR._replace(options={"sparse": True})],
        ranks=range(1, 10),
        class_axis=-1,
        create_built_in=wrap_built_in("SoftmaxCrossEntropyWithLogits"),
    ),
    "nll": LossInfo(
        loss_class=classification.NLLLoss,
        function=functional.nll_loss,
        reference=partial(compute_cross_entropy_reference, applies_softmax=False),
        generate_inputs=generate_class_inputs,
        options={"ignore_index": 1},
        optional_inputs=("mask",),
        full_case={"weight_shape": (5,), "mask_shape": (3, 19)},
        extra_cases=[{"shape": (4, 7)}, {"shape": (4, 7), "label_dtype": "int64", "weight_shape": (7,)}],
        error_inputs=[_LABEL_SHAPE_ERROR, _WEIGHT_SHAPE_ERROR],
        ranks=range(1, 10),
        class_axis=1,
        weight_layout="class",
        get_full_mask_shape=get_position_shape,
        supports_float_labels=False,
        create_built_in=wrap_built_in("NLLLoss"),
        create_plain_ops=partial(_MaskedBuiltIn, "NLLLoss"),
    ),
    "bce": LossInfo(
        loss_class=classification.BCEWithLogitsLoss,
        function=functional.binary_cross_entropy_with_logits,
        reference=compute_bce_with_logits_reference,
        generate_inputs=generate_binary_inputs,
        optional_inputs=("mask",),
        full_case={"weight_shape": (5, 1), "mask_shape": (3, 1, 19)},
        extra_cases=[
            {"options": {"pos_weight": np.linspace(0.5, 3, 19, dtype=np.float32)}},
            {"weight_shape": (5, 1), "mask_shape": (3, 5, 19), "options": {"pos_weight": np.full(19, 2.5, np.float32)}},
        ],
        error_inputs=[ErrorInput(ValueError, r"(?=.*\(4, 3\)).*\(3,\)", inputs=(_LOGITS, _LOGITS[0]))],
        weight_layout="element",
        create_built_in=wrap_built_in("BCEWithLogitsLoss"),
        # The mask arrives in the position of the weight, and the two are applied in the same way.
        create_plain_ops=partial(ElementwiseOps, _compose_bce_with_logits),
    ),
}
