"""The elementwise instructions of the loop IR. Back ends emit those that access memory."""

import operator
from collections.abc import Callable, Mapping, Sequence

from ..._compiler.ir import Op
from ..._compiler.loop_ir import LoopOp
from . import transcendental, trigonometry
from .values import HALF_DTYPES, Value, select

Emitters = Mapping[Op | LoopOp, Callable[..., Value]]


def _emit_abs(x: Value) -> Value:
    return x.call_intrinsic("fabs") if x.is_float else select(x < 0, -x, x)


def _emit_sign(x: Value) -> Value:
    if x.is_float:
        # Three bitwise operations and one comparison. NaN gives 0.
        return select(_emit_abs(x) > 0, x.to_value(1).call_intrinsic("copysign", x), 0)
    return (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


def emit_range_violation(x: Value, low: float, high: float) -> Value:
    """Whether each lane is outside [low, high]. It is false for NaN."""
    return (x < low) | (x > high)


EMITTERS: Emitters = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: operator.truediv,
    Op.NEG: operator.neg,
    Op.ABS: _emit_abs,
    Op.SIGN: _emit_sign,
    Op.SQUARE: lambda x: x * x,
    Op.SQRT: lambda x: x.call_intrinsic("sqrt"),
    Op.EXP: transcendental.emit_exp,
    Op.EXPM1: transcendental.emit_expm1,
    Op.LOG: transcendental.emit_log,
    Op.LOG1P: transcendental.emit_log1p,
    Op.SIN: trigonometry.emit_sin,
    Op.COS: trigonometry.emit_cos,
    Op.ATAN: trigonometry.emit_atan,
    Op.FLOOR: lambda x: x.call_intrinsic("floor"),
    Op.MAXIMUM: lambda a, b: select(a > b, a, b),
    Op.MINIMUM: lambda a, b: select(a < b, a, b),
    Op.LESS: operator.lt,
    Op.LESS_EQUAL: operator.le,
    Op.EQUAL: lambda a, b: a.compare("==", b),
    Op.NOT_EQUAL: lambda a, b: a.compare("!=", b),
    Op.LOGICAL_AND: operator.and_,
    Op.LOGICAL_OR: operator.or_,
    Op.SELECT: select,
    LoopOp.EXP_NONPOSITIVE: transcendental.emit_exp_nonpositive,
    LoopOp.LOG1P_UNIT: transcendental.emit_log1p_unit,
}


def emit_elementwise(op: Op | LoopOp, dtype: str, arguments: Sequence[Value], emitters: Emitters = EMITTERS) -> Value:
    """Applies `op` to arguments of one width. A back end passes `emitters` to use its own instructions for some ops."""
    if op is Op.CAST:
        return arguments[0].cast(dtype)
    if op is not Op.SELECT:
        arguments = [x.cast("float32") if x.dtype in HALF_DTYPES else x for x in arguments]
    return emitters[op](*arguments).cast(dtype)
