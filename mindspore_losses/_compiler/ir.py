"""The nodes of the IR, and traversals of a graph of them.

Axes are negative wherever the rank is known, so that they mean the same for operands that broadcast together.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from enum import Enum, auto
from math import prod
from typing import Any, ClassVar, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from .shapes import Shape
from .sizes import RunTimeSize

# Tables for GATHER have the shape (samples, classes, positions).
CLASS_AXIS = -2


class Op(Enum):
    """`ops.py` has a record for each. The comments give the attributes."""

    INPUT = auto()  # The name.
    OPTION = auto()  # The name of a scalar option, whose value the host supplies at each call.
    CONSTANT = auto()  # The value.
    LITERAL = auto()  # Any Python value, as an argument of CALL.
    IOTA = auto()  # For a dynamic class count, its input is a table with that count.
    CAST = auto()
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    NEG = auto()
    ABS = auto()
    SIGN = auto()
    SQUARE = auto()
    SQRT = auto()
    EXP = auto()
    LOG = auto()
    SIN = auto()
    COS = auto()
    ATAN = auto()
    FLOOR = auto()
    # Where either operand is NaN, these two may give the second operand.
    MAXIMUM = auto()
    MINIMUM = auto()
    LESS = auto()
    LESS_EQUAL = auto()
    EQUAL = auto()
    NOT_EQUAL = auto()
    LOGICAL_AND = auto()
    LOGICAL_OR = auto()
    SELECT = auto()
    CHECK_RANGE = auto()  # A `RangeCheck`. The input itself, which is rejected if an element is out of range.
    STOP_GRADIENT = auto()
    CUSTOM_VJP = auto()  # (rule, number of primals). The inputs are the value, the primals and the residuals.
    COMPOSITE = auto()  # (op, arguments); see `composites.py`. The inputs are the decomposition and the operands.
    RESHAPE = auto()
    BROADCAST = auto()
    SLICE = auto()  # (axis, start, size). On a dynamic dimension, the size is minus the number of elements removed.
    PAD = auto()  # (axis, before, after), with zeros.
    TRANSPOSE = auto()  # For each axis of the result, the axis of the input.
    JOIN = auto()  # The axis along which the two inputs are concatenated.
    SUM = auto()  # The axes, which keep size 1; or None for all elements and the shape (1,).
    MEAN = auto()
    MAX = auto()
    GATHER = auto()  # The error text for a label out of range, with %lld for the label.
    # High-level ops, which are decomposed unless the back end implements them.
    LOG1P = auto()
    EXPM1 = auto()
    TANH = auto()
    SIGMOID = auto()
    SOFTPLUS = auto()
    POW = auto()
    CLAMP = auto()
    RELU = auto()
    MULTIPLY_NO_NAN = auto()
    SAFE_SQRT = auto()
    NORM = auto()  # The axes, as for SUM.
    CORRELATE = auto()  # (axis, taps, zero padding on each side).
    CENTRAL_MOMENT = auto()  # (axis, taps, 0). The second input is the center of each window.
    SCATTER = auto()
    # Ops that always run as MindSpore ops.
    MATMUL = auto()  # (transpose the first, transpose the second).
    CONCAT = auto()  # Along the first axis. Unlike JOIN, it never fuses its inputs into one kernel.
    ACCUMULATE = auto()  # ADD, which may overwrite its first input. Nothing else may read that input.
    DEPEND = auto()  # The first input, which is read only after the second has been computed.
    ALL_REDUCE = auto()  # The `RankGroup`, or None for all ranks.
    CHUNKED_MAP = auto()  # The `RowFunction`; see `chunked_map.py`. A back end lowers it to a loop.
    MAP_OUTPUT = auto()  # The index into a CHUNKED_MAP's results.
    COMPLEX_ABS = auto()
    # MindSpore's CTC kernels, with (blank, zero_infinity). Each takes log-probabilities, targets and both lengths.
    CTC_ALPHA = auto()  # The forward variables.
    CTC_LOSS = auto()  # The loss of each sample. Its last input is CTC_ALPHA.
    CTC_GRADIENT = auto()  # Its first input is the gradient of CTC_LOSS, and its last are CTC_LOSS and CTC_ALPHA.
    FORMULA = auto()  # A user's `formula` method on tensors. The inputs are the error, logits, labels and maybe a mask.
    CALL = auto()  # The MindSpore callable.
    GET_ITEM = auto()  # The index into a CALL's results.
    # Ops for run-time sizes.
    SIZE = auto()  # The `RunTimeSize`, whose value it is.
    SUM_TO = auto()  # Sums over each axis whose size in the result turns out to be 1.
    # Ops for sizes and ranks that are unknown and have no name.
    RESHAPE_LIKE = auto()  # For each part of the shape, a size or a (start, stop) slice of the second input's shape.
    BROADCAST_LIKE = auto()
    SQUEEZE = auto()  # The axes.
    AVERAGE_PAIRS = auto()  # The axis. A last element without a partner is kept.

    # Enum hashes a member's name in Python code.
    __hash__ = object.__hash__


class RangeCheck(NamedTuple):
    """The bounds enclose 0, and may be infinite. NaN is accepted."""

    low: float
    high: float
    # A printf format, with %.8g for the value.
    error_text: str


class RankGroup(NamedTuple):
    """A communication group, and this process's rank in it."""

    name: str
    rank: int
    size: int


