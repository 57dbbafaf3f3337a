"""Reverse-mode differentiation of a graph with static shapes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from . import functions as F
from .dtypes import FLOAT_DTYPES, OBJECT
from .ir import Node, Op, sort_topologically
from .ops import OP_INFOS
from .shapes import broadcast_shapes, can_broadcast_to


def _get_differentiable_inputs(node: Node) -> Sequence[Node]:
    if node.op is Op.CUSTOM_VJP:
        return node.inputs[1 : 1 + node.attributes[1]]
    vjps = OP_INFOS[node.op].vjps
    return node.inputs if vjps is None else [x for x, vjp in zip(node.inputs, vjps, strict=False) if vjp]


def _find_active_nodes(outputs: Iterable[Node], sources: Iterable[Node]) -> dict[Node, None]:
    """The nodes that a gradient can flow back from to `sources`, in topological order."""
    active = dict.fromkeys(source for source in sources if source.dtype in FLOAT_DTYPES)
    for node in sort_topologically(outputs):
        if node.dtype in (*FLOAT_DTYPES, OBJECT) and any(x in active for x in _get_differentiable_inputs(node)):
            active[node] = None
    return active


def _compute_input_gradients(node: Node, gradient: Node, active: Mapping[Node, None]) -> Iterator[tuple[Node, Node]]:
    if node.op is Op.CUSTOM_VJP:
        pairs = zip(_get_differentiable_inputs(node), node.attributes[0](gradient, *node.inputs[1:]), strict=True)
        yield from ((x, part) for x, part in pairs if part is not None and x in active)
        return
    vjps = OP_INFOS[node.op].vjps
    if vjps is None:
        raise NotImplementedError(f"{node.op.name} has no VJP.")
    pairs = zip(node.inputs, vjps, strict=False)
    yield from ((x, vjp(gradient, node, *node.inputs)) for x, vjp in pairs if vjp and x in active)


def compute_vjp(grad_outputs: Mapping[Node, Node], sources: Sequence[Node]) -> list[Node | None]:
    """The gradient of each source, or None where none flows, from one backward pass over the graph."""
    active = _find_active_nodes(grad_outputs, sources)
    gradients = dict(grad_outputs)
    for node in reversed(active):
        if node in gradients and node not in sources:
            for x, part in _compute_input_gradients(node, gradients[node], active):
                part = F.sum_to_shape(F.broadcast_to(part, broadcast_shapes(part.shape, x.shape)), x.shape)
                gradients[x] = gradients[x] + part if x in gradients else part
    return [gradients.get(source) if source in active else None for source in sources]


def conform_grad_output(grad_output: Node, output: Node) -> Node:
    """Broadcast and cast an output's gradient to the output's type."""
    if grad_output.size == 1:
        grad_output = F.reshape(grad_output, ())
    elif not can_broadcast_to(grad_output.shape, output.shape):
        raise ValueError(
            f"the output's gradient has shape {grad_output.shape}, which does not broadcast to {output.shape}."
        )
    return F.broadcast_to(F.cast(grad_output, output.dtype), output.shape)


def differentiate_outputs(
    outputs: Sequence[Node], grad_outputs: Sequence[Node | None], sources: Sequence[Node]
) -> list[Node | None]:
    """`compute_vjp` for outputs that may repeat. One whose gradient is None has no effect, even if it is not finite."""
    seeds: dict[Node, Node] = {}
    for output, grad_output in zip(outputs, grad_outputs, strict=True):
        if grad_output is not None and output.dtype in FLOAT_DTYPES:
            seed = conform_grad_output(grad_output, output)
            seeds[output] = seeds[output] + seed if output in seeds else seed
    return compute_vjp(seeds, sources)
