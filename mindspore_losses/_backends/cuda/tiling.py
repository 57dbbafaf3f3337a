"""Chooses how threads and blocks divide a loop nest. It depends on sizes only, so sums are the same on every GPU."""

from dataclasses import dataclass
from math import prod

from ..._compiler.dtypes import get_item_size
from ..._compiler.loop_ir import Instruction, LoopOp, Stage, get_instruction_cost
from .kernel import WARP_SIZE

BLOCK_SIZE = 256
# A row that is read several times gets a whole multiprocessor from this many columns, so that it stays in L1.
LARGE_BLOCK_SIZE, MIN_LARGE_BLOCK_COLUMNS = 1024, 16384
# The blocks that a reduction is split into, and the count of blocks that occupies a large GPU without a split.
MAX_SPLIT_BLOCKS, SATURATING_BLOCKS = 4096, 1024
# A second launch costs about as much as this many iterations.
MAX_UNSPLIT_ITERATIONS = 4
# The elements per thread and iteration, by the highest cost of a loop body. More would exhaust the registers.
BATCH_SIZES = ((48, 16), (128, 8))
MIN_BATCH_SIZE = 4
_LOAD_COST = 4


def divide_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def _round_up_to_power_of_2(value: int) -> int:
    return 1 << (value - 1).bit_length()


def _count_loads(item: Instruction) -> int:
    return int(item.attribute if item.op is LoopOp.CORRELATE else item.op in (LoopOp.LOAD, LoopOp.GATHER))


def _estimate_cost(stage: Stage) -> int:
    return sum(
        (_LOAD_COST * _count_loads(item) or get_instruction_cost(item.op)) * (4 if item.dtype == "float64" else 1)
        for item in stage.instructions
    )


@dataclass(slots=True)
class Tiling:
    sizes: tuple[int, ...]
    # Axes of size 1 are in neither.
    row_axes: tuple[int, ...]
    column_axes: tuple[int, ...]
    block_size: int = BLOCK_SIZE
    team_size: int = 1
    split_count: int = 1
    # The iterations of a thread if the columns are not split.
    iteration_count: int = 1

    @property
    def row_count(self) -> int:
        return prod(self.sizes[axis] for axis in self.row_axes)

    @property
    def column_count(self) -> int:
        return prod(self.sizes[axis] for axis in self.column_axes)

    @property
    def row_block_count(self) -> int:
        return divide_up(self.row_count, self.block_size // self.team_size)

    @property
    def has_inner_columns(self) -> bool:
        return self.column_axes[-1:] >= self.row_axes[-1:]

    def is_loop(self, stage: Stage) -> bool:
        return stage.element_count > self.row_count

    def get_vectorized_operands(self, stage: Stage) -> tuple[int, set[int]]:
        """The vector width, and the indices of the operands that are accessed as vectors."""
        if not (self.is_loop(stage) and self.has_inner_columns):
            return 1, set()
        last_axis = self.column_axes[-1]
        accessed = [item.operand for item in stage.instructions if item.op is LoopOp.LOAD]
        accessed += [store.operand for store in stage.stores]
        operands = {index: stage.operands[index] for index in accessed if stage.operands[index].strides[last_axis] == 1}
        if not operands or any(item.op is LoopOp.CORRELATE for item in stage.instructions):
            return 1, set()
        width = 4 if any(x.buffer and get_item_size(x.buffer.dtype) > 2 for x in operands.values()) else 8
        # A vector must not span two lines of the last axis, and each line must start at a multiple of the width.
        multiples = [self.sizes[last_axis]] if len(self.column_axes) > 1 else []
        for operand in operands.values():
            multiples += [operand.offset, *operand.strides[:last_axis]]
        return (1, set()) if any(value % width for value in multiples) else (width, set(operands))

    def get_batch_size(self, stage: Stage, vector_width: int) -> int:
        # A large block has fewer registers per thread.
        cost = _estimate_cost(stage) * (2 if self.block_size > BLOCK_SIZE else 1)
        batch_size = next((size for max_cost, size in BATCH_SIZES if cost <= max_cost), MIN_BATCH_SIZE)
        # Without vectors, each element also needs registers for its addresses.
        return max(batch_size, vector_width) if vector_width > 1 else batch_size // 2


def create_tiling(stages: list[Stage], sizes: tuple[int, ...], is_column: tuple[bool, ...]) -> Tiling:
    axes = [axis for axis, size in enumerate(sizes) if size > 1]
    row_axes = tuple(axis for axis in axes if not is_column[axis])
    tiling = Tiling(sizes, row_axes, tuple(axis for axis in axes if is_column[axis]), BLOCK_SIZE)
    loops = [stage for stage in stages if tiling.is_loop(stage)]
    if not loops:
        return tiling
    batch_size = min(tiling.get_batch_size(stage, tiling.get_vectorized_operands(stage)[0]) for stage in loops)
    batch_count = divide_up(tiling.column_count, batch_size)
    if tiling.has_inner_columns:
        # A large block has 64 registers per thread, which is too few for float64.
        has_float64 = any(item.dtype == "float64" for stage in stages for item in stage.instructions)
        if len(loops) > 1 and tiling.column_count >= MIN_LARGE_BLOCK_COLUMNS and not has_float64:
            tiling.block_size = LARGE_BLOCK_SIZE
        max_team_size = tiling.block_size
    elif tiling.row_count >= SATURATING_BLOCKS * BLOCK_SIZE:
        max_team_size = 1
    else:
        max_team_size = BLOCK_SIZE // min(WARP_SIZE, _round_up_to_power_of_2(tiling.row_count))
    tiling.team_size = min(max_team_size, _round_up_to_power_of_2(batch_count))
    tiling.iteration_count = divide_up(batch_count, tiling.team_size)
    return tiling


def get_split_count(stage: Stage, tiling: Tiling) -> int:
    """The count of blocks that share the columns of a row."""
    if not stage.reductions:
        return tiling.iteration_count
    if tiling.iteration_count <= MAX_UNSPLIT_ITERATIONS or tiling.row_block_count >= SATURATING_BLOCKS:
        return 1
    iterations_per_block = divide_up(tiling.iteration_count * tiling.row_block_count, MAX_SPLIT_BLOCKS)
    return divide_up(tiling.iteration_count, iterations_per_block)
