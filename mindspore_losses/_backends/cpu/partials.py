"""Splits a reduction that spans several tiles: each tile stores a partial result, and a later pass combines them."""

import struct

from ..._compiler.dtypes import FLOAT_DTYPES
from ..._compiler.ir import Op
from ..._compiler.loop_ir import Stage
from ..._compiler.scheduling import partials


def get_accumulator_dtype(op: Op, dtype: str) -> str:
    if dtype not in FLOAT_DTYPES:
        return dtype if op is Op.MAX else "int64"
    return "float32" if op is Op.MAX and dtype != "float64" else "float64"


def encode_divisor(stage: Stage) -> int:
    return int.from_bytes(struct.pack("<d", stage.divisor), "little")


def split_reductions(stage: Stage, tile_counts: tuple[int, ...]) -> tuple[Stage, Stage | None]:
    """The stage that runs on the tiles, and the one that combines its partial results if it has any.

    A partial result's stride on a reduced axis counts tiles, not elements.
    """
    shape = tuple(tile_counts[axis] if stage.reduced[axis] else size for axis, size in enumerate(stage.sizes))
    reduced = tuple(is_reduced and size > 1 for is_reduced, size in zip(stage.reduced, shape, strict=True))
    if not any(reduced):
        return stage, None
    return partials.split_reductions(stage, shape, reduced, range(len(shape)), get_accumulator_dtype)
