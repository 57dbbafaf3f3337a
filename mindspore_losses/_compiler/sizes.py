"""Sizes that are known only when a graph runs, as expressions of the inputs' dimensions.

Such a size takes the position of an int in a shape, so definitions, VJPs and lowerings serve dynamic shapes unchanged.
It converts to no number: code that needs the value raises TypeError, and the caller then uses another form.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import total_ordering
from math import prod
from typing import Any, NamedTuple

# What a dimension is taken to be where a size only chooses between forms of equal meaning.
_ESTIMATED_DIMENSION = 1024


class Factor(NamedTuple):
    # "dimension" of an input's name and an axis; "sum", "quotient" or "broadcast" of two sizes.
    operation: str
    first: Any
    second: Any


@total_ordering
@dataclass(frozen=True)
class RunTimeSize:
    """coefficient · Π factors + offset. Two are equal only if that is certain, and they are ordered by estimates."""

    factors: tuple[Factor, ...]
    coefficient: int = 1
    offset: int = 0

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, (int, RunTimeSize)):
            return NotImplemented
        (first, left), (second, right) = _factorize(self), _factorize(other)
        return self if other == 1 else _create_product(first * second, left + right)

    def __add__(self, other: Any) -> Any:
        return (
            RunTimeSize(self.factors, self.coefficient, self.offset + other) if type(other) is int else NotImplemented
        )

    def __sub__(self, other: Any) -> Any:
        if isinstance(other, RunTimeSize) and other - other.offset == self - self.offset:
            return self.offset - other.offset
        return self + -other if type(other) is int else NotImplemented

    def __floordiv__(self, other: Any) -> Any:
        return _divide_exactly(self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return _divide_exactly(other, self)

    def __lt__(self, other: Any) -> bool:
        return estimate_size(self) < estimate_size(other)

    def __repr__(self) -> str:
        names = (f"{x}.shape[{y}]" if name == "dimension" else f"{name}({x}, {y})" for name, x, y in self.factors)
        product = " * ".join([*names, *[str(self.coefficient)] * (self.coefficient != 1)])
        return f"{product} + {self.offset}" if self.offset else product

    __radd__ = __add__
    __rmul__ = __mul__


def _factorize(size: Any) -> tuple[int, Counter[Factor]]:
    if not isinstance(size, RunTimeSize):
        return size, Counter()
    if size.offset:
        return 1, Counter([Factor("sum", size - size.offset, size.offset)])
    return size.coefficient, Counter(size.factors)


def _create_product(coefficient: int, factors: Counter[Factor]) -> Any:
    if coefficient == 0 or not factors:
        return coefficient
    ordered = tuple(sorted(factors.elements(), key=repr))
    if coefficient == 1 and len(ordered) == 1 and ordered[0].operation == "sum":
        return ordered[0].first + ordered[0].second
    return RunTimeSize(ordered, coefficient)


def _divide_exactly(dividend: Any, divisor: Any) -> Any:
    (first, left), (second, right) = _factorize(dividend), _factorize(divisor)
    if first % second == 0 and right <= left:
        return _create_product(first // second, left - right)
    return RunTimeSize((Factor("quotient", dividend, divisor),))


def create_dimension(input_name: str, axis: int) -> Any:
    return RunTimeSize((Factor("dimension", input_name, axis),))


def _list_broadcast_operands(size: RunTimeSize) -> list[RunTimeSize]:
    operation, first, second = size.factors[0]
    is_broadcast = operation == "broadcast" and size == RunTimeSize(size.factors[:1])
    return [*_list_broadcast_operands(first), second] if is_broadcast else [size]


def broadcast_sizes(*sizes: RunTimeSize) -> Any:
    """The size to which `sizes` broadcast. Any of them may turn out to be 1."""
    result, *others = sorted({x for size in sizes for x in _list_broadcast_operands(size)}, key=repr)
    for other in others:
        result = RunTimeSize((Factor("broadcast", result, other),))
    return result


def estimate_size(size: Any) -> float:
    if not isinstance(size, RunTimeSize):
        return size
    estimates = (
        _ESTIMATED_DIMENSION if name == "dimension" else 1 if name == "quotient" else estimate_size(first)
        for name, first, _ in size.factors
    )
    return size.coefficient * prod(estimates) + size.offset


def has_run_time_size(value: Any) -> bool:
    """Whether `value` is such a size, or a tuple that holds one."""
    return any(map(has_run_time_size, value)) if isinstance(value, tuple) else isinstance(value, RunTimeSize)
