"""Rules for arithmetic, comparisons, selections, casts and functions of one element."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import mindspore
import numpy as np

from ..._compiler import functions as F
from ..._compiler.dtypes import FLOAT_DTYPES
from ..._compiler.ir import Node, Op
from ..._compiler.shapes import can_broadcast_to
from ..errors import TraceError
from .registry import (
    Kind,
    convert_operand,
    get_dtype_name,
    is_nan,
    is_on_cpu,
    on_floats,
    promote_operands,
    register_rule,
    require,
)

_register = partial(register_rule, Kind.ELEMENTWISE)


def _apply_arithmetic(op: Op, *operands: Any) -> Node:
    nodes = promote_operands(*operands)
    require(nodes[0].dtype != "bool", "for bools")
    return F.apply_elementwise(op, *nodes)


def _compare(op: Op, is_swapped: bool, input: Any, other: Any) -> Node:
    first, second = promote_operands(input, other)
    return F.apply_elementwise(op, *((second, first) if is_swapped else (first, second)))


def _combine_conditions(op: Op, first: Any, second: Any) -> Node:
    require(all(isinstance(x, Node) and x.dtype == "bool" for x in (first, second)), "for operands other than bools")
    return F.apply_elementwise(op, first, second)


for _op, _names in {
    Op.NEG: "Neg __neg__ .neg .negative",
    Op.ABS: "Abs __abs__ .abs .absolute",
    Op.SQUARE: "Square .square",
    Op.MAXIMUM: "Maximum .maximum",
    Op.MINIMUM: "Minimum .minimum",
}.items():
    _register(_names)(partial(_apply_arithmetic, _op))
for _op, _is_swapped, _names in (
    (Op.LESS, False, "Less __lt__ .less .lt"),
    (Op.LESS_EQUAL, False, "LessEqual __le__ .less_equal .le"),
    (Op.LESS, True, "Greater __gt__ .greater .gt"),
    (Op.LESS_EQUAL, True, "GreaterEqual __ge__ .greater_equal .ge"),
    (Op.EQUAL, False, "Equal __eq__ .eq"),
    (Op.NOT_EQUAL, False, "NotEqual __ne__ .not_equal .ne"),
):
    _register(_names)(partial(_compare, _op, _is_swapped))
for _op, _names in {
    Op.LOGICAL_AND: "LogicalAnd __and__ .logical_and",
    Op.LOGICAL_OR: "LogicalOr __or__ .logical_or",
    Op.NOT_EQUAL: "LogicalXor __xor__ .logical_xor",
}.items():
    _register(_names)(partial(_combine_conditions, _op))


@_register("LogicalNot __invert__ .logical_not")
def negate_condition(x: Node) -> Node:
    require(x.dtype == "bool", f"for the dtype {x.dtype}")
    return F.equal(x, False)


@_register("Mul Muls __mul__ .mul")
def multiply(input: Any, other: Any) -> Node:
    first, second = promote_operands(input, other)
    return first & second if first.dtype == "bool" else first * second


def _apply_scaled(op: Op, input: Any, other: Any, alpha: Any = 1) -> Node:
    return _apply_arithmetic(op, input, other * alpha if alpha != 1 else other)


_register("Add AddExt __add__ .add")(partial(_apply_scaled, Op.ADD))
_register("Sub SubExt __sub__ .sub .subtract")(partial(_apply_scaled, Op.SUB))
_register("AddN")(lambda terms: reduce(partial(_apply_arithmetic, Op.ADD), terms))
_register("SquaredDifference")(lambda x, y: F.square(_apply_arithmetic(Op.SUB, x, y)))


@_register("Div Divs __truediv__ .div .divide .true_divide")
def divide(input: Any, other: Any, rounding_mode: str | None = None) -> Node:
    require(rounding_mode is None, "with a rounding mode")
    first, second = promote_operands(input, other)
    dtype = first.dtype if first.dtype in FLOAT_DTYPES else "float32"
    return F.cast(first, dtype) / F.cast(second, dtype)


def _on_promoted_floats(function: Callable[..., Node]) -> Callable[..., Node]:
    return lambda first, second: on_floats(function)(*promote_operands(first, second))


def _compute_atan2(y: Node, x: Node) -> Node:
    # The reciprocal tells -0.0 from 0.0.
    has_negative_x, has_negative_y = ((z < 0) | (1 / F.stop_gradient(z) < 0) for z in (x, y))
    is_diagonal = F.equal(abs(x), abs(y)) & (F.equal(x, 0) | F.equal(abs(x), math.inf))
    angle = F.atan(F.select(is_diagonal, F.sign(abs(x)), F.select(has_negative_y, -y, y) / abs(x)))
    angle = F.select(has_negative_x, math.pi - angle, angle)
    return F.custom_vjp(F.select(has_negative_y, -angle, angle), _compute_atan2_vjp, (y, x))


def _compute_atan2_vjp(gradient: Node, y: Node, x: Node) -> tuple[Node, Node]:
    scale = gradient / (F.square(x) + F.square(y))
    return scale * x, -scale * y


_register("RealDiv")(_on_promoted_floats(lambda x, y: x / y))
_register("Pow PowTensorScalar PowScalarTensor __pow__ .pow")(_on_promoted_floats(F.power))
_register("Atan2 Atan2Ext .atan2 .arctan2")(_on_promoted_floats(_compute_atan2))


def _compute_arcsine(x: Node, is_cosine: bool) -> Node:
    root = F.sqrt((1 - x) * (1 + x))
    if is_cosine:
        return F.with_derivative(2 * F.atan(F.sqrt((1 - x) / (1 + x))), x, -1 / root)
    return F.with_derivative(F.atan(x / root), x, 1 / root)


def _compute_cosh(x: Node) -> Node:
    # exp(|x|) overflows before the result does.
    root = F.exp(0.5 * x)
    return (0.5 * root) * root + (0.5 / root) / root


def _compute_sinh(x: Node) -> Node:
    return F.with_derivative((F.expm1(0.5 * x) - F.expm1(-0.5 * x)) * _compute_cosh(0.5 * x), x, _compute_cosh(x))


def _compute_relu(x: Node) -> Node:
    return F.select(x > 0, x, 0) if is_on_cpu() else F.relu(x)


_FLOAT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Sqrt .sqrt": F.sqrt,
    "Rsqrt .rsqrt": lambda x: F.with_derivative(1 / F.sqrt(x), x, -0.5 * F.power(1 / F.sqrt(x), 3)),
    "Reciprocal Inv .reciprocal": lambda x: 1 / x,
    "Exp .exp": F.exp,
    "Expm1 .expm1": F.expm1,
    "Log .log": F.log,
    "Log1p .log1p": F.log1p,
    "Log2 .log2": lambda x: F.log(x) * (1 / math.log(2)),
    "Log10 .log10": lambda x: F.log(x) * (1 / math.log(10)),
    "Sin .sin": F.sin,
    "Cos .cos": F.cos,
    "Tan .tan": lambda x: F.sin(x) / F.cos(x),
    "Asin AsinExt .asin .arcsin": partial(_compute_arcsine, is_cosine=False),
    "ACos AcosExt .acos .arccos": partial(_compute_arcsine, is_cosine=True),
    "Atan AtanExt .atan .arctan": F.atan,
    "Sinh .sinh": _compute_sinh,
    "Cosh .cosh": _compute_cosh,
    "Tanh .tanh": F.tanh,
    "Atanh .atanh .arctanh": lambda x: 0.5 * (F.log1p(x) - F.log1p(-x)),
    "Sigmoid .sigmoid": F.sigmoid,
    "SiLU": lambda x: x * F.sigmoid(x),
    "Softplus": F.softplus,
    "SoftplusExt": lambda x, beta, threshold: F.select(beta * x > threshold, x, F.softplus(beta * x) / beta),
    "LogSigmoid": lambda x: (-F.softplus(-x), F.stop_gradient(F.exp(-abs(x)))),
    "ReLU .relu": _compute_relu,
    "Sign": F.sign,
    "Floor .floor": F.floor,
    "Ceil .ceil": lambda x: -F.floor(-x),
}
for _names, _function in _FLOAT_FUNCTIONS.items():
    _register(_names)(on_floats(_function))


def _classify(test: Callable[[Node], Node], x: Node) -> Node:
    require(x.dtype in FLOAT_DTYPES, f"for the dtype {x.dtype}")
    return test(x)


_register("IsNan")(partial(_classify, is_nan))
_register("IsInf .isinf")(partial(_classify, lambda x: F.equal(abs(x), math.inf)))
_register("IsFinite .isfinite")(partial(_classify, lambda x: abs(x) < math.inf))


@_register("NanToNum .nan_to_num")
def replace_nonfinite(x: Node, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Node:
    require(x.dtype in ("float16", "float32"), f"for the dtype {x.dtype}")
    limit = float(np.finfo(x.dtype).max)
    high, low = limit if posinf is None else posinf, -limit if neginf is None else neginf
    return F.select(is_nan(x), nan or 0, F.select(F.equal(x, math.inf), high, F.select(F.equal(x, -math.inf), low, x)))


@_register("ClampScalar ClampTensor .clamp .clip")
def clamp(input: Node, min: Any = None, max: Any = None) -> Node:
    """On a bound, the whole gradient goes to the input."""
    bounds = [bound for bound in (min, max) if bound is not None]
    x, *nodes = promote_operands(input, *bounds)
    require(bounds and x.dtype == input.dtype != "bool", "where the bounds change the dtype")
    if min is not None:
        x = F.select(x >= nodes[0], x, nodes[0]) if is_on_cpu() else F.select(x < nodes[0], nodes[0], x)
    if max is not None:
        x = F.select(x <= nodes[-1], x, nodes[-1]) if is_on_cpu() else F.select(x > nodes[-1], nodes[-1], x)
    return x


@_register("Select ops.where")
def select(condition: Any, input: Any, other: Any) -> Node:
    if not isinstance(condition, Node) or condition.dtype != "bool":
        raise TraceError("selects by a condition that is not a bool tensor")
    if isinstance(input, float) and isinstance(other, float):
        input = F.create_constant(input, "float32")
    require(isinstance(input, Node) or isinstance(other, Node), "between two numbers")
    return F.select(condition, *promote_operands(input, other))


_register(".where")(lambda x, condition, y: select(condition, x, y))


@_register("MaskedFill .masked_fill")
def fill_masked(x: Node, mask: Node, value: Any) -> Node:
    require(can_broadcast_to(mask.shape, x.shape), "for a mask that enlarges the input")
    return select(mask, convert_operand(value, x.dtype), x)


@register_rule(Kind.CONVERSION, "Cast .to .astype")
def cast(x: Any, dtype: Any, copy: bool = True) -> Node:
    if isinstance(dtype, str) or dtype in (bool, int, float):
        dtype = {bool: mindspore.bool_, int: mindspore.int64, float: mindspore.float32}.get(dtype) or getattr(
            mindspore, "bool_" if dtype == "bool" else dtype
        )
    return convert_operand(x, get_dtype_name(dtype))


register_rule(Kind.CONVERSION, ".type_as")(lambda x, other: F.cast(x, other.dtype))
register_rule(Kind.CONVERSION, "Identity Contiguous .contiguous")(lambda x: x)
register_rule(Kind.CONVERSION, "StopGradient .detach")(F.stop_gradient)
_register("Clone .clone .copy")(lambda x: x)
_register("ScalarToTensor")(cast)


@_register("FullLike ops.full_like")
def fill_like(input: Node, fill_value: Any, dtype: Any = None) -> Node:
    value = convert_operand(fill_value, input.dtype if dtype is None else get_dtype_name(dtype))
    require(value.op is Op.CONSTANT, "for a tensor as the value")
    return F.broadcast_to(value, input.shape)


_register("ZerosLike ZerosLikeExt")(lambda x, dtype=None: fill_like(x, 0, dtype))
_register("OnesLike OnesLikeExt")(lambda x, dtype=None: fill_like(x, 1, dtype))
