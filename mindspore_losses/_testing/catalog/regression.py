"""The regression losses. A formula maps `error = logits - labels` to the value and its hand-derived derivative."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from mindspore import Tensor, nn, ops

from ... import functional, regression
from ..baselines import ElementwiseOps, combine_weights, wrap_built_in
from ..generators import generate_regression_inputs
from ..loss_info import ErrorInput, LossInfo
from ..reference import Array, Axis, Reference, TermSum, apply_mask, divide_no_nan, reduce_terms, sum_to_shape

Formula = Callable[..., tuple[Array, Array]]


def compute_l1(error: Array) -> tuple[Array, Array]:
    return np.abs(error), np.sign(error)


def compute_square(error: Array) -> tuple[Array, Array]:
    return error * error, 2 * error


def compute_half_square(error: Array) -> tuple[Array, Array]:
    return error * error / 2, error


def compute_huber(error: Array, delta: float = 1.0) -> tuple[Array, Array]:
    is_quadratic = np.abs(error) < delta
    value = np.where(is_quadratic, error * error / 2, delta * (np.abs(error) - delta / 2))
    return value, np.where(is_quadratic, error, delta * np.sign(error))


def compute_smooth_l1(error: Array, beta: float = 1.0) -> tuple[Array, Array]:
    value, derivative = compute_huber(error, beta)
    return (value / beta, derivative / beta) if beta else compute_l1(error)


def compute_charbonnier(error: Array, eps: float = 1e-3) -> tuple[Array, Array]:
    return np.hypot(error, eps), error / np.hypot(error, eps)


def compute_log_cosh(error: Array) -> tuple[Array, Array]:
    near_zero = np.log1p(2 * np.sinh(np.clip(error, -1, 1) / 2) ** 2)
    return np.where(np.abs(error) < 1, near_zero, np.logaddexp(error, -error) - np.log(2)), np.tanh(error)


def compute_quantile(error: Array, quantile: float = 0.5) -> tuple[Array, Array]:
    derivative = (error > 0) * (1 - quantile) - (error < 0) * quantile
    return np.maximum(-quantile * error, (1 - quantile) * error), derivative


def compute_elementwise_reference(
    formula: Formula,
    logits: Array,
    labels: Array,
    weight: Array | None = None,
    mask: Array | None = None,
    reduction: str = "mean",
    axis: Axis = None,
    **options: float,
) -> Reference:
    terms, derivative = formula(apply_mask(logits - labels, mask), **options)
    sample_weight = apply_mask(1.0 if weight is None else weight, mask)
    value, reduction_vjp = reduce_terms(sample_weight * terms, sample_weight, reduction, axis)

    def compute_vjp(grad_output: Array) -> tuple[TermSum, TermSum]:
        grad_error = TermSum.wrap(reduction_vjp(grad_output) * sample_weight * derivative)
        return sum_to_shape(grad_error, logits.shape), -sum_to_shape(grad_error, labels.shape)

    return Reference(value, compute_vjp)


def compute_rmse_reference(logits: Array, labels: Array, **options: Any) -> Reference:
    mean = compute_elementwise_reference(compute_square, logits, labels, **options)
    value = np.sqrt(TermSum.wrap(mean.value).value)
    return Reference(value, lambda grad_output: mean.vjp(divide_no_nan(grad_output, 2 * value)))


def compute_relative_l2_reference(
    logits: Array,
    labels: Array,
    weight: Array | None = None,
    mask: Array | None = None,
    reduction: str = "mean",
    axis: Axis = None,
    eps: float = 1e-12,
) -> Reference:
    error, target = (apply_mask(array, mask) for array in np.broadcast_arrays(logits - labels, labels))
    axes = tuple(range(error.ndim) if axis is None else map(int, np.atleast_1d(axis) % error.ndim))
    norm_axes = tuple(index for index in axes if index != 0)
    weight = np.ones(()) if weight is None else weight
    weight = weight.reshape((1,) * (error.ndim - weight.ndim) + weight.shape)
    element_weight, sample_weight = (weight, 1.0) if any(weight.shape[i] > 1 for i in norm_axes) else (1.0, weight)
    if mask is not None:
        element_weight = apply_mask(element_weight, mask)
        sample_weight = apply_mask(sample_weight, np.broadcast_to(mask != 0, error.shape).any(norm_axes, keepdims=True))
    error_norm, target_norm = (np.sqrt((element_weight * x * x).sum(norm_axes, keepdims=True)) for x in (error, target))
    denominator = np.maximum(target_norm, eps)
    ratios = sample_weight * error_norm / denominator
    value, reduction_vjp = reduce_terms(ratios, sample_weight, reduction, None if axis is None else axes)

    def compute_vjp(grad_output: Array) -> tuple[TermSum, TermSum]:
        grad_ratios = grad_output.reshape(ratios.shape) if reduction == "none" else reduction_vjp(grad_output)
        scale = sample_weight * element_weight * grad_ratios / denominator
        grad_error = TermSum.wrap(scale * divide_no_nan(error, error_norm))
        grad_target = -scale * (target_norm > eps) * error_norm * divide_no_nan(target, target_norm) / denominator
        return sum_to_shape(grad_error, logits.shape), sum_to_shape(-grad_error + grad_target, labels.shape)

    return Reference(value.value.squeeze(norm_axes) if reduction == "none" else value, compute_vjp)


def _compose_l1(logits: Tensor, labels: Tensor) -> Tensor:
    return ops.abs(logits - labels)


def _compose_square(logits: Tensor, labels: Tensor) -> Tensor:
    return ops.square(logits - labels)


def _compose_half_square(logits: Tensor, labels: Tensor) -> Tensor:
    return 0.5 * ops.square(logits - labels)


def _compose_huber(logits: Tensor, labels: Tensor, delta: float = 1.0) -> Tensor:
    distance = ops.abs(logits - labels)
    return ops.where(distance < delta, 0.5 * ops.square(distance), delta * (distance - 0.5 * delta))


def _compose_smooth_l1(logits: Tensor, labels: Tensor, beta: float = 1.0) -> Tensor:
    distance = ops.abs(logits - labels)
    return ops.where(distance < beta, 0.5 / beta * ops.square(distance), distance - 0.5 * beta)


def _compose_charbonnier(logits: Tensor, labels: Tensor, eps: float = 1e-3) -> Tensor:
    return ops.sqrt(ops.square(logits - labels) + eps * eps)


def _compose_log_cosh(logits: Tensor, labels: Tensor) -> Tensor:
    return ops.log(ops.cosh(logits - labels))


def _compose_quantile(logits: Tensor, labels: Tensor, quantile: float = 0.5) -> Tensor:
    error = logits - labels
    return ops.maximum(-quantile * error, (1 - quantile) * error)


class _RMSEOps(ElementwiseOps):
    def construct(
        self, logits: Tensor, labels: Tensor, weight: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        return ops.sqrt(self.compute_loss(logits, labels, weight, mask))


class _RelativeL2Ops(ElementwiseOps):
    def compute_loss(self, logits: Tensor, labels: Tensor, weight: Tensor | None, mask: Tensor | None) -> Tensor:
        errors, targets = self.compute_terms(logits, labels), ops.square(labels).broadcast_to(logits.shape)
        element_weight = combine_weights(logits, weight, mask)
        if element_weight is not None:
            errors, targets = errors * element_weight, targets * element_weight
        row_shape = (logits.shape[0], -1)
        ratios = ops.sqrt(errors.reshape(row_shape).sum(1)) / ops.sqrt(targets.reshape(row_shape).sum(1))
        if self.reduction == "none" or self.axis is not None:
            return ratios
        return ratios.sum() if self.reduction == "sum" else ratios.mean()


def create_option_errors(name: str, *invalid_values: float) -> list[ErrorInput]:
    """The error inputs of a float option: `invalid_values`, NaN and a string."""
    value_errors = [ErrorInput(ValueError, name, {name: value}) for value in (*invalid_values, np.nan)]
    return [*value_errors, ErrorInput(TypeError, name, {name: "1"})]


def _create_row(
    loss_class: type[nn.Cell],
    function: Callable[..., Tensor],
    formula: Formula,
    compose_terms: Callable[..., Tensor],
    **overrides: Any,
) -> LossInfo:
    matrix, vector, batch = (np.zeros(shape, np.float32) for shape in [(2, 3), (4,), (4, 2, 3)])
    shape_errors = [
        ErrorInput(ValueError, r"(?=.*\(2, 3\)).*\(4,\)", inputs=(matrix, vector)),
        ErrorInput(ValueError, r"weight.*\(4,\)", inputs=(matrix, matrix, vector)),
        ErrorInput(ValueError, r"mask.*\(4, 2, 3\).*\(2, 3\)", inputs=(matrix, matrix, None, batch)),
        ErrorInput(ValueError, r"axis.*2", {"axis": 2}, (matrix, matrix)),
        ErrorInput(ValueError, "axis", {"axis": (1, -1)}, (matrix, matrix)),
    ]
    fields: dict[str, Any] = {
        "reference": partial(compute_elementwise_reference, formula),
        "generate_inputs": generate_regression_inputs,
        "optional_inputs": ("weight", "mask"),
        "full_case": {"weight_shape": (5, 1), "mask_shape": (3, 1, 19)},
        "error_inputs": [*shape_errors, *overrides.pop("error_inputs", ())],
        "weight_layout": "element",
        "supports_axis": True,
        "supports_label_broadcast": True,
        "create_built_in": wrap_built_in(loss_class.__name__),
        "built_in_supports_float64": True,
        "built_in_supports_label_broadcast": True,
        "create_plain_ops": partial(ElementwiseOps, compose_terms),
    }
    return LossInfo(loss_class=loss_class, function=function, **fields | overrides)


LOSSES = {
    "l1": _create_row(regression.L1Loss, functional.l1_loss, compute_l1, _compose_l1),
    "mae": _create_row(regression.MAELoss, functional.mae_loss, compute_l1, _compose_l1),
    "mse": _create_row(regression.MSELoss, functional.mse_loss, compute_square, _compose_square),
    "rmse": _create_row(
        regression.RMSELoss,
        functional.rmse_loss,
        compute_square,
        _compose_square,
        reference=compute_rmse_reference,
        reductions=(),
        built_in_supports_float64=False,
        create_plain_ops=partial(_RMSEOps, _compose_square),
    ),
    "squared": _create_row(
        regression.SquaredLoss,
        functional.squared_loss,
        compute_half_square,
        _compose_half_square,
        supports_label_broadcast=False,
    ),
    "smooth_l1": _create_row(
        regression.SmoothL1Loss,
        functional.smooth_l1_loss,
        compute_smooth_l1,
        _compose_smooth_l1,
        options={"beta": 0.7},
        error_inputs=create_option_errors("beta", -1),
        built_in_supports_float64=False,
        built_in_supports_label_broadcast=False,
    ),
    "huber": _create_row(
        regression.HuberLoss,
        functional.huber_loss,
        compute_huber,
        _compose_huber,
        options={"delta": 1.3},
        error_inputs=create_option_errors("delta", 0, -1),
        built_in_supports_float64=False,
        built_in_supports_label_broadcast=False,
    ),
    "charbonnier": _create_row(
        regression.CharbonnierLoss,
        functional.charbonnier_loss,
        compute_charbonnier,
        _compose_charbonnier,
        options={"eps": 0.1},
        error_inputs=create_option_errors("eps", -1),
    ),
    "log_cosh": _create_row(regression.LogCoshLoss, functional.log_cosh_loss, compute_log_cosh, _compose_log_cosh),
    "quantile": _create_row(
        regression.QuantileLoss,
        functional.quantile_loss,
        compute_quantile,
        _compose_quantile,
        options={"quantile": 0.8},
        error_inputs=create_option_errors("quantile", -0.1, 1.1),
    ),
    "relative_l2": _create_row(
        regression.RelativeL2Loss,
        functional.relative_l2_loss,
        compute_square,
        _compose_square,
        reference=compute_relative_l2_reference,
        ranks=range(2, 10),
        error_inputs=create_option_errors("eps", -1),
        create_plain_ops=partial(_RelativeL2Ops, _compose_square),
    ),
}
