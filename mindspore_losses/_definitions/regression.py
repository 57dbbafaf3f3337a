"""Losses that compare a prediction with a target of the same meaning. d is logits - labels."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from .._compiler import functions as F
from .._compiler.composites import decompose_composites, define_composite
from .._compiler.decompositions import compute_norm_scale, get_max_finite
from .._compiler.dtypes import COMPLEX_DTYPES
from .._compiler.ir import Node, Op
from .._compiler.shapes import DYNAMIC_RANK, Shape, broadcast_shapes, is_static
from . import inputs
from .options import ACROSS_RANKS, AXIS, DTYPE, REDUCTION, Option, accept_value, create_float_option
from .reducer import Reducer, divide_or_zero
from .spec import LossSpec

INPUTS = ("logits", "labels", "weight", "mask")
COMMON_OPTIONS = (REDUCTION, AXIS, ACROSS_RANKS, DTYPE)
# For each elementwise loss, its term as a function of the error and of its own options.
ERROR_FUNCTIONS: dict[LossSpec, Callable[..., Node]] = {}


def _reshape_labels(labels: Node, logits: Node) -> Node:
    if is_static(logits.shape + labels.shape) and labels.size != logits.size:
        raise ValueError(f"the labels' shape {labels.shape} cannot be reshaped to the logits' shape {logits.shape}.")
    return F.reshape_like(labels, logits, (None, None))


def _compute_modulus(logits: Node, labels: Node, mask: Node | None) -> Node:
    is_wide = not {logits.dtype, labels.dtype}.isdisjoint(("complex128", "float64"))
    dtype, real_dtype = ("complex128", "float64") if is_wide else ("complex64", "float32")
    error = F.cast(logits, dtype) - F.cast(labels, dtype)
    error = inputs.apply_mask(error, inputs.convert_mask(mask, error.shape))
    return Node(Op.COMPLEX_ABS, (error,), error.shape, real_dtype)


def compute_regression_loss(
    logits: Node,
    labels: Node,
    weight: Node | None,
    mask: Node | None,
    *,
    reducer: Reducer,
    formula: Callable[[Node, Node, Node], Node] | None,
    takes_root: bool = False,
    reshapes_labels: bool = False,
) -> Node:
    """Reduce `formula(error, logits, labels)`. With None, the loss object's `formula` method is called on tensors."""
    if reshapes_labels:
        labels = _reshape_labels(labels, logits)
    if formula is not None and (logits.dtype in COMPLEX_DTYPES or labels.dtype in COMPLEX_DTYPES):
        modulus = _compute_modulus(logits, labels, mask)
        # A formula that is not |d| goes on with the complex inputs, and rejects them.
        if decompose_composites([formula(modulus, -modulus, 2 * modulus)])[0] is abs(modulus):
            logits, labels = modulus, F.create_constant(0, modulus.dtype)
    dtype = inputs.get_result_dtype(logits, labels)
    operands = inputs.compute_error(logits, labels)
    error = operands[0]
    valid_mask = inputs.convert_mask(mask, error.shape)
    weight = inputs.convert_weight(weight, error, valid_mask)
    if formula is None:
        terms = Node(Op.FORMULA, operands if valid_mask is None else (*operands, valid_mask), error.shape, error.dtype)
        is_masked = False
    else:
        terms = formula(*(inputs.apply_mask(x, valid_mask) for x in operands))
        zero = F.create_constant(0, error.dtype)
        is_masked = valid_mask is not None and F.is_constant(formula(zero, zero, zero), 0)
    if terms.shape != error.shape:
        terms = F.broadcast_like(terms, error)
    result = reducer.reduce_terms(terms if weight is None else weight * terms, weight, valid_mask, is_masked=is_masked)
    if takes_root:
        result = F.safe_sqrt(reducer.all_reduce_mean(result, error.shape))
    return reducer.finalize_result(result, error.shape, dtype)


def find_broadcast_warnings(logits: Node, labels: Node, weight: Node | None, mask: Node | None) -> list[str]:
    shape = broadcast_shapes(logits.shape, labels.shape)
    return inputs.find_outer_broadcast(logits, labels) + inputs.find_ambiguous_masks(shape, weight, mask)


def _find_mask_warnings(logits: Node, labels: Node, weight: Node | None, mask: Node | None) -> list[str]:
    return inputs.find_ambiguous_masks(logits.shape, weight, mask)


def _define_elementwise_loss(
    name: str, compute_term: Callable[..., Node], *options: Option, reshapes_labels: bool = False, **fields: Any
) -> LossSpec:
    def compute_loss(*nodes: Any, reducer: Reducer, **values: Any) -> Node:
        def apply_formula(error: Node, logits: Node, labels: Node) -> Node:
            return compute_term(error, **values)

        return compute_regression_loss(*nodes, reducer=reducer, formula=apply_formula, reshapes_labels=reshapes_labels)

    find_warnings = _find_mask_warnings if reshapes_labels else find_broadcast_warnings
    spec = LossSpec(name, INPUTS, (*COMMON_OPTIONS, *options), compute_loss, find_warnings=find_warnings, **fields)
    ERROR_FUNCTIONS[spec] = compute_term
    return spec


