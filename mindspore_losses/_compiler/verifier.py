"""Checks that a graph is well formed, before any back end sees it."""

from .functions import COMPARISONS
from .ir import Graph, Node, Op, sort_topologically
from .ops import OP_INFOS, Category
from .shapes import broadcast_shapes, can_broadcast_to, is_known


class VerificationError(RuntimeError):
    """A formula or a pass built a graph that breaks the IR's rules."""


def _find_violation(node: Node) -> str | None:
    category, input_count = OP_INFOS[node.op][:2]
    if input_count not in (None, len(node.inputs)):
        return f"expected {input_count} inputs"
    if category in (Category.SOURCE, Category.EXTERNAL):
        return None
    first, operands = node.inputs[0], node.inputs[:1]
    if category is Category.ELEMENTWISE:
        operands = node.inputs[node.op is Op.SELECT :]
        if node.op is Op.SELECT and first.dtype != "bool":
            return "expected a bool condition"
        if node.shape != broadcast_shapes(*(x.shape for x in node.inputs)):
            return "expected the inputs' broadcast shape"
    if len({x.dtype for x in operands}) > 1:
        return "expected operands of one dtype"
    if node.op is not Op.CAST and node.dtype != ("bool" if node.op in COMPARISONS else operands[0].dtype):
        return "the dtype does not follow from the inputs"
    if node.op is Op.RESHAPE and is_known(node.shape + first.shape) and node.size != first.size:
        return "expected the input's element count"
    if node.op is Op.BROADCAST and not can_broadcast_to(first.shape, node.shape):
        return "the input does not broadcast to the shape"
    if category is Category.IDENTITY and node.shape != first.shape:
        return "expected the input's shape"
    return None


def verify_graph(graph: Graph) -> None:
    if len(set(graph.inputs)) < len(graph.inputs):
        raise VerificationError(f"The graph lists an input twice: {graph.inputs}.")
    for node in sort_topologically(graph.outputs):
        is_unbound = node.op is Op.INPUT and node not in graph.inputs
        violation = f"{node.attributes!r} is not an input of the graph" if is_unbound else _find_violation(node)
        if violation:
            raise VerificationError(f"Invalid node {node} with inputs {node.inputs}: {violation}.")
