"""Divides a group's iterations into two-dimensional tiles. The division never depends on the number of threads."""

from math import prod

from ..._compiler.loop_ir import Group, LoopOp, Stage
from . import tuning
from .abi import Extent

# Tiles then start on a cache line, even in a buffer of packed signs.
_COLUMN_ALIGNMENT = 256


def has_correlation(stage: Stage) -> bool:
    return any(instruction.op is LoopOp.CORRELATE for instruction in stage.instructions)


def can_tile(group: Group) -> bool:
    """Whether the last axis and one more cover the private axes."""
    return group.shared[:-1].count(False) <= 1


def _round_down(size: int, multiple: int) -> int:
    return size - size % multiple if size >= multiple else size


class Tiling:
    """Vectors run along `column_axis`. A tile has size 1 on every axis but that one and `row_axis`."""

    def __init__(self, group: Group, width: int) -> None:
        self._group, self._width = group, width
        self.sizes = sizes = group.sizes
        self._reduced = [any(flags) for flags in zip(*(stage.reduced for stage in group.stages), strict=True)]
        last_axis, other_axis = len(sizes) - 1, self._choose_other_axis()
        short_length = tuning.SHORT_REDUCED_ROW_LENGTH if self._reduced[-1] else tuning.SHORT_ROW_LENGTH
        self.is_transposed = sizes[-1] < short_length <= sizes[other_axis] and not any(
            map(has_correlation, group.stages)
        )
        self.row_axis, self.column_axis = (last_axis, other_axis) if self.is_transposed else (other_axis, last_axis)
        self.extents = [1] * len(sizes)
        self.extents[self.row_axis], self.extents[self.column_axis] = self._choose_extents()
        self.tile_size = prod(self.extents)
        self.tile_counts = tuple(map(self._count_tiles, sizes, self.extents))

    def _choose_other_axis(self) -> int:
        sizes, axes = self.sizes, range(len(self.sizes) - 1)
        candidates = [axis for axis in axes if not self._group.shared[axis]]
        if not candidates and not self._reduced[-1]:
            candidates = [axis for axis in axes if self._reduced[axis]]
        if not candidates and sizes[-2] * sizes[-1] >= tuning.MIN_ROW_LENGTH:
            return axes[-1]
        return max(reversed(candidates or axes), key=sizes.__getitem__)

    def _choose_extents(self) -> tuple[int, int]:
        group, width = self._group, self._width
        rows, columns = self.sizes[self.row_axis], self.sizes[self.column_axis]
        has_temporaries = len(group.stages) > 1 or self.is_transposed
        tile_size = tuning.GROUP_TILE_SIZE if has_temporaries else tuning.TILE_SIZE
        spans_rows = not group.shared[self.row_axis] or self.is_transposed
        reduces_only_rows = self._reduced[self.row_axis] and not self._reduced[self.column_axis]
        if group.shared[self.column_axis]:
            if spans_rows:
                limit = max(tile_size // rows, min(tuning.MIN_ROW_LENGTH, tuning.MAX_GROUP_TILE_SIZE // rows))
                columns = min(columns, max(_round_down(limit, 4 * width), 4 * width))
            else:
                limit = tuning.COLUMN_BLOCK_SIZE if reduces_only_rows else tile_size
                columns = min(columns, _round_down(limit, _COLUMN_ALIGNMENT))
        if not spans_rows:
            min_rows = width if has_temporaries and width * columns <= tuning.MAX_GROUP_TILE_SIZE else 1
            limit = max(tile_size // columns, tuning.MIN_REDUCED_ROWS if reduces_only_rows else min_rows)
            rows = min(rows, _round_down(limit, width))
        return rows, columns

    def _count_tiles(self, size: int, extent: int) -> int:
        count, remainder = divmod(size, extent)
        # The last tile absorbs a remainder that is shorter than a vector.
        return count + (remainder >= (self._width if extent >= self._width else 1))

    def get_extent(self, stage: Stage, axis: int) -> Extent:
        size = stage.sizes[axis]
        extent = min(size, self.extents[axis])
        return Extent(axis, extent, size - (self.tile_counts[axis] - 1) * extent)

    def get_max_extent(self, axis: int) -> int:
        extent = self.extents[axis]
        return max(extent, self.sizes[axis] - (self.tile_counts[axis] - 1) * extent)

    def get_stage_axes(self, stage: Stage) -> tuple[int, int]:
        """The row and column axes of a stage. One that computes a value for each row has its vectors along the rows."""
        if stage.sizes[self.column_axis] == 1:
            return self.column_axis, self.row_axis
        return self.row_axis, self.column_axis