def _limit_to_dtype(scalar: F.Operand, dtype: str) -> Node:
    return F.cast(F.minimum(scalar, F.create_constant(get_max_finite(dtype), "float64")), dtype)


def _compute_half_square(error: Node) -> Node:
    return F.with_derivative((0.5 * error) * error, error, error)


@define_composite
def compute_absolute_error(error: Node) -> Node:
    return abs(error)


@define_composite
def compute_squared_error(error: Node) -> Node:
    return F.square(error)


@define_composite
def compute_smooth_l1(error: Node, beta: F.Operand) -> Node:
    if beta == 0:
        return compute_absolute_error(error)
    derivative = F.clamp(error * _limit_to_dtype(1 / beta, error.dtype), -1, 1)
    value = derivative * (error - _limit_to_dtype(0.5 * beta, error.dtype) * derivative)
    return F.with_derivative(value, error, derivative)


@define_composite
def compute_huber(error: Node, delta: F.Operand) -> Node:
    if delta == math.inf:
        return _compute_half_square(error)
    bound = _limit_to_dtype(delta, error.dtype)
    derivative = F.clamp(error, -bound, bound)
    return F.with_derivative(derivative * (error - 0.5 * derivative), error, derivative)


@define_composite
def compute_charbonnier(error: Node, eps: F.Operand) -> Node:
    if eps == 0:
        return compute_absolute_error(error)
    # Beyond the bound the curve is |d| within floating-point precision, and the square could overflow.
    ratio = F.clamp(error * _limit_to_dtype(1 / eps, error.dtype), -1e9, 1e9)
    root = F.sqrt(F.square(ratio) + 1)
    return F.with_derivative(F.maximum(eps * root, abs(error)), error, ratio / root)


@define_composite
def compute_log_cosh(error: Node) -> Node:
    # cosh d = 1 + expm1(d)² / (2 exp d) does not cancel near 0. Beyond 20 the curve is linear within float64 precision.
    # expm1 of a negative number needs a logarithm just below 1, where MindSpore's Log on CPU loses digits.
    # Unlike abs, this sign has no zero, which keeps the second derivative at 0.
    sign = F.select(error < 0, F.create_constant(-1, error.dtype), F.create_constant(1, error.dtype))
    distance = sign * error
    bounded = F.clamp(distance, -20, 20)
    growth = F.expm1(bounded)
    # As distance - bounded, the linear part would round away a small gradient where MindSpore differentiates it.
    value = F.log1p(0.5 * F.square(growth) / (growth + 1)) + F.relu(distance - 20)
    double_growth = growth * (growth + 2)
    return F.with_derivative(value, error, sign * double_growth / (double_growth + 2))


def _compute_pinball(error: Node, quantile: F.Operand) -> Node:
    if quantile in (0, 1):
        # The side without a penalty stays 0 for an infinite error too.
        return F.relu(-error if quantile else error)
    factor = _limit_to_dtype(quantile, error.dtype)
    return abs(error) * F.select(error > 0, 1 - factor, factor)


def _compute_weighted_norm(x: Node, weight: Node | None, axes: F.Axes) -> Node:
    if weight is None:
        return F.reduce_norm(x, axes)
    scale = compute_norm_scale(x, axes)
    return scale * F.safe_sqrt(F.reduce_sum(weight * F.square(x * (1 / scale)), axes))


def _compute_rmse(logits: Node, labels: Node, weight: Node | None, mask: Node | None, *, reducer: Reducer) -> Node:
    error = inputs.compute_error(logits, labels)[0]
    if reducer.reduction != "mean" or reducer.spans_ranks(error.shape) or 0 in error.shape:
        formula = partial(compute_regression_loss, reducer=reducer, takes_root=True)
        return formula(logits, labels, weight, mask, formula=lambda error, logits, labels: F.square(error))
    valid_mask = inputs.convert_mask(mask, error.shape)
    weight = inputs.convert_weight(weight, error, valid_mask)
    norm = _compute_weighted_norm(inputs.apply_mask(error, valid_mask), weight, reducer.get_axes(error.shape))
    result = divide_or_zero(norm, F.safe_sqrt(reducer.compute_denominator(error, weight, valid_mask)))
    return reducer.finalize_result(result, error.shape, inputs.get_result_dtype(logits, labels))


