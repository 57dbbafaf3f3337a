"""Moves softmax's sum of exponentials into the loop that finds the maximum, so that a row is read once for both."""

from dataclasses import replace

from ..._compiler.ir import Op
from ..._compiler.loop_ir import Buffer, BufferView, Instruction, LoopOp, Reduction, Stage, Store

# As the op of a reduction: Σ exp(x - max x). It follows the MAX reduction of the same instruction.
EXP_SUM = Op.EXP


def _is_same_value(first: Stage, first_index: int, second: Stage, second_index: int) -> bool:
    a, b = first.instructions[first_index], second.instructions[second_index]
    if (a.op, a.dtype, a.attribute) != (b.op, b.dtype, b.attribute) or a.op in (LoopOp.GATHER, LoopOp.CORRELATE):
        return False
    if a.operand >= 0 and first.operands[a.operand] != second.operands[b.operand]:
        return False
    if a.constant >= 0 and first.constant_pool[a.constant] != second.constant_pool[b.constant]:
        return False
    return all(_is_same_value(first, x, second, y) for x, y in zip(a.arguments, b.arguments, strict=True))


def _is_row_value(stage: Stage, index: int) -> bool:
    item = stage.instructions[index]
    if item.operand >= 0 and any(map(min, stage.operands[item.operand].strides, stage.reduced)):
        return False
    return all(_is_row_value(stage, argument) for argument in item.arguments)


def _fuse_stages(first: Stage, second: Stage) -> tuple[Stage, Stage] | None:
    """Matches `first`: m = max(x), and `second`: Σ exp(x - m) or Σ exp(select(row mask, x - m, row value))."""
    if (first.sizes, first.reduced) != (second.sizes, second.reduced) or second.stores or len(second.reductions) != 1:
        return None
    op, exponential, result = second.reductions[0]
    instructions, condition = list(second.instructions), None
    if op is not Op.SUM or instructions[exponential].op not in (Op.EXP, LoopOp.EXP_NONPOSITIVE):
        return None
    shifted = instructions[instructions[exponential].arguments[0]]
    if shifted.op is Op.SELECT and all(_is_row_value(second, index) for index in shifted.arguments[::2]):
        condition, shifted = shifted.arguments[0], instructions[shifted.arguments[1]]
    if shifted.op is not Op.SUB or shifted.dtype not in ("float32", "float64"):
        return None
    value, load = shifted.arguments[0], instructions[shifted.arguments[1]]
    maximum = next((item for item in first.reductions if item.op is Op.MAX), None)
    if (
        maximum is None
        or load.op is not LoopOp.LOAD
        or second.operands[load.operand] != first.operands[maximum.operand]
    ):
        return None
    if not _is_same_value(first, maximum.instruction, second, value):
        return None

    def append_instruction(op: Op | LoopOp, *arguments: int, dtype: str = shifted.dtype, **fields: int) -> int:
        instructions.append(Instruction(op, dtype, arguments, **fields))
        return len(instructions) - 1

    sizes = tuple(1 if is_reduced else size for size, is_reduced in zip(second.sizes, second.reduced, strict=True))
    total = BufferView(Buffer(sizes, shifted.dtype, is_local=True), first.operands[maximum.operand].strides)
    # With m in place of x the exponential is a row value: 1, or NaN for an infinite m, or that of a masked row.
    instructions[value] = load
    factor = append_instruction(LoopOp.LOAD, operand=len(second.operands))
    if condition is not None:
        count = append_instruction(LoopOp.CONSTANT, dtype="int64", constant=len(second.constant_pool))
        factor = append_instruction(Op.SELECT, condition, factor, append_instruction(Op.CAST, count))
    stores = (Store(append_instruction(Op.MUL, factor, exponential), result),)
    reductions = (*first.reductions, Reduction(EXP_SUM, maximum.instruction, len(first.operands)))
    constant_pool = [*second.constant_pool, second.divisor]
    return (
        replace(first, operands=[*first.operands, total], reductions=reductions),
        Stage(sizes, (False,) * len(sizes), [*second.operands, total], tuple(instructions), stores, (), constant_pool),
    )


def fuse_softmax_loops(stages: list[Stage]) -> list[Stage]:
    stages = list(stages)
    for second in range(len(stages)):
        for first in range(second):
            if fused := _fuse_stages(stages[first], stages[second]):
                stages[first], stages[second] = fused
    return stages
