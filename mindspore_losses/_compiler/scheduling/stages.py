"""Builds the loop IR of one group of tasks."""

import struct
from math import prod

import numpy as np

from ..dtypes import FLOAT_DTYPES
from ..ir import Op
from ..loop_ir import (
    HIGH_COST,
    Buffer,
    BufferView,
    Group,
    Instruction,
    LoopOp,
    Reduction,
    Stage,
    Store,
    get_instruction_cost,
)
from .expressions import Expression, Task, View, create_view, traverse_expression
from .grouping import TaskGroup

_WORD_MASK = 2**64 - 1


def _encode_constant(value: float, dtype: str) -> int:
    if dtype not in FLOAT_DTYPES:
        return int(value) & _WORD_MASK
    if dtype == "bfloat16":
        bits = _encode_constant(value, "float32")
        return 0x7FC0 if value != value else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    try:
        return int.from_bytes(struct.pack("<" + np.dtype(dtype).char, value), "little")
    except OverflowError:
        return _encode_constant(value * np.inf, dtype)


class _StageBuilder:
    def __init__(
        self,
        tasks: list[Task],
        rank: int,
        computed_by: dict[Expression, "_StageBuilder"] | None,
        emitted_checks: set[Expression] | None,
    ) -> None:
        self._tasks, self._rank, self._computed_by, self._emitted_checks = tasks, rank, computed_by, emitted_checks
        self._shape = tasks[0].shape
        self._operands: dict[BufferView, int] = {}
        self._instructions: list[Instruction] = []
        self._indices: dict[Expression, int] = {}
        self._constant_pool: list[int] = []
        self._saved: dict[Expression, View] = {}
        self._stores: list[Store] = []
        self._reductions: list[Reduction] = []
        for task in tasks:
            result = self._add_expression(task.expression), self._add_view(task.target)
            if task.reduction:
                self._reductions.append(Reduction(task.reduction, *result))
            else:
                self._stores.append(Store(*result))

    def _add_operand(self, buffer: Buffer | None, strides: tuple[int, ...], offset: int = 0) -> int:
        operand = BufferView(buffer, (0,) * (self._rank - len(strides)) + strides, offset)
        return self._operands.setdefault(operand, len(self._operands))

    def _add_view(self, view: View) -> int:
        return self._add_operand(view.buffer, view.strides, view.offset)

    def _add_constants(self, *words: int) -> int:
        self._constant_pool += words
        return len(self._constant_pool) - len(words)

    def save_expression(self, expression: Expression) -> View:
        """Stores a value that this stage computes, for a later stage of the group."""
        if expression not in self._saved:
            view = self._saved[expression] = create_view(Buffer(self._shape, expression.dtype, is_local=True))
            self._stores.append(Store(self._indices[expression], self._add_view(view)))
        return self._saved[expression]

    def _find_producer(self, expression: Expression) -> "_StageBuilder | None":
        """The earlier stage that computes a costly value."""
        is_costly = get_instruction_cost(expression.op) >= HIGH_COST
        if not is_costly or self._computed_by is None or expression.shape != self._shape:
            return None
        producer = self._computed_by.setdefault(expression, self)
        return None if producer is self else producer

    def _add_expression(self, root: Expression) -> int:
        for expression in traverse_expression(root, lambda x: x in self._indices or bool(self._find_producer(x))):
            if expression in self._indices:
                continue
            if self._emitted_checks and expression in self._emitted_checks:
                self._indices[expression] = self._indices[expression.arguments[0]]
            else:
                if expression.op is Op.CHECK_RANGE and self._emitted_checks is not None:
                    self._emitted_checks.add(expression)
                self._indices[expression] = len(self._instructions)
                self._instructions.append(self._create_instruction(expression))
        return self._indices[root]

    def _create_instruction(self, expression: Expression) -> Instruction:
        op, dtype, attribute = expression.op, expression.dtype, expression.attribute
        if producer := self._find_producer(expression):
            return Instruction(LoopOp.LOAD, dtype, operand=self._add_view(producer.save_expression(expression)))
        arguments = tuple(self._indices[x] for x in expression.arguments)
        operand = self._add_view(expression.view) if expression.view else -1
        if op is LoopOp.CONSTANT:
            return Instruction(op, dtype, constant=self._add_constants(_encode_constant(attribute, dtype)))
        if op is LoopOp.INDEX:
            return Instruction(op, dtype, operand=self._add_operand(None, (1, 0)))
        if op is LoopOp.GATHER:
            return Instruction(op, dtype, arguments, operand, self._add_constants(*attribute[:2]), attribute[2])
        if op is LoopOp.CORRELATE:
            tap_stride, taps = attribute
            constant = self._add_constants(tap_stride, *(_encode_constant(tap, dtype) for tap in taps))
            return Instruction(op, dtype, arguments, operand, constant, len(taps))
        return Instruction(op, dtype, arguments, operand, -1, attribute)

    def build_stage(self) -> Stage:
        sizes = (1,) * (self._rank - len(self._shape)) + self._shape
        # Reductions come first among the tasks.
        flags = self._tasks[0].reduced
        reduced = (False,) * (self._rank - len(flags)) + flags
        divisor = prod(size for size, is_reduced in zip(sizes, reduced, strict=True) if is_reduced)
        results = tuple(self._stores), tuple(self._reductions)
        operands, instructions = list(self._operands), tuple(self._instructions)
        return Stage(sizes, reduced, operands, instructions, *results, self._constant_pool, divisor)


