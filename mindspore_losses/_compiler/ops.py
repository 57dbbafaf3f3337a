"""One record for each op: its category, which fixes its shape and dtype rule, its VJP and its decomposition."""

from collections.abc import Callable, Container, Generator, Iterable, Mapping
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from . import decompositions as D
from . import functions as F
from .ir import Node, Op
from .recursion import memoize_iteratively, visit_all

# Takes the node's gradient, the node and its inputs, and gives the gradient of one input.
InputVjp = Callable[..., Node] | None
Decomposition = Callable[[Node], Node]


class Category(Enum):
    SOURCE = auto()
    ELEMENTWISE = auto()
    # Has the shape and dtype of its first input.
    IDENTITY = auto()
    REDUCTION = auto()
    # Has the dtype of its first input, and a shape that its builder computes.
    LAYOUT = auto()
    # Runs as MindSpore ops on every back end.
    EXTERNAL = auto()


class OpInfo(NamedTuple):
    category: Category
    # None for any number.
    input_count: int | None
    # A rule for each input, or None for an input that gets no gradient. Without the tuple, MindSpore differentiates.
    vjps: tuple[InputVjp, ...] | None
    decompose: Decomposition | None = None


def _split_tie_gradient(gradient: Node, loses: Node, first: Node, second: Node) -> Node:
    return F.select(loses, 0, F.select(F.equal(first, second), 0.5 * gradient, gradient))


