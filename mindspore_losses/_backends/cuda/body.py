"""Emits the instructions of a phase for one chunk of adjacent columns. Each lane is scalar code."""

import math
from collections.abc import Sequence

from ..._compiler.dtypes import FLOAT_DTYPES
from ..._compiler.ir import Op
from ..._compiler.loop_ir import Instruction, LoopOp
from ..llvm.instructions import emit_elementwise, emit_range_violation
from ..llvm.values import Value, create_constant, select
from .intrinsics import EMITTERS
from .kernel import ZERO_STRIDE, Access, Phase
from .memory import load_elements
from .threads import Thread

# For each instruction, its value in each lane, or one value if that is the same in all lanes.
Lanes = list[Value]


def _find_varying_instructions(phase: Phase) -> set[int]:
    varying: set[int] = set()
    for index, item in enumerate(phase.instructions):
        strides = phase.accesses[item.operand].column_strides if item.operand >= 0 else ()
        if not varying.isdisjoint(item.arguments) or any(stride != ZERO_STRIDE for stride in strides):
            varying.add(index)
    return varying


class Body:
    """Creating it emits all that is the same in every column."""

    def __init__(self, thread: Thread, phase: Phase) -> None:
        self._thread, self._phase = thread, phase
        self._row_offsets = [
            thread.add_offsets(thread.zero, thread.row_coordinates, access.row_strides) for access in phase.accesses
        ]
        self._varying = _find_varying_instructions(phase)
        self.row_values: dict[int, Lanes] = {}
        first_column = [thread.zero] * len(thread.kernel.column_sizes)
        for index in range(len(phase.instructions)):
            if index not in self._varying:
                self.row_values[index] = self._emit_instruction(index, self.row_values, first_column, 1)

    def get_base(self, access: Access) -> Value:
        assert access.base is not None
        return self._thread.parameters[access.base]

    def get_row_offset(self, operand: int) -> Value:
        return self._row_offsets[operand]

    def get_offset(self, operand: int, column: Sequence[Value], lane: int = 0) -> Value:
        """The element offset of `operand` at `lane` columns after the coordinates `column`."""
        column = [*column[:-1], column[-1] + lane] if lane else column
        return self._thread.add_offsets(
            self._row_offsets[operand], column, self._phase.accesses[operand].column_strides
        )

    def emit_chunks(self, columns: Sequence[Sequence[Value]], width: int) -> list[dict[int, Lanes]]:
        """The values of all instructions, for the chunks of `width` lanes that start at `columns`."""
        chunks = [dict(self.row_values) for _ in columns]
        # All loads come first, so that they are in flight together.
        loads = {index for index in self._varying if self._phase.instructions[index].op is LoopOp.LOAD}
        for indices in (loads, self._varying - loads):
            for values, column in zip(chunks, columns, strict=True):
                for index in sorted(indices):
                    values[index] = self._emit_instruction(index, values, column, width)
        return [{index: lanes * (width // len(lanes)) for index, lanes in values.items()} for values in chunks]

    def _emit_instruction(self, index: int, values: dict[int, Lanes], column: Sequence[Value], width: int) -> Lanes:
        item = self._phase.instructions[index]
        lane_count = max((len(values[argument]) for argument in item.arguments), default=1)
        if item.operand >= 0:
            access = self._phase.accesses[item.operand]
            if item.op is LoopOp.LOAD and access.register is not None:
                return [self._thread.registers[access.register]]
            if item.op is LoopOp.LOAD and access.is_vectorized:
                return load_elements(self.get_base(access), self.get_offset(item.operand, column), access.dtype, width)
            if column and access.column_strides[-1] != ZERO_STRIDE:
                lane_count = width
        return [self._emit_lane(item, values, column, lane) for lane in range(lane_count)]

    def _emit_lane(self, item: Instruction, values: dict[int, Lanes], column: Sequence[Value], lane: int) -> Value:
        def get_arguments(instruction: Instruction) -> list[Value]:
            return [values[argument][lane % len(values[argument])] for argument in instruction.arguments]

        thread, arguments = self._thread, get_arguments(item)
        if item.op is LoopOp.CONSTANT:
            return thread.get_constant(item.constant, item.dtype)
        if item.op is LoopOp.IMMEDIATE:
            return create_constant(thread.builder, item.attribute, item.dtype)
        if item.operand >= 0:
            return self._emit_access(item, self.get_offset(item.operand, column, lane), arguments)
        if item.op is Op.CHECK_RANGE:
            return select(emit_range_violation(arguments[0], *item.attribute[:2]), math.nan, arguments[0])
        result = emit_elementwise(item.op, item.dtype, arguments, EMITTERS)
        if item.op is Op.CAST and result.is_float:
            source = self._phase.instructions[item.arguments[0]]
            if source.op is LoopOp.GATHER and source.dtype not in FLOAT_DTYPES:
                # An integer table has no NaN to give for a label out of range.
                return select(self._is_label_valid(source, *get_arguments(source)), result, math.nan)
        return result

    def _is_label_valid(self, gather: Instruction, label: Value) -> Value:
        class_count = self._thread.get_constant(gather.constant, "uint64")
        return label.cast("int64").bitcast("uint64") < class_count

    def _emit_access(self, item: Instruction, offset: Value, arguments: Sequence[Value]) -> Value:
        thread, access = self._thread, self._phase.accesses[item.operand]
        base, constant = self.get_base(access), item.constant

        def load_element(element_offset: Value) -> Value:
            return load_elements(base, element_offset, access.dtype)[0]

        if item.op is LoopOp.INDEX:
            return (base.cast(offset.dtype) + offset).cast(item.dtype)
        if item.op is LoopOp.GATHER:
            is_valid = self._is_label_valid(item, arguments[0])
            label = select(is_valid, arguments[0].cast(offset.dtype), 0)
            element = load_element(offset + label * thread.get_index(constant + 1))
            return select(is_valid, element, math.nan) if access.dtype in FLOAT_DTYPES else element
        if item.op is LoopOp.CORRELATE:
            total = create_constant(thread.builder, 0, item.dtype)
            for tap in range(item.attribute):
                element = load_element(offset + thread.get_index(constant) * tap).cast(item.dtype)
                if arguments:
                    deviation = element - arguments[0]
                    element = deviation * deviation
                total = element.multiply_add(thread.get_constant(constant + 1 + tap, item.dtype), total)
            return total
        return load_element(offset)
