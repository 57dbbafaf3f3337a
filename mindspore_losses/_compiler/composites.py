"""Named composite ops: functions on nodes that a back end may replace by its own kernels wherever they occur."""

from collections.abc import Callable, Iterable
from functools import wraps
from inspect import signature
from typing import Any

from . import functions as F
from .ir import Node, Op


def _map_leaves(value: Any, convert: Callable[[Any], Any]) -> Any:
    if not isinstance(value, tuple):
        return convert(value)
    return getattr(value, "_make", tuple)(_map_leaves(x, convert) for x in value)


def define_composite(decompose: Callable[..., Node]) -> Callable[..., Node]:
    """Decorate the one decomposition of a composite op. The decorated function is the op's name.

    Its arguments are nodes, constant Python values, and tuples of those. It must capture no node.
    """

    parameters = signature(decompose)

    @wraps(decompose)
    def apply_composite(*positional: Any, **keywords: Any) -> Node:
        arguments = parameters.bind(*positional, **keywords).args if keywords else positional
        value, leaves = decompose(*arguments), list[Any]()
        _map_leaves(arguments, leaves.append)
        operands = [x for x in leaves if isinstance(x, Node)]
        # `...` marks the position of each operand.
        template = _map_leaves(arguments, lambda x: ... if isinstance(x, Node) else x)
        node = Node(Op.COMPOSITE, (value, *operands), value.shape, value.dtype, (apply_composite, template))
        return value if value.is_host_scalar else node

    return apply_composite


def get_composite_arguments(node: Node) -> tuple[Any, ...]:
    operands = iter(node.inputs[1:])
    return _map_leaves(node.attributes[1], lambda x: next(operands) if x is ... else x)


def decompose_composites(roots: Iterable[Node]) -> tuple[Node, ...]:
    return F.rewrite_nodes(roots, lambda node: node.inputs[0] if node.op is Op.COMPOSITE else node)
