"""The builders of nodes. They infer shapes and dtypes, and simplify in ways that keep NaN and infinity."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from .dtypes import FLOAT_DTYPES, OBJECT
from .ir import CLASS_AXIS, Node, Op, RangeCheck, RankGroup, sort_topologically
from .numerics import ELEMENTWISE_FUNCTIONS
from .shapes import DYNAMIC_DIM, DYNAMIC_RANK, Shape, broadcast_shapes, is_static, resize_axis
from .sizes import has_run_time_size

Operand = Node | float
Axes = tuple[int, ...] | None
# Takes the output's gradient, the primals and the residuals, and gives each primal's gradient or None.
VjpRule = Callable[..., Sequence[Node | None]]

COMPARISONS = frozenset({Op.LESS, Op.LESS_EQUAL, Op.EQUAL, Op.NOT_EQUAL})
REDUCTIONS = frozenset({Op.SUM, Op.MEAN, Op.MAX, Op.NORM})


def create_input(name: str, shape: Shape, dtype: str) -> Node:
    return Node(Op.INPUT, (), shape, dtype, name)


def create_option(name: str) -> Node:
    return Node(Op.OPTION, (), (), "float64", name)


def create_constant(value: float, dtype: str, shape: Shape = ()) -> Node:
    """A constant keeps float64 precision until a back end emits it."""
    if has_run_time_size(value):
        return broadcast_to(Node(Op.SIZE, (), (), dtype, value), shape)
    convert = bool if dtype == "bool" else int if "int" in dtype else float
    return broadcast_to(Node(Op.CONSTANT, (), (), dtype, convert(value)), shape)


def create_literal(value: Any) -> Node:
    return Node(Op.LITERAL, (), (), OBJECT, value)


def create_iota(count: int, dtype: str) -> Node:
    """0 to `count` - 1 along the class axis."""
    return Node(Op.IOTA, (), (count, 1), dtype)


def create_class_indices(table: Node, dtype: str) -> Node:
    """`create_iota` for the class count of `table`, which may be dynamic."""
    count = table.shape[CLASS_AXIS]
    return Node(Op.IOTA, (table,), (count, 1), dtype) if count == DYNAMIC_DIM else create_iota(count, dtype)


def is_constant(node: Node, value: float) -> bool:
    return node.op is Op.CONSTANT and node.attributes == value


def call(function: Callable[..., Any], *inputs: Node, shape: Shape = (), dtype: str = OBJECT) -> Node:
    """The result of a MindSpore op, or of a function of such ops."""
    return Node(Op.CALL, inputs, shape, dtype, function)


def get_item(results: Node, index: int, shape: Shape, dtype: str) -> Node:
    return Node(Op.GET_ITEM, (results,), shape, dtype, index)


def _is_weakly_typed(x: Node) -> bool:
    """Whether `x` takes the other operand's dtype, as an option does, even one that is known only at run time."""
    return x.is_host_scalar or (not x.shape and x.dtype == "float64")


def _get_common_dtype(operands: Sequence[Operand]) -> str:
    nodes = [x for x in operands if isinstance(x, Node)]
    # Numbers and options take the dtype of a tensor.
    return min(nodes, key=lambda x: x.is_host_scalar + _is_weakly_typed(x)).dtype


def _convert_operand(operand: Operand, dtype: str) -> Node:
    if not isinstance(operand, Node):
        return create_constant(operand, dtype)
    return cast(operand, dtype) if _is_weakly_typed(operand) else operand


def _remove_identity(op: Op, inputs: Sequence[Node]) -> Node | None:
    first, last = inputs[0], inputs[-1]
    if op is Op.MUL or op is Op.DIV:
        for x, factor in ((first, last), (last, first))[: 1 + (op is Op.MUL)]:
            if factor.op is Op.CONSTANT and abs(factor.attributes) == 1:
                return x if factor.attributes == 1 else -x
    elif op is Op.ADD or op is Op.SUB:
        if is_constant(last, 0):
            return first
        if is_constant(first, 0):
            return last if op is Op.ADD else -last
    elif op is Op.SELECT and first.op is Op.CONSTANT:
        return inputs[1] if first.attributes else last
    elif op is Op.SELECT and inputs[1] is last:
        return last
    elif op is Op.NEG and first.op is Op.NEG:
        return first.inputs[0]
    return None


