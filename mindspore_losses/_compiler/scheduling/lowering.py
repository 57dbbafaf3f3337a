"""Lowers a graph to tasks. Elementwise ops are inlined, and layout ops become views of buffers."""

from collections.abc import Callable
from math import inf, prod
from typing import NamedTuple

from ..dtypes import PACKED_SIGN
from ..functions import get_joined_parts
from ..ir import CLASS_AXIS, Graph, Node, Op, sort_topologically
from ..loop_ir import HIGH_COST, Buffer, LoopOp
from ..shapes import Shape, resize_axis
from .expressions import (
    Expression,
    ExpressionPool,
    Task,
    View,
    create_view,
    get_dimension,
    have_same_long_axes,
    strip_shape,
    traverse_expression,
)

# A broadcast operand of lower cost than HIGH_COST is precomputed from this cost and this number of repeats up.
_MIN_HOISTED_COST = 3
_MIN_HOISTED_REPEATS = 8
# The nested selections that are searched for a proof that an exponent is not positive.
_MAX_PROOF_DEPTH = 6
_MAX_INT32 = 2**31 - 1


class _Lowered(NamedTuple):
    """A node's elements, in row-major order, are those of `expression` broadcast to `shape`.

    `shape` differs from the node's while a RESHAPE is deferred, so that its consumers stay in the producer's loops.
    """

    expression: Expression
    shape: Shape


def _get_register_dtype(dtype: str) -> str:
    return "int8" if dtype == PACKED_SIGN else dtype


def _get_padding(node: Node) -> tuple[int, int, int]:
    axis, before, after = node.attributes
    return (axis, before, after) if node.op is Op.PAD else (axis, after, after)


def _is_zero(x: Expression) -> bool:
    return x.op is LoopOp.IMMEDIATE and x.attribute == 0


def _is_negated_where_positive(expression: Expression) -> bool:
    """Whether `expression` is select(x > 0, -x, x), which definitions write for -|x| with a gradient at 0."""
    if expression.op is not Op.SELECT:
        return False
    condition, negated, x = expression.arguments
    is_positive = condition.op is Op.LESS and _is_zero(condition.arguments[0]) and condition.arguments[1] is x
    return is_positive and negated.op is Op.NEG and negated.arguments[0] is x


