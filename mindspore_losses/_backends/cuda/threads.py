"""The values that all phases of a kernel share: its parameters, and the row and team of the current thread."""

from collections.abc import Sequence
from math import prod
from typing import Any

from ..._compiler.dtypes import get_bit_width
from ..llvm.values import Value, create_constant, select
from .intrinsics import read_special_register
from .kernel import UNIT_STRIDE, ZERO_STRIDE, Kernel


def clamp_index(index: Value, count: Value) -> Value:
    """A thread past the end repeats the last index and discards its results, so that loads need no branch."""
    return select(index < count, index, count - 1)


class Thread:
    def __init__(self, kernel: Kernel, builder: Any, parameters: list[Value]) -> None:
        self.kernel, self.builder, self.parameters = kernel, builder, parameters
        self.zero = create_constant(builder, 0, f"uint{kernel.index_bits}")
        one = self.zero + 1
        # The values that earlier phases computed for this row.
        self.registers: dict[int, Value] = {}
        self.index = read_special_register(builder, "tid")
        index, block = self.index.cast(one.dtype), read_special_register(builder, "ctaid").cast(one.dtype)

        team_bits, self.split_count = self.get_index(kernel.team_bits), self.get_index(kernel.split_count)
        row_bits = one.to_value(kernel.block_size.bit_length() - 1) - team_bits
        self.team_size = one << team_bits
        # `team_mask` has the bits of the thread index that differ within a team.
        if kernel.has_inner_columns:
            team_mask = self.team_size - 1
            self.member, team = index & team_mask, index >> team_bits
        else:
            team_mask = (self.team_size - 1) << row_bits
            self.member, team = index >> row_bits, index & ~team_mask
        self.team_mask = team_mask.cast(self.index.dtype)

        self.split = block % self.split_count
        self.row_count = prod(map(self.get_index, kernel.row_sizes), start=one)
        self.column_count = prod(map(self.get_index, kernel.column_sizes), start=one)
        row = ((block // self.split_count) << row_bits) + team
        self.has_row = row < self.row_count
        self.row_coordinates = self.unravel_index(clamp_index(row, self.row_count), kernel.row_sizes)

    def get_index(self, parameter: int) -> Value:
        return self.parameters[parameter].cast(self.zero.dtype)

    def get_constant(self, parameter: int, dtype: str) -> Value:
        """The low bits of a parameter, as a `dtype`."""
        bits = self.parameters[parameter].cast(f"uint{get_bit_width(dtype)}")
        return bits.cast(dtype) if dtype == "bool" else bits.bitcast(dtype)

    def unravel_index(self, index: Value, sizes: Sequence[int]) -> list[Value]:
        coordinates = []
        for size in map(self.get_index, reversed(sizes[1:])):
            quotient = index // size
            coordinates.append(index - quotient * size)
            index = quotient
        return [index, *reversed(coordinates)][: len(sizes)]

    def add_offsets(self, offset: Value, coordinates: Sequence[Value], strides: Sequence[int]) -> Value:
        for coordinate, stride in zip(coordinates, strides, strict=True):
            if stride != ZERO_STRIDE:
                offset += coordinate if stride == UNIT_STRIDE else coordinate * self.get_index(stride)
        return offset