def apply_elementwise(op: Op, *operands: Operand) -> Node:
    """Apply an elementwise op with broadcasting."""
    condition_count = int(op is Op.SELECT)
    dtype = _get_common_dtype(operands[condition_count:])
    inputs = [_convert_operand(x, "bool" if index < condition_count else dtype) for index, x in enumerate(operands)]
    shape = broadcast_shapes(*(x.shape for x in inputs))
    dtype = "bool" if op in COMPARISONS else dtype
    if any(x.op is Op.BROADCAST for x in inputs) and is_static(shape):
        # Broadcasting last keeps the work on the small operand.
        return broadcast_to(apply_elementwise(op, *(x.inputs[0] if x.op is Op.BROADCAST else x for x in inputs)), shape)
    if all(x.op is Op.CONSTANT for x in inputs):
        with np.errstate(all="ignore"):
            return create_constant(ELEMENTWISE_FUNCTIONS[op](*(np.asarray(x.attributes) for x in inputs)), dtype)
    simplified = _remove_identity(op, inputs)
    if simplified is not None and (simplified.shape == shape or is_static(shape)):
        return broadcast_to(simplified, shape)
    return Node(op, tuple(inputs), shape, dtype)


Node.apply_op = staticmethod(apply_elementwise)

sqrt = partial(apply_elementwise, Op.SQRT)
square = partial(apply_elementwise, Op.SQUARE)
exp = partial(apply_elementwise, Op.EXP)
log = partial(apply_elementwise, Op.LOG)
sin = partial(apply_elementwise, Op.SIN)
cos = partial(apply_elementwise, Op.COS)
atan = partial(apply_elementwise, Op.ATAN)
floor = partial(apply_elementwise, Op.FLOOR)
sign = partial(apply_elementwise, Op.SIGN)
equal = partial(apply_elementwise, Op.EQUAL)
not_equal = partial(apply_elementwise, Op.NOT_EQUAL)
select = partial(apply_elementwise, Op.SELECT)
log1p = partial(apply_elementwise, Op.LOG1P)
expm1 = partial(apply_elementwise, Op.EXPM1)
tanh = partial(apply_elementwise, Op.TANH)
sigmoid = partial(apply_elementwise, Op.SIGMOID)
softplus = partial(apply_elementwise, Op.SOFTPLUS)
power = partial(apply_elementwise, Op.POW)
relu = partial(apply_elementwise, Op.RELU)
# clamp(x, low, high). On a bound the whole gradient goes to x, where `maximum` and `minimum` would halve it.
clamp = partial(apply_elementwise, Op.CLAMP)
# multiply_no_nan(factor, x) is factor * x, and 0 where factor is 0 and x is infinite.
multiply_no_nan = partial(apply_elementwise, Op.MULTIPLY_NO_NAN)
# The square root, with a gradient of 0 at 0.
safe_sqrt = partial(apply_elementwise, Op.SAFE_SQRT)


def _apply_extremum(op: Op, first: Operand, second: Operand) -> Node:
    # A bound goes first, so that NaN propagates.
    is_first_tensor = isinstance(first, Node) and not _is_weakly_typed(first)
    if not isinstance(second, Node) or second.is_host_scalar or (is_first_tensor and _is_weakly_typed(second)):
        first, second = second, first
    return apply_elementwise(op, first, second)


maximum = partial(_apply_extremum, Op.MAXIMUM)
minimum = partial(_apply_extremum, Op.MINIMUM)


def check_range(x: Node, low: float, high: float, error_text: str) -> Node:
    """`x`. An element outside [low, high] raises on a CPU, and makes the loss and its gradients NaN elsewhere."""
    return Node(Op.CHECK_RANGE, (x,), x.shape, x.dtype, RangeCheck(low, high, error_text))


def stop_gradient(x: Node) -> Node:
    is_constant = (x.inputs[0] if x.op is Op.BROADCAST else x).is_host_scalar
    return x if is_constant or x.op is Op.STOP_GRADIENT else Node(Op.STOP_GRADIENT, (x,), x.shape, x.dtype)


def cast(x: Node, dtype: str) -> Node:
    if x.dtype == dtype:
        return x
    if x.op is Op.CONSTANT:
        return create_constant(x.attributes, dtype)
    if x.op is Op.BROADCAST:
        return broadcast_to(cast(x.inputs[0], dtype), x.shape)
    if x.op is Op.CAST and x.inputs[0].dtype == dtype and dtype in FLOAT_DTYPES and x.dtype in ("float64", "float32"):
        is_exact = x.dtype == "float64" or dtype != "float64"
        if is_exact:
            return x.inputs[0]
    return Node(Op.CAST, (x,), x.shape, dtype)