def _can_merge_axes(group: Group, outer: int, inner: int) -> bool:
    stages = [stage for stage in group.stages if stage.sizes[outer] * stage.sizes[inner] > 1]
    if group.shared[outer] != group.shared[inner] or len({(x.sizes[outer], x.sizes[inner]) for x in stages}) > 1:
        return False
    return all(
        stage.reduced[outer] == stage.reduced[inner]
        and all(operand.strides[outer] == operand.strides[inner] * stage.sizes[inner] for operand in stage.operands)
        for stage in stages
    )


def _merge_axes(group: Group) -> None:
    """Drops axes of size 1, and merges neighbours that every stage traverses contiguously."""
    runs: list[list[int]] = []
    for axis, size in enumerate(group.sizes):
        if size > 1 and runs and _can_merge_axes(group, runs[-1][-1], axis):
            runs[-1].append(axis)
        elif size > 1:
            runs.append([axis])
    runs = runs or [[0]]
    kept = [run[-1] for run in runs]
    group.shared = tuple(group.shared[axis] or group.is_scalar for axis in kept)
    for stage in group.stages:
        stage.sizes = tuple(prod(stage.sizes[axis] for axis in run) for run in runs)
        stage.reduced = tuple(stage.reduced[axis] for axis in kept)
        stage.operands = [
            BufferView(x.buffer, tuple([x.strides[axis] for axis in kept]), x.offset) for x in stage.operands
        ]


def build_group(task_group: TaskGroup, stores_costly_values: bool, emitted_checks: set[Expression] | None) -> Group:
    """`emitted_checks` holds the range checks of the earlier stages, which no stage repeats. None repeats them."""
    rank = max(1, *(len(task.shape) for task in task_group.tasks))
    computed_by: dict[Expression, _StageBuilder] | None = {} if stores_costly_values else None
    # A later builder can add a store to an earlier one.
    builders = [_StageBuilder(tasks, rank, computed_by, emitted_checks) for tasks in task_group.find_stages()]
    shared = tuple(axis in task_group.shared_axes for axis in range(-rank, 0))
    group = Group([builder.build_stage() for builder in builders], shared)
    _merge_axes(group)
    if len(group.shared) > 1 and task_group.has_packed_signs:
        raise ValueError(f"Packed signs need a stage with one axis, but its sizes are {group.sizes}.")
    return group
