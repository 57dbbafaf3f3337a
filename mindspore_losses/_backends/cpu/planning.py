"""Turns a schedule into passes of kernel calls on tiles."""

from dataclasses import replace
from itertools import chain
from math import isqrt, prod

from ..._compiler.dtypes import get_item_size
from ..._compiler.loop_ir import (
    BufferView,
    Group,
    LoopOp,
    Reduction,
    Schedule,
    Stage,
    Workspace,
    get_instruction_cost,
)
from . import abi, tuning
from .kernel_spec import TRANSPOSE_BLOCK_SIZE, Accumulator, KernelSpec, OperandSpec, Prefetch, TransposeSpec
from .locations import Location, locate_operands, locate_scratch
from .partials import encode_divisor, get_accumulator_dtype, split_reductions
from .scratch import ScratchLayout, ScratchView
from .streaming import Stream, can_bypass_caches, find_row_prefetches, find_streams, find_tile_prefetches
from .tiling import Tiling, can_tile, has_correlation


def _compute_body_cost(stage: Stage) -> int:
    """The cost of an element, without the arithmetic on scalars that kernels hoist."""
    cost, varying = 0, set[int]()
    for index, (op, _, arguments, operand, _, _) in enumerate(stage.instructions):
        if not varying.isdisjoint(arguments) or (operand >= 0 and any(stage.operands[operand].strides)):
            varying.add(index)
            cost += get_instruction_cost(op)
    return cost


def _choose_unroll_factor(stage: Stage, cost: int) -> int:
    if any(instruction.op is LoopOp.GATHER for instruction in stage.instructions):
        return 1
    # A window's taps are a chain of dependent instructions, which only independent vectors can overlap.
    cost = 0 if has_correlation(stage) else cost
    return next((factor for max_cost, factor in tuning.UNROLL_FACTORS if cost <= max_cost), 1)


def _get_lane_stride(stride: int) -> int | None:
    return stride if stride <= tuning.MAX_COMPILED_LANE_STRIDE else None