def reshape(x: Node, shape: Shape) -> Node:
    """The same elements in another shape, of which at most one dimension may be dynamic."""
    source = x.inputs[0] if x.op is Op.RESHAPE else x
    if source.shape == shape:
        return source
    if source.op is Op.CONSTANT or (source.op is Op.BROADCAST and source.inputs[0].size == 1 and is_static(shape)):
        scalar = source if source.op is Op.CONSTANT else source.inputs[0]
        return broadcast_to(scalar if len(scalar.shape) <= len(shape) else reshape(scalar, ()), shape)
    return Node(Op.RESHAPE, (source,), shape, x.dtype)


def require_shape(x: Node, shape: Shape) -> Node:
    """`x`, whose run-time sizes are from then on those of `shape`. If they differ, the graph fails when it runs."""
    if not has_run_time_size(x.shape + shape):
        return x
    # The reshape compares the element counts, which covers one pair of sizes.
    pairs = [(size, required) for size, required in zip(x.shape, shape, strict=True) if size != required][1:]
    return depend(reshape(x, shape), *(reshape(create_iota(size, "int32"), (required,)) for size, required in pairs))


def reshape_like(x: Node, like: Node, *pattern: int | tuple[int | None, int | None]) -> Node:
    """Reshape to a shape made of sizes, of which one may be -1, and of (start, stop) slices of `like`'s shape."""
    parts: list[int] = []
    for item in pattern:
        if isinstance(item, int):
            parts.append(item)
        elif like.shape != DYNAMIC_RANK:
            parts += like.shape[slice(*item)]
        elif (item[1] or 0) - (item[0] or 0) == 1:
            parts.append(DYNAMIC_DIM)
        else:
            return Node(Op.RESHAPE_LIKE, (x, like), DYNAMIC_RANK, x.dtype, pattern)
    if not is_static(x.shape + like.shape):
        return Node(Op.RESHAPE_LIKE, (x, like), tuple(parts), x.dtype, pattern)
    known_size = prod(size for size in parts if size != DYNAMIC_DIM)
    return reshape(x, tuple(x.size // max(known_size, 1) if size == DYNAMIC_DIM else size for size in parts))


def squeeze(x: Node, axes: tuple[int, ...]) -> Node:
    if not axes:
        return x
    if x.shape == DYNAMIC_RANK:
        return Node(Op.SQUEEZE, (x,), x.shape, x.dtype, axes)
    shape = tuple(size for axis, size in enumerate(x.shape, -len(x.shape)) if axis not in axes)
    return reshape(x, shape) if is_static(shape) else Node(Op.SQUEEZE, (x,), shape, x.dtype, axes)


def broadcast_to(x: Node, shape: Shape) -> Node:
    source = x.inputs[0] if x.op is Op.BROADCAST else x
    return source if source.shape == shape else Node(Op.BROADCAST, (source,), shape, x.dtype)


def broadcast_like(x: Node, like: Node) -> Node:
    if is_static(like.shape):
        return broadcast_to(x, like.shape)
    return Node(Op.BROADCAST_LIKE, (x, like), like.shape, x.dtype)


def slice_axis(x: Node, axis: int, start: int, size: int) -> Node:
    if size == x.shape[axis]:
        return x
    return Node(Op.SLICE, (x,), resize_axis(x.shape, axis, size), x.dtype, (axis, start, size))


def crop_axis(x: Node, axis: int, before: int, after: int) -> Node:
    """Remove elements from both ends of `axis`, whose size may be dynamic."""
    if x.shape != DYNAMIC_RANK and x.shape[axis] != DYNAMIC_DIM:
        return slice_axis(x, axis, before, x.shape[axis] - before - after)
    return Node(Op.SLICE, (x,), x.shape, x.dtype, (axis, before, -before - after)) if before + after else x


def pad_axis(x: Node, axis: int, before: int, after: int) -> Node:
    if not before + after:
        return x
    return Node(Op.PAD, (x,), _grow_axis(x.shape, axis, before + after), x.dtype, (axis, before, after))


def transpose(x: Node, axes: Sequence[int]) -> Node:
    """Permute the axes of a node whose rank is known."""
    rank = len(x.shape)
    axes = tuple(axis % rank - rank for axis in axes)
    if x.op is Op.TRANSPOSE:
        return transpose(x.inputs[0], [x.attributes[axis] for axis in axes])
    shape, moved_axes = tuple(x.shape[axis] for axis in axes), [axis for axis in axes if x.shape[axis] != 1]
    if moved_axes == sorted(moved_axes) and (is_static(shape) or shape == x.shape):
        return reshape(x, shape)
    return Node(Op.TRANSPOSE, (x,), shape, x.dtype, axes)


def join(parts: Sequence[Node], axis: int) -> Node:
    """Concatenate nodes of one dtype and rank along the negative `axis`, on which their sizes are static."""
    if len(parts) == 1:
        return parts[0]
    first, second = join(parts[: len(parts) // 2], axis), join(parts[len(parts) // 2 :], axis)
    shape = resize_axis(first.shape, axis, first.shape[axis] + second.shape[axis])
    return Node(Op.JOIN, (first, second), shape, first.dtype, axis)


def get_joined_parts(node: Node) -> list[Node]:
    """The inputs of a JOIN, with nested JOINs on the same axis flattened."""
    parts, stack = [], [node]
    while stack:
        x = stack.pop()
        if x.op is Op.JOIN and x.attributes == node.attributes:
            stack += reversed(x.inputs)
        else:
            parts.append(x)
    return parts


def correlate(x: Node, axis: int, taps: tuple[float, ...], padding: int = 0) -> Node:
    """result[i] = Σ taps[k] · x[i + k - padding] along `axis`, where x is 0 outside its bounds."""
    shape = _grow_axis(x.shape, axis, 2 * padding + 1 - len(taps))
    return Node(Op.CORRELATE, (x,), shape, x.dtype, (axis, taps, padding))


def compute_central_moment(x: Node, center: Node, axis: int, taps: tuple[float, ...]) -> Node:
    """result[i] = Σ taps[k] · (x[i + k] - center[i])² along `axis`."""
    return Node(Op.CENTRAL_MOMENT, (x, center), center.shape, x.dtype, (axis, taps, 0))


def _grow_axis(shape: Shape, axis: int, amount: int) -> Shape:
    is_dynamic = shape == DYNAMIC_RANK or shape[axis] == DYNAMIC_DIM
    return shape if is_dynamic else resize_axis(shape, axis, shape[axis] + amount)


def apply_reduction(op: Op, x: Node, axes: Axes) -> Node:
    """Reduce `axes` to size 1 each, or with None all elements to the shape (1,)."""
    if is_static(x.shape) and x.size == 0:
        # MindSpore's ops leave the result of an empty input unwritten.
        shape = (1,) if axes is None else _reduce_shape(x.shape, axes)
        return create_constant({Op.MEAN: np.nan, Op.MAX: -np.inf}.get(op, 0), x.dtype, shape)
    if axes is None:
        if set(x.shape) <= {1}:
            return reshape(abs(x) if op is Op.NORM else x, (1,))
        return Node(op, (x,), (1,), x.dtype)
    if x.shape != DYNAMIC_RANK:
        axes = tuple(sorted(axis for axis in axes if -axis <= len(x.shape) and x.shape[axis] != 1))
    if not axes:
        return abs(x) if op is Op.NORM else x
    return Node(op, (x,), DYNAMIC_RANK if x.shape == DYNAMIC_RANK else _reduce_shape(x.shape, axes), x.dtype, axes)


def _reduce_shape(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape, -len(shape)))


reduce_sum = partial(apply_reduction, Op.SUM)
reduce_mean = partial(apply_reduction, Op.MEAN)
reduce_max = partial(apply_reduction, Op.MAX)
# The L2 norm, which overflows only if its result does. Its gradient is 0 at 0.
reduce_norm = partial(apply_reduction, Op.NORM)


def replace_empty_result(result: Node, x: Node, value: float) -> Node:
    """A kernel's reduction of `x`, or `value` if `x` turns out to be empty. MindSpore then leaves it unwritten."""
    return select(create_constant(x.size, "float32") > 0, result, value) if has_run_time_size(x.shape) else result


def reduce_min(x: Node, axes: Axes) -> Node:
    return -reduce_max(-x, axes)


def sum_to_shape(x: Node, shape: Shape) -> Node:
    """The transpose of broadcasting from `shape`."""
    if x.shape == shape:
        return x
    axes = tuple(axis for axis in range(-len(x.shape), 0) if -axis > len(shape) or shape[axis] == 1)
    total = reduce_sum(x, axes)
    sizes = total.shape[len(total.shape) - len(shape) :]
    return reshape(total, shape) if sizes == shape else Node(Op.SUM_TO, (reshape(total, sizes),), shape, x.dtype)


def gather(table: Node, labels: Node, error_text: str) -> Node:
    """`table[n, labels[n, 0, m], m]`, where a table of shape (1, C, 1) serves every position. Labels are checked."""
    return Node(Op.GATHER, (table, labels), labels.shape, table.dtype, error_text)


def scatter(values: Node, labels: Node, shape: Shape) -> Node:
    """The transpose of `gather`: zeros of the table's `shape`, plus `values` at the labels."""
    return Node(Op.SCATTER, (values, labels), shape, values.dtype)


def matmul(first: Node, second: Node, transpose_first: bool = False, transpose_second: bool = False) -> Node:
    shape = (first.shape[int(transpose_first)], second.shape[int(not transpose_second)])
    return Node(Op.MATMUL, (first, second), shape, first.dtype, (transpose_first, transpose_second))


def concatenate(parts: Sequence[Node]) -> Node:
    """Join `parts` along their first axis."""
    if len(parts) == 1:
        return parts[0]
    shape = resize_axis(parts[0].shape, 0, sum(x.shape[0] for x in parts))
    return custom_vjp(Node(Op.CONCAT, tuple(parts), shape, parts[0].dtype), _split_gradient, parts)


def _split_gradient(gradient: Node, *parts: Node) -> list[Node]:
    starts = itertools.accumulate((x.shape[0] for x in parts), initial=0)
    return [slice_axis(gradient, -len(x.shape), start, x.shape[0]) for x, start in zip(parts, starts, strict=False)]


def accumulate(total: Node, addend: Node) -> Node:
    return Node(Op.ACCUMULATE, (total, addend), total.shape, total.dtype)


def depend(x: Node, *predecessors: Node) -> Node:
    """`x`, for ops that must run after `predecessors`. Ordering the work bounds its peak memory."""
    for predecessor in predecessors:
        x = Node(Op.DEPEND, (x, predecessor), x.shape, x.dtype)
    return x


def all_reduce(x: Node, group: RankGroup | None = None) -> Node:
    """The sum over the ranks of `group`, by default those of the whole job."""
    return Node(Op.ALL_REDUCE, (x,), x.shape, x.dtype, group)


def custom_vjp(value: Node, rule: VjpRule, primals: Sequence[Node], residuals: Sequence[Node] = ()) -> Node:
    """`value`, with the gradients `rule(grad_output, *primals, *residuals)` for `primals`.

    `rule` must capture no node, since passes rewrite only inputs. A gradient may have a shape that broadcasts from its
    primal's. `value` must also be differentiable on its own: MindSpore differentiates it in some transforms.
    """
    if value.is_host_scalar:
        return value
    return Node(Op.CUSTOM_VJP, (value, *primals, *residuals), value.shape, value.dtype, (rule, len(primals)))


def scale_gradient(grad_output: Node, derivative: Node) -> Node:
    """`grad_output * derivative`, with the scalar factors multiplied first."""
    small = grad_output.inputs[0] if grad_output.op is Op.BROADCAST else grad_output
    if derivative.op is Op.MUL and small.size < derivative.size:
        for factor, rest in (derivative.inputs, derivative.inputs[::-1]):
            if factor.is_host_scalar:
                return (grad_output * factor) * rest
    return grad_output * derivative


def _apply_derivative(grad_output: Node, x: Node, derivative: Node) -> tuple[Node]:
    return (scale_gradient(grad_output, derivative),)


def with_derivative(value: Node, x: Node, derivative: Node) -> Node:
    """An elementwise function of `x` with its derivative in closed form."""
    return custom_vjp(value, _apply_derivative, (x,), (derivative,))


def replace_inputs(node: Node, inputs: Sequence[Node]) -> Node:
    """The same op on other inputs of the same shapes and dtypes, simplified again."""
    if tuple(inputs) == node.inputs:
        return node
    if node.op in ELEMENTWISE_FUNCTIONS:
        return apply_elementwise(node.op, *inputs)
    if node.op is Op.CAST:
        return cast(inputs[0], node.dtype)
    if node.op is Op.RESHAPE or node.op is Op.BROADCAST:
        return (reshape if node.op is Op.RESHAPE else broadcast_to)(inputs[0], node.shape)
    return Node(node.op, tuple(inputs), node.shape, node.dtype, node.attributes)


def rewrite_nodes(roots: Iterable[Node], rewrite: Callable[[Node], Node]) -> tuple[Node, ...]:
    """Apply `rewrite` to every node, after its inputs have been rewritten."""
    roots = tuple(roots)
    copies: dict[Node, Node] = {}
    for node in sort_topologically(roots):
        copies[node] = rewrite(replace_inputs(node, [copies[x] for x in node.inputs]))
    return tuple(copies[root] for root in roots)


def substitute_nodes(roots: Iterable[Node], replacements: Mapping[Node, Node]) -> tuple[Node, ...]:
    roots = tuple(roots)
    copies = dict(replacements)
    for node in sort_topologically(roots, replacements):
        if node not in replacements:
            copies[node] = replace_inputs(node, [copies[x] for x in node.inputs])
    return tuple(copies[root] for root in roots)
