"""Rewrites each node of a graph as calls of MindSpore ops."""

from collections.abc import Callable, Generator

from mindspore import Tensor, ops

from ..._compiler import functions as F
from ..._compiler.gradient_plan import is_residual
from ..._compiler.ir import Graph, Node, Op
from ..._compiler.ops import VALUE_DECOMPOSITIONS, decompose_nodes
from ..._compiler.recursion import memoize_iteratively, visit_all
from ..._compiler.sizes import has_run_time_size
from ..constraints import ASCEND_MATMUL_DTYPES, supports_kernels
from ..dtypes import MINDSPORE_DTYPES
from ..target import Target
from . import layout
from .ascend_rewrites import rewrite_for_ascend
from .collectives import lower_all_reduce
from .cpu_rewrites import rewrite_for_cpu
from .ctc import lower_ctc
from .formula import lower_formula
from .gather import lower_gather, lower_scatter
from .primitives import call_kernel, call_like, create_tensor_literal, get_primitive
from .range_checks import hoist_range_checks
from .reductions import REDUCTION_PRIMITIVES, lower_reduction
from .shape_tensors import lower_with_shape_tensors
from .simplification import separate_constant_products, simplify_nodes
from .sizes import lower_size, lower_sizes, lower_sum_to

_PRIMITIVES = {
    Op.ADD: ops.Add,
    Op.SUB: ops.Sub,
    Op.MUL: ops.Mul,
    Op.DIV: ops.RealDiv,
    Op.NEG: ops.Neg,
    Op.ABS: ops.Abs,
    Op.SQUARE: ops.Square,
    Op.SQRT: ops.Sqrt,
    Op.EXP: ops.Exp,
    Op.LOG: ops.Log,
    Op.SIN: ops.Sin,
    Op.COS: ops.Cos,
    Op.ATAN: ops.Atan,
    Op.FLOOR: ops.Floor,
    Op.SIGN: ops.Sign,
    Op.MAXIMUM: ops.Maximum,
    Op.MINIMUM: ops.Minimum,
    Op.LESS: ops.Less,
    Op.LESS_EQUAL: ops.LessEqual,
    Op.EQUAL: ops.Equal,
    Op.NOT_EQUAL: ops.NotEqual,
    Op.LOGICAL_AND: ops.LogicalAnd,
    Op.LOGICAL_OR: ops.LogicalOr,
    Op.STOP_GRADIENT: ops.StopGradient,
    Op.DEPEND: ops.Depend,
    Op.COMPLEX_ABS: ops.ComplexAbs,
}
# On Ascend the public Sub and RealDiv have no aclnn kernel in eager mode.
_ASCEND_KERNELS = {Op.SUB: "Sub", Op.DIV: "Div"}
_RESHAPES = (Op.RESHAPE, Op.RESHAPE_LIKE, Op.SQUEEZE)


def _call_cast(node: Node, x: Node) -> Node:
    return call_like(node, get_primitive(ops.Cast), x, F.create_literal(MINDSPORE_DTYPES[node.dtype]))


def _is_computed_condition(x: Node) -> bool:
    while x.op in (*_RESHAPES, Op.STOP_GRADIENT, Op.SLICE, Op.BROADCAST, Op.BROADCAST_LIKE):
        x = x.inputs[0]
    return x.op is not Op.INPUT


def _lower_cast(node: Node, target: Target) -> Node:
    (x,) = node.inputs
    # The CPU's Cast converts the byte, and a true byte of an input may be any nonzero value.
    if target.device == "CPU" and x.dtype == "bool" and not _is_computed_condition(x):
        return F.cast(F.minimum(1, _call_cast(F.cast(x, "float32"), x)), node.dtype)
    return _call_cast(node, x)


def _lower_matmul(node: Node, target: Target) -> Node:
    if target.device == "Ascend" and node.dtype not in ASCEND_MATMUL_DTYPES:
        raise TypeError(f"Ascend has no matrix product in {node.dtype}. Cast the loss's inputs to float32.")
    product = call_like(node, get_primitive(ops.MatMul, *node.attributes), *node.inputs)
    # amp's level 'auto' runs MatMul in 16 bits.
    return _call_cast(node, product) if target.has_amp_strategy else product


def _add_in_place(total: Tensor, addend: Tensor) -> Tensor:
    get_primitive(ops.AssignAdd)(total, addend)
    return total


def _lower_accumulate(node: Node, target: Target) -> Node:
    total, addend = node.inputs
    is_in_place = target.device == "CPU" and not target.needs_differentiable_ops
    return call_like(node, _add_in_place, total, addend) if is_in_place else total + addend


