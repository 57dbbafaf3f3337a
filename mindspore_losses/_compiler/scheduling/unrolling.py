"""Replaces the tensors that have a short axis, such as (N, 4) boxes, by one tensor for each index of that axis.

Slices, paddings, concatenations and reductions on the axis then disappear, and all loops run along the long axes.
"""

from collections import Counter, defaultdict
from functools import reduce
from math import inf
from operator import add

from .. import functions as F
from ..ir import CLASS_AXIS, Graph, Node, Op, sort_topologically
from ..ops import OP_INFOS, Category
from ..shapes import resize_axis
from .expressions import get_dimension

_MAX_AXIS_SIZE = 8
# The most copies of an expression, over all unrolled axes.
_MAX_COPY_COUNT = 16
# A smaller tensor would not fill the loops that remain.
_MIN_REMAINING_SIZE = 64
_SHORT_ROW_LENGTH = 16
# With more copies than this, a reduction over an outer axis gains nothing.
_MAX_REDUCED_AXIS_SIZE = 4
_REDUCTIONS = (Op.SUM, Op.MEAN, Op.MAX)


def _get_layout_axis(node: Node) -> int | None:
    return node.attributes if node.op is Op.JOIN else node.attributes[0] if node.op in (Op.SLICE, Op.PAD) else None


def _is_short(node: Node, axis: int) -> bool:
    size = get_dimension(node.shape, axis)
    return 1 < size <= _MAX_AXIS_SIZE and (node.size >= size * _MIN_REMAINING_SIZE or node.op is Op.IOTA)


def _can_unroll(node: Node, axis: int) -> bool:
    if node.op is Op.RESHAPE:
        return _is_short(node, axis) and node.shape[axis:] == node.inputs[0].shape[axis:]
    is_listed = node.op in (Op.INPUT, Op.BROADCAST, Op.SLICE, Op.PAD, Op.JOIN, Op.IOTA, *_REDUCTIONS)
    return (is_listed or OP_INFOS[node.op].category is Category.ELEMENTWISE) and _is_short(node, axis)


def _find_seeds(order: list[Node], axis: int) -> list[Node]:
    layouts = [node for node in order if _get_layout_axis(node) == axis]
    slice_counts = Counter(node.inputs[0] for node in layouts if node.op is Op.SLICE)
    seeds = [x for x in layouts if x.op is not Op.SLICE or slice_counts[x.inputs[0]] > 1]
    seeds += [x for x, count in slice_counts.items() if count > 1]
    reductions = [x for x in order if x.op in _REDUCTIONS and x.attributes and x.attributes[-1] == axis]
    if axis == -2:
        # A tile spans this axis and the last one, and neither fills a vector.
        seeds += [x.inputs[0] for x in reductions if 1 < x.shape[-1] < _SHORT_ROW_LENGTH]
    if axis < -1:
        # The totals then stay in registers.
        seeds += [x.inputs[0] for x in reductions if x.inputs[0].shape[axis] <= _MAX_REDUCED_AXIS_SIZE]
    return seeds


def _find_unrolled_nodes(order: list[Node], axis: int) -> set[Node]:
    """The nodes that are connected to a seed through nodes that have the short axis."""
    neighbours = defaultdict(list)
    for node in order:
        for x in node.inputs:
            neighbours[node].append(x)
            neighbours[x].append(node)
    stack, unrolled = _find_seeds(order, axis), set()
    while stack:
        node = stack.pop()
        if node not in unrolled and _can_unroll(node, axis):
            unrolled.add(node)
            stack += neighbours[node]
    return unrolled