class _PassBuilder:
    def __init__(self, group: Group, workspace: Workspace, width: int, keeps_local_buffers: bool) -> None:
        self._width = width
        self._tiling = tiling = Tiling(group, width)
        splits = [split_reductions(stage, tiling.tile_counts) for stage in group.stages]
        self._stages = [stage for stage, _ in splits]
        self.final_stages = [final for _, final in splits if final]
        self.scratch = ScratchLayout(group, tiling, keeps_local_buffers)
        self._locations = [locate_operands(stage, tiling, self.scratch, workspace) for stage in self._stages]
        self._costs = [_compute_body_cost(stage) for stage in self._stages]
        self._transposed: dict[tuple[Location, tuple[int, ...]], Location] = {}
        self._steps: list[abi.Step] = []

    def build_pass(self) -> abi.Pass:
        tiling = self._tiling
        work = [
            stage.element_count * (cost + tuning.MEMORY_ACCESS_COST * sum(any(x.strides) for x in stage.operands))
            for stage, cost in zip(self._stages, self._costs, strict=True)
        ]
        # Memory is idle while a compute-bound stage runs, so that stage prefetches for all.
        has_phases = tiling.is_transposed or sum(stage.sizes == tiling.sizes for stage in self._stages) > 1
        overlaps_stages = has_phases and tiling.tile_size <= 2 * tuning.MAX_GROUP_TILE_SIZE
        streams = list(map(find_streams, self._stages, self._locations))
        for index, stage in enumerate(self._stages):
            if not overlaps_stages:
                prefetches = find_row_prefetches(streams[index], tiling)
            else:
                prefetches = find_tile_prefetches(chain(*streams), tiling) if index == work.index(max(work)) else []
            self._add_stage(stage, self._locations[index], self._costs[index], prefetches)
        tiles_per_task = max(1, tuning.TILE_SIZE // tiling.tile_size)
        task_count = -(-prod(tiling.tile_counts) // tiles_per_task)
        thread_count = max(1, min(task_count, isqrt(sum(work) // tuning.THREAD_WAKE_COST)))
        return abi.Pass(tiling.tile_counts, tiles_per_task, thread_count, self._steps)

    def _add_stage(self, stage: Stage, locations: list[Location], cost: int, prefetches: list[Stream]) -> None:
        axes = row_axis, column_axis = self._tiling.get_stage_axes(stage)
        rows, columns = (self._tiling.get_extent(stage, axis) for axis in axes)
        locations, store_steps = list(locations), list[abi.Step]()
        stored = {store.operand for store in stage.stores}
        width = self._width if min(columns.size, columns.last_size) >= self._width else 1
        if width > 1 and self._tiling.is_transposed:
            for index in sorted(stored | {x.operand for x in stage.instructions if x.op is LoopOp.LOAD}):
                locations[index], step = self._transpose_operand(
                    stage, locations[index], rows, columns, index in stored
                )
                if step:
                    (store_steps if index in stored else self._steps).append(step)
        tables = {x.operand for x in stage.instructions if x.op is LoopOp.GATHER}
        tables -= {x.operand for x in stage.instructions if x.op is not LoopOp.GATHER}
        strided = {index for index, x in enumerate(locations) if x.strides[column_axis] > 1} - tables
        # Only loads and stores can move one lane at a time.
        other_accesses = [x.operand for x in stage.instructions if x.op is not LoopOp.LOAD]
        other_accesses += [x.operand for x in stage.reductions]
        if not strided.isdisjoint(other_accesses):
            width = 1
        strided = strided if width > 1 else set()
        cost += len(strided) * width
        accumulators = tuple(self._create_accumulator(stage, item, locations) for item in stage.reductions)
        prefetches = prefetches if width > 1 and column_axis == self._tiling.column_axis else []
        first_prefetch = len(locations)
        locations += [location for location, _ in prefetches]
        operands = tuple(
            OperandSpec(
                x.dtype,
                x.strides[row_axis] > 0,
                x.strides[column_axis] > 0,
                index in stored - strided and width > 1 and can_bypass_caches(x, self._tiling),
                _get_lane_stride(x.strides[column_axis]) if index in strided else 1,
            )
            for index, x in enumerate(locations)
        )
        kernel = KernelSpec(
            width,
            _choose_unroll_factor(stage, cost) if width > 1 else 1,
            operands,
            stage.instructions,
            stage.stores,
            accumulators,
            stage.reduced[row_axis],
            stage.reduced[column_axis],
            len(stage.constant_pool),
            tuple(Prefetch(index, is_write) for index, (_, is_write) in enumerate(prefetches, first_prefetch)),
        )
        addresses = [location.get_address(*axes) for location in locations]
        constant_pool = [*stage.constant_pool, encode_divisor(stage)]
        self._steps += [abi.Step(kernel, rows, columns, addresses, constant_pool), *store_steps]

    def _transpose_operand(
        self, stage: Stage, location: Location, rows: abi.Extent, columns: abi.Extent, is_store: bool
    ) -> tuple[Location, abi.Step | None]:
        """A copy of the operand with contiguous columns, and the step that reads or writes it, where one is needed."""
        pitch, block_size = location.strides[columns.axis], min(rows.size, TRANSPOSE_BLOCK_SIZE)
        if pitch <= 1 or location.strides[rows.axis] != 1 or block_size not in (TRANSPOSE_BLOCK_SIZE, pitch):
            return location, None
        key = (location, stage.sizes)
        # Scratch memory may hold another buffer by now.
        if key in self._transposed and location.buffer != abi.SCRATCH_BUFFER:
            return self._transposed[key], None
        view = self.scratch.allocate_tile(location.strides, location.dtype)
        copy = self._transposed[key] = locate_scratch(view, location.dtype)
        kernel = TransposeSpec(self._width, get_item_size(location.dtype), block_size, is_store)
        return copy, abi.Step(
            kernel, rows, columns, [x.get_address(rows.axis, columns.axis) for x in (location, copy)], []
        )

    def _create_accumulator(self, stage: Stage, reduction: Reduction, locations: list[Location]) -> Accumulator:
        """Appends the accumulator's operand to `locations` if it needs one."""
        term = stage.instructions[reduction.instruction]
        dtype = get_accumulator_dtype(reduction.op, term.dtype)
        _, column_axis = self._tiling.get_stage_axes(stage)
        if stage.reduced[column_axis]:
            return Accumulator(reduction, dtype)
        if term.op is LoopOp.EXP_NONPOSITIVE and term.dtype == "float32":
            dtype = "float32" if stage.divisor <= tuning.MAX_FLOAT32_SUM_LENGTH else dtype
        offset = self.scratch.allocate((self._tiling.get_max_extent(column_axis) + self._width) * get_item_size(dtype))
        strides = tuple(int(axis == column_axis) for axis in range(len(stage.sizes)))
        locations.append(locate_scratch(ScratchView(offset, strides), dtype))
        return Accumulator(reduction, dtype, len(locations) - 1)


def _add_row_axis(group: Group) -> Group:
    if len(group.shared) > 1:
        return group
    stages = [
        replace(
            stage,
            sizes=(1, *stage.sizes),
            reduced=(False, *stage.reduced),
            operands=[BufferView(x.buffer, (0, *x.strides), x.offset) for x in stage.operands],
        )
        for stage in group.stages
    ]
    return Group(stages, (True, *group.shared))


def create_plan(schedule: Schedule, buffer_count: int, width: int) -> abi.Plan:
    """`buffer_count` is the number of inputs and outputs, and `width` the number of lanes in a vector."""
    workspace, passes, scratch_bytes = Workspace(), [], 0

    def add_pass(group: Group, keeps_local_buffers: bool) -> None:
        nonlocal scratch_bytes
        builder = _PassBuilder(_add_row_axis(group), workspace, width, keeps_local_buffers)
        passes.append(builder.build_pass())
        scratch_bytes = max(scratch_bytes, builder.scratch.byte_count)
        for stage in builder.final_stages:
            add_pass(Group([stage], (True,) * len(stage.sizes)), False)

    for group in schedule.groups:
        for part in [group] if can_tile(group) else group.split_stages():
            add_pass(part, part is group)
    byte_count = workspace.byte_count
    if byte_count <= tuning.MAX_THREAD_WORKSPACE_BYTES:
        return abi.Plan(passes, schedule.error_messages, scratch_bytes, thread_workspace_bytes=byte_count)
    return abi.Plan(passes, schedule.error_messages, scratch_bytes, 0, byte_count, buffer_count)