class Lowering:
    """`tasks` computes the graph's outputs, each task after those whose results it reads."""

    def __init__(self, graph: Graph) -> None:
        self.tasks: list[Task] = []
        self.error_messages: list[str] = []
        self._create = ExpressionPool().create
        self._stored: dict[tuple[Expression, Shape], View] = {}
        self._producers: dict[Buffer, Task] = {}
        self._padded: dict[tuple[Node, int], View] = {}
        self._lowered: dict[Node, _Lowered] = {}
        for index, node in enumerate(graph.inputs):
            buffer = Buffer(strip_shape(node.shape), node.dtype, index)
            self._lowered[node] = _Lowered(self._load(create_view(buffer)), buffer.shape)
        self._order = sort_topologically(graph.outputs, self._lowered)
        # A JOIN that only another JOIN on its axis reads is written as a part of that one.
        needed = set(graph.outputs)
        for node in reversed(self._order):
            if node in needed:
                needed.update(get_joined_parts(node) if node.op is Op.JOIN else node.inputs)
        for node in self._order:
            if node not in self._lowered and node in needed:
                self._lowered[node] = self._lower_node(node, strip_shape(node.shape))
        for index, node in enumerate(graph.outputs, len(graph.inputs)):
            self._assign_output(node, index)

    def _assign_output(self, node: Node, index: int) -> None:
        expression, shape = self._lowered[node]
        view = self._find_view(expression, shape)
        if view and view.is_whole_buffer and view.buffer.index is None and view.buffer.dtype == node.dtype:
            view.buffer.index = index
        else:
            self._add_task(Task(shape, expression, create_view(Buffer(shape, node.dtype, index))))

    def _add_task(self, task: Task) -> None:
        self.tasks.append(task)
        if task.target.is_whole_buffer:
            self._producers[task.target.buffer] = task

    def _load(self, view: View) -> Expression:
        return self._create(LoopOp.LOAD, _get_register_dtype(view.buffer.dtype), view=view)

    def _create_immediate(self, number: float, dtype: str) -> Expression:
        return self._create(LoopOp.IMMEDIATE, dtype, attribute=number)

    def _find_view(self, expression: Expression, shape: Shape) -> View | None:
        if expression.op is LoopOp.LOAD and expression.shape == shape:
            return expression.view
        return self._stored.get((expression, shape))

    def _materialize(self, expression: Expression, shape: Shape) -> View:
        return self._find_view(expression, shape) or self._store_temporary(expression, shape)

    def _store_temporary(self, expression: Expression, shape: Shape) -> View:
        if (expression, shape) not in self._stored:
            view = self._stored[expression, shape] = create_view(Buffer(shape, expression.dtype))
            self._add_task(Task(shape, expression, view))
        return self._stored[expression, shape]

    def _reshape(self, lowered: _Lowered, shape: Shape) -> Expression:
        expression = lowered.expression
        if lowered.shape == shape or not expression.shape:
            return expression
        is_contiguous = expression.is_reshapable and expression.shape == lowered.shape
        if not is_contiguous and (expression.has_index or not have_same_long_axes(lowered.shape, shape)):
            expression, is_contiguous = self._load(self._store_temporary(*lowered)), True

        if is_contiguous:
            return self._replace_views(expression, lambda view: create_view(view.buffer, shape))
        return self._replace_views(expression, lambda view: view.move_axes(lowered.shape, shape))

    def _replace_views(self, root: Expression, replace: Callable[[View], View]) -> Expression:
        copies: dict[Expression, Expression] = {}
        for x in traverse_expression(root, lambda x: not x.shape):
            if x.shape:
                arguments, view = (copies.get(item, item) for item in x.arguments), x.view and replace(x.view)
                copies[x] = self._create(x.op, x.dtype, *arguments, view=view, attribute=x.attribute)
        return copies.get(root, root)

    def _get_expression(self, node: Node) -> Expression:
        """The node's expression in the node's own shape."""
        return self._reshape(self._lowered[node], strip_shape(node.shape))

    def _get_view(self, node: Node) -> View:
        return self._materialize(self._get_expression(node), strip_shape(node.shape))

    def _lower_node(self, node: Node, shape: Shape) -> _Lowered:
        op = node.op
        if op is Op.CONSTANT:
            # Zero selects cheaper instructions. Other values stay out of the kernel's code.
            loop_op = LoopOp.CONSTANT if node.attributes else LoopOp.IMMEDIATE
            expression = self._create(loop_op, node.dtype, attribute=node.attributes)
        elif op is Op.IOTA:
            index = self._create(LoopOp.INDEX, node.dtype, attribute=node.size)
            expression = index if shape else self._create_immediate(0, node.dtype)
        elif op is Op.STOP_GRADIENT:
            return self._lowered[node.inputs[0]]
        elif op is Op.RESHAPE:
            source = self._lowered[node.inputs[0]]
            view = source.expression.view
            if not (view and view.buffer.index is not None and source.expression.is_reshapable):
                return source
            expression = self._reshape(source, shape)
        elif op is Op.BROADCAST:
            expression = self._get_expression(node.inputs[0])
        elif op is Op.SLICE:
            expression = self._lower_slice(node)
        elif op is Op.PAD:
            expression = self._load(self._pad(node))
        elif op is Op.TRANSPOSE:
            expression = self._lower_transpose(node)
        elif op is Op.JOIN:
            expression = self._lower_join(node, shape)
        elif op is Op.CORRELATE or op is Op.CENTRAL_MOMENT:
            expression = self._lower_correlate(node)
        elif op is Op.CHECK_RANGE:
            (source_expression, shape), (low, high, error_text) = self._lowered[node.inputs[0]], node.attributes
            attribute = (low, high, self._add_error_message(error_text))
            expression = self._create(op, node.dtype, source_expression, attribute=attribute)
        elif op is Op.GATHER:
            expression = self._lower_gather(node)
        elif op is Op.SUM or op is Op.MEAN or op is Op.MAX:
            expression = self._lower_reduction(node, shape)
        elif node.inputs:
            return self._lower_elementwise(node, shape)
        else:
            raise ValueError(f"The graph reads {node!r}, which is not one of its inputs.")
        return _Lowered(expression, shape)

    def _lower_reduction(self, node: Node, shape: Shape) -> Expression:
        (source,) = node.inputs
        if node.attributes is None:
            expression, domain = self._lowered[source]
        else:
            expression, domain = self._get_expression(source), strip_shape(source.shape)
        reduced = tuple(size > get_dimension(shape, axis) for axis, size in enumerate(domain, -len(domain)))
        if not any(reduced):
            return expression
        target = create_view(Buffer(shape, node.dtype))
        self._add_task(Task(domain, expression, target, node.op, reduced))
        return self._load(target)

    def _pad(self, node: Node) -> View:
        """The padded input of a PAD or CORRELATE. All paddings of one node and axis are slices of one buffer."""
        source, (axis, before, after) = node.inputs[0], _get_padding(node)
        if not before + after:
            return self._get_view(source)
        users = (x for x in self._order if x.op in (Op.PAD, Op.CORRELATE) and x.inputs[0] is source)
        _, max_before, max_after = map(max, zip(*(x for x in map(_get_padding, users) if x[0] == axis), strict=True))
        size = source.shape[axis]
        if (source, axis) not in self._padded:
            shape = strip_shape(resize_axis(source.shape, axis, max_before + size + max_after))
            view = self._padded[source, axis] = create_view(Buffer(shape, source.dtype))
            zero, interior = self._create_immediate(0, source.dtype), self._get_expression(source)
            parts = (zero, 0, max_before), (interior, max_before, size), (zero, max_before + size, max_after)
            for expression, start, count in parts:
                if count:
                    target = view.slice_axis(axis, start, count)
                    self._add_task(Task(target.shape, expression, target))
        return self._padded[source, axis].slice_axis(axis, max_before - before, before + size + after)

    def _lower_slice(self, node: Node) -> Expression:
        (source,), (axis, _, size) = node.inputs, node.attributes
        expression = self._get_expression(source)
        # Large slices overlap, and would each compute the source again.
        if expression.has_index or 2 * size > source.shape[axis]:
            expression = self._load(self._get_view(source))
        return self._replace_views(
            expression, lambda view: view.slice_axis(*node.attributes) if get_dimension(view.shape, axis) > 1 else view
        )

    def _lower_transpose(self, node: Node) -> Expression:
        expression = self._get_expression(node.inputs[0])
        if expression.has_index:
            expression = self._load(self._materialize(expression, expression.shape))
        return self._replace_views(expression, lambda view: view.transpose(node.attributes))

    def _lower_join(self, node: Node, shape: Shape) -> Expression:
        view, axis, start = create_view(Buffer(shape, node.dtype)), node.attributes, 0
        parts = get_joined_parts(node)
        for part, expression in zip(parts, [self._get_expression(x) for x in parts], strict=True):
            target = view.slice_axis(axis, start, part.shape[axis])
            self._add_task(Task(target.shape, expression, target))
            start += part.shape[axis]
        return self._load(view)

    def _lower_correlate(self, node: Node) -> Expression:
        axis, taps, _ = node.attributes
        view = self._pad(node)
        tap_stride = view.strides[axis] if len(taps) > 1 else 0
        first_tap = view.slice_axis(axis, 0, node.shape[axis])
        center = map(self._get_expression, node.inputs[1:])
        return self._create(LoopOp.CORRELATE, node.dtype, *center, view=first_tap, attribute=(tap_stride, taps))

    def _add_error_message(self, text: str) -> int:
        if text not in self.error_messages:
            self.error_messages.append(text)
        return self.error_messages.index(text)

    def _lower_gather(self, node: Node) -> Expression:
        table, labels = node.inputs[0], self._get_expression(node.inputs[1])
        class_count, error_index = table.shape[CLASS_AXIS], self._add_error_message(node.attributes)

        def gather_view(view: View) -> Expression:
            class_stride = view.strides[CLASS_AXIS] if class_count > 1 else 0
            first_class = view.slice_axis(CLASS_AXIS, 0, 1)._replace(preserves_axes=False)
            attribute = (class_count, class_stride, error_index)
            return self._create(LoopOp.GATHER, view.buffer.dtype, labels, view=first_class, attribute=attribute)

        def is_uniform(x: Expression) -> bool:
            return get_dimension(x.shape, CLASS_AXIS) == 1

        def is_leaf(x: Expression) -> bool:
            return is_uniform(x) or bool(x.view) or not x.arguments

        expression = self._get_expression(table)
        if is_uniform(expression):
            return gather_view(self._get_view(table))
        # Gathering before elementwise ops avoids computing the whole table.
        gathered: dict[Expression, Expression] = {}
        for x in traverse_expression(expression, is_leaf):
            if not is_leaf(x):
                gathered[x] = self._create(
                    x.op, x.dtype, *(gathered[item] for item in x.arguments), attribute=x.attribute
                )
            else:
                gathered[x] = x if is_uniform(x) else gather_view(self._materialize(x, x.shape))
        return gathered[expression]

    def _lower_elementwise(self, node: Node, shape: Shape) -> _Lowered:
        inputs = [self._lowered[x] for x in node.inputs]
        layout = self._find_deferred_shape(node, inputs)
        if layout is None:
            arguments = [self._get_expression(x) for x in node.inputs]
        else:
            arguments, shape = [self._reshape(x, layout) for x in inputs], layout
        if node.op is Op.EQUAL and node.inputs[0].op is Op.IOTA and arguments[0].shape:
            arguments = self._narrow_class_comparison(*arguments)
        if len({x.shape for x in arguments} - {()}) > 1:
            arguments = [self._hoist_broadcast(x, prod(shape)) for x in arguments]
        return _Lowered(self._apply_op(node.op, _get_register_dtype(node.dtype), arguments), shape)

    def _find_deferred_shape(self, node: Node, inputs: list[_Lowered]) -> Shape | None:
        """The shape from before an input's RESHAPE, if all inputs can be evaluated in it."""
        for source, (expression, layout) in zip(node.inputs, inputs, strict=True):
            if expression.shape and layout != strip_shape(source.shape) and source.size == node.size:
                others = (x for x in inputs if x.expression.shape and x.shape != layout)
                if all(x.expression.is_reshapable and prod(x.expression.shape) == node.size for x in others):
                    return layout if all(prod(x.shape) == node.size for x in inputs if x.expression.shape) else None
        return None

    def _hoist_broadcast(self, argument: Expression, element_count: int) -> Expression:
        repeats = element_count // prod(argument.shape)
        # Row statistics and labels already have a stage of their own shape.
        is_per_row = any(
            view.buffer.index is None or view.buffer.dtype == "int64" for view in argument.reads if view.shape
        )
        min_cost = _MIN_HOISTED_COST if is_per_row or repeats >= _MIN_HOISTED_REPEATS else HIGH_COST
        if argument.shape and repeats > 1 and argument.cost >= min_cost:
            return self._load(self._materialize(argument, argument.shape))
        return argument

    def _narrow_class_comparison(self, classes: Expression, labels: Expression) -> list[Expression]:
        """Compares class indices in int32, which has twice the throughput of int64."""
        if labels.dtype != "int64" or classes.attribute > _MAX_INT32:
            return [classes, labels]
        low, high = (self._create_immediate(bound, "int64") for bound in (-1, _MAX_INT32))
        clamped = self._create(Op.MINIMUM, "int64", high, self._create(Op.MAXIMUM, "int64", low, labels))
        narrow = self._materialize(self._create(Op.CAST, "int32", clamped), labels.shape)
        return [self._create(LoopOp.INDEX, "int32", attribute=classes.attribute), self._load(narrow)]

    def _apply_op(self, op: Op, dtype: str, arguments: list[Expression]) -> Expression:
        create, x = self._create, arguments[0]
        if op is Op.SOFTPLUS or op is Op.SIGMOID:
            # Both share one exponential, so a loss and its gradient evaluate it once.
            small = create(LoopOp.EXP_NONPOSITIVE, dtype, create(Op.NEG, dtype, create(Op.ABS, dtype, x)))
            zero, one = self._create_immediate(0, dtype), self._create_immediate(1, dtype)
            if op is Op.SOFTPLUS:
                return create(
                    Op.ADD, dtype, create(Op.MAXIMUM, dtype, zero, x), create(LoopOp.LOG1P_UNIT, dtype, small)
                )
            numerator = create(Op.SELECT, dtype, create(Op.LESS, "bool", zero, x), one, small)
            return create(Op.DIV, dtype, numerator, create(Op.ADD, dtype, one, small))
        if op is Op.EXP and _is_negated_where_positive(x):
            x = create(Op.NEG, dtype, create(Op.ABS, dtype, x.arguments[2]))
        if op is Op.EXP and self._is_nonpositive(x):
            return create(LoopOp.EXP_NONPOSITIVE, dtype, x)
        if op is Op.LOG1P and x.op is LoopOp.EXP_NONPOSITIVE:
            return create(LoopOp.LOG1P_UNIT, dtype, x)
        return create(op, dtype, *arguments)

    def _is_nonpositive(self, x: Expression, depth: int = 0) -> bool:
        if x.op is Op.NEG:
            return x.arguments[0].op is Op.ABS
        if x.op is Op.SELECT:
            return depth < _MAX_PROOF_DEPTH and all(self._is_nonpositive(item, depth + 1) for item in x.arguments[1:])
        return _is_zero(x) or (x.op is Op.SUB and self._is_upper_bound(x.arguments[1], x.arguments[0]))

    def _is_upper_bound(self, bound: Expression, x: Expression, depth: int = 0) -> bool:
        if depth > _MAX_PROOF_DEPTH:
            return False
        if bound.op is Op.SELECT:
            return all(self._is_upper_bound(choice, x, depth + 1) for choice in bound.arguments[1:])
        view = bound.view
        if bound.op is LoopOp.LOAD and view and view.preserves_axes and view.is_whole_buffer:
            task = self._producers.get(view.buffer)
            if task and task.reduction:
                return task.reduction is Op.MAX and task.expression is x
            return task is not None and self._is_upper_bound(task.expression, x, depth + 1)
        return bound.op is LoopOp.CONSTANT and bound.attribute == inf
