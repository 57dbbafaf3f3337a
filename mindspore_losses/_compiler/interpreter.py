"""Evaluates nodes with NumPy: host scalars at each call, and whole graphs as an oracle for back ends."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .dtypes import FLOAT_DTYPES, OBJECT, PACKED_SIGN
from .ir import CLASS_AXIS, Node, Op, sort_topologically
from .numerics import ELEMENTWISE_FUNCTIONS
from .ops import decompose_nodes

Array = NDArray[Any]

_REDUCTIONS: dict[Op, Callable[..., Any]] = {Op.SUM: np.sum, Op.MEAN: np.mean, Op.MAX: np.max}


def evaluate_node(node: Node, *args: Array) -> Any:
    if node.op in ELEMENTWISE_FUNCTIONS:
        return ELEMENTWISE_FUNCTIONS[node.op](*args)
    if node.op in _REDUCTIONS:
        return _REDUCTIONS[node.op](args[0], node.attributes).reshape(node.shape)
    match node.op, node.attributes:
        case Op.CONSTANT, value:
            return value
        case Op.IOTA, _:
            return np.arange(node.size).reshape(node.shape)
        case Op.CAST | Op.STOP_GRADIENT | Op.DEPEND, _:
            return args[0]
        case Op.CHECK_RANGE, (low, high, _):
            return np.where((args[0] < low) | (args[0] > high), np.nan, args[0])
        case Op.ACCUMULATE, _:
            return args[0] + args[1]
        case Op.CONCAT, _:
            return np.concatenate(args)
        case Op.JOIN, axis:
            return np.concatenate(args, axis)
        case Op.TRANSPOSE, axes:
            return args[0].transpose(axes)
        case Op.RESHAPE, _:
            return args[0].reshape(node.shape)
        case Op.BROADCAST, _:
            return np.broadcast_to(args[0], node.shape)
        case Op.SLICE, (axis, start, size):
            return args[0].take(range(start, start + size), axis)
        case Op.PAD, (axis, *widths):
            return np.pad(args[0], [widths if index == axis else (0, 0) for index in range(-len(node.shape), 0)])
        case Op.GATHER, _:
            return np.take_along_axis(args[0], args[1], CLASS_AXIS)
        case Op.MATMUL, flags:
            return np.matmul(*(x.T if transposes else x for x, transposes in zip(args, flags, strict=True)))
    raise NotImplementedError(f"{node.op.name} cannot be evaluated with NumPy.")


def create_evaluator(roots: Iterable[Node]) -> Callable[[Mapping[Node, Any]], list[Array]]:
    """A function from the values of the inputs and options to those of `roots`. Every float is computed in float64."""
    outputs = decompose_nodes(roots, ELEMENTWISE_FUNCTIONS)
    order = sort_topologically(outputs)

    def evaluate(bindings: Mapping[Node, Any]) -> list[Array]:
        values: dict[Node, Array] = {}
        with np.errstate(all="ignore"):
            for node in order:
                value = (
                    bindings[node] if node in bindings else evaluate_node(node, *map(values.__getitem__, node.inputs))
                )
                is_float = node.dtype in (*FLOAT_DTYPES, PACKED_SIGN, OBJECT)
                values[node] = np.asarray(value).astype("float64" if is_float else node.dtype)
        return [values[node] for node in outputs]

    return evaluate
