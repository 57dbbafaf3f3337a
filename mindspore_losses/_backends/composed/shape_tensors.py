"""Run-time sizes as int64 tensors, for GE, which has no scalar ops."""

from collections.abc import Sequence
from typing import Any

from mindspore import ops

from ..._compat import kernels
from ..._compiler import functions as F
from ..._compiler.ir import Node, Op
from ..._compiler.sizes import RunTimeSize, has_run_time_size
from .layout import concatenate
from .primitives import call_like, create_tensor_literal, get_primitive


def _compute_factor(operation: str, first: Any, second: Any, inputs: Sequence[Node]) -> Node:
    if operation == "dimension":
        x = next(x for x in inputs if x.attributes == first)
        shape = F.call(get_primitive(ops.TensorShape), x, shape=(len(x.shape),), dtype="int64")
        index = create_tensor_literal([second % len(x.shape)], "int64")
        return call_like(index, get_primitive(ops.Gather), shape, index, F.create_literal(0))
    first, second = _compute_size(first, inputs), _compute_size(second, inputs)
    if operation == "quotient":
        return call_like(first, get_primitive(ops.FloorDiv), first, F.maximum(1, second))
    return first + second if operation == "sum" else F.select(F.equal(first, 1), second, first)


def _compute_size(size: int, inputs: Sequence[Node]) -> Node:
    """The result has the shape (1,)."""
    if not isinstance(size, RunTimeSize):
        return create_tensor_literal([size], "int64")
    product = F.create_constant(size.coefficient, "int64")
    for factor in size.factors:
        product *= _compute_factor(*factor, inputs)
    return product + size.offset


def lower_with_shape_tensors(node: Node, inputs: Sequence[Node]) -> Node | None:
    """The node's form for GE, if it takes run-time sizes as arguments and has one. `inputs` are the graph's."""
    if node.op is Op.SIZE:
        return F.reshape(F.cast(_compute_size(node.attributes, inputs), node.dtype), ())
    if node.op not in (Op.RESHAPE, Op.BROADCAST, Op.SUM_TO) or not has_run_time_size(node.shape):
        return None
    sizes = [_compute_size(size, inputs) for size in node.shape]
    shape = F.call(concatenate, F.create_literal(0), *sizes, shape=(len(sizes),), dtype="int64")
    # GE cannot sum over axes that are chosen at run time. The reshape fails if a run-time size has broadcast.
    primitive = kernels.DynamicBroadcastTo if node.op is Op.BROADCAST else ops.Reshape
    return call_like(node, get_primitive(primitive), node.inputs[0], shape)
