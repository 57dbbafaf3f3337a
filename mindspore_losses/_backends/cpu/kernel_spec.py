"""What a kernel computes on one tile, as hashable data. It holds no size or option, so one kernel serves many calls."""

from typing import NamedTuple

from ..._compiler.loop_ir import Instruction, Reduction, Store

# A transposition moves blocks of this many rows.
TRANSPOSE_BLOCK_SIZE = 4


class OperandSpec(NamedTuple):
    dtype: str
    varies_by_row: bool
    varies_by_column: bool
    uses_nontemporal_store: bool = False
    # The elements between the lanes of a vector that is loaded or stored, or None to read that from the parameters.
    lane_stride: int | None = 1


class Accumulator(NamedTuple):
    reduction: Reduction
    dtype: str
    # The scratch operand with one total for each column, or -1 where the columns are reduced.
    operand: int = -1


class Prefetch(NamedTuple):
    operand: int
    is_write: bool


class KernelSpec(NamedTuple):
    """Loops over rows, and over at least `width` columns in vectors. The last vector overlaps the one before it."""

    width: int
    unroll_factor: int
    operands: tuple[OperandSpec, ...]
    instructions: tuple[Instruction, ...]
    stores: tuple[Store, ...]
    accumulators: tuple[Accumulator, ...]
    reduces_rows: bool
    reduces_columns: bool
    # The index in the constant pool of a MEAN's float64 divisor.
    divisor_constant: int
    prefetches: tuple[Prefetch, ...]


class TransposeSpec(NamedTuple):
    """Copies between operand 0, whose rows are adjacent in memory, and operand 1, whose columns are."""

    width: int
    item_size: int
    # TRANSPOSE_BLOCK_SIZE, or the whole row count if that is smaller. BufferView 0 must then be contiguous.
    block_size: int
    is_store: bool
