"""Lays out a pass's local buffers in the per-thread scratch memory, which holds one tile of each."""

from collections import defaultdict
from typing import NamedTuple

from ..._compiler.dtypes import get_item_size
from ..._compiler.loop_ir import Buffer, BufferView, Group, LoopOp, Stage
from .abi import CACHE_LINE_BYTES
from .tiling import Tiling

_PAGE_BYTES = 4096


class ScratchView(NamedTuple):
    byte_offset: int
    # In elements.
    strides: tuple[int, ...]


def _pad_bytes(byte_count: int) -> int:
    """Whole cache lines, and no multiple of a page, at which consecutive blocks would compete for cache sets."""
    padded = -(-byte_count // CACHE_LINE_BYTES) * CACHE_LINE_BYTES
    return padded + CACHE_LINE_BYTES * (padded % _PAGE_BYTES == 0)


def _get_correlation_reach(stage: Stage, operand: int) -> int:
    windows = (x for x in stage.instructions if x.op is LoopOp.CORRELATE and x.operand == operand)
    return max((stage.constant_pool[x.constant] * (x.attribute - 1) for x in windows), default=0)


class ScratchLayout:
    def __init__(self, group: Group, tiling: Tiling, keeps_local_buffers: bool) -> None:
        self.byte_count = 0
        self._tiling = tiling
        self._offsets: dict[Buffer, int] = {}
        self._compact_strides: dict[Buffer, tuple[int, ...]] = {}
        uses: dict[Buffer, list[tuple[int, int]]] = defaultdict(list)
        for stage_index, stage in enumerate(group.stages if keeps_local_buffers else ()):
            for index, operand in enumerate(stage.operands):
                if operand.buffer and operand.buffer.is_local:
                    uses[operand.buffer].append((stage_index, index))
        # Each block as (offset, bytes), with the last stage that uses it. Reuse keeps image planes in the caches.
        blocks: dict[tuple[int, int], int] = {}
        for buffer, indices in uses.items():
            byte_count = self._measure_buffer(buffer, [(group.stages[stage], index) for stage, index in indices])
            free = (block for block, last in blocks.items() if last < indices[0][0] and block[1] >= byte_count)
            block = min(free, key=lambda block: block[1], default=None) or (self.allocate(byte_count), byte_count)
            blocks[block], self._offsets[buffer] = indices[-1][0], block[0]

    def allocate(self, byte_count: int) -> int:
        offset = self.byte_count
        self.byte_count += _pad_bytes(byte_count)
        return offset

    def _compute_tile_layout(self, source_strides: tuple[int, ...], dtype: str) -> tuple[tuple[int, ...], int]:
        """The strides and bytes of a tile with contiguous columns, on the axes where `source_strides` is nonzero."""
        tiling, item_size = self._tiling, get_item_size(dtype)
        strides, length = [0] * len(source_strides), 1
        for axis in (tiling.column_axis, tiling.row_axis):
            if source_strides[axis]:
                strides[axis] = length = _pad_bytes(length * item_size) // item_size if length > 1 else 1
                length *= tiling.get_max_extent(axis)
        return tuple(strides), length * item_size

    def allocate_tile(self, source_strides: tuple[int, ...], dtype: str) -> ScratchView:
        strides, byte_count = self._compute_tile_layout(source_strides, dtype)
        return ScratchView(self.allocate(byte_count), strides)

    def _measure_buffer(self, buffer: Buffer, uses: list[tuple[Stage, int]]) -> int:
        views = [(stage.operands[index], _get_correlation_reach(stage, index), stage) for stage, index in uses]
        first = views[0][0]
        if all(operand == first and not operand.offset and not reach for operand, reach, _ in views):
            self._compact_strides[buffer], byte_count = self._compute_tile_layout(first.strides, buffer.dtype)
            return byte_count
        # Slices and windows rely on the buffer's own strides.
        last_element = 0
        for operand, reach, stage in views:
            extents = (min(size, self._tiling.get_max_extent(axis)) for axis, size in enumerate(stage.sizes))
            span = sum((extent - 1) * stride for extent, stride in zip(extents, operand.strides, strict=True))
            last_element = max(last_element, operand.offset + reach + span)
        return (last_element + 1) * get_item_size(buffer.dtype)

    def find_view(self, operand: BufferView) -> ScratchView | None:
        buffer = operand.buffer
        if buffer is None or buffer not in self._offsets:
            return None
        byte_offset = self._offsets[buffer] + operand.offset * get_item_size(buffer.dtype)
        return ScratchView(byte_offset, self._compact_strides.get(buffer, operand.strides))
