"""Emits the copies that turn short rows, such as 10 classes, into long ones and back."""

from typing import Any

from llvmlite import ir

from ...llvm.control_flow import define_function, emit_range
from ...llvm.values import Value, concatenate_vectors, split_vector
from ..kernel_spec import TRANSPOSE_BLOCK_SIZE, TransposeSpec
from . import memory
from .reductions import get_overlapped_column

# Float lanes select the cheapest shuffles on x86. The bits are only moved.
_DTYPES = {1: "uint8", 2: "uint16", 4: "float32", 8: "float64"}


def _transpose_blocks(vectors: list[Value]) -> list[Value]:
    """Transposes each 4×4 block of four vectors. No lane leaves its block."""
    width = vectors[0].width

    def shuffle(first: Value, second: Value, pattern: tuple[int, ...]) -> Value:
        return first.shuffle([start + lane for start in range(0, width, 4) for lane in pattern], second)

    pairs = [
        [shuffle(a, b, (lane, width + lane, lane + 1, width + lane + 1)) for a, b in (vectors[:2], vectors[2:])]
        for lane in (0, 2)
    ]
    return [shuffle(a, b, (lane, lane + 1, width + lane, width + lane + 1)) for a, b in pairs for lane in (0, 2)]


def _copy_block(spec: TransposeSpec, source: Value, pitch: Value, copy_rows: list[Value]) -> None:
    dtype, width = _DTYPES[spec.item_size], spec.width
    offsets = [[pitch * column for column in range(first, width, 4)] for first in range(4)]
    if spec.is_store:
        vectors = _transpose_blocks([memory.load_value(row, 0, dtype, width) for row in copy_rows])
        parts = [split_vector(vector, width // 4) for vector in vectors]
        for column in range(width):
            memory.store_value(source, offsets[column % 4][column // 4], parts[column % 4][column // 4])
    else:
        vectors = [concatenate_vectors([memory.load_value(source, x, dtype, 4) for x in part]) for part in offsets]
        for row, vector in zip(copy_rows, _transpose_blocks(vectors), strict=True):
            memory.store_value(row, 0, vector)


def _copy_interleaved(spec: TransposeSpec, source: Value, copy_rows: list[Value]) -> None:
    dtype, width, count = _DTYPES[spec.item_size], spec.width, spec.block_size
    if spec.is_store:
        vectors = [memory.load_value(row, 0, dtype, width) for row in copy_rows]
        joined = concatenate_vectors((vectors * 2)[:TRANSPOSE_BLOCK_SIZE])
        memory.store_value(source, 0, joined.shuffle([row * width + n for n in range(width) for row in range(count)]))
    else:
        joined = memory.load_value(source, 0, dtype, width * count)
        for index, row in enumerate(copy_rows):
            memory.store_value(row, 0, joined.shuffle(range(index, width * count, count)))


def emit_transpose(module: Any, name: str, spec: TransposeSpec) -> None:
    builder, (frame, parameters, row_count, column_count) = define_function(module, name, ir.VoidType(), 4)
    source, copy = memory.load_word(frame, 1), memory.load_word(frame, 2)
    pitch, copy_row_stride = memory.load_word(parameters, 1), memory.load_word(parameters, 2)
    with emit_range(0, row_count, spec.block_size) as row_slot:
        row = get_overlapped_column(row_slot, row_count, spec.block_size)
        first_block = source + row * spec.item_size
        row_addresses = [copy + (row + index) * copy_row_stride for index in range(spec.block_size)]
        with emit_range(0, column_count, spec.width) as column_slot:
            column = get_overlapped_column(column_slot, column_count, spec.width)
            copy_rows = [address + column * spec.item_size for address in row_addresses]
            if spec.block_size == TRANSPOSE_BLOCK_SIZE:
                _copy_block(spec, first_block + column * pitch, pitch, copy_rows)
            else:
                _copy_interleaved(spec, first_block + column * pitch, copy_rows)
    builder.ret_void()
