"""Emits a kernel's instructions, each in the outermost loop that its operands allow."""

from enum import IntEnum
from functools import reduce
from operator import or_
from typing import NamedTuple

from ...._compiler.dtypes import PACKED_SIGN, get_item_size
from ...._compiler.ir import Op
from ...._compiler.loop_ir import HIGH_COST, Instruction, LoopOp, Store, get_instruction_cost
from ...llvm.control_flow import Variable, emit_if, emit_range
from ...llvm.instructions import emit_elementwise, emit_range_violation
from ...llvm.values import (
    HALF_DTYPES,
    INT32,
    INT64,
    Value,
    call_function,
    concatenate_vectors,
    create_constant,
    create_lane_indices,
    create_vector,
    select,
    splat,
    split_vector,
)
from ..abi import CACHE_LINE_BYTES, NONTEMPORAL_ALIGNMENT, WORD_BYTES
from ..kernel_spec import KernelSpec
from . import memory, packed_signs


class Level(IntEnum):
    """How often a value changes."""

    TILE = 0
    ROW = 1
    COLUMN = 2


class Position(NamedTuple):
    """Consecutive vectors in a row."""

    column: Value
    # What `column` would be if the last vector did not overlap the one before it.
    slot: Value
    vector_count: int


def _may_violate_range(vectors: list[Value], low: float, high: float) -> Value:
    """As unsigned integers, the floats in [0, high] are the smallest. So one maximum tests both bounds."""
    first = vectors[0]
    if first.dtype != "float32" or not low <= 0 <= high:
        return reduce(or_, (emit_range_violation(x, low, high) for x in vectors)).reduce_any()
    largest = reduce(lambda a, b: a.call_intrinsic("umax", b), (x.bitcast("uint32") for x in vectors))
    return (largest > first.to_value(high).bitcast("uint32")).reduce_any()


