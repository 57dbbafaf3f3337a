"""High-level ops in terms of primitives that every device and ONNX have, and that are accurate on all.

Each decomposition has the op's derivative too, for the transforms in which MindSpore differentiates it.
"""

from functools import reduce
from operator import add

import numpy as np

from . import functions as F
from .ir import CLASS_AXIS, Node, Op

_MAX_UNROLLED_EXPONENT = 16


def get_max_finite(dtype: str) -> float:
    return float(np.finfo(dtype).max)


def get_min_normal(dtype: str) -> float:
    return float(np.finfo(dtype).tiny)


def clamp_value(x: Node, low: F.Operand, high: F.Operand) -> Node:
    """`clamp` with half the gradient on a bound."""
    return F.apply_elementwise(Op.MINIMUM, high, F.apply_elementwise(Op.MAXIMUM, low, x))


def decompose_clamp(x: Node, low: Node, high: Node) -> Node:
    bounded = clamp_value(F.stop_gradient(x), low, high)
    # Not `bounded == x`, which would stop the gradient of NaN.
    return F.select((bounded < x) | (x < bounded), bounded, x)


def _compute_rounding_correction(x: Node) -> Node:
    """What log(1 + x) loses when 1 + x is rounded."""
    return F.stop_gradient((x - ((1 + x) - 1)) / (1 + x))


def decompose_log1p(x: Node) -> Node:
    return F.log(1 + x) + _compute_rounding_correction(clamp_value(F.stop_gradient(x), -0.5, 1))


def decompose_expm1(x: Node) -> Node:
    # The last term restores what rounding exp(x) lost.
    rounded = F.exp(x)
    detached = F.stop_gradient(rounded)
    safe = clamp_value(detached, 0.25, 4)
    return rounded - 1 + F.select(F.equal(safe, detached), safe * (F.stop_gradient(x) - F.log(safe)), 0)


def decompose_tanh(x: Node) -> Node:
    numerator = F.expm1(2 * F.clamp(x, -20, 20))
    return numerator / (numerator + 2)


def _compute_exp_neg_abs(x: Node) -> Node:
    # Not abs, whose gradient of 0 at 0 would make the derivative wrong there.
    return F.exp(F.select(x > 0, -x, x))


def decompose_sigmoid(x: Node) -> Node:
    small = _compute_exp_neg_abs(x)
    return F.select(x > 0, 1, small) / (1 + small)


def decompose_softplus(x: Node) -> Node:
    small = _compute_exp_neg_abs(x)
    return F.select(x > 0, x, 0) + (F.log(1 + small) + _compute_rounding_correction(small))


def _unroll_power(x: Node, exponent: float) -> Node:
    if exponent <= 0:
        return 1 / _unroll_power(x, -exponent) if exponent else F.create_constant(1, x.dtype)
    if exponent % 1:
        return F.sqrt(x) if exponent < 1 else _unroll_power(F.safe_sqrt(x), 2 * exponent)
    if exponent == 1:
        return x
    return x * _unroll_power(x, exponent - 1) if exponent % 2 else F.square(_unroll_power(x, exponent / 2))


def decompose_power(x: Node, exponent: Node) -> Node:
    is_small_constant = exponent.op is Op.CONSTANT and abs(exponent.attributes) <= _MAX_UNROLLED_EXPONENT
    if is_small_constant and exponent.attributes % 0.5 == 0:
        return F.broadcast_like(_unroll_power(x, exponent.attributes), x)
    is_zero = F.equal(x, 0)
    magnitude = F.exp(exponent * F.log(F.select(is_zero | F.equal(exponent, 0), 1, abs(x))))
    at_zero = F.select(exponent < 0, F.create_constant(np.inf, x.dtype), F.cast(F.equal(exponent, 0), x.dtype))
    if exponent.op is Op.CONSTANT and exponent.attributes % 1:
        return F.select(is_zero, at_zero, F.select(x < 0, np.nan, magnitude))
    # A negative base has a real power only for an integer exponent.
    parity = F.select(_is_integer(0.5 * exponent), 1, F.create_constant(-1, x.dtype))
    negative_factor = F.select(_is_integer(exponent), parity, np.nan)
    return F.select(is_zero, at_zero, magnitude * F.select(x < 0, negative_factor, 1))


def _is_integer(x: Node) -> Node:
    # From this magnitude up a float has no fraction, so adding it rounds to an integer.
    limit = 2.0 ** (52 if x.is_host_scalar else np.finfo(x.dtype).nmant)
    magnitude = abs(F.stop_gradient(x))
    return F.equal((magnitude + limit) - limit, magnitude) | (magnitude >= limit)


def decompose_relu(x: Node) -> Node:
    return F.select(x <= 0, 0, x)


def decompose_multiply_no_nan(factor: Node, x: Node) -> Node:
    if factor.op is Op.CONSTANT and factor.attributes:
        return factor * x
    return factor * F.select((abs(F.stop_gradient(x)) > get_max_finite(x.dtype)) & F.equal(factor, 0), 0, x)


def decompose_safe_sqrt(x: Node) -> Node:
    is_zero = F.equal(x, 0)
    return F.select(is_zero, 0, F.sqrt(F.select(is_zero, 1, x)))


def clamp_norm_scale(max_magnitude: Node) -> Node:
    """Keeps the scale and its reciprocal normal numbers."""
    limit = 1 / get_min_normal(max_magnitude.dtype)
    return F.stop_gradient(clamp_value(max_magnitude, 1 / limit, limit))


def compute_norm_scale(x: Node, axes: F.Axes) -> Node:
    """A positive divisor after which the squares of `x` neither overflow nor all underflow."""
    return clamp_norm_scale(F.reduce_max(abs(F.stop_gradient(x)), axes))


def decompose_norm(node: Node) -> Node:
    (x,), axes = node.inputs, node.attributes
    scale = compute_norm_scale(x, axes)
    return scale * F.safe_sqrt(F.reduce_sum(F.square(x * (1 / scale)), axes))


def decompose_norm_in_float64(node: Node) -> Node:
    """One pass instead of two, for a device on which float64 is cheap."""
    if node.dtype == "float64":
        return decompose_norm(node)
    return F.cast(F.sqrt(F.reduce_sum(F.square(F.cast(node.inputs[0], "float64")), node.attributes)), node.dtype)


def _slice_windows(node: Node) -> list[tuple[float, Node]]:
    """Each tap, with the elements that it weights."""
    axis, taps, padding = node.attributes
    padded = F.pad_axis(node.inputs[0], axis, padding, padding)
    return [(tap, F.crop_axis(padded, axis, start, len(taps) - 1 - start)) for start, tap in enumerate(taps)]


def decompose_correlate(node: Node) -> Node:
    return reduce(add, (tap * x for tap, x in _slice_windows(node)))


def decompose_central_moment(node: Node) -> Node:
    return reduce(add, (tap * F.square(x - node.inputs[1]) for tap, x in _slice_windows(node)))


def decompose_scatter(node: Node) -> Node:
    values, labels = node.inputs
    is_label = F.equal(F.create_iota(node.shape[CLASS_AXIS], labels.dtype), labels)
    return F.sum_to_shape(F.select(is_label, values, 0), node.shape)
