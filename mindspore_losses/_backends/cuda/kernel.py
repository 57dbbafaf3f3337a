"""The description of a kernel. It holds no size, address or option value, so one kernel serves many calls.

A kernel sees its domain as rows and columns. A team of threads in one block works on each row, and runs the phases in
order. All run-time values are 64-bit kernel parameters, which the fields below refer to by index.
"""

from typing import NamedTuple

from ..._compiler.loop_ir import Instruction, Reduction, Store

WARP_SIZE = 32
VECTOR_BYTES = 16
INT2_PER_BYTE = 4
# CUDA allows 4096 bytes of kernel parameters.
MAX_PARAMETERS = 512
# These take the place of a parameter index for the two strides that are compiled in.
ZERO_STRIDE, UNIT_STRIDE = -1, -2


class Access(NamedTuple):
    """How a phase addresses one operand."""

    dtype: str
    # The parameter with the address of the first element, or with the first value of an INDEX. None if the operand
    # exists in a register only.
    base: int | None
    row_strides: tuple[int, ...]
    column_strides: tuple[int, ...]
    # Identifies a value with one element per row that a phase passes to later phases.
    register: int | None = None
    is_vectorized: bool = False


class Phase(NamedTuple):
    """One stage of the schedule: a loop over the columns of a row, or arithmetic on one element per row."""

    accesses: tuple[Access, ...]
    # Their `constant` fields are parameter indices.
    instructions: tuple[Instruction, ...]
    stores: tuple[Store, ...]
    reductions: tuple[Reduction, ...]
    # The parameter with the float64 divisor of a MEAN.
    divisor: int
    is_loop: bool
    # The elements in one vector access, or 1 if there is none.
    vector_width: int
    # The elements that a thread processes in one iteration.
    batch_size: int


class Kernel(NamedTuple):
    phases: tuple[Phase, ...]
    parameter_count: int
    block_size: int
    index_bits: int
    # The parameters with the size of each axis.
    row_sizes: tuple[int, ...]
    column_sizes: tuple[int, ...]
    # The parameters with log2 of the threads in a team, and with the count of blocks that share the columns of a row.
    team_bits: int
    split_count: int
    # Whether adjacent threads work on adjacent columns, as opposed to adjacent rows.
    has_inner_columns: bool


class Parameter(NamedTuple):
    """`value` plus, unless `buffer_index` is -1, the address of that buffer of the call."""

    value: int
    buffer_index: int = -1


class KernelLaunch(NamedTuple):
    kernel: Kernel
    block_count: int
    parameters: list[Parameter]