class _Unroller:
    def __init__(self, order: list[Node], axis: int, unrolled: set[Node]) -> None:
        self._axis = axis
        self._columns: dict[Node, list[Node]] = {}
        self.copies: dict[Node, Node] = {}
        for node in order:
            if node in unrolled:
                shape = resize_axis(node.shape, axis, 1)
                self._columns[node] = [F.broadcast_to(x, shape) for x in self._unroll_node(node)]
                self.copies[node] = node if node.op is Op.INPUT else F.join(self._columns[node], axis)
            else:
                self.copies[node] = self._copy_node(node)

    def _get_columns(self, node: Node, count: int = 1) -> list[Node]:
        """A node that broadcasts along the axis is repeated `count` times."""
        size, copy = get_dimension(node.shape, self._axis), self.copies[node]
        if node in self._columns:
            return self._columns[node]
        return [F.slice_axis(copy, self._axis, index, 1) for index in range(size)] if size > 1 else [copy] * count

    def _unroll_node(self, node: Node) -> list[Node]:
        count, shape = node.shape[self._axis], resize_axis(node.shape, self._axis, 1)
        if node.op is Op.INPUT:
            return [F.slice_axis(node, self._axis, index, 1) for index in range(count)]
        if node.op is Op.IOTA:
            return [F.create_constant(index, node.dtype) for index in range(node.shape[CLASS_AXIS])]
        if _get_layout_axis(node) != self._axis:
            operands = zip(*(self._get_columns(x, count) for x in node.inputs), strict=True)
            return [_apply_in_shape(node, inputs, shape) for inputs in operands]
        if node.op is Op.JOIN:
            return [column for x in node.inputs for column in self._get_columns(x)]
        (source,), (_, start, end) = node.inputs, node.attributes
        if node.op is Op.PAD:
            zero = F.create_constant(0, node.dtype)
            return [zero] * start + self._get_columns(source) + [zero] * end
        if source in self._columns:
            return self._columns[source][start : start + count]
        return [F.slice_axis(self.copies[source], self._axis, start + index, 1) for index in range(count)]

    def _copy_node(self, node: Node) -> Node:
        columns = self._columns.get(node.inputs[0]) if node.inputs else None
        if columns and node.op is Op.SLICE and node.attributes[0] == self._axis:
            _, start, size = node.attributes
            return F.join(columns[start : start + size], self._axis)
        # A sum in 16 bits would be rounded after each column.
        is_reduced = node.op in _REDUCTIONS and get_dimension(node.shape, self._axis) == 1
        if columns and is_reduced and node.dtype in ("float32", "float64"):
            return F.apply_reduction(node.op, _combine_columns(node.op, columns), node.attributes)
        return F.replace_inputs(node, [self.copies[x] for x in node.inputs])


def _apply_in_shape(node: Node, inputs: tuple[Node, ...], shape: tuple[int, ...]) -> Node:
    if node.op is Op.RESHAPE or node.op is Op.BROADCAST:
        return (F.reshape if node.op is Op.RESHAPE else F.broadcast_to)(inputs[0], shape)
    if OP_INFOS[node.op].category is Category.ELEMENTWISE and node.op is not Op.CHECK_RANGE:
        return F.replace_inputs(node, inputs)
    return Node(node.op, inputs, shape, node.dtype, node.attributes)


def _combine_columns(op: Op, columns: list[Node]) -> Node:
    if op is Op.MAX:
        # Like the reduction, this skips NaN.
        initial = F.create_constant(-inf, columns[0].dtype)
        return reduce(lambda total, x: F.apply_elementwise(Op.MAXIMUM, x, total), columns, initial)
    return reduce(add, columns if op is Op.SUM else [x * (1 / len(columns)) for x in columns])


def unroll_short_axes(graph: Graph) -> Graph:
    outputs, copy_count = graph.outputs, 1
    order = sort_topologically(outputs)
    for axis in range(-1, -1 - max(len(node.shape) for node in order), -1):
        unrolled = _find_unrolled_nodes(order, axis)
        size = max((node.shape[axis] for node in unrolled), default=0)
        if unrolled and copy_count * size <= _MAX_COPY_COUNT:
            outputs = tuple(map(_Unroller(order, axis, unrolled).copies.__getitem__, outputs))
            order, copy_count = sort_topologically(outputs), copy_count * size
    return Graph(graph.inputs, outputs)