_Self = TypeVar("_Self", bound="Operators")


class Operators:
    """Python's operators, as calls of `apply_op`."""

    __slots__ = ()
    # NumPy scalars then leave `scalar * node` to the node.
    __array_ufunc__ = None
    apply_op: ClassVar[Callable[..., Any]]

    def __add__(self: _Self, other: Any) -> _Self:
        return self._apply(Op.ADD, self, other)

    def __sub__(self: _Self, other: Any) -> _Self:
        return self._apply(Op.SUB, self, other)

    def __rsub__(self: _Self, other: Any) -> _Self:
        return self._apply(Op.SUB, other, self)

    def __mul__(self: _Self, other: Any) -> _Self:
        return self._apply(Op.MUL, self, other)

    def __truediv__(self: _Self, other: Any) -> _Self:
        return self._apply(Op.DIV, self, other)

    def __rtruediv__(self: _Self, other: Any) -> _Self:
        return self._apply(Op.DIV, other, self)

    def __lt__(self: _Self, other: Any) -> _Self:
        return self._apply(Op.LESS, self, other)

    def __le__(self: _Self, other: Any) -> _Self:
        return self._apply(Op.LESS_EQUAL, self, other)

    def __gt__(self: _Self, other: Any) -> _Self:
        return self._apply(Op.LESS, other, self)

    def __ge__(self: _Self, other: Any) -> _Self:
        return self._apply(Op.LESS_EQUAL, other, self)

    def __and__(self: _Self, other: Any) -> _Self:
        return self._apply(Op.LOGICAL_AND, self, other)

    def __or__(self: _Self, other: Any) -> _Self:
        return self._apply(Op.LOGICAL_OR, self, other)

    def __neg__(self: _Self) -> _Self:
        return self._apply(Op.NEG, self)

    def __abs__(self: _Self) -> _Self:
        return self._apply(Op.ABS, self)

    def __bool__(self) -> bool:
        raise TypeError("The values of a traced tensor are not known yet.")

    def _apply(self: _Self, op: Op, *operands: Any) -> _Self:
        return type(self).apply_op(op, *operands)

    __radd__ = __add__
    __rmul__ = __mul__


_interned: WeakValueDictionary[Any, Node] = WeakValueDictionary()


def _get_attribute_key(value: Any) -> Any:
    # Equality would merge 0.0 with -0.0 and 1 with 1.0, and would compare tensors element by element.
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, tuple):
        return tuple(map(_get_attribute_key, value))
    return repr(value) if isinstance(value, (int, float, RunTimeSize)) else id(value)


class Node(Operators):
    """A tensor that is described, not computed. Nodes are interned: equal expressions are the same object."""

    __slots__ = ("__weakref__", "attributes", "dtype", "inputs", "is_host_scalar", "op", "shape")

    op: Op
    inputs: tuple[Node, ...]
    shape: Shape
    dtype: str
    attributes: Any
    # Whether the node is a function of options and constants alone.
    is_host_scalar: bool

    def __new__(cls, op: Op, inputs: tuple[Node, ...], shape: Shape, dtype: str, attributes: Any = None) -> Node:
        # The key holds ids, so that it keeps no node alive. A live node keeps its inputs' ids unique.
        key = (op, shape, dtype, _get_attribute_key(attributes), *map(id, inputs))
        node = _interned.get(key)
        if node is None:
            node = super().__new__(cls)
            node.op, node.inputs, node.shape, node.dtype, node.attributes = op, inputs, shape, dtype, attributes
            is_derived = not shape and op is not Op.CALL and bool(inputs) and all(x.is_host_scalar for x in inputs)
            node.is_host_scalar = is_derived or op is Op.CONSTANT or op is Op.OPTION
            _interned[key] = node
        return node

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.dtype}{list(self.shape)}>"


class Graph(NamedTuple):
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]


def sort_topologically(roots: Iterable[Node], leaves: Container[Node] = ()) -> list[Node]:
    """Every node that `roots` depend on, each after its inputs. The inputs of `leaves` are not visited."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, is_expanded = stack.pop()
        if is_expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if node not in leaves:
                stack += [(x, False) for x in reversed(node.inputs) if x not in seen]
    return order


def find_dependents(order: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """`sources`, and the nodes of a topological `order` that depend on them."""
    dependents = set(sources)
    for node in order:
        if not dependents.isdisjoint(node.inputs):
            dependents.add(node)
    return dependents


def create_graph(*outputs: Node) -> Graph:
    """The graph of `outputs`, with the inputs that they read."""
    return Graph(tuple(node for node in sort_topologically(outputs) if node.op is Op.INPUT), outputs)