def _align_with_samples(name: str, x: Node | None, shape: Shape) -> Node | None:
    """A vector has one entry for each sample, so it is aligned with the first axis."""
    if x is None or len(x.shape) != 1 or x.shape == DYNAMIC_RANK:
        return x
    inputs.validate_broadcast(name, x, shape[:1])
    return F.reshape(x, x.shape + (1,) * (len(shape) - 1))


def _flatten_samples(x: Node) -> Node:
    return F.reshape_like(x, x, (0, 1), -1)


def _compute_relative_l2(
    logits: Node, labels: Node, weight: Node | None, mask: Node | None, *, reducer: Reducer, eps: F.Operand
) -> Node:
    dtype = inputs.get_result_dtype(logits, labels)
    error, _, labels = inputs.compute_error(logits, labels)
    labels = F.broadcast_like(labels, error)
    if error.shape == DYNAMIC_RANK:
        if reducer.axis is not None:
            raise ValueError("'axis' needs inputs of a known rank.")
        weight, mask = (
            x
            if x is None or (len(x.shape) == 1 and x.shape != DYNAMIC_RANK)
            else _flatten_samples(F.broadcast_like(x, error))
            for x in (weight, mask)
        )
        error, labels = _flatten_samples(error), _flatten_samples(labels)
    rank = len(error.shape)
    named_axes = reducer.get_axes(error.shape)
    axes = tuple(axis for axis in (range(-rank, 0) if named_axes is None else named_axes) if axis != -rank)
    valid_mask = inputs.convert_mask(_align_with_samples("mask", mask, error.shape), error.shape)
    weight = _align_with_samples("weight", weight, error.shape)
    sample_mask = None if valid_mask is None else F.not_equal(F.reduce_sum(F.cast(valid_mask, error.dtype), axes), 0)
    is_elementwise = weight is not None and any(-axis <= len(weight.shape) and weight.shape[axis] != 1 for axis in axes)
    weight = inputs.convert_weight(weight, error, valid_mask if is_elementwise else sample_mask)
    element_weight, sample_weight = (weight, None) if is_elementwise else (None, weight)
    error_norm, label_norm = (
        _compute_weighted_norm(inputs.apply_mask(x, valid_mask), element_weight, axes) for x in (error, labels)
    )
    ratios = error_norm / F.maximum(eps, label_norm)
    result = reducer.reduce_terms(
        ratios if sample_weight is None else sample_weight * ratios, sample_weight, sample_mask
    )
    result = reducer.finalize_result(result, error.shape, dtype)
    return F.squeeze(result, axes) if reducer.reduction == "none" else result


L1 = _define_elementwise_loss("l1", compute_absolute_error, replaces=("nn.L1Loss", "nn.MAELoss", "ops.l1_loss"))
MSE = _define_elementwise_loss("mse", compute_squared_error, replaces=("nn.MSELoss", "ops.mse_loss"))
SQUARED = _define_elementwise_loss("squared", _compute_half_square, reshapes_labels=True)
SMOOTH_L1 = _define_elementwise_loss(
    "smooth_l1",
    compute_smooth_l1,
    create_float_option("beta", (0,), allows_inf=True),
    replaces=("nn.SmoothL1Loss", "ops.smooth_l1_loss"),
    is_float32_under_amp=True,
)
HUBER = _define_elementwise_loss(
    "huber",
    compute_huber,
    create_float_option("delta", (math.inf,), is_positive=True, allows_inf=True),
    replaces=("nn.HuberLoss", "ops.huber_loss"),
)
CHARBONNIER = _define_elementwise_loss("charbonnier", compute_charbonnier, create_float_option("eps", (0,)))
LOG_COSH = _define_elementwise_loss("log_cosh", compute_log_cosh)
QUANTILE = _define_elementwise_loss("quantile", _compute_pinball, create_float_option("quantile", (0, 1), high=1))
RMSE = LossSpec(
    "rmse", INPUTS, COMMON_OPTIONS, _compute_rmse, replaces=("nn.RMSELoss",), find_warnings=find_broadcast_warnings
)
ERROR_FUNCTIONS[RMSE] = F.square
RELATIVE_L2 = LossSpec(
    "relative_l2",
    INPUTS,
    (*COMMON_OPTIONS, create_float_option("eps")),
    _compute_relative_l2,
    find_warnings=find_broadcast_warnings,
)
# A user's formula. The option `formula` is hashable by value, or None where the method could not be traced.
CUSTOM = LossSpec(
    "custom",
    INPUTS,
    (*COMMON_OPTIONS, Option("formula", accept_value), Option("takes_root", accept_value)),
    compute_regression_loss,
    find_warnings=find_broadcast_warnings,
)
CUSTOM_RESHAPED = LossSpec(
    "custom",
    INPUTS,
    CUSTOM.options,
    partial(compute_regression_loss, reshapes_labels=True),
    find_warnings=_find_mask_warnings,
)
