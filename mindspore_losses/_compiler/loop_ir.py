"""The loop IR: loop nests over strided buffers, with no instruction set, cache size or vector width."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto
from math import prod
from typing import Any, NamedTuple

from .dtypes import get_storage_bytes
from .ir import Op

_WORKSPACE_ALIGNMENT = 256


class LoopOp(Enum):
    """The instructions that are not elementwise ops of the graph IR."""

    # The element of `operand`.
    LOAD = auto()
    # The element offset of `operand`, which has no buffer.
    INDEX = auto()
    # Word `constant` of the constant pool.
    CONSTANT = auto()
    # The number in `attribute`.
    IMMEDIATE = auto()
    # The element of `operand` plus label * class_stride, where the label is the argument. The pool has class_count and
    # class_stride (int64) from word `constant`. `attribute` indexes `Schedule.error_messages`.
    GATHER = auto()
    # The sum over k < `attribute` of tap[k] * the element of `operand` plus k * tap_stride. The pool has tap_stride
    # (int64) and then the taps from word `constant`. With an argument, each element e becomes (e - argument)².
    CORRELATE = auto()
    # exp(x) for x <= 0 or NaN. A subnormal result may be 0.
    EXP_NONPOSITIVE = auto()
    # log(1 + x) for x in [0, 1] or NaN.
    LOG1P_UNIT = auto()

    __hash__ = object.__hash__


# An instruction of at least this cost is worth a store and a load.
HIGH_COST = 8
_INSTRUCTION_COSTS: dict[Op | LoopOp, int] = {
    **dict.fromkeys((LoopOp.LOAD, LoopOp.INDEX, LoopOp.CONSTANT, LoopOp.IMMEDIATE), 0),
    Op.CHECK_RANGE: 2,
    **dict.fromkeys((Op.DIV, Op.SQRT), HIGH_COST),
    **dict.fromkeys((LoopOp.EXP_NONPOSITIVE, LoopOp.LOG1P_UNIT, LoopOp.CORRELATE), 12),
    **dict.fromkeys((Op.EXP, Op.EXPM1, Op.LOG, Op.LOG1P, Op.ATAN, LoopOp.GATHER), 24),
    **dict.fromkeys((Op.SIN, Op.COS), 32),
}


def get_instruction_cost(op: Op | LoopOp) -> int:
    """An estimate, in additions."""
    return _INSTRUCTION_COSTS.get(op, 1)


@dataclass(eq=False, slots=True)
class Buffer:
    """A contiguous array: an input, an output or a temporary."""

    shape: tuple[int, ...]
    dtype: str
    # The index among the program's buffers (inputs, then outputs), or None for a temporary.
    index: int | None = None
    # Whether this temporary is accessed by one group only, and so can be kept per block of the shared axes.
    is_local: bool = False


class BufferView(NamedTuple):
    """Addresses element `offset + sum(index[axis] * strides[axis])` of `buffer`. An axis of size 1 has stride 0."""

    buffer: Buffer | None
    strides: tuple[int, ...]
    offset: int = 0


class Instruction(NamedTuple):
    """One SSA value. It holds no size, address or option value, so one kernel serves many calls."""

    op: Op | LoopOp
    dtype: str
    # Indices of earlier instructions.
    arguments: tuple[int, ...] = ()
    operand: int = -1
    constant: int = -1
    attribute: Any = None


class Store(NamedTuple):
    """Writes the result of `instruction` to `operand`."""

    instruction: int
    operand: int


class Reduction(NamedTuple):
    """Reduces the result of `instruction` over the stage's reduced axes into `operand`, in its buffer's dtype."""

    # SUM, MEAN or MAX. MAX may skip NaN.
    op: Op
    instruction: int
    operand: int


@dataclass(slots=True)
class Stage:
    """One loop nest. It never reads a buffer that it writes, so its iterations are independent."""

    sizes: tuple[int, ...]
    # For each axis, whether the reductions run over it. False for an axis of size 1.
    reduced: tuple[bool, ...]
    operands: list[BufferView]
    instructions: tuple[Instruction, ...]
    stores: tuple[Store, ...]
    reductions: tuple[Reduction, ...]
    # Unsigned 64-bit words. A narrower constant is in the low bits.
    constant_pool: list[int]
    # What a MEAN divides its sum by.
    divisor: int = 1

    @property
    def element_count(self) -> int:
        return prod(self.sizes)


@dataclass(slots=True)
class Group:
    """Stages with the same axes that can share one pass over memory.

    A shared axis has one size in all stages, and a stage reads an earlier stage's result only at its own index on that
    axis. A back end may therefore split the shared axes into blocks and run all stages on one block after another.
    The other axes are private: a block spans them whole, and their sizes may differ between stages. A reduction over a
    shared axis is complete only after the group, and no stage of the group reads it.
    """

    stages: list[Stage]
    shared: tuple[bool, ...]

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(max, zip(*(stage.sizes for stage in self.stages), strict=True)))

    @property
    def is_scalar(self) -> bool:
        return all(stage.element_count == 1 for stage in self.stages)

    def split_stages(self) -> list[Group]:
        """One group for each stage. The back end must then keep the local buffers in the workspace."""
        return [replace(self, stages=[stage], shared=(True,) * len(self.shared)) for stage in self.stages]

    def describe(self) -> str:
        """One line with each stage's sizes and results, such as `[30, 1000] max; [30, 1000] sum, store`."""
        return "; ".join(
            f"{list(stage.sizes)} "
            + ", ".join([item.op.name.lower() for item in stage.reductions] + ["store"] * len(stage.stores))
            for stage in self.stages
        )


@dataclass(slots=True)
class Schedule:
    """Groups in execution order."""

    groups: list[Group]
    # printf formats, with %lld for the label that a GATHER rejects, or %.8g for the value that a CHECK_RANGE rejects.
    error_messages: list[str]

    @property
    def passes(self) -> list[Group]:
        """The groups that traverse memory. Arithmetic on reduced scalars counts only if there is nothing else."""
        return [group for group in self.groups if not group.is_scalar] or self.groups[:1]


class Workspace:
    """Assigns byte offsets in a program's workspace to the temporaries that a back end keeps there."""

    def __init__(self) -> None:
        self.byte_count = 0
        self._offsets: dict[Buffer, int] = {}

    def allocate(self, byte_count: int) -> int:
        offset = self.byte_count
        self.byte_count += -(-byte_count // _WORKSPACE_ALIGNMENT) * _WORKSPACE_ALIGNMENT
        return offset

    def get_offset(self, buffer: Buffer) -> int:
        if buffer not in self._offsets:
            self._offsets[buffer] = self.allocate(get_storage_bytes(buffer.shape, buffer.dtype))
        return self._offsets[buffer]
