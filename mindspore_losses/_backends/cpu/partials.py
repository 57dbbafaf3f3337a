"""Splits a reduction that spans several tiles: each tile stores a partial result, and a later pass combines them."""

import struct
from dataclasses import replace

from ..._compiler.dtypes import FLOAT_DTYPES
from ..._compiler.ir import Op
from ..._compiler.loop_ir import Buffer, Instruction, LoopOp, Operand, Reduction, Stage
from ..._compiler.scheduling.expressions import compute_strides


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
    operands, partial_reductions = list(stage.operands), []
    final_operands: list[Operand] = []
    loads: list[Instruction] = []
    final_reductions = []
    for op, instruction, operand in stage.reductions:
        dtype = get_accumulator_dtype(op, stage.instructions[instruction].dtype)
        operands[operand] = Operand(Buffer(shape, dtype), compute_strides(shape))
        partial_reductions.append(Reduction(Op.SUM if op is Op.MEAN else op, instruction, operand))
        final_reductions.append(Reduction(op, len(loads), len(final_operands) + 1))
        loads.append(Instruction(LoopOp.LOAD, dtype, operand=len(final_operands)))
        final_operands += (operands[operand], stage.operands[operand])
    final = Stage(shape, reduced, final_operands, tuple(loads), (), tuple(final_reductions), [], stage.divisor)
    return replace(stage, operands=operands, reductions=tuple(partial_reductions)), final
