"""Calls from the runtime into the C library, with every argument as a 64-bit integer."""

from typing import Any

from llvmlite import ir

from ...llvm.values import INT32, INT64, Value, call_function
from .memory import get_address


def _convert_arguments(arguments: tuple[Value | int, ...]) -> list[Any]:
    return [x.value if isinstance(x, Value) else INT64(x) for x in arguments]


def call_int(builder: Any, name: str, *arguments: Value | int) -> Value:
    """Calls a function that returns `int`, or whose result is not used."""
    return Value(builder, call_function(builder, name, INT32, _convert_arguments(arguments)), "int32").cast("int64")


def call_word(builder: Any, name: str, *arguments: Value | int) -> Value:
    """Calls a function that returns an address or a 64-bit integer."""
    return Value(builder, call_function(builder, name, INT64, _convert_arguments(arguments)), "int64")


def call_address(address: Value, *arguments: Value) -> None:
    function_type = ir.FunctionType(ir.VoidType(), [INT64] * len(arguments))
    function = address.builder.inttoptr(address.value, function_type.as_pointer())
    address.builder.call(function, _convert_arguments(arguments))


def format_text(buffer: Value, byte_count: int, text_format: Value, number: Value) -> None:
    """The format reads the bits of `number` with %lld or with %g. Integers and floats have separate registers."""
    builder = buffer.builder
    function = ir.Function(builder.module, ir.FunctionType(INT32, [INT64] * 3, var_arg=True), "snprintf")
    builder.call(function, _convert_arguments((buffer, byte_count, text_format, number, number.bitcast("float64"))))


def define_global(module: Any, name: str, initial: bytes | int) -> None:
    """Defines static memory: the given bytes, or that many zeros."""
    content = None if isinstance(initial, int) else bytearray(initial)
    array_type = ir.ArrayType(ir.IntType(8), initial if isinstance(initial, int) else len(initial))
    variable = ir.GlobalVariable(module, array_type, name)
    variable.linkage, variable.align, variable.initializer = "internal", 128, ir.Constant(array_type, content)


def get_symbol_address(builder: Any, name: str) -> Value:
    return get_address(builder, builder.module.globals[name])
