"""Run-time sizes as MindSpore's scalar ops on the shapes of a graph's inputs."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from mindspore import Tensor, ops

from ..._compat import kernels
from ..._compiler import functions as F
from ..._compiler.ir import Node
from ..._compiler.shapes import Shape
from ..._compiler.sizes import RunTimeSize, has_run_time_size
from ..dtypes import MINDSPORE_DTYPES
from ..target import Target
from .primitives import call_like, create_tensor_literal, get_primitive


def _get_dimension(x: Tensor, axis: int) -> int:
    return ops.shape(x)[axis]


def _add(first: int, second: int) -> int:
    return first + second


def _multiply(first: int, second: int) -> int:
    return first * second


def _divide(first: int, second: int) -> int:
    return first // (second + int(second == 0))


def _broadcast(first: int, second: int) -> int:
    # A conditional expression would split the graph.
    return first + (second - first) * int(first == 1)


def _create_tuple(*items: int) -> tuple[int, ...]:
    return items


_OPERATIONS = {"sum": _add, "quotient": _divide, "broadcast": _broadcast}


def lower_sizes(value: Any, inputs: Sequence[Node]) -> Node:
    """A size or a tuple of sizes."""
    if isinstance(value, tuple):
        return F.call(_create_tuple, *(lower_sizes(item, inputs) for item in value))
    if not isinstance(value, RunTimeSize):
        return F.create_literal(value)
    factors = [
        F.call(_get_dimension, next(x for x in inputs if x.attributes == first), F.create_literal(second))
        if operation == "dimension"
        else F.call(_OPERATIONS[operation], lower_sizes(first, inputs), lower_sizes(second, inputs))
        for operation, first, second in value.factors
    ]
    factors += [F.create_literal(value.coefficient)] * (value.coefficient != 1)
    product = reduce(lambda x, y: F.call(_multiply, x, y), factors)
    return F.call(_add, product, F.create_literal(value.offset)) if value.offset else product


def lower_size(node: Node, target: Target) -> Node:
    return call_like(
        node, ops.scalar_to_tensor, *map(F.create_literal, (node.attributes, MINDSPORE_DTYPES[node.dtype]))
    )


def create_range(shape: Shape, dtype: str, start: int = 0, step: int = 1) -> Node:
    """Evenly spaced integers, in C order."""
    count = prod(shape)
    if not has_run_time_size((count, step)):
        return create_tensor_literal(np.arange(count).reshape(shape) * step + start, dtype)
    indices = F.call(ops.range, *map(F.create_literal, (0, count, 1)), shape=(count,), dtype="int64")
    return F.cast(F.reshape(indices, shape), dtype) * step + start


def _sum_to_shape(x: Tensor, shape: tuple[int, ...], find_axes: Any, reduce_sum: Any) -> Tensor:
    return reduce_sum(x, find_axes(ops.shape(x), shape)[1])


def lower_sum_to(node: Node, target: Target) -> Node:
    # With skip_mode, no axes means a copy.
    primitives = get_primitive(kernels.DynamicBroadcastGradientArgs), get_primitive(ops.ReduceSum, True, True)
    return call_like(node, _sum_to_shape, *node.inputs, *map(F.create_literal, (node.shape, *primitives)))
