"""The launch record: the array of 64-bit words that tells the compiled runtime what to run.

A record is a header, the byte offset of each error message, the passes, and the messages.
A pass is its fields, the number of tiles along each axis, and its steps. Every step runs on each tile in turn.
A step is its fields, its operands, and its kernel's parameters.
An operand is its fields, and its stride in bytes from tile to tile along each axis.

A kernel is `void kernel(frame, parameters, row_count, column_count)`. The frame has the address of the status words and
then each operand's address. The parameters are each operand's row and column stride in bytes, then the constant pool.
Status word n is 0, or the largest label, as an unsigned number, that a GATHER with error message n rejected.
For a CHECK_RANGE it has the bits of a rejected value in float64.
"""

import struct
from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from .kernel_spec import KernelSpec, TransposeSpec

RUN, PASS_COUNT, SCRATCH_BYTES, THREAD_WORKSPACE_BYTES, WORKSPACE_INDEX, MESSAGE_COUNT, HEADER_FIELDS = range(7)
LENGTH, THREAD_COUNT, TILE_COUNT, TILES_PER_TASK, RANK, STEP_COUNT, FRAME_LENGTH, PASS_FIELDS = range(8)
KERNEL, OPERAND_COUNT, ROW_EXTENT = range(1, 4)
EXTENT_AXIS, EXTENT_SIZE, EXTENT_LAST_SIZE, EXTENT_FIELDS = range(4)
COLUMN_EXTENT = ROW_EXTENT + EXTENT_FIELDS
STEP_FIELDS = COLUMN_EXTENT + EXTENT_FIELDS
BUFFER, OFFSET, OPERAND_FIELDS = range(3)

# Other buffers than the inputs and outputs. Scratch memory is per thread. A view with NO_BUFFER is the loop index.
WORKSPACE_BUFFER, SCRATCH_BUFFER, NO_BUFFER = -1, -2, -3
MAX_THREAD_COUNT = 64
WORD_BYTES = 8
CACHE_LINE_BYTES = 64
# MindSpore aligns its buffers to no more than this. LLVM splits a wider non-temporal store into parts of this size.
NONTEMPORAL_ALIGNMENT = 16


class Extent(NamedTuple):
    """The size of a tile along one axis."""

    axis: int
    size: int
    last_size: int


class Address(NamedTuple):
    """Where an operand lies in each tile. Offsets and strides are in bytes."""

    buffer: int
    offset: int
    tile_strides: tuple[int, ...]
    row_stride: int
    column_stride: int


class Step(NamedTuple):
    kernel: KernelSpec | TransposeSpec
    rows: Extent
    columns: Extent
    operands: list[Address]
    constant_pool: list[int]


class Pass(NamedTuple):
    tile_counts: tuple[int, ...]
    tiles_per_task: int
    # The most threads that pay off.
    thread_count: int
    steps: list[Step]


class Plan(NamedTuple):
    passes: list[Pass]
    error_messages: list[str]
    scratch_bytes: int
    # The workspace lies either in the calling thread's memory, or in the buffer at `workspace_index`.
    thread_workspace_bytes: int
    workspace_bytes: int = 0
    workspace_index: int = 0


KernelResolver = Callable[[KernelSpec | TransposeSpec], int]


def _encode_step(step: Step, resolve_kernel: KernelResolver) -> list[int]:
    words = [resolve_kernel(step.kernel), len(step.operands), *step.rows, *step.columns]
    for operand in step.operands:
        words += (operand.buffer, operand.offset, *operand.tile_strides)
    for operand in step.operands:
        words += (operand.row_stride, operand.column_stride)
    words += step.constant_pool
    return [1 + len(words), *words]


def _encode_pass(item: Pass, resolve_kernel: KernelResolver, thread_limit: int) -> list[int]:
    words = [
        min(item.thread_count, thread_limit, MAX_THREAD_COUNT),
        prod(item.tile_counts),
        item.tiles_per_task,
        len(item.tile_counts),
        len(item.steps),
        1 + max(len(step.operands) for step in item.steps),
        *item.tile_counts,
    ]
    for step in item.steps:
        words += _encode_step(step, resolve_kernel)
    return [1 + len(words), *words]


def _pack_words(words: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(words)}Q", *[word & 0xFFFF_FFFF_FFFF_FFFF for word in words])


def encode_record(plan: Plan, run_address: int, resolve_kernel: KernelResolver, thread_limit: int) -> bytes:
    """The record holds no address but those of functions, so it may be copied."""
    messages = [message.encode() + b"\0" for message in plan.error_messages]
    header = [run_address, len(plan.passes), plan.scratch_bytes, plan.thread_workspace_bytes, plan.workspace_index]
    passes = [word for item in plan.passes for word in _encode_pass(item, resolve_kernel, thread_limit)]
    start = WORD_BYTES * (HEADER_FIELDS + len(messages) + len(passes))
    offsets = [start + sum(map(len, messages[:index])) for index in range(len(messages))]
    return _pack_words([*header, len(messages), *offsets, *passes]) + b"".join(messages)
