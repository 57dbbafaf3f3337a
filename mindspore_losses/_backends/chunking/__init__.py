"""Lowers chunked maps. A back end first replaces each by a call of a loop, whose body it lowers like any graph."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from ..._compiler import functions as F
from ..._compiler.chunked_map import RowCall, contains_chunked_map
from ..._compiler.ir import Graph, Node, Op, sort_topologically
from ..._compiler.ops import remove_gradient_ops


def replace_chunked_maps(graph: Graph, create_loop: Callable[[RowCall, Sequence[Node]], Sequence[Node]]) -> Graph:
    """`create_loop` takes a map and the MAP_OUTPUT nodes that the graph reads, and gives their replacements."""
    if not contains_chunked_map(graph):
        return graph
    # A custom VJP holds on to gradients that nothing reads.
    roots = remove_gradient_ops(graph.outputs)
    order, outputs = sort_topologically(roots), defaultdict(list)
    for node in order:
        if node.op is Op.MAP_OUTPUT:
            outputs[node.inputs[0]].append(node)
    copies: dict[Node, Node] = {}
    for node in order:
        if node.op is Op.CHUNKED_MAP:
            call = RowCall(node.attributes, tuple(copies[x] for x in node.inputs))
            copies.update(zip(outputs[node], create_loop(call, outputs[node]), strict=True))
        elif node.op is not Op.MAP_OUTPUT:
            copies[node] = F.replace_inputs(node, [copies[x] for x in node.inputs])
    return Graph(graph.inputs, tuple(copies[root] for root in roots))
