"""Splits a reduction in two: each tile or block stores a partial result, and a later stage combines them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..ir import Op
from ..loop_ir import Buffer, BufferView, Instruction, LoopOp, Reduction, Stage
from .expressions import compute_strides


def split_reductions(
    stage: Stage,
    sizes: tuple[int, ...],
    reduced: tuple[bool, ...],
    axes: Sequence[int | None],
    get_partial_dtype: Callable[[Op, str], str],
) -> tuple[Stage, Stage]:
    """The stage with partial results of the shape `sizes`, and the stage that reduces their axes in `reduced`.

    `axes` has the axis of `stage`, or None, for each axis of the partial results.
    """
    strides = compute_strides(sizes)
    stage_strides = tuple(strides[axes.index(axis)] if axis in axes else 0 for axis in range(len(stage.sizes)))
    first = replace(stage, operands=list(stage.operands), reductions=())
    final = Stage(sizes, reduced, [], (), (), (), [], stage.divisor)
    for index, (op, instruction, operand) in enumerate(stage.reductions):
        partials, result = (
            Buffer(sizes, get_partial_dtype(op, stage.instructions[instruction].dtype)),
            stage.operands[operand],
        )
        first.operands[operand] = BufferView(partials, stage_strides)
        first.reductions += (Reduction(Op.SUM if op is Op.MEAN else op, instruction, operand),)
        result_strides = tuple(0 if axis is None else result.strides[axis] for axis in axes)
        final.operands += [BufferView(partials, strides), result._replace(strides=result_strides)]
        final.instructions += (Instruction(LoopOp.LOAD, partials.dtype, operand=2 * index),)
        final.reductions += (Reduction(op, index, 2 * index + 1),)
    return first, final
