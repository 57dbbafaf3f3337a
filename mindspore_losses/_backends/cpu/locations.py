"""Where each operand of a stage lies in memory."""

from typing import NamedTuple

from ..._compiler.dtypes import get_bit_width, get_item_size, get_storage_bytes
from ..._compiler.loop_ir import BufferView, Stage, Workspace
from . import abi
from .scratch import ScratchLayout, ScratchView
from .tiling import Tiling


class Location(NamedTuple):
    buffer: int
    dtype: str
    byte_offset: int
    # In elements, within a tile and from tile to tile.
    strides: tuple[int, ...]
    tile_strides: tuple[int, ...]
    # The size of the whole buffer, or 0 in scratch memory.
    byte_count: int = 0

    def get_address(self, row_axis: int, column_axis: int) -> abi.Address:
        bits = 8 if self.buffer == abi.NO_BUFFER else get_bit_width(self.dtype)
        tile_strides = tuple([stride * bits // 8 for stride in self.tile_strides])
        row_stride, column_stride = self.strides[row_axis] * bits // 8, self.strides[column_axis] * bits // 8
        return abi.Address(self.buffer, self.byte_offset, tile_strides, row_stride, column_stride)


def locate_scratch(view: ScratchView, dtype: str) -> Location:
    return Location(abi.SCRATCH_BUFFER, dtype, view.byte_offset, view.strides, (0,) * len(view.strides))


def locate_operands(stage: Stage, tiling: Tiling, scratch: ScratchLayout, workspace: Workspace) -> list[Location]:
    def locate_operand(operand: BufferView, is_reduction_result: bool) -> Location:
        buffer, strides = operand.buffer, operand.strides
        tile_strides = [stride * extent for stride, extent in zip(strides, tiling.extents, strict=True)]
        if buffer is None:
            return Location(abi.NO_BUFFER, "int64", 0, strides, tuple(tile_strides))
        if view := scratch.find_view(operand):
            return locate_scratch(view, buffer.dtype)
        if is_reduction_result:
            # Along a reduced axis, each tile has one partial result.
            reduced = stage.reduced
            tile_strides = [strides[axis] if reduced[axis] else stride for axis, stride in enumerate(tile_strides)]
            strides = tuple(0 if reduced[axis] else stride for axis, stride in enumerate(strides))
        index, offset = buffer.index, operand.offset * get_item_size(buffer.dtype)
        if index is None:
            index, offset = abi.WORKSPACE_BUFFER, offset + workspace.get_offset(buffer)
        byte_count = get_storage_bytes(buffer.shape, buffer.dtype)
        return Location(index, buffer.dtype, offset, strides, tuple(tile_strides), byte_count)

    results = {reduction.operand for reduction in stage.reductions}
    return [locate_operand(operand, index in results) for index, operand in enumerate(stage.operands)]
