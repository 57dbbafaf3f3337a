"""Chooses the prefetches and the non-temporal stores for buffers that exceed the caches."""

from collections.abc import Iterable

from ..._compiler.dtypes import PACKED_SIGN, get_item_size
from ..._compiler.loop_ir import LoopOp, Stage
from . import tuning
from .abi import NONTEMPORAL_ALIGNMENT
from .locations import Location
from .tiling import Tiling

# A location, and whether it is written.
Stream = tuple[Location, bool]


def can_bypass_caches(location: Location, tiling: Tiling) -> bool:
    """A cache line that a non-temporal store fills only in part is slow, so such lines must be rare."""
    item_size, columns = get_item_size(location.dtype), tiling.extents[-1]
    pitch = location.strides[tiling.row_axis]
    has_adjacent_rows = pitch == columns >= tuning.MIN_ROW_LENGTH and pitch * item_size % NONTEMPORAL_ALIGNMENT == 0
    run_length = tiling.tile_size if has_adjacent_rows else columns
    is_large_output = location.buffer >= 0 and location.byte_count >= tuning.MIN_NONTEMPORAL_BYTES
    return is_large_output and run_length >= tuning.MIN_NONTEMPORAL_RUN_LENGTH and item_size > 1


def find_streams(stage: Stage, locations: list[Location]) -> list[Stream]:
    """The stage's accesses that run along the last axis of a large buffer."""
    accesses = [(locations[x.operand], False) for x in stage.instructions if x.op is LoopOp.LOAD]
    accesses += [(locations[store.operand], True) for store in stage.stores]
    large_accesses = (x for x in accesses if x[0].byte_count >= tuning.MIN_PREFETCHED_BYTES)
    return [x for x in large_accesses if x[0].strides[-1] == 1 and x[0].dtype != PACKED_SIGN]


def find_row_prefetches(streams: Iterable[Stream], tiling: Tiling) -> list[Stream]:
    """The inputs at a fixed distance ahead."""
    return [
        (location._replace(byte_offset=location.byte_offset + tuning.PREFETCH_DISTANCE_BYTES), False)
        for location, is_write in streams
        if not is_write and location.strides[tiling.column_axis] == 1
    ]


def find_tile_prefetches(streams: Iterable[Stream], tiling: Tiling) -> list[Stream]:
    """The inputs of the next tile, and the outputs of this one."""
    next_axis = max((axis for axis, count in enumerate(tiling.tile_counts) if count > 1), default=0)
    prefetches = []
    for location, is_write in dict.fromkeys(streams):
        strides = list(location.strides)
        if tiling.is_transposed and strides[tiling.column_axis] == tiling.sizes[-1]:
            # The tile is contiguous, so any order of its cache lines serves.
            strides[tiling.row_axis], strides[tiling.column_axis] = tiling.extents[tiling.column_axis], 1
        if strides[tiling.column_axis] == 1 and not (is_write and can_bypass_caches(location, tiling)):
            distance = 0 if is_write else location.tile_strides[next_axis] * get_item_size(location.dtype)
            offset = location.byte_offset + distance
            prefetches.append((location._replace(byte_offset=offset, strides=tuple(strides)), is_write))
    return prefetches
