"""Per-element expressions and the tasks that evaluate them.

Shapes here have no leading 1s, so equal shapes broadcast alike. Broadcasting is implicit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from ..ir import Op
from ..loop_ir import Buffer, LoopOp, get_instruction_cost
from ..shapes import Shape, broadcast_shapes


def strip_shape(shape: Shape) -> Shape:
    while shape and shape[0] == 1:
        shape = shape[1:]
    return shape


def get_dimension(shape: Shape, axis: int) -> int:
    return shape[axis] if -axis <= len(shape) else 1


def _find_long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape, -len(shape)) if size > 1]


def have_same_long_axes(first: Shape, second: Shape) -> bool:
    """Whether the shapes differ only in axes of size 1."""
    return [size for size in first if size > 1] == [size for size in second if size > 1]


def compute_strides(shape: Shape) -> tuple[int, ...]:
    """The strides of a contiguous array, with 0 for an axis of size 1."""
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride if size > 1 else 0)
        stride *= size
    return tuple(reversed(strides))


class View(NamedTuple):
    buffer: Buffer
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0
    # Whether each axis is the buffer's axis at the same position, possibly sliced.
    preserves_axes: bool = True

    @property
    def is_whole_buffer(self) -> bool:
        """Whether the view has all of the buffer's elements, in the buffer's order."""
        return prod(self.shape) == prod(self.buffer.shape) and self.strides == compute_strides(self.shape)

    def slice_axis(self, axis: int, start: int, size: int) -> View:
        if -axis > len(self.shape):
            return self
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + start * strides[axis]
        shape[axis], strides[axis] = size, strides[axis] if size > 1 else 0
        stripped = strip_shape(tuple(shape))
        return self._replace(shape=stripped, strides=tuple(strides[len(shape) - len(stripped) :]), offset=offset)

    def transpose(self, axes: tuple[int, ...]) -> View:
        shape = strip_shape(tuple(get_dimension(self.shape, axis) for axis in axes))
        strides = tuple(self.strides[axis] if -axis <= len(self.shape) else 0 for axis in axes)
        return View(self.buffer, shape, strides[len(axes) - len(shape) :], self.offset, False)

    def move_axes(self, source: Shape, destination: Shape) -> View:
        """This view, which broadcasts to `source`, after a reshape that only adds and removes axes of size 1."""
        shape, strides = [1] * len(destination), [0] * len(destination)
        for old_axis, new_axis in zip(_find_long_axes(source), _find_long_axes(destination), strict=True):
            if -old_axis <= len(self.shape):
                shape[new_axis], strides[new_axis] = self.shape[old_axis], self.strides[old_axis]
        stripped = strip_shape(tuple(shape))
        return View(self.buffer, stripped, tuple(strides[len(shape) - len(stripped) :]), self.offset, False)


def create_view(buffer: Buffer, shape: Shape | None = None) -> View:
    """A view of the whole buffer, optionally in another shape."""
    shape = buffer.shape if shape is None else shape
    return View(buffer, shape, compute_strides(shape), 0, shape == buffer.shape)


class Expression:
    """An instruction with its arguments. Expressions are interned, so they compare by identity."""

    __slots__ = (
        "arguments",
        "attribute",
        "cost",
        "dtype",
        "has_index",
        "is_reshapable",
        "op",
        "reads",
        "shape",
        "view",
    )

    def __init__(
        self, op: Op | LoopOp, dtype: str, arguments: tuple[Expression, ...], view: View | None, attribute: Any
    ) -> None:
        self.op, self.dtype, self.arguments, self.view, self.attribute = op, dtype, arguments, view, attribute
        shape: Shape = view.shape if view else (attribute, 1) if op is LoopOp.INDEX else ()
        reads: frozenset[View] = frozenset((view,) if view else ())
        cost, has_index = get_instruction_cost(op), op is LoopOp.INDEX
        for argument in arguments:
            if argument.shape and argument.shape != shape:
                shape = broadcast_shapes(shape, argument.shape) if shape else argument.shape
            reads |= argument.reads
            has_index |= argument.has_index
            # Scalars are computed outside loops.
            cost += argument.cost if argument.shape else 0
        self.shape: Shape = shape
        self.reads: frozenset[View] = reads
        self.cost: int = cost
        self.has_index: bool = has_index
        # Whether every operand is a scalar or a whole buffer of this shape.
        self.is_reshapable: bool = not shape or (
            all(x.is_reshapable and x.shape in (shape, ()) for x in arguments)
            and (op is LoopOp.LOAD and view.is_whole_buffer if view else op is not LoopOp.INDEX)
        )


def traverse_expression(root: Expression, is_leaf: Callable[[Expression], bool]) -> Iterator[Expression]:
    """The distinct subexpressions of `root`, each after its arguments. Those of a leaf are not visited."""
    seen, stack = set(), [(root, False)]
    while stack:
        expression, is_expanded = stack.pop()
        if is_expanded:
            yield expression
        elif expression not in seen:
            seen.add(expression)
            stack.append((expression, True))
            if not is_leaf(expression):
                stack += [(x, False) for x in reversed(expression.arguments)]


class ExpressionPool:
    def __init__(self) -> None:
        self._expressions: dict[Any, Expression] = {}

    def create(
        self, op: Op | LoopOp, dtype: str, *arguments: Expression, view: View | None = None, attribute: Any = None
    ) -> Expression:
        # The repr keeps 0.0 and -0.0 apart.
        key = (op, dtype, arguments, view, attribute if attribute is None else repr(attribute))
        expression = self._expressions.get(key)
        if expression is None:
            expression = self._expressions[key] = Expression(op, dtype, arguments, view, attribute)
        return expression


@dataclass(eq=False, slots=True)
class Task:
    """Evaluates `expression` over `shape`, and stores or reduces it into `target`."""

    shape: Shape
    expression: Expression
    target: View
    reduction: Op | None = None
    # For each axis of `shape`, whether it is reduced. Empty for a store.
    reduced: tuple[bool, ...] = ()