class Body:
    def __init__(self, spec: KernelSpec, frame: Value, parameters: Value) -> None:
        self._spec, self._builder, self._frame = spec, frame.builder, frame
        count = len(spec.operands)
        self._tile_addresses = [memory.load_word(frame, 1 + index) for index in range(count)]
        self._row_strides = [memory.load_word(parameters, 2 * index) for index in range(count)]
        self._column_strides = [memory.load_word(parameters, 2 * index + 1) for index in range(count)]
        self._constant_pool = memory.offset_words(parameters, 2 * count)
        self.addresses = self._tile_addresses
        self._levels: list[Level] = []
        for instruction in spec.instructions:
            levels = [self._levels[argument] for argument in instruction.arguments]
            if instruction.operand >= 0:
                operand = spec.operands[instruction.operand]
                levels.append(Level.COLUMN if operand.varies_by_column else Level(operand.varies_by_row))
            self._levels.append(max(levels, default=Level.TILE))
        self._scalars: dict[int, Value] = {}
        self._splats: dict[int, Value] = {}
        self._vectors: dict[int, list[Value]] = {}
        self._hoist_instructions(Level.TILE)

    def load_constant(self, index: Value | int, dtype: str) -> Value:
        return memory.load_value(self._constant_pool, index * WORD_BYTES, dtype)

    def enter_row(self, row: Value) -> None:
        self.addresses = [
            address + row * stride if operand.varies_by_row else address
            for address, stride, operand in zip(
                self._tile_addresses, self._row_strides, self._spec.operands, strict=True
            )
        ]
        self._hoist_instructions(Level.ROW)

    def _hoist_instructions(self, level: Level) -> None:
        first_column = self._frame.to_value(0)
        for index, instruction in enumerate(self._spec.instructions):
            if self._levels[index] == level:
                arguments = [[self._scalars[argument]] for argument in instruction.arguments]
                (scalar,) = self._emit_instruction(instruction, arguments, Position(first_column, first_column, 1), 1)
                self._scalars[index] = scalar
                # LLVM would pack a vector of bools into narrow lanes between basic blocks.
                wide = -scalar.cast("int32") if scalar.dtype == "bool" else scalar
                self._splats[index] = splat(wide, self._spec.width)

    def evaluate(self, position: Position) -> None:
        """Emits the instructions that vary by column, and then the stores."""
        self._vectors = {}
        for index, instruction in enumerate(self._spec.instructions):
            if self._levels[index] == Level.COLUMN:
                arguments = [self.get_vectors(argument, position) for argument in instruction.arguments]
                self._vectors[index] = self._emit_instruction(instruction, arguments, position, self._spec.width)
        for store in self._spec.stores:
            self._emit_store(store, position)

    def get_vectors(self, index: int, position: Position) -> list[Value]:
        if self._levels[index] == Level.COLUMN:
            return self._vectors[index]
        instruction, vector = self._spec.instructions[index], self._splats[index]
        if instruction.op is LoopOp.IMMEDIATE:
            vector = create_constant(self._builder, instruction.attribute, instruction.dtype, self._spec.width)
        elif instruction.dtype == "bool":
            vector = vector < 0
        return [vector] * position.vector_count

    def get_byte_offsets(self, operand: int, column: Value, vector_count: int) -> list[Value]:
        if self._spec.width == 1:
            return [column * self._column_strides[operand]]
        item_size = get_item_size(self._spec.operands[operand].dtype)
        first = column * item_size
        return [first + index * self._spec.width * item_size for index in range(vector_count)]

    def _get_lane_addresses(self, operand: int, position: Position) -> list[list[tuple[Value, Value | int]]]:
        """The address and byte offset of each lane of each vector, for an operand that is not contiguous."""
        spec, width = self._spec.operands[operand], self._spec.width
        stride = spec.lane_stride * get_item_size(spec.dtype) if spec.lane_stride else self._column_strides[operand]
        first = self.addresses[operand] + position.column * stride
        starts = range(0, position.vector_count * width, width)
        return [[(first, stride * (start + lane)) for lane in range(width)] for start in starts]

    def _get_sign_offsets(self, position: Position) -> list[Value]:
        return packed_signs.get_byte_offsets(position.slot, position.vector_count, self._spec.width)

    def _emit_instruction(
        self, instruction: Instruction, arguments: list[list[Value]], position: Position, width: int
    ) -> list[Value]:
        op, dtype, operand = instruction.op, instruction.dtype, instruction.operand
        if op is LoopOp.CONSTANT:
            return [self.load_constant(instruction.constant, dtype)]
        if op is LoopOp.IMMEDIATE:
            return [create_constant(self._builder, instruction.attribute, dtype)]
        if op is LoopOp.GATHER:
            return [self._emit_gather(instruction, arguments[0][0], position.column)]
        if op is LoopOp.INDEX:
            first = splat((self.addresses[operand] + position.column).cast(dtype), width)
            first += create_lane_indices(self._builder, dtype, width)
            return [first + index * width for index in range(position.vector_count)]
        if op is LoopOp.CORRELATE:
            return self._emit_correlation(instruction, arguments, position, width)
        if op is Op.CHECK_RANGE:
            self._emit_range_check(instruction, arguments[0])
            return arguments[0]
        if op is LoopOp.LOAD:
            return self._emit_load(operand, dtype, position, width)
        if op is Op.CAST and dtype not in (*HALF_DTYPES, "bool"):
            source = self._spec.instructions[instruction.arguments[0]]
            if source.op is LoopOp.LOAD and self._spec.operands[source.operand].dtype == PACKED_SIGN:
                return self._emit_load(source.operand, dtype, position, width)
        if get_instruction_cost(op) > HIGH_COST:
            # One wide vector interleaves the long chains of dependent instructions.
            result = emit_elementwise(op, dtype, [concatenate_vectors(vectors) for vectors in arguments])
            return split_vector(result, position.vector_count)
        return [emit_elementwise(op, dtype, vectors) for vectors in zip(*arguments, strict=True)]

    def _emit_load(self, operand: int, dtype: str, position: Position, width: int) -> list[Value]:
        address = self.addresses[operand]
        if self._spec.operands[operand].dtype == PACKED_SIGN:
            return [
                packed_signs.load_signs(address, offset, width, dtype) for offset in self._get_sign_offsets(position)
            ]
        if self._spec.operands[operand].lane_stride != 1:
            vectors = self._get_lane_addresses(operand, position)
            return [create_vector([memory.load_value(*lane, dtype) for lane in lanes], width) for lanes in vectors]
        offsets = self.get_byte_offsets(operand, position.column, position.vector_count)
        return [memory.load_value(address, offset, dtype, width) for offset in offsets]

    def _update_status(self, message_index: int, words: Value) -> None:
        """Raises the status word of an error message to the largest lane of `words`, as unsigned numbers."""
        word = words.value
        if words.width > 1:
            word = call_function(self._builder, f"llvm.vector.reduce.umax.v{words.width}i64", INT64, [word])
        status = memory.offset_words(memory.load_word(self._frame), message_index)
        memory.update_atomic("umax", status, Value(self._builder, word, "int64"))

    def _emit_range_check(self, instruction: Instruction, vectors: list[Value]) -> None:
        low, high, message_index = instruction.attribute
        with emit_if(_may_violate_range(vectors, low, high), likely=False):
            violations = [emit_range_violation(x, low, high) for x in vectors]
            with emit_if(reduce(or_, violations).reduce_any(), likely=False):
                for x, is_invalid in zip(vectors, violations, strict=True):
                    self._update_status(message_index, select(is_invalid, x, 0).cast("float64").bitcast("int64"))

    def _emit_gather(self, instruction: Instruction, labels: Value, column: Value) -> Value:
        """A label out of range reads class 0 and sets the status word."""
        width, operand = labels.width, instruction.operand
        class_count, class_stride = (self.load_constant(instruction.constant + index, "int64") for index in range(2))
        labels = labels.cast("int64")
        is_invalid = labels.bitcast("uint64") >= splat(class_count, width)
        with emit_if(memory.pack_mask(is_invalid).cast("bool"), likely=False):
            self._update_status(instruction.attribute, select(is_invalid, labels, 0))
        labels, class_bytes = select(is_invalid, 0, labels), class_stride * get_item_size(instruction.dtype)
        address, lanes = self.addresses[operand] + column * self._column_strides[operand], []
        for lane in range(width):
            lanes.append(memory.load_value(address, labels.get_lane(lane) * class_bytes, instruction.dtype))
            address += self._column_strides[operand]
        return lanes[0] if width == 1 else create_vector(lanes, width)

    def _emit_correlation(
        self, instruction: Instruction, arguments: list[list[Value]], position: Position, width: int
    ) -> list[Value]:
        dtype = instruction.dtype
        sum_dtype = "float32" if dtype in HALF_DTYPES else dtype
        tap_bytes = self.load_constant(instruction.constant, "int64") * get_item_size(dtype)
        (first_offset,) = self.get_byte_offsets(instruction.operand, position.column, 1)
        address = Variable(self.addresses[instruction.operand] + first_offset)
        totals = [Variable(create_constant(self._builder, 0, sum_dtype, width)) for _ in range(position.vector_count)]
        first_tap = instruction.constant + 1
        with emit_range(first_tap, tap_bytes.to_value(first_tap + instruction.attribute)) as constant_index:
            tap, current = splat(self.load_constant(constant_index, dtype).cast(sum_dtype), width), address.load()
            for index, total in enumerate(totals):
                x = memory.load_value(current, index * width * get_item_size(dtype), dtype, width).cast(sum_dtype)
                if arguments:
                    deviation = x - arguments[0][index].cast(sum_dtype)
                    x = deviation * deviation
                total.store(x.multiply_add(tap, total.load()))
            address.store(current + tap_bytes)
        return [total.load().cast(dtype) for total in totals]

    def _emit_store(self, store: Store, position: Position) -> None:
        operand, address = self._spec.operands[store.operand], self.addresses[store.operand]
        if operand.dtype == PACKED_SIGN:
            vectors = self.get_vectors(self._find_sign_source(store.instruction), position)
            for offset, vector in zip(self._get_sign_offsets(position), vectors, strict=True):
                packed_signs.store_signs(address, offset, vector)
            return
        if operand.lane_stride != 1:
            addresses = self._get_lane_addresses(store.operand, position)
            for lanes, vector in zip(addresses, self.get_vectors(store.instruction, position), strict=True):
                for index, lane in enumerate(lanes):
                    memory.store_value(*lane, vector.get_lane(index))
            return
        offsets = self.get_byte_offsets(store.operand, position.column, position.vector_count)
        writes = list(zip(offsets, self.get_vectors(store.instruction, position), strict=True))

        def emit_cached_stores() -> None:
            for offset, vector in writes:
                memory.store_value(address, offset, vector)

        if not operand.uses_nontemporal_store:
            emit_cached_stores()
            return
        alignment = self.get_vector_alignment(store.operand)
        is_aligned = ((address + offsets[0]) & (alignment - 1)).compare("==", 0)
        with self._builder.if_else(is_aligned.value, likely=True) as (aligned, misaligned):
            with aligned:
                for offset, vector in writes:
                    instruction = memory.store_value(address, offset, vector, alignment)
                    instruction.set_metadata("nontemporal", self._builder.module.add_metadata([INT32(1)]))
            with misaligned:
                emit_cached_stores()

    def get_vector_alignment(self, operand: int) -> int:
        return min(NONTEMPORAL_ALIGNMENT, self._spec.width * get_item_size(self._spec.operands[operand].dtype))

    def _find_sign_source(self, index: int) -> int:
        """x for CAST(SIGN(x)), whose signs are cheaper to take directly."""
        instruction = self._spec.instructions[index]
        if instruction.op is Op.CAST and self._spec.instructions[instruction.arguments[0]].op is Op.SIGN:
            return self._spec.instructions[instruction.arguments[0]].arguments[0]
        return index

    def emit_prefetches(self, position: Position) -> None:
        for operand, is_write in self._spec.prefetches:
            item_size = get_item_size(self._spec.operands[operand].dtype)
            first = position.column * item_size
            for offset in range(0, position.vector_count * self._spec.width * item_size, CACHE_LINE_BYTES):
                memory.prefetch_line(self.addresses[operand], first + offset, is_write)
