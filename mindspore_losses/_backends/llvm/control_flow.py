"""Mutable variables and structured loops. LLVM's SROA pass turns the variables into registers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from .values import Value, create_constant


def allocate_stack(builder: Any, llvm_type: Any) -> Any:
    """An `alloca` in the entry block, so that a loop does not repeat it."""
    block = builder.block
    builder.position_at_start(builder.function.entry_basic_block)
    pointer = builder.alloca(llvm_type)
    builder.position_at_end(block)
    return pointer


class Variable:
    def __init__(self, initial: Value) -> None:
        self._builder, self._dtype = initial.builder, initial.dtype
        self._pointer = allocate_stack(initial.builder, initial.value.type)
        self.store(initial)

    def load(self) -> Value:
        return Value(self._builder, self._builder.load(self._pointer), self._dtype)

    def store(self, value: Value) -> None:
        self._builder.store(value.value, self._pointer)


@contextmanager
def emit_while(builder: Any, emit_condition: Callable[[], Value]) -> Iterator[None]:
    header, body, end = (builder.append_basic_block(name) for name in ("while", "body", "end"))
    builder.branch(header)
    builder.position_at_end(header)
    builder.cbranch(emit_condition().value, body, end)
    builder.position_at_end(body)
    yield
    builder.branch(header)
    builder.position_at_end(end)


@contextmanager
def emit_range(start: Value | int, stop: Value, step: Value | int = 1) -> Iterator[Value]:
    """A loop over `range(start, stop, step)` for a positive `step`. It yields the index."""
    index = Variable(stop.to_value(start))
    with emit_while(stop.builder, lambda: index.load() < stop):
        current = index.load()
        yield current
        index.store(current + step)


def emit_if(condition: Value, likely: bool | None = None) -> Any:
    return condition.builder.if_then(condition.value, likely)


def define_function(module: Any, name: str, result_type: Any, parameter_count: int) -> tuple[Any, list[Value]]:
    """The builder and parameters of a new function of 64-bit integers, which may be addresses."""
    function = ir.Function(module, ir.FunctionType(result_type, [ir.IntType(64)] * parameter_count), name)
    function.attributes.add("nounwind")
    builder = ir.IRBuilder(function.append_basic_block("entry"))
    return builder, [Value(builder, argument, "int64") for argument in function.args]


def create_index(builder: Any, number: int) -> Value:
    return create_constant(builder, number, "int64")
