"""Calls of MindSpore's primitives as nodes."""

from functools import cache
from typing import Any

import numpy as np
from mindspore import Tensor

from ..._compat.kernels import get_kernel_class
from ..._compiler import functions as F
from ..._compiler.ir import Node, Op


@cache
def get_primitive(primitive_class: Any, *arguments: Any) -> Any:
    """One instance for equal arguments, so that equal calls are one node."""
    return primitive_class(*arguments)


def call_like(node: Node, function: Any, *inputs: Node) -> Node:
    """A call whose result has the type of `node`."""
    return F.call(function, *inputs, shape=node.shape, dtype=node.dtype)


def call_kernel(like: Node, name: str, *arguments: Any, attributes: tuple[Any, ...] = ()) -> Node:
    """A call of the primitive `name`, constructed with `attributes`. An argument that is no node is passed as it is."""
    inputs = [x if isinstance(x, Node) else F.create_literal(x) for x in arguments]
    return call_like(like, get_primitive(get_kernel_class(name), *attributes), *inputs)


def create_tensor_literal(values: Any, dtype: str) -> Node:
    # Python numbers would be rounded to float32 on their way into an op.
    with np.errstate(over="ignore"):
        array = np.asarray(values).astype(dtype)
    return Node(Op.LITERAL, (), array.shape, dtype, Tensor(array))
