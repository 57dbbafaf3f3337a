"""The table of rules, and the conversion of their arguments."""

from collections.abc import Callable
from contextvars import ContextVar
from enum import Enum, auto
from functools import wraps
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..._backends.dtypes import NAMES_BY_DTYPE
from ..._compiler import functions as F
from ..._compiler.dtypes import FLOAT_DTYPES, get_bit_width
from ..._compiler.ir import Node
from ..errors import TraceError

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Unsupported(TraceError):
    """The rule does not cover these dtypes or options, but the op's result type follows from its inputs' types."""


class Kind(Enum):
    ELEMENTWISE = auto()
    # Elementwise, and the result may be the operand itself.
    CONVERSION = auto()
    # A reduction that honours `RuleContext.selection`.
    STATISTIC = auto()
    # The result may share the first operand's memory.
    VIEW = auto()
    OTHER = auto()


class Rule(NamedTuple):
    # Takes the op's arguments with a node for each tensor, and gives its results likewise.
    apply: Callable[..., Any]
    kind: Kind


class RuleContext(NamedTuple):
    device: str
    mode: str
    # Gives the value of a node that depends on no input.
    get_constant_value: Callable[[Node], Any]
    # The elements of the flat operand that belong to the tensor, if a mask has selected it.
    selection: Node | None = None


class Selected(NamedTuple):
    """The elements of the flat `node` for which `mask` is true. Their number is not known."""

    node: Node
    mask: Node


rule_context: ContextVar[RuleContext] = ContextVar("rule_context")
# "Name" is a primitive, ".name" a Tensor method, "__name__" a Python operator, and "ops.name" a function.
RULES: dict[str, Rule] = {}


def register_rule(kind: Kind, names: str) -> Callable[[_Function], _Function]:
    """A primitive's rule takes the call's arguments and then the constructor's, all by position."""

    def register(function: _Function) -> _Function:
        RULES.update(dict.fromkeys(names.split(), Rule(function, kind)))
        return function

    return register


def require(condition: object, description: str) -> None:
    if not condition:
        raise Unsupported(description)


def get_dtype_name(dtype: Any) -> str:
    if dtype not in NAMES_BY_DTYPE or "complex" in NAMES_BY_DTYPE[dtype]:
        raise TraceError(f"uses the dtype {dtype}")
    return NAMES_BY_DTYPE[dtype]


def get_integer(value: Any) -> int:
    if isinstance(value, Node):
        value = rule_context.get().get_constant_value(value).item()
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TraceError(f"passes a {type(value).__name__} for an axis, a size or an index")
    return int(value)


def get_integers(values: Any) -> tuple[int, ...]:
    """An int, a sequence of ints, or such a sequence as the only item of `*args`."""
    if isinstance(values, Node):
        values = rule_context.get().get_constant_value(values).tolist()
    if not isinstance(values, (tuple, list, range)):
        return (get_integer(values),)
    return get_integers(values[0]) if len(values) == 1 else tuple(map(get_integer, values))


def normalize_axis(axis: Any, rank: int) -> int:
    """The axis, counted from the end."""
    axis = get_integer(axis)
    if not -rank <= axis < rank:
        raise TraceError(f"passes the axis {axis} for a tensor of rank {rank}")
    return axis % rank - rank


def _promote_tensor_dtypes(dtypes: set[str]) -> str:
    floats = dtypes.intersection(FLOAT_DTYPES)
    candidates = floats or dtypes - {"bool"} or dtypes
    is_ordered = len(candidates) == 1 or candidates <= {"float16", "float32", "float64", "int32", "int64"}
    require(is_ordered, f"for the dtypes {' and '.join(sorted(dtypes))}")
    return max(candidates, key=get_bit_width)


def promote_operands(*operands: Any) -> list[Node]:
    """The tensors and numbers as nodes of the dtype in which MindSpore combines them."""
    numbers = [x for x in operands if not isinstance(x, Node)]
    if len(numbers) == len(operands) or not all(isinstance(x, Real) for x in numbers):
        raise TraceError("passes operands other than tensors, or a tensor and numbers")
    dtype = _promote_tensor_dtypes({x.dtype for x in operands if isinstance(x, Node)})
    if dtype not in FLOAT_DTYPES and not all(isinstance(x, Integral) for x in numbers):
        dtype = "float32"
    elif dtype == "bool" and not all(isinstance(x, bool) for x in numbers):
        dtype = "int64"
    if "int" in dtype:
        require(all(np.iinfo(dtype).min <= x <= np.iinfo(dtype).max for x in numbers), f"for a number beyond {dtype}")
    return [F.cast(x, dtype) if isinstance(x, Node) else F.create_constant(x, dtype) for x in operands]


def convert_operand(value: Any, dtype: str) -> Node:
    """A tensor or a number in `dtype`."""
    if isinstance(value, Node):
        return F.cast(value, dtype)
    if not isinstance(value, Real):
        raise TraceError(f"passes a {type(value).__name__} for a tensor")
    return F.create_constant(float(value) if dtype in FLOAT_DTYPES else value, dtype)  # type: ignore[arg-type]


def on_floats(function: Callable[..., Any]) -> Callable[..., Any]:
    """For an op on floats of one dtype. The steps of a 16-bit op are computed in float32, and rounded once."""

    @wraps(function)
    def apply(x: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(x, Node):
            raise TraceError(f"passes a {type(x).__name__} for a tensor")
        require(x.dtype in FLOAT_DTYPES, f"for the dtype {x.dtype}")
        if x.dtype in ("float32", "float64"):
            return function(x, *args, **kwargs)
        widened = (F.cast(y, "float32") if isinstance(y, Node) and y.dtype == x.dtype else y for y in (x, *args))
        result = function(*widened, **kwargs)
        return F.cast(result, x.dtype) if isinstance(result, Node) else tuple(F.cast(y, x.dtype) for y in result)

    return apply


def is_on_cpu() -> bool:
    """The CPU's kernels turn NaN into a number in a few ops."""
    return rule_context.get().device == "CPU"


def is_nan(x: Node) -> Node:
    return F.not_equal(x, x)


def gate_gradient(x: Node, mask: Node) -> Node:
    """`x` in the mask's shape, with a gradient from the selected elements alone, whatever the others compute."""
    return F.select(mask, x, F.stop_gradient(x)) if x.dtype in FLOAT_DTYPES else x
