"""Runs the IR's high-level ops as single kernels where a device has accurate ones."""

from functools import partial

from ..._compiler import functions as F
from ..._compiler.ir import Graph, Node, Op
from ..._compiler.ops import remove_gradient_ops
from ..composed.primitives import call_kernel
from ..composed.simplification import simplify_nodes
from ..constraints import supports_kernels
from ..target import Target
from .filters import fold_factor_into_taps, lower_correlate

# Each replaces 2 to 10 passes at O0. The CPU's kernels for these ops lose more digits than the decompositions.
_ASCEND_KERNELS = {
    Op.CLAMP: "ClampTensor",
    Op.LOG1P: "Log1p",
    Op.SIGMOID: "Sigmoid",
    Op.SOFTPLUS: "SoftplusExt",
    Op.TANH: "Tanh",
}


def select_op_kernel(node: Node, target: Target) -> Node:
    if node.op is Op.CORRELATE:
        return lower_correlate(node, target)
    if target.device != "Ascend" or node.is_host_scalar:
        return node
    if node.op is Op.EXPM1 and supports_kernels("Tanh", node, target):
        return call_kernel(node, "Tanh", 0.5 * node.inputs[0]) * (F.exp(node.inputs[0]) + 1)
    if node.op in _ASCEND_KERNELS and supports_kernels(_ASCEND_KERNELS[node.op], node, target):
        return call_kernel(node, _ASCEND_KERNELS[node.op], *node.inputs)
    return node


def select_op_kernels(graph: Graph, target: Target) -> Graph:
    outputs = F.rewrite_nodes(simplify_nodes(remove_gradient_ops(graph.outputs)), fold_factor_into_taps)
    return Graph(graph.inputs, F.rewrite_nodes(outputs, partial(select_op_kernel, target=target)))
