"""Generates the LLVM IR of a kernel."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from ..._compiler.dtypes import PACKED_SIGN
from ..._compiler.ir import Op
from ..llvm.control_flow import define_function, emit_if, emit_range
from ..llvm.values import Value, select
from .body import Body, Lanes
from .kernel import INT2_PER_BYTE, Kernel, Phase
from .memory import get_alignment, store_elements
from .online_softmax import EXP_SUM
from .reductions import Accumulator, ExpSumAccumulator
from .threads import Thread, clamp_index

KERNEL_NAME = "mindspore_losses_kernel"


class _PhaseEmitter:
    def __init__(self, thread: Thread, phase: Phase) -> None:
        self._thread, self._phase = thread, phase
        self._body = Body(thread, phase)
        self._accumulators: list[Accumulator] = []
        for op, instruction, operand in phase.reductions:
            dtype = phase.instructions[instruction].dtype
            if op is EXP_SUM:
                maximum = self._accumulators[[item[:2] for item in phase.reductions].index((Op.MAX, instruction))]
                self._accumulators.append(ExpSumAccumulator(thread, dtype, maximum))
            else:
                # float64 is slow on most GPUs, so a sum with one result for each of many rows stays in float32.
                is_wide = op is Op.MEAN or phase.accesses[operand].dtype == "float64" or not thread.kernel.row_sizes
                self._accumulators.append(Accumulator(thread, op, dtype, is_wide))

    def emit_phase(self) -> None:
        thread, phase = self._thread, self._phase
        if phase.is_loop:
            self._emit_loops()
        else:
            for store in phase.stores:
                self._store_row_value(store.operand, self._body.row_values[store.instruction][0])
        for (op, instruction, operand), accumulator in zip(phase.reductions, self._accumulators, strict=True):
            value = accumulator.reduce_team() if phase.is_loop else self._body.row_values[instruction][0]
            if op is Op.MEAN:
                value = value if value.is_float else value.cast("float32")
                value /= thread.get_constant(phase.divisor, "float64").cast(value.dtype)
            self._store_row_value(operand, value)

    def _store_row_value(self, operand: int, value: Value) -> None:
        thread, access = self._thread, self._phase.accesses[operand]
        if access.register is not None:
            thread.registers[access.register] = value if access.dtype == PACKED_SIGN else value.cast(access.dtype)
        if access.base is not None:
            offset = self._body.get_row_offset(operand) + thread.split * thread.row_count
            with emit_if(thread.has_row & (thread.member < 1)):
                store_elements(self._body.get_base(access), offset, access.dtype, [value])

    def _emit_loops(self) -> None:
        thread, phase, width = self._thread, self._phase, self._phase.vector_width
        if width == 1:
            self._emit_element_loop(thread.zero, phase.batch_size)
            return
        misalignment = thread.parameters[0].to_value(0)
        for access in phase.accesses:
            if access.is_vectorized:
                misalignment |= self._body.get_base(access) & (get_alignment(access.dtype, width) - 1)
        # The element loop takes the tail, and all columns if a tensor is a view that starts at an odd address.
        vector_count = select(misalignment > 0, 0, thread.column_count // width)
        with self._emit_batch_loop(vector_count, phase.batch_size // width) as first:
            indices = [first + thread.team_size * step for step in range(phase.batch_size // width)]
            self._emit_batch(indices, vector_count, width, 1)
        self._emit_element_loop(vector_count * width, 1)

    def _emit_element_loop(self, start: Value, batch_size: int) -> None:
        thread, phase = self._thread, self._phase
        # One thread must write all int2 elements of a byte.
        is_packing = any(phase.accesses[store.operand].dtype == PACKED_SIGN for store in phase.stores)
        run_length = INT2_PER_BYTE if is_packing else 1
        run_count = (thread.column_count - start + (run_length - 1)) // run_length
        with self._emit_batch_loop(run_count, batch_size) as first:
            runs = [first + thread.team_size * step for step in range(batch_size)]
            indices = [start + run * run_length + lane for run in runs for lane in range(run_length)]
            self._emit_batch(indices, thread.column_count, 1, run_length)

    def _emit_batch_loop(self, count: Value, unroll_count: int) -> Any:
        """Yields this thread's first index of each batch. The blocks that share a row take batches in turn."""
        thread = self._thread
        team_batch = thread.team_size * unroll_count
        return emit_range(thread.split * team_batch + thread.member, count, thread.split_count * team_batch)

    def _emit_batch(self, indices: Sequence[Value], count: Value, width: int, run_length: int) -> None:
        """Process the chunks of `width` columns whose `indices` are below `count`."""
        thread, phase = self._thread, self._phase
        columns = [
            thread.unravel_index(clamp_index(index, count) * width, thread.kernel.column_sizes) for index in indices
        ]
        chunks = self._body.emit_chunks(columns, width)
        validities = [index < count for index in indices]
        for reduction, accumulator in zip(phase.reductions, self._accumulators, strict=True):
            accumulator.add_batch(
                list(zip(validities, (chunk[reduction.instruction] for chunk in chunks), strict=True))
            )
        for position, (is_valid, column) in enumerate(zip(validities, columns, strict=True)):
            if not phase.stores:
                break
            with emit_if(is_valid & thread.has_row):
                for instruction, operand in phase.stores:
                    if phase.accesses[operand].dtype != PACKED_SIGN:
                        self._store_chunk(operand, column, chunks[position][instruction])
                    elif position % run_length == 0:
                        run = chunks[position : position + run_length]
                        self._store_chunk(operand, column, [lane for chunk in run for lane in chunk[instruction]])

    def _store_chunk(self, operand: int, column: Sequence[Value], lanes: Lanes) -> None:
        access = self._phase.accesses[operand]
        step = len(lanes) if access.is_vectorized or access.dtype == PACKED_SIGN else 1
        for lane in range(0, len(lanes), step):
            offset = self._body.get_offset(operand, column, lane)
            store_elements(self._body.get_base(access), offset, access.dtype, lanes[lane : lane + step])


def generate_kernel_source(kernel: Kernel) -> str:
    module = ir.Module()
    builder, parameters = define_function(module, KERNEL_NAME, ir.VoidType(), kernel.parameter_count)
    builder.function.calling_convention = "ptx_kernel"
    thread = Thread(kernel, builder, parameters)
    for phase in kernel.phases:
        _PhaseEmitter(thread, phase).emit_phase()
    builder.ret_void()
    # Without a minimum count of resident blocks, ptxas spills registers to fit more of them.
    launch_bounds = f'"nvvm.maxntid"="{kernel.block_size}" "nvvm.minctasm"="1"'
    # llvmlite has no API for string attributes.
    return str(module).replace(" nounwind", f" nounwind {launch_bounds}", 1)
