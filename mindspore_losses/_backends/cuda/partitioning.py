"""Partitions a schedule into the loop nests that run as one kernel each. Blocks exchange data between kernels only."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ..._compiler.ir import Op
from ..._compiler.loop_ir import Buffer, BufferView, Group, LoopOp, Schedule, Stage, Store
from ..._compiler.scheduling.partials import split_reductions
from .online_softmax import fuse_softmax_loops
from .tiling import MAX_UNSPLIT_ITERATIONS, Tiling, create_tiling, get_split_count

# A pointwise stage with this many elements on its last axis computes what depends on the other axes once per row.
_MIN_POINTWISE_COLUMNS = 1024
# With fewer blocks than this, long rows are faster as separate stages, each of which is split over the whole GPU.
_MIN_FUSED_BLOCKS = 128
_MAX_FUSED_ITERATIONS = 4 * MAX_UNSPLIT_ITERATIONS


@dataclass(slots=True)
class Nest:
    stages: list[Stage]
    tiling: Tiling
    # The temporaries that never leave the registers.
    unstored_buffers: set[Buffer] = field(default_factory=set)
    # Whether the nest only combines partial results or scalars.
    is_epilogue: bool = False

    def describe(self) -> str:
        return Group(self.stages, ()).describe()


def get_written_operands(stage: Stage) -> list[int]:
    return [store.operand for store in stage.stores] + [reduction.operand for reduction in stage.reductions]


def _can_forward_results(stages: list[Stage], tiling: Tiling) -> bool:
    """Whether all that a stage needs of earlier stages is the one value that they computed for its row."""
    written: dict[Buffer | None, BufferView] = {}
    for stage in stages:
        loaded = {item.operand for item in stage.instructions if item.op is LoopOp.LOAD}
        loaded -= {item.operand for item in stage.instructions if item.op is not LoopOp.LOAD}
        for index, operand in enumerate(stage.operands):
            source = written.get(operand.buffer)
            if source is None:
                continue
            if index not in loaded or operand.offset != source.offset:
                return False
            if any(operand.strides + source.strides) and (
                operand.strides != source.strides or any(operand.strides[axis] for axis in tiling.column_axes)
            ):
                return False
        written.update((stage.operands[index].buffer, stage.operands[index]) for index in get_written_operands(stage))
    return True


def _split_reductions(stage: Stage, tiling: Tiling, is_wide: bool) -> tuple[Stage, Stage]:
    """A stage that reduces each block's columns of a row, and one that reduces these partial results.

    The partial results have the shape (split_count, *row sizes). With `is_wide`, sums of floats are float64.
    """

    def get_partial_dtype(op: Op, dtype: str) -> str:
        return "float64" if is_wide and op is not Op.MAX and dtype == "float32" else dtype

    sizes = (tiling.split_count, *(tiling.sizes[axis] for axis in tiling.row_axes))
    reduced = (tiling.split_count > 1, *(stage.reduced[axis] for axis in tiling.row_axes))
    first, second = split_reductions(stage, sizes, reduced, (None, *tiling.row_axes), get_partial_dtype)
    if not tiling.is_loop(stage):
        stores = tuple(Store(instruction, operand) for _, instruction, operand in first.reductions)
        first = replace(first, reductions=(), stores=first.stores + stores)
    return first, second


def _partition_stage(stage: Stage) -> Iterator[Nest]:
    rank = len(stage.sizes)
    if stage.reductions:
        is_column = stage.reduced
    else:
        is_column = (stage.sizes[-1] < _MIN_POINTWISE_COLUMNS,) * (rank - 1) + (True,)
    tiling = create_tiling([stage], stage.sizes, is_column)
    tiling.split_count = get_split_count(stage, tiling)
    if stage.reductions and tiling.split_count > 1:
        first, second = _split_reductions(stage, tiling, is_wide=True)
        yield Nest([first], tiling)
        yield Nest([second], create_tiling([second], second.sizes, second.reduced), is_epilogue=True)
    else:
        yield Nest([stage], tiling, is_epilogue=stage.element_count == 1)


def _can_fuse(stages: list[Stage], tiling: Tiling) -> bool:
    if not tiling.column_axes:
        return False
    if tiling.row_block_count < _MIN_FUSED_BLOCKS and tiling.iteration_count > _MAX_FUSED_ITERATIONS:
        return False
    for stage in filter(tiling.is_loop, stages):
        if stage.sizes != tiling.sizes:
            return False
        if stage.reductions and not all(stage.reduced[axis] for axis in tiling.column_axes):
            return False
    return _can_forward_results(stages, tiling)


def _partition_group(group: Group) -> Iterator[Nest]:
    if len(group.stages) > 1:
        stages = fuse_softmax_loops(group.stages)
        tiling = create_tiling(stages, group.sizes, tuple(not is_shared for is_shared in group.shared))
        if _can_fuse(stages, tiling):
            nest, final_stages = Nest([], tiling), []
            for stage in stages:
                if stage.reductions and any(stage.reduced[axis] for axis in tiling.row_axes):
                    stage, final_stage = _split_reductions(stage, tiling, is_wide=False)
                    final_stages.append(final_stage)
                nest.stages.append(stage)
                buffers = (stage.operands[index].buffer for index in get_written_operands(stage))
                nest.unstored_buffers.update(buffer for buffer in buffers if buffer and buffer.is_local)
            yield nest
            yield from (replace(x, is_epilogue=True) for stage in final_stages for x in _partition_stage(stage))
            return
    for stage in group.stages:
        yield from _partition_stage(stage)


def partition_schedule(schedule: Schedule) -> list[Nest]:
    nests: list[Nest] = []
    for nest in (nest for group in schedule.groups for nest in _partition_group(group)):
        # Arithmetic on reduced scalars needs no launch of its own after a kernel of one block.
        if nests and nest.tiling.row_count * nest.tiling.column_count == 1:
            previous = nests[-1]
            is_one_block = previous.tiling.row_count == previous.tiling.split_count == 1
            if is_one_block and _can_forward_results(previous.stages + nest.stages, previous.tiling):
                previous.stages += nest.stages
                continue
        nests.append(nest)
    return nests
