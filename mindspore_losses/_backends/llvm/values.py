"""Typed LLVM values with Python's operators. A value of width 1 is a scalar, and a wider one is a vector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from llvmlite import ir

INT8, INT32, INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
HALF_DTYPES = ("float16", "bfloat16")
_FLOAT_TYPES = {"float32": ir.FloatType(), "float64": ir.DoubleType()}


@cache
def get_llvm_type(dtype: str, width: int = 1) -> Any:
    """The type in registers. The 16-bit floats are only ever cast, so they are held as bits."""
    if width > 1:
        return ir.VectorType(get_llvm_type(dtype), width)
    return _FLOAT_TYPES.get(dtype) or ir.IntType(1 if dtype == "bool" else int(dtype.lstrip("abfilnotu")))


def get_memory_dtype(dtype: str) -> str:
    """The dtype to load and store. Casting the loaded byte to bool makes every nonzero byte true."""
    return "uint8" if dtype == "bool" else dtype


def call_function(builder: Any, name: str, result_type: Any, arguments: Sequence[Any]) -> Any:
    """Calls an intrinsic or external function, and declares it on first use."""
    function = builder.module.globals.get(name)
    if function is None:
        function = ir.Function(builder.module, ir.FunctionType(result_type, [item.type for item in arguments]), name)
    return builder.call(function, arguments)


class _SplatConstant(ir.Constant):
    """Formats its lane once, where llvmlite would create and format an object for each lane."""

    def __init__(self, scalar: Any, width: int) -> None:
        self.type, self.constant = ir.VectorType(scalar.type, width), scalar

    def _get_reference(self) -> str:
        return f"<{', '.join([str(self.constant)] * self.type.count)}>"


def create_constant(builder: Any, number: float, dtype: str, width: int = 1) -> Value:
    if dtype in HALF_DTYPES:
        return create_constant(builder, number, "float32", width).cast(dtype)
    scalar = ir.Constant(get_llvm_type(dtype), float(number) if dtype in _FLOAT_TYPES else int(number))
    return Value(builder, scalar if width == 1 else _SplatConstant(scalar, width), dtype)


def create_lane_indices(builder: Any, dtype: str, width: int) -> Value:
    if width == 1:
        return create_constant(builder, 0, dtype)
    return Value(builder, ir.Constant(get_llvm_type(dtype, width), list(range(width))), dtype)


def select(condition: Value, if_true: Value | float, if_false: Value | float) -> Value:
    """At least one of `if_true` and `if_false` must be a Value."""
    typed = if_true if isinstance(if_true, Value) else if_false
    assert isinstance(typed, Value)
    choices = (typed.to_value(choice).value for choice in (if_true, if_false))
    return Value(typed.builder, typed.builder.select(condition.value, *choices), typed.dtype)


def splat(scalar: Value, width: int) -> Value:
    if width == 1:
        return scalar
    return create_vector([scalar], 1).shuffle([0] * width)


def create_vector(lanes: Sequence[Value], width: int) -> Value:
    """A vector of `width` lanes that starts with the scalars in `lanes`."""
    builder, dtype = lanes[0].builder, lanes[0].dtype
    vector = ir.Constant(ir.VectorType(get_llvm_type(dtype), width), ir.Undefined)
    for index, lane in enumerate(lanes):
        vector = builder.insert_element(vector, lane.value, INT32(index))
    return Value(builder, vector, dtype)


def concatenate_vectors(parts: Sequence[Value]) -> Value:
    """Joins vectors of one width, whose number is a power of 2."""
    if len(parts) == 1:
        return parts[0]
    first, second = concatenate_vectors(parts[: len(parts) // 2]), concatenate_vectors(parts[len(parts) // 2 :])
    return first.shuffle(range(2 * first.width), second)


def split_vector(vector: Value, count: int) -> list[Value]:
    width = vector.width // count
    return [vector] if count == 1 else [vector.shuffle(range(n * width, (n + 1) * width)) for n in range(count)]


@dataclass(eq=False, slots=True)
class Value:
    builder: Any
    value: Any
    dtype: str

    @property
    def width(self) -> int:
        return int(getattr(self.value.type, "count", 1))

    @property
    def is_float(self) -> bool:
        return self.dtype in _FLOAT_TYPES

    @property
    def is_signed(self) -> bool:
        return self.dtype.startswith("int")

    def to_value(self, other: Value | float) -> Value:
        """`other`, with this value's dtype and width if it is a Python number."""
        return other if isinstance(other, Value) else create_constant(self.builder, other, self.dtype, self.width)

    def _wrap_value(self, value: Any, dtype: str | None = None) -> Value:
        return Value(self.builder, value, dtype or self.dtype)

    def _emit_binary(self, name: str, other: Value | float) -> Value:
        emit = getattr(self.builder, "f" + name if self.is_float else name)
        return self._wrap_value(emit(self.value, self.to_value(other).value))

    def __add__(self, other: Value | float) -> Value:
        return self._emit_binary("add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self._emit_binary("sub", other)

    def __mul__(self, other: Value | float) -> Value:
        return self._emit_binary("mul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self._emit_binary("div", other)

    def __floordiv__(self, other: Value | int) -> Value:
        """For integers that are not negative, like `%`."""
        return self._emit_binary("udiv", other)

    def __mod__(self, other: Value | int) -> Value:
        return self._emit_binary("urem", other)

    def __and__(self, other: Value | int) -> Value:
        return self._emit_binary("and_", other)

    def __or__(self, other: Value | int) -> Value:
        return self._emit_binary("or_", other)

    def __lshift__(self, count: Value | int) -> Value:
        return self._emit_binary("shl", count)

    def __rshift__(self, count: Value | int) -> Value:
        return self._emit_binary("ashr" if self.is_signed else "lshr", count)

    def __invert__(self) -> Value:
        return self._emit_binary("xor", 1 if self.dtype == "bool" else -1)

    def __neg__(self) -> Value:
        return self._wrap_value(self.builder.fneg(self.value)) if self.is_float else self.to_value(0) - self

    def __lt__(self, other: Value | float) -> Value:
        return self.compare("<", other)

    def __le__(self, other: Value | float) -> Value:
        return self.compare("<=", other)

    def __gt__(self, other: Value | float) -> Value:
        return self.compare(">", other)

    def __ge__(self, other: Value | float) -> Value:
        return self.compare(">=", other)

    def compare(self, relation: str, other: Value | float) -> Value:
        if self.is_float:
            emit = self.builder.fcmp_unordered if relation == "!=" else self.builder.fcmp_ordered
        else:
            emit = self.builder.icmp_signed if self.is_signed else self.builder.icmp_unsigned
        return self._wrap_value(emit(relation, self.value, self.to_value(other).value), "bool")

    def call_intrinsic(self, name: str, *others: Value | float) -> Value:
        """Calls an elementwise LLVM intrinsic, such as "sqrt" or "fmuladd"."""
        suffix = (f"v{self.width}" if self.width > 1 else "") + get_llvm_type(self.dtype).intrinsic_name
        arguments = [self.value, *(self.to_value(other).value for other in others)]
        return self._wrap_value(call_function(self.builder, f"llvm.{name}.{suffix}", self.value.type, arguments))

    def multiply_add(self, factor: Value | float, addend: Value | float) -> Value:
        return self.call_intrinsic("fmuladd", factor, addend)

    def shuffle(self, indices: Sequence[int], other: Value | None = None) -> Value:
        """The lanes at `indices` of this vector followed by `other`."""
        mask = ir.Constant(ir.VectorType(INT32, len(indices)), list(indices))
        return self._wrap_value(self.builder.shuffle_vector(self.value, (other or self).value, mask))

    def reduce_any(self) -> Value:
        """Whether any lane of a vector of bools is true."""
        bits = self.builder.bitcast(self.value, ir.IntType(self.width))
        return self._wrap_value(self.builder.icmp_unsigned("!=", bits, bits.type(0)))

    def get_lane(self, index: int) -> Value:
        return self if self.width == 1 else self._wrap_value(self.builder.extract_element(self.value, INT32(index)))

    def bitcast(self, dtype: str) -> Value:
        return self._wrap_value(self.builder.bitcast(self.value, get_llvm_type(dtype, self.width)), dtype)

    def cast(self, dtype: str) -> Value:
        if dtype == self.dtype:
            return self
        if self.dtype in HALF_DTYPES:
            return self._extend_half().cast(dtype)
        if dtype in HALF_DTYPES:
            return self.cast("float32")._round_to_half(dtype)
        if dtype == "bool":
            return self.compare("!=", 0)
        if self.is_float and dtype in _FLOAT_TYPES:
            name = "fpext" if dtype == "float64" else "fptrunc"
        elif self.is_float:
            # The conversion of NaN or of a value out of range is poison, which `freeze` makes an arbitrary integer.
            name = "fptosi" if dtype.startswith("int") else "fptoui"
            converted = getattr(self.builder, name)(self.value, get_llvm_type(dtype, self.width))
            return self._wrap_value(_freeze_value(self.builder, converted), dtype)
        elif dtype in _FLOAT_TYPES:
            name = "sitofp" if self.is_signed else "uitofp"
        elif get_llvm_type(dtype).width < get_llvm_type(self.dtype).width:
            name = "trunc"
        else:
            name = "sext" if self.is_signed else "zext"
        return self._wrap_value(getattr(self.builder, name)(self.value, get_llvm_type(dtype, self.width)), dtype)

    def _get_half_type(self) -> Any:
        return ir.HalfType() if self.width == 1 else ir.VectorType(ir.HalfType(), self.width)

    def _extend_half(self) -> Value:
        if self.dtype == "bfloat16":
            return (self.bitcast("uint16").cast("uint32") << 16).bitcast("float32")
        halves = self.builder.bitcast(self.value, self._get_half_type())
        return self._wrap_value(self.builder.fpext(halves, get_llvm_type("float32", self.width)), "float32")

    def _round_to_half(self, dtype: str) -> Value:
        if dtype == "float16":
            return self._wrap_value(self.builder.fptrunc(self.value, self._get_half_type())).bitcast(dtype)
        bits = self.bitcast("uint32")
        nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return select(self.compare("!=", self), 0x7FC0, nearest_even).cast("uint16").bitcast(dtype)


def _freeze_value(builder: Any, value: Any) -> Any:
    instruction = ir.Instruction(builder.block, value.type, "freeze", [value])
    builder._insert(instruction)
    return instruction