def _broadcast_gradient(gradient: Node, node: Node, x: Node) -> Node:
    scaled = gradient * (1 / F.create_constant(x.size // node.size, x.dtype)) if node.op is Op.MEAN else gradient
    return F.broadcast_to(scaled, x.shape)


def _compute_max_vjp(gradient: Node, node: Node, x: Node) -> Node:
    is_max = F.cast(F.equal(x, node), x.dtype)
    return is_max * (gradient / F.reduce_sum(is_max, node.attributes))


def _compute_clamp_vjp(gradient: Node, node: Node, x: Node, low: Node, high: Node) -> Node:
    return F.select(low <= high, F.select(F.equal(node, x), gradient, 0), 0)


def _compute_safe_reciprocal(x: Node) -> Node:
    is_zero = F.equal(x, 0)
    return F.select(is_zero, 0, 1 / F.select(is_zero, 1, x))


def _compute_slice_vjp(gradient: Node, node: Node, x: Node) -> Node:
    axis, start, size = node.attributes
    pad = partial(F.pad_axis, axis=axis, before=start, after=x.shape[axis] - start - size)
    # The two slices of a difference then pad one tensor.
    return -pad(gradient.inputs[0]) if gradient.op is Op.NEG else pad(gradient)


def _compute_transpose_vjp(gradient: Node, node: Node, x: Node) -> Node:
    return F.transpose(gradient, sorted(range(len(x.shape)), key=node.attributes.__getitem__))


def _compute_correlate_vjp(gradient: Node, node: Node, x: Node) -> Node:
    axis, taps, padding = node.attributes
    return F.correlate(gradient, axis, taps[::-1], len(taps) - 1 - padding)


def _compute_moment_input_vjp(gradient: Node, node: Node, x: Node, center: Node) -> Node:
    return 2 * (x * _compute_correlate_vjp(gradient, node, x) - _compute_correlate_vjp(gradient * center, node, x))


def _compute_moment_center_vjp(gradient: Node, node: Node, x: Node, center: Node) -> Node:
    axis, taps, _ = node.attributes
    return (2 * gradient) * (sum(taps) * center - F.correlate(x, axis, taps))


def _compute_matmul_first_vjp(gradient: Node, node: Node, first: Node, second: Node) -> Node:
    transpose_first, transpose_second = node.attributes
    if transpose_first:
        return F.matmul(second, gradient, transpose_second, True)
    return F.matmul(gradient, second, False, not transpose_second)


def _compute_matmul_second_vjp(gradient: Node, node: Node, first: Node, second: Node) -> Node:
    transpose_first, transpose_second = node.attributes
    if transpose_second:
        return F.matmul(gradient, first, True, transpose_first)
    return F.matmul(first, gradient, not transpose_first, False)


def _compute_ctc_vjp(gradient: Node, node: Node, log_probs: Node, *operands: Node) -> Node:
    inputs = (gradient, log_probs, *operands[:-1], node, operands[-1])
    return Node(Op.CTC_GRADIENT, inputs, log_probs.shape, log_probs.dtype, node.attributes)


def _inline_chunked_map(node: Node) -> Node:
    (chunked_map,) = node.inputs
    return chunked_map.attributes.inline_call(chunked_map.inputs)[node.attributes]


def _elementwise(*vjps: InputVjp, decompose: Callable[..., Node] | None = None) -> OpInfo:
    return OpInfo(Category.ELEMENTWISE, len(vjps), vjps, decompose and (lambda node: decompose(*node.inputs)))


def _identity(gradient: Node, *_: Node) -> Node:
    return gradient


# The gradients at ties and kinks are those of MindSpore's ops.
OP_INFOS: dict[Op, OpInfo] = {
    **dict.fromkeys((Op.INPUT, Op.OPTION, Op.CONSTANT, Op.LITERAL), OpInfo(Category.SOURCE, 0, ())),
    Op.IOTA: OpInfo(Category.SOURCE, None, ()),
    Op.CAST: _elementwise(lambda g, y, x: F.cast(g, x.dtype)),
    Op.ADD: _elementwise(_identity, _identity),
    Op.SUB: _elementwise(_identity, lambda g, y, a, b: -g),
    Op.MUL: _elementwise(lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    Op.DIV: _elementwise(lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b) * y),
    Op.NEG: _elementwise(lambda g, y, x: -g),
    Op.ABS: _elementwise(lambda g, y, x: g * F.sign(x)),
    Op.SIGN: _elementwise(None),
    Op.SQUARE: _elementwise(lambda g, y, x: (2 * g) * x),
    Op.SQRT: _elementwise(lambda g, y, x: (0.5 * g) / y),
    Op.EXP: _elementwise(lambda g, y, x: g * y),
    Op.LOG: _elementwise(lambda g, y, x: g / x),
    Op.SIN: _elementwise(lambda g, y, x: g * F.cos(x)),
    Op.COS: _elementwise(lambda g, y, x: -g * F.sin(x)),
    Op.ATAN: _elementwise(lambda g, y, x: g / (1 + F.square(x))),
    Op.FLOOR: _elementwise(None),
    Op.MAXIMUM: _elementwise(
        lambda g, y, a, b: _split_tie_gradient(g, a < b, a, b), lambda g, y, a, b: _split_tie_gradient(g, b < a, a, b)
    ),
    Op.MINIMUM: _elementwise(
        lambda g, y, a, b: _split_tie_gradient(g, b < a, a, b), lambda g, y, a, b: _split_tie_gradient(g, a < b, a, b)
    ),
    **dict.fromkeys((*F.COMPARISONS, Op.LOGICAL_AND, Op.LOGICAL_OR), _elementwise(None, None)),
    Op.SELECT: _elementwise(None, lambda g, y, c, a, b: F.select(c, g, 0), lambda g, y, c, a, b: F.select(c, 0, g)),
    Op.CHECK_RANGE: _elementwise(_identity),
    Op.STOP_GRADIENT: OpInfo(Category.IDENTITY, 1, (None,)),
    # The node holds its own rule.
    Op.CUSTOM_VJP: OpInfo(Category.IDENTITY, None, (), lambda node: node.inputs[0]),
    Op.COMPOSITE: OpInfo(Category.IDENTITY, None, (_identity,), lambda node: node.inputs[0]),
    Op.RESHAPE: OpInfo(Category.LAYOUT, 1, (lambda g, y, x: F.reshape(g, x.shape),)),
    Op.BROADCAST: OpInfo(Category.LAYOUT, 1, (_identity,)),
    Op.SLICE: OpInfo(Category.LAYOUT, 1, (_compute_slice_vjp,)),
    Op.PAD: OpInfo(Category.LAYOUT, 1, (lambda g, y, x: F.crop_axis(g, *y.attributes),)),
    Op.TRANSPOSE: OpInfo(Category.LAYOUT, 1, (_compute_transpose_vjp,)),
    Op.JOIN: OpInfo(
        Category.LAYOUT,
        2,
        (
            lambda g, y, a, b: F.crop_axis(g, y.attributes, 0, b.shape[y.attributes]),
            lambda g, y, a, b: F.crop_axis(g, y.attributes, a.shape[y.attributes], 0),
        ),
    ),
    Op.SUM: OpInfo(Category.REDUCTION, 1, (_broadcast_gradient,)),
    Op.MEAN: OpInfo(Category.REDUCTION, 1, (_broadcast_gradient,)),
    Op.MAX: OpInfo(Category.REDUCTION, 1, (_compute_max_vjp,)),
    Op.GATHER: OpInfo(Category.LAYOUT, 2, (lambda g, y, table, labels: F.scatter(g, labels, table.shape), None)),
    Op.LOG1P: _elementwise(lambda g, y, x: g / (1 + x), decompose=D.decompose_log1p),
    Op.EXPM1: _elementwise(lambda g, y, x: g * F.exp(x), decompose=D.decompose_expm1),
    Op.TANH: _elementwise(lambda g, y, x: g * (1 - F.square(y)), decompose=D.decompose_tanh),
    Op.SIGMOID: _elementwise(lambda g, y, x: g * (y * (1 - y)), decompose=D.decompose_sigmoid),
    Op.SOFTPLUS: _elementwise(lambda g, y, x: g * F.sigmoid(x), decompose=D.decompose_softplus),
    Op.POW: _elementwise(
        lambda g, y, x, n: F.multiply_no_nan(n, F.power(x, n - 1)) * g,
        lambda g, y, x, n: g * (y * F.log(F.select(F.equal(x, 0), 1, x))),
        decompose=D.decompose_power,
    ),
    Op.CLAMP: _elementwise(
        _compute_clamp_vjp,
        lambda g, y, x, low, high: F.select((x < low) & (low <= high), g, 0),
        lambda g, y, x, low, high: F.select((high < x) | (high < low), g, 0),
        decompose=D.decompose_clamp,
    ),
    Op.RELU: _elementwise(lambda g, y, x: F.select(x <= 0, 0, g), decompose=D.decompose_relu),
    Op.MULTIPLY_NO_NAN: _elementwise(
        lambda g, y, factor, x: F.multiply_no_nan(g, x),
        lambda g, y, factor, x: g * factor,
        decompose=D.decompose_multiply_no_nan,
    ),
    Op.SAFE_SQRT: _elementwise(
        lambda g, y, x: (0.5 * g) * _compute_safe_reciprocal(y), decompose=D.decompose_safe_sqrt
    ),
    # Dividing first keeps the factors in range.
    Op.NORM: OpInfo(Category.REDUCTION, 1, (lambda g, y, x: g * (x * _compute_safe_reciprocal(y)),), D.decompose_norm),
    Op.CORRELATE: OpInfo(Category.LAYOUT, 1, (_compute_correlate_vjp,), D.decompose_correlate),
    Op.CENTRAL_MOMENT: OpInfo(
        Category.LAYOUT, 2, (_compute_moment_input_vjp, _compute_moment_center_vjp), D.decompose_central_moment
    ),
    Op.SCATTER: OpInfo(
        Category.LAYOUT,
        2,
        (lambda g, y, values, labels: F.gather(g, labels, "the label %lld is out of range."), None),
        D.decompose_scatter,
    ),
    Op.MATMUL: OpInfo(Category.EXTERNAL, 2, (_compute_matmul_first_vjp, _compute_matmul_second_vjp)),
    Op.ACCUMULATE: OpInfo(Category.EXTERNAL, 2, (_identity, _identity)),
    Op.SIZE: OpInfo(Category.EXTERNAL, 0, ()),
    Op.SUM_TO: OpInfo(Category.EXTERNAL, 1, (_identity,)),
    Op.CTC_LOSS: OpInfo(Category.EXTERNAL, 5, (_compute_ctc_vjp, None, None, None, None)),
    **dict.fromkeys((Op.CTC_ALPHA, Op.CTC_GRADIENT), OpInfo(Category.EXTERNAL, None, ())),
    Op.DEPEND: OpInfo(Category.EXTERNAL, 2, (_identity, None)),
    Op.ALL_REDUCE: OpInfo(Category.EXTERNAL, 1, (lambda g, y, x: F.all_reduce(g, y.attributes),)),
    # A CUSTOM_VJP around each output holds the rule.
    Op.CHUNKED_MAP: OpInfo(Category.EXTERNAL, None, ()),
    Op.MAP_OUTPUT: OpInfo(Category.EXTERNAL, 1, (None,), _inline_chunked_map),
    **dict.fromkeys((Op.COMPLEX_ABS, Op.GET_ITEM, Op.SQUEEZE, Op.AVERAGE_PAIRS), OpInfo(Category.EXTERNAL, 1, None)),
    **dict.fromkeys((Op.RESHAPE_LIKE, Op.BROADCAST_LIKE), OpInfo(Category.EXTERNAL, 2, None)),
    **dict.fromkeys((Op.FORMULA, Op.CALL, Op.CONCAT), OpInfo(Category.EXTERNAL, None, None)),
}

# What a back end that generates kernels must implement.
PRIMITIVE_OPS = frozenset(
    op for op, info in OP_INFOS.items() if info.decompose is None and info.category is not Category.EXTERNAL
) - {Op.OPTION, Op.LITERAL}

# Shorter forms for a graph that nothing will differentiate.
VALUE_DECOMPOSITIONS: dict[Op, Decomposition] = {
    Op.STOP_GRADIENT: lambda node: node.inputs[0],
    Op.CLAMP: lambda node: D.clamp_value(*node.inputs),
    Op.RELU: lambda node: F.maximum(0, *node.inputs),
    Op.SAFE_SQRT: lambda node: F.sqrt(*node.inputs),
}


def decompose_nodes(
    roots: Iterable[Node], supported: Container[Op] = (), overrides: Mapping[Op, Decomposition] | None = None
) -> tuple[Node, ...]:
    """Rewrite each op that has an override, or that has a decomposition and is not `supported`."""

    @memoize_iteratively
    def visit(node: Node) -> Generator[Node, Node, Node]:
        if node.op in (Op.CUSTOM_VJP, Op.COMPOSITE):
            return (yield node.inputs[0])
        node = F.replace_inputs(node, (yield from visit_all(node.inputs)))
        rule = (overrides or {}).get(node.op) or (None if node.op in supported else OP_INFOS[node.op].decompose)
        return node if rule is None else (yield rule(node))

    return tuple(map(visit, roots))


def remove_gradient_ops(roots: Iterable[Node]) -> tuple[Node, ...]:
    """Drop STOP_GRADIENT and CUSTOM_VJP once the gradients are derived, so that equal expressions merge."""
    return decompose_nodes(roots, _ALL_OPS, {Op.STOP_GRADIENT: VALUE_DECOMPOSITIONS[Op.STOP_GRADIENT]})


_ALL_OPS = frozenset(Op)
