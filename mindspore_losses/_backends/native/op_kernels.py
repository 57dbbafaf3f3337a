"""Runs the IR's high-level ops as single kernels where a device has accurate ones."""

from ..._compiler import functions as F
from ..._compiler.ir import Graph, Node, Op
from ..._compiler.ops import remove_gradient_ops
from ..composed.primitives import call_kernel
from ..composed.simplification import simplify_nodes
from ..target import Target
from .filters import fold_factor_into_taps, lower_correlate

# Each replaces 2 to 10 passes at O0. The CPU's kernels for these ops lose more digits than the decompositions.
_ASCEND_KERNELS = {
    Op.CLAMP: "ClampTensor",
    Op.EXPM1: "Expm1",
    Op.LOG1P: "Log1p",
    Op.SIGMOID: "Sigmoid",
    Op.SOFTPLUS: "SoftplusExt",
    Op.TANH: "Tanh",
}


def select_op_kernels(graph: Graph, target: Target) -> Graph:
    def select_kernel(node: Node) -> Node:
        if node.op is Op.CORRELATE:
            return lower_correlate(node, target)
        if target.device == "Ascend" and node.op in _ASCEND_KERNELS and not node.is_host_scalar:
            return call_kernel(node, _ASCEND_KERNELS[node.op], *node.inputs)
        return node

    outputs = F.rewrite_nodes(simplify_nodes(remove_gradient_ops(graph.outputs)), fold_factor_into_taps)
    return Graph(graph.inputs, F.rewrite_nodes(outputs, select_kernel))
