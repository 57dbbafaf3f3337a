"""Separates a loop nest into a kernel, which holds no sizes, and the parameters of one launch."""

import struct
from math import prod

from ..._compiler.dtypes import get_bit_width
from ..._compiler.loop_ir import Buffer, BufferView, Instruction, LoopOp, Stage, Workspace
from .kernel import MAX_PARAMETERS, UNIT_STRIDE, ZERO_STRIDE, Access, Kernel, KernelLaunch, Parameter, Phase
from .partitioning import Nest, get_written_operands

# Half the range of a 32-bit index, since a loop counter passes the last element by up to one step.
MAX_32_BIT_ELEMENTS = 1 << 30


class _LaunchPlanner:
    def __init__(self, nest: Nest, workspace: Workspace, workspace_index: int) -> None:
        self._nest, self._tiling = nest, nest.tiling
        self._workspace, self._workspace_index = workspace, workspace_index
        self._parameters: list[Parameter] = []
        self._registers: dict[Buffer, int] = {}
        self._filters: dict[tuple[int, ...], int] = {}

    def create_launch(self) -> KernelLaunch:
        tiling, stages = self._tiling, self._nest.stages
        shapes = [operand.buffer.shape for stage in stages for operand in stage.operands if operand.buffer]
        kernel = Kernel(
            phases=tuple(map(self._create_phase, stages)),
            block_size=tiling.block_size,
            index_bits=32 if max(map(prod, [tiling.sizes, *shapes])) <= MAX_32_BIT_ELEMENTS else 64,
            row_sizes=tuple(self._add_parameter(tiling.sizes[axis]) for axis in tiling.row_axes),
            column_sizes=tuple(self._add_parameter(tiling.sizes[axis]) for axis in tiling.column_axes),
            team_bits=self._add_parameter(tiling.team_size.bit_length() - 1),
            split_count=self._add_parameter(tiling.split_count),
            has_inner_columns=tiling.has_inner_columns,
            parameter_count=len(self._parameters),
        )
        if kernel.parameter_count > MAX_PARAMETERS:
            raise ValueError(
                f"A CUDA kernel of this loss needs {kernel.parameter_count} operands and constants, but the limit is "
                f"{MAX_PARAMETERS}. Set MINDSPORE_LOSSES_FUSED=0 to run it as MindSpore ops."
            )
        return KernelLaunch(kernel, tiling.row_block_count * tiling.split_count, self._parameters)

    def _add_parameter(self, value: int, buffer_index: int = -1) -> int:
        self._parameters.append(Parameter(value, buffer_index))
        return len(self._parameters) - 1

    def _create_phase(self, stage: Stage) -> Phase:
        vector_width, vectorized = self._tiling.get_vectorized_operands(stage)
        written = get_written_operands(stage)
        accesses = tuple(
            self._create_access(operand, index in written)._replace(is_vectorized=index in vectorized)
            for index, operand in enumerate(stage.operands)
        )
        instructions = tuple(self._move_constants(item, stage.constant_pool) for item in stage.instructions)
        divisor = self._add_parameter(int.from_bytes(struct.pack("<d", stage.divisor), "little"))
        is_loop, batch_size = self._tiling.is_loop(stage), self._tiling.get_batch_size(stage, vector_width)
        return Phase(accesses, instructions, stage.stores, stage.reductions, divisor, is_loop, vector_width, batch_size)

    def _move_constants(self, item: Instruction, pool: list[int]) -> Instruction:
        """Makes `item.constant` the index of a parameter. Equal filters share theirs, since parameters are limited."""
        if item.constant < 0:
            return item
        is_filter = item.op is LoopOp.CORRELATE
        word_count = 1 + item.attribute if is_filter else 2 if item.op is LoopOp.GATHER else 1
        words = tuple(pool[item.constant : item.constant + word_count])
        index = self._filters.setdefault(words, len(self._parameters)) if is_filter else len(self._parameters)
        if index == len(self._parameters):
            self._parameters += map(Parameter, words)
        return item._replace(constant=index)

    def _create_access(self, operand: BufferView, is_written: bool) -> Access:
        row_strides = self._add_strides(operand, self._tiling.row_axes)
        column_strides = self._add_strides(operand, self._tiling.column_axes)
        buffer = operand.buffer
        if buffer is None:
            return Access("int64", self._add_parameter(operand.offset), row_strides, column_strides)
        is_in_memory = buffer not in self._registers
        if is_written and all(stride == ZERO_STRIDE for stride in column_strides):
            self._registers[buffer] = len(self._registers)
            is_in_memory = buffer not in self._nest.unstored_buffers
        base = self._add_address(buffer, operand) if is_in_memory else None
        return Access(buffer.dtype, base, row_strides, column_strides, self._registers.get(buffer))

    def _add_address(self, buffer: Buffer, operand: BufferView) -> int:
        byte_offset = operand.offset * get_bit_width(buffer.dtype) // 8
        if buffer.index is None:
            return self._add_parameter(self._workspace.get_offset(buffer) + byte_offset, self._workspace_index)
        return self._add_parameter(byte_offset, buffer.index)

    def _add_strides(self, operand: BufferView, axes: tuple[int, ...]) -> tuple[int, ...]:
        # A scalar stage that joined this nest has axes of its own.
        strides = [operand.strides[axis] for axis in axes] if any(operand.strides) else [0] * len(axes)
        return tuple(
            (ZERO_STRIDE, UNIT_STRIDE)[stride] if stride in (0, 1) else self._add_parameter(stride)
            for stride in strides
        )


def plan_launch(nest: Nest, workspace: Workspace, workspace_index: int) -> KernelLaunch:
    return _LaunchPlanner(nest, workspace, workspace_index).create_launch()
