"""Splits a graph into the parts that a back end fuses, and the single ops between them that it cannot."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from . import functions as F
from .ir import Graph, Node, Op, sort_topologically
from .shapes import is_known


def _group_by_shared_nodes(roots: Sequence[Node], boundary: set[Node]) -> list[list[Node]]:
    groups: list[tuple[list[Node], set[Node]]] = []
    for root in roots:
        members = [root]
        nodes = {x for x in sort_topologically([root], boundary) if x not in boundary and x.size > 1 and x.inputs}
        for group in [group for group in groups if not nodes.isdisjoint(group[1])]:
            groups.remove(group)
            members, nodes = group[0] + members, group[1] | nodes
        groups.append((members, nodes))
    return [members for members, _ in groups]


def partition_graph(
    graph: Graph, is_fusable: Callable[[Node], bool], fuse: Callable[[Graph, Sequence[Node]], Sequence[Node]]
) -> Graph:
    """Replace each fusable part by `fuse(part, arguments)`, where `arguments` are the values of the part's inputs.

    A part extends back to the graph's inputs and to unfused ops, so cheap work may be repeated instead of stored.
    """
    order = sort_topologically(graph.outputs)
    boundary = {node for node in order if node.op is Op.INPUT or not is_fusable(node)}
    depths: dict[Node, int] = {}
    for node in order:
        depths[node] = max((depths[x] for x in node.inputs), default=0) + (node in boundary and bool(node.inputs))
    consumed = [x for node in order if node in boundary for x in node.inputs]
    roots_by_depth = defaultdict(list)
    for root in dict.fromkeys([*graph.outputs, *consumed]):
        is_view = root.op is Op.RESHAPE and root.inputs[0] in boundary
        is_free = root in boundary or root.is_host_scalar or is_view
        # Without unfused ops, one part also makes the copies of the inputs that are outputs.
        if not is_free or (not consumed and is_known(root.shape)):
            roots_by_depth[depths[root]].append(root)
    replacements: dict[Node, Node] = {}
    for _, roots in sorted(roots_by_depth.items()):
        for group in _group_by_shared_nodes(roots, boundary) if consumed else [roots]:
            leaves = [node for node in sort_topologically(group, boundary) if node in boundary]
            inputs = {
                x: x if x.op is Op.INPUT else F.create_input(f"part_{index}", x.shape, x.dtype)
                for index, x in enumerate(leaves)
            }
            part = Graph(tuple(inputs.values()), F.substitute_nodes(group, inputs) if consumed else tuple(group))
            replacements.update(zip(group, fuse(part, F.substitute_nodes(leaves, replacements)), strict=True))
    return Graph(graph.inputs, F.substitute_nodes(graph.outputs, replacements))
