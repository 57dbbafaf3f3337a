"""`sin` and `cos` in float32 for arguments of any size, and `atan` in float32 and float64."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import add

from .control_flow import Variable, emit_if
from .transcendental import evaluate_polynomial
from .values import Value, select

# 1 / 2π in parts of 28 bits, whose products with a float32 are exact in float64.
_TURN_DIGITS = (0x28BE60D, 0xB939105, 0x4A7F09D, 0x5F47D4D, 0x377036D, 0x8A5664F, 0x10E4107)
_TURN_PARTS = tuple(math.ldexp(digits, -28 * index) for index, digits in enumerate(_TURN_DIGITS, 1))
# Up to this argument, the first part and the rounded sum of the others suffice.
_MAX_SMALL_ARGUMENT = 2.0**20
_SINE_SERIES = [(-1) ** power / math.factorial(2 * power + 1) for power in range(7)]
_ATAN_SERIES = [(-1) ** power / (2 * power + 1) for power in range(20)]
_ATAN_TERM_COUNTS = {"float32": 9, "float64": 20}


def _emit_fraction(x: Value) -> Value:
    return x - x.call_intrinsic("rint")


def _sum_turns(x: Value, parts: Sequence[float]) -> Value:
    return _emit_fraction(reduce(add, (_emit_fraction(x * part) for part in parts)))


def _emit_turns(x: Value) -> Value:
    """x / 2π minus the nearest integer, in float64."""
    wide = x.cast("float64")
    turns = Variable(wide.multiply_add(math.fsum(_TURN_PARTS[1:]), _emit_fraction(wide * _TURN_PARTS[0])))
    is_large = x.call_intrinsic("fabs") > _MAX_SMALL_ARGUMENT
    with emit_if(is_large.reduce_any(), likely=False):
        turns.store(select(is_large, _sum_turns(wide, _TURN_PARTS), turns.load()))
    return turns.load()


def _emit_quarter_sine(turns: Value) -> Value:
    """The sine of at most a quarter turn."""
    angle = (turns * math.tau).cast("float32")
    return angle * evaluate_polynomial(angle * angle, _SINE_SERIES)


def emit_sin(x: Value) -> Value:
    turns = _emit_turns(x)
    reflected = turns.to_value(0.5).call_intrinsic("copysign", turns) - turns
    return _emit_quarter_sine(select(turns.call_intrinsic("fabs") > 0.25, reflected, turns))


def emit_cos(x: Value) -> Value:
    return _emit_quarter_sine(-_emit_turns(x).call_intrinsic("fabs") + 0.25)


def emit_atan(x: Value) -> Value:
    """A multiple of π/4 plus atan(r), where |r| <= tan(π/8)."""
    magnitude = x.call_intrinsic("fabs")
    is_medium, is_large = magnitude > math.tan(math.pi / 8), magnitude > math.tan(3 * math.pi / 8)
    numerator = select(is_large, -1, select(is_medium, magnitude - 1, magnitude))
    r = numerator / select(is_large, magnitude, select(is_medium, magnitude + 1, 1))
    offset = select(is_large, math.pi / 2, select(is_medium, x.to_value(math.pi / 4), 0))
    series = evaluate_polynomial(r * r, _ATAN_SERIES[: _ATAN_TERM_COUNTS[x.dtype]])
    return r.multiply_add(series, offset).call_intrinsic("copysign", x)
