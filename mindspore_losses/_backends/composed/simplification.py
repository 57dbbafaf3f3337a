"""Rewrites of arithmetic for wherever each op is a kernel of its own. Most save a pass over memory."""

from collections.abc import Iterable

from ..._compiler import functions as F
from ..._compiler.ir import Node, Op
from ..._compiler.shapes import count_repeats, is_known, is_static

# The ops that are linear in each input, as far as its sign goes.
_ODD_OPS = (Op.MUL, Op.DIV, Op.PAD, Op.CORRELATE)


def _move_negation(node: Node) -> Node:
    """Move the negation of a large input into a scalar factor, or else towards a sum that can subtract instead."""
    for index, x in enumerate(node.inputs):
        if x.op is not Op.NEG or x.size == 1:
            continue
        inputs = [*node.inputs[:index], x.inputs[0], *node.inputs[index + 1 :]]
        other = inputs[index - 1]
        if node.op is Op.ADD:
            return other - x.inputs[0]
        if other.size == 1:
            inputs[index - 1] = -other
            return F.replace_inputs(node, inputs)
        if x.shape == node.shape or len(inputs) == 1:
            return -F.replace_inputs(node, inputs)
    return node


def _split_scalar_factor(node: Node) -> tuple[Node, Node] | None:
    if node.op is not Op.MUL or node.size == 1:
        return None
    return next(((factor, x) for factor, x in (node.inputs, node.inputs[::-1]) if factor.size == 1), None)


def _merge_scalar_factors(node: Node) -> Node:
    """MindSpore merges two constant factors too, but into a full-size constant."""
    outer = _split_scalar_factor(node)
    inner = outer and _split_scalar_factor(outer[1])
    if outer is None or inner is None:
        return node
    # The product of two arbitrary factors could leave the range that each step stays in.
    is_in_range = any(x.op is Op.CONSTANT and 1 / 16 <= abs(x.attributes) <= 16 for x in (outer[0], inner[0]))
    return (outer[0] * inner[0]) * inner[1] if is_in_range else node


def _sum_broadcast(node: Node) -> Node:
    """MindSpore would store a broadcast constant in the graph at full size."""
    (x,) = node.inputs
    if x.op is not Op.BROADCAST or not x.size:
        return node
    source = x.inputs[0]
    repeat_count = count_repeats(source.shape, x.shape, node.attributes)
    return F.broadcast_to(F.reduce_sum(source, node.attributes) * repeat_count, node.shape)


def _simplify_node(node: Node) -> Node:
    if not is_static(node.shape):
        return node
    if node.op is Op.ADD or node.op in _ODD_OPS:
        node = _merge_scalar_factors(_move_negation(node))
    return _sum_broadcast(node) if node.op is Op.SUM else node


def simplify_nodes(roots: Iterable[Node]) -> tuple[Node, ...]:
    return F.rewrite_nodes(roots, _simplify_node)


def separate_constant_products(roots: Iterable[Node], variables: Iterable[Node]) -> tuple[Node, ...]:
    """MindSpore's optimizer never terminates on a · (b · c) if all are constants, and they have two sizes above 1.

    Whatever does not depend on `variables` may be a constant of the caller's graph. Two negations split the pattern.
    """
    dependents = set(variables)

    def separate_product(node: Node) -> Node:
        if not dependents.isdisjoint(node.inputs):
            dependents.add(node)
        elif node.op is Op.MUL and is_known(node.shape):
            for factor, product in (node.inputs, node.inputs[::-1]):
                if product.op is Op.MUL and len({x.size for x in (factor, *product.inputs)} - {1}) > 1:
                    smaller, larger = sorted(product.inputs, key=lambda x: x.size)
                    return factor * -(-smaller * larger)
        return node

    return F.rewrite_nodes(roots, separate_product)
