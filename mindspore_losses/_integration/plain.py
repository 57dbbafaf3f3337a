"""Binds a composed graph that MindSpore differentiates itself."""

from .._backends.composed import copy_tensor, lower_graph
from .._backends.target import Target
from .._compiler import functions as F
from .._compiler.ir import Graph, Op, sort_topologically

# The gradients of these ops do not read their inputs, and their results are new tensors.
_INPUT_FREE_OPS = (Op.ADD, Op.SUB, Op.CAST, Op.NEG, *F.COMPARISONS)


def lower_differentiable(graph: Graph, target: Target) -> Graph:
    """Under an eager gradient, the inputs that the backward pass reads are copied, since they may be overwritten."""
    if target.eager_grad_order and not target.is_tracing:
        read = {x for node in sort_topologically(graph.outputs) if node.op not in _INPUT_FREE_OPS for x in node.inputs}
        copies = {
            x: copy_tensor(x, target) for x in graph.inputs if x in read and not x.attributes.startswith("scalar_")
        }
        graph = Graph(graph.inputs, F.substitute_nodes(graph.outputs, copies))
    return lower_graph(graph, target, is_differentiable=True)
