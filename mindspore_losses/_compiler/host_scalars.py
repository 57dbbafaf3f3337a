"""Moves arithmetic on scalar options out of a graph, to the host."""

from . import functions as F
from .ir import Graph, Node, Op, find_dependents, sort_topologically


def hoist_host_scalars(graph: Graph) -> tuple[Graph, tuple[Node, ...]]:
    """Replace each maximal expression of scalar options with a 0-d input. Also returns those expressions."""
    order = sort_topologically(graph.outputs)
    options = [node for node in order if node.op is Op.OPTION]
    if not options:
        return graph, ()
    dependents = find_dependents(order, options)
    used = [*(x for node in order if not node.is_host_scalar for x in node.inputs), *graph.outputs]
    scalars = tuple(dict.fromkeys(x for x in used if x.is_host_scalar and x in dependents))
    inputs = {node: F.create_input(f"scalar_{index}", (), node.dtype) for index, node in enumerate(scalars)}
    return Graph((*graph.inputs, *inputs.values()), F.substitute_nodes(graph.outputs, inputs)), scalars