_LOWERINGS: dict[Op, Callable[[Node, Target], Node]] = {
    Op.CONSTANT: lambda node, _: create_tensor_literal(node.attributes, node.dtype),
    Op.SIZE: lower_size,
    Op.SUM_TO: lower_sum_to,
    Op.IOTA: layout.lower_iota,
    Op.CONCAT: lambda node, _: call_like(node, layout.concatenate, F.create_literal(0), *node.inputs),
    Op.CAST: _lower_cast,
    Op.SELECT: layout.lower_select,
    Op.RESHAPE: layout.lower_reshape,
    Op.RESHAPE_LIKE: layout.lower_reshape_like,
    Op.SQUEEZE: lambda node, _: call_like(node, get_primitive(ops.Squeeze, node.attributes), *node.inputs),
    Op.BROADCAST: layout.lower_broadcast,
    Op.BROADCAST_LIKE: lambda node, _: call_like(node, layout.broadcast_like, *node.inputs),
    Op.SLICE: layout.lower_slice,
    Op.PAD: layout.lower_pad,
    Op.TRANSPOSE: layout.lower_transpose,
    Op.JOIN: layout.lower_join,
    Op.GATHER: lower_gather,
    Op.SCATTER: lower_scatter,
    Op.MATMUL: _lower_matmul,
    Op.ACCUMULATE: _lower_accumulate,
    Op.ALL_REDUCE: lower_all_reduce,
    Op.FORMULA: lower_formula,
    Op.AVERAGE_PAIRS: layout.lower_average_pairs,
    **dict.fromkeys((Op.CTC_ALPHA, Op.CTC_LOSS, Op.CTC_GRADIENT), lower_ctc),
    **dict.fromkeys(REDUCTION_PRIMITIVES, lower_reduction),
}


def copy_tensor(x: Node, target: Target) -> Node:
    """The same values in memory of their own."""
    if supports_kernels("Clone", x, target):
        return call_kernel(x, "Clone", x)
    if x.dtype == "bfloat16":
        return _call_cast(x, F.cast(x, "float32"))
    return call_like(x, get_primitive(ops.Identity), x)


def _rewrite_node(node: Node, target: Target) -> Node | None:
    """A faster form of the node. An export may run on any device, so it keeps the definition's ops."""
    if target.is_exporting:
        return None
    if target.device == "CPU":
        return rewrite_for_cpu(node, target)
    is_ascend = target.device == "Ascend" and not target.needs_differentiable_ops
    return rewrite_for_ascend(node, target) if is_ascend else None


def _lower_node(node: Node, target: Target) -> Node:
    """One step towards calls. The result is lowered in turn."""
    if node.op is Op.STOP_GRADIENT and not target.needs_differentiable_ops:
        return node.inputs[0]
    if target.device == "CPU" and node.op in _RESHAPES and node.dtype == "bfloat16":
        # A CPU can do nothing with bfloat16 but cast it.
        inputs = (F.cast(node.inputs[0], "float32"), *node.inputs[1:])
        return _call_cast(node, Node(node.op, inputs, node.shape, "float32", node.attributes))
    if (replacement := _rewrite_node(node, target)) is not None:
        return replacement
    if node.op in _LOWERINGS:
        return _LOWERINGS[node.op](node, target)
    if node.op in _ASCEND_KERNELS and supports_kernels(_ASCEND_KERNELS[node.op], node, target):
        return call_kernel(node, _ASCEND_KERNELS[node.op], *node.inputs)
    return call_like(node, get_primitive(_PRIMITIVES[node.op]), *node.inputs)


def lower_graph(graph: Graph, target: Target, *, is_differentiable: bool = False) -> Graph:
    """The same graph with nothing but inputs, literals and calls. MindSpore can differentiate it only on request."""
    target = target._replace(needs_differentiable_ops=is_differentiable)
    graph = hoist_range_checks(graph, target)

    @memoize_iteratively
    def visit(node: Node) -> Generator[Node, Node, Node]:
        if node.op is Op.LITERAL and has_run_time_size(node.attributes):
            return lower_sizes(node.attributes, graph.inputs)
        if node.op in (Op.INPUT, Op.LITERAL):
            return node
        if node.op in (Op.CALL, Op.GET_ITEM):
            return Node(node.op, (yield from visit_all(node.inputs)), node.shape, node.dtype, node.attributes)
        ge_form = lower_with_shape_tensors(node, graph.inputs) if target.executor == "GE" else None
        return (yield _lower_node(node, target) if ge_form is None else ge_form)

    outputs = decompose_nodes(graph.outputs, (Op.SCATTER,), {} if is_differentiable else VALUE_DECOMPOSITIONS)
    outputs = outputs if target.is_exporting else simplify_nodes(outputs)
    if target.mode == "graph":
        outputs = separate_constant_products(outputs, [*graph.inputs[:1], *filter(is_residual, graph.inputs)])
    return Graph(graph.inputs, tuple(map(visit, outputs)))
