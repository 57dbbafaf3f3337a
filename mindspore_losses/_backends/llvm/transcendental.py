"""Branch-free `exp` and `log` in float32 and float64, accurate to a few units in the last place."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .values import Value, select


class _Format(NamedTuple):
    integer_dtype: str
    fraction_bits: int
    exponent_bias: int
    # Outside these bounds exp is 0 or infinite.
    exp_bounds: tuple[float, float]
    # Polynomial coefficients in increasing order. Those for float32 are minimax fits of the relative error.
    # exp(r) for |r| <= log(2) / 2.
    exp: Sequence[float]
    short_exp: Sequence[float]
    # 2 atanh(s) / s in powers of s², for |s| <= 0.172 and for |s| <= 1/3.
    atanh: Sequence[float]
    wide_atanh: Sequence[float]


_EXP_SERIES = [1 / math.factorial(power) for power in range(14)]
_ATANH_SERIES = [2 / (2 * power + 1) for power in range(17)]
_FORMATS = {
    "float32": _Format(
        "int32",
        23,
        127,
        (-105.0, 89.0),
        exp=(1, 1, 0.49999994, 0.16666432, 0.041668005, 0.008374179, 0.0013843627),  # Error 2e-8.
        short_exp=(1, 0.9999997, 0.49999148, 0.16667637, 0.04189806, 0.00829029),  # Error 1e-7.
        atanh=(2, 0.66666776, 0.39977443, 0.29874596),  # Error 1e-9.
        wide_atanh=(2, 0.6666641, 0.400217, 0.27999142, 0.2802446),  # Error 5e-9.
    ),
    "float64": _Format("int64", 52, 1023, (-746.0, 710.0), _EXP_SERIES, _EXP_SERIES, _ATANH_SERIES[:11], _ATANH_SERIES),
}
# log 2 in two parts. The first has so few bits that its product with any exponent is exact.
_LOG2_HIGH = 355 / 512
_LOG2_LOW = -2.1219444005469058277e-4


def evaluate_polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.to_value(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.multiply_add(x, coefficient)
    return result


def _reduce_argument(x: Value, exponent_offset: int) -> tuple[Value, Value]:
    """r and an integer whose low bits are n + `exponent_offset`, where x = n log 2 + r."""
    form = _FORMATS[x.dtype]
    # Adding this number rounds to an integer, and leaves that integer in the low bits.
    rounding_constant = 1.5 * 2.0**form.fraction_bits + exponent_offset
    shifted = x.multiply_add(1 / math.log(2), rounding_constant)
    n = shifted - rounding_constant
    return n.multiply_add(-_LOG2_LOW, n.multiply_add(-_LOG2_HIGH, x)), shifted.bitcast(form.integer_dtype)


def emit_exp(x: Value) -> Value:
    form = _FORMATS[x.dtype]
    low, high = form.exp_bounds
    x = select(x < low, low, x)
    r, exponent = _reduce_argument(select(x > high, high, x), 2 * form.exponent_bias)
    # Two factors reach the subnormal numbers and infinity, which one could not.
    half = exponent >> 1
    first, second = ((part << form.fraction_bits).bitcast(x.dtype) for part in (half, exponent - half))
    return evaluate_polynomial(r, form.exp) * first * second


def emit_exp_nonpositive(x: Value) -> Value:
    form = _FORMATS[x.dtype]
    # At this bound the biased exponent is 0, and so is the result.
    low = -form.exponent_bias * math.log(2)
    r, exponent = _reduce_argument(select(x < low, low, x), form.exponent_bias)
    return evaluate_polynomial(r, form.short_exp) * (exponent << form.fraction_bits).bitcast(x.dtype)


def emit_expm1(x: Value) -> Value:
    """2ⁿ (exp(r) - 1) + (2ⁿ - 1), computed at half the scale so that 2ⁿ cannot overflow."""
    form = _FORMATS[x.dtype]
    # The result rounds to -1 below this bound.
    low, high = -float(form.fraction_bits), form.exp_bounds[1]
    x = select(x < low, low, x)
    r, exponent = _reduce_argument(select(x > high, high, x), form.exponent_bias - 1)
    half_scale = (exponent << form.fraction_bits).bitcast(x.dtype)
    return (r * evaluate_polynomial(r, form.exp[1:])).multiply_add(half_scale, half_scale - 0.5) * 2


def _split_exponent(x: Value) -> tuple[Value, Value]:
    """n and m, where the normal number x = 2ⁿ m and √½ <= m < √2."""
    form = _FORMATS[x.dtype]
    bits = x.bitcast(form.integer_dtype)
    exponent = (bits - x.to_value(math.sqrt(0.5)).bitcast(form.integer_dtype)) >> form.fraction_bits
    return exponent.cast("int32").cast(x.dtype), (bits - (exponent << form.fraction_bits)).bitcast(x.dtype)


def _combine_log(x: Value, n: Value, fraction: Value) -> Value:
    """log x, for x = 2ⁿ (1 + fraction), as n log 2 + 2 atanh(fraction / (fraction + 2))."""
    s = fraction / (fraction + 2)
    series = s * evaluate_polynomial(s * s, _FORMATS[x.dtype].atanh)
    result = select(x < math.inf, n.multiply_add(_LOG2_HIGH, n.multiply_add(_LOG2_LOW, series)), x)
    return select(x.compare("==", 0), -math.inf, select(x < 0, math.nan, result))


def emit_log(x: Value) -> Value:
    form = _FORMATS[x.dtype]
    is_subnormal = x < 2.0 ** (1 - form.exponent_bias)
    n, m = _split_exponent(select(is_subnormal, x * 2.0**form.fraction_bits, x))
    return _combine_log(x, n - select(is_subnormal, x.to_value(form.fraction_bits), 0), m - 1)


def emit_log1p_unit(x: Value) -> Value:
    s = x / (x + 2)
    return s * evaluate_polynomial(s * s, _FORMATS[x.dtype].wide_atanh)


def emit_log1p(x: Value) -> Value:
    """Rounding 1 + x matters only where its exponent is 0, and x itself is then the fraction."""
    n, m = _split_exponent(x + 1)
    return _combine_log(x + 1, n, select(n.compare("==", 0), x, m - 1))
