"""Splits a loss and its gradients into a forward and a backward graph, and chooses the residuals between them."""

from collections.abc import Sequence
from typing import NamedTuple

from . import functions as F
from .autodiff import compute_vjp
from .dtypes import OBJECT, PACKED_SIGN, get_storage_bytes
from .ir import Graph, Node, Op, find_dependents, sort_topologically
from .min_cut import find_min_cut
from .ops import OP_INFOS, Category, remove_gradient_ops
from .shapes import can_broadcast_to

# Below this size the inputs are still in cache when the gradient is computed.
_MIN_PACKED_SIGN_COUNT = 1 << 17
# Costs of a byte. A residual is written and read, and takes memory; an input that may be read again is only read.
_RESIDUAL_COST, _INPUT_COST, _COPIED_INPUT_COST = 5, 2, 6
_UNSAVEABLE_COST = 1 << 62
_STRIDED_OPS = (Op.SLICE, Op.PAD, Op.TRANSPOSE, Op.JOIN, Op.CORRELATE)
_VIEW_OPS = (Op.RESHAPE, Op.SLICE, Op.TRANSPOSE, Op.BROADCAST, Op.DEPEND, Op.STOP_GRADIENT)


class ResidualPolicy(NamedTuple):
    # Whether the backward graph repeats elementwise work rather than have it stored.
    is_fused: bool
    # Whether inputs may be overwritten before the backward graph runs, so that it must not read them.
    owns_residuals: bool
    # Whether the forward and the backward graph may themselves be differentiated.
    is_differentiable: bool = False
    # Whether the backward graph is skipped when it would only multiply by an output gradient of 1.
    skips_unit_scaling: bool = False


class GradientSplit(NamedTuple):
    # Its outputs are the value and the residuals.
    forward: Graph
    grad_output: Node
    # The input node by which the gradients read each residual.
    residuals: tuple[Node, ...]
    gradients: tuple[Node | None, ...]

    @property
    def residual_bytes(self) -> int:
        return sum(get_storage_bytes(node.shape, node.dtype) for node in self.residuals)


def is_input_alias(node: Node) -> bool:
    """Whether MindSpore's ops may give the node the memory of an input."""
    return node.op is Op.INPUT or (node.op in _VIEW_OPS and is_input_alias(node.inputs[0]))


def conform_grad_output(grad_output: Node, output: Node) -> Node:
    """Broadcast and cast an output's gradient to the output's type."""
    if grad_output.size == 1:
        grad_output = F.reshape(grad_output, ())
    elif not can_broadcast_to(grad_output.shape, output.shape):
        raise ValueError(
            f"the output's gradient has shape {grad_output.shape}, which does not broadcast to {output.shape}."
        )
    return F.broadcast_to(F.cast(grad_output, output.dtype), output.shape)


def _is_recomputable(node: Node) -> bool:
    category = OP_INFOS[node.op].category
    return category not in (Category.REDUCTION, Category.EXTERNAL) and node.op not in (Op.GATHER, Op.CORRELATE)


def _pack_signs(node: Node, nodes: Sequence[Node]) -> Node:
    if node.op is not Op.SIGN or node.size < _MIN_PACKED_SIGN_COUNT:
        return node
    # Packed signs need a flat loop.
    is_flat = all(x.size in (1, node.size) and x.op not in _STRIDED_OPS for x in nodes)
    return F.cast(node, PACKED_SIGN if is_flat else "int8")


def _split_graph(
    graph: Graph, grad_output: Node, gradients: Sequence[Node | None], policy: ResidualPolicy, prefers_late_cut: bool
) -> GradientSplit:
    roots = [*graph.outputs, *(x for x in gradients if x is not None)]
    value, *flowing = roots if policy.is_differentiable else remove_gradient_ops(roots)
    forward_nodes = set(sort_topologically([value]))
    order = sort_topologically(flowing)
    backward_only = find_dependents(order, [grad_output])
    candidates = find_dependents(order, graph.inputs) - backward_only
    # Packed signs are smaller than a precomputed gradient, but the backward graph could then never be skipped.
    packs_signs = policy.is_fused and not (prefers_late_cut and policy.skips_unit_scaling)
    stored = {
        x: _pack_signs(x, [*forward_nodes, *order]) if packs_signs and x.op is Op.SIGN else x
        for x in order
        if x in candidates
    }

    def get_cost(node: Node) -> int:
        if node.dtype == OBJECT:
            return _UNSAVEABLE_COST
        input_cost = _COPIED_INPUT_COST if policy.owns_residuals else _INPUT_COST
        is_read_in_place = is_input_alias(node) if policy.owns_residuals else node.op is Op.INPUT
        byte_cost = input_cost if is_read_in_place else _RESIDUAL_COST
        return 1 + byte_cost * get_storage_bytes(node.shape, stored[node].dtype)

    def is_source(node: Node) -> bool:
        return node.op is Op.INPUT or (node in forward_nodes and not (policy.is_fused and _is_recomputable(node)))

    costs = {node: get_cost(node) for node in stored}
    edges = [(x, node) for node in stored for x in node.inputs if x in candidates]
    sources = list(filter(is_source, stored))
    sinks = [x for node in order if node in backward_only for x in node.inputs if x in candidates]
    sinks += [x for x in flowing if x in candidates]
    if prefers_late_cut:
        cut = find_min_cut(costs, [edge[::-1] for edge in edges], sinks, sources)
    else:
        cut = find_min_cut(costs, edges, sources, sinks)
    saved = [node for node in cut if policy.owns_residuals or node.op is not Op.INPUT]
    residuals = [F.create_input(f"residual_{index}", x.shape, stored[x].dtype) for index, x in enumerate(saved)]
    reads = {node: F.cast(residual, node.dtype) for node, residual in zip(saved, residuals, strict=True)}
    remaining = iter(F.substitute_nodes(flowing, reads))
    return GradientSplit(
        Graph(graph.inputs, (value, *(stored[node] for node in saved))),
        grad_output,
        tuple(residuals),
        tuple(None if x is None else next(remaining) for x in gradients),
    )


def _scale_unit_gradient(gradient: Node, grad_output: Node) -> Node:
    """`grad_output * gradient`, before any rounding, and so that opposite gradients share one residual."""
    # A reshape of the residual would hide that it is the gradient itself.
    source = gradient.inputs[0] if gradient.op is Op.RESHAPE else gradient
    if source.op is Op.NEG or (source.op is Op.CAST and source.dtype in ("float16", "bfloat16")):
        return F.replace_inputs(gradient, [_scale_unit_gradient(gradient.inputs[0], grad_output)])
    return F.cast(F.reshape(grad_output, ()), gradient.dtype) * gradient


def _count_forward_kernels(split: GradientSplit) -> int:
    """The unfused ops on tensors, and the copies of inputs."""
    nodes = sort_topologically(split.forward.outputs)
    op_count = sum(bool(x.inputs) and x.size > 1 and x.op is not Op.RESHAPE for x in nodes)
    return op_count + sum(map(is_input_alias, split.forward.outputs[1:]))


def split_gradients(
    graph: Graph, sources: Sequence[Node], policy: ResidualPolicy, *, may_precompute: bool = False
) -> GradientSplit:
    """Differentiate the graph's output for `sources`.

    With `may_precompute`, the forward graph of a scalar may compute the gradients too, for an output gradient of 1.
    That is one pass over the inputs instead of two, and the backward graph only scales.
    """
    (value,) = graph.outputs
    grad_output = F.create_input("grad_output", value.shape, value.dtype)
    split = _split_graph(graph, grad_output, compute_vjp({value: grad_output}, sources), policy, False)
    largest_size = max(source.size for source in sources)
    if policy.is_fused:
        # A 16-bit gradient must be scaled before it is rounded, so it would be stored in float32.
        is_wide = all(source.dtype in ("float32", "float64") for source in sources if source.size == largest_size)
        # Packed signs move as few bytes as a precomputed gradient that is not scaled, but in two passes.
        has_packed_signs = any(x.dtype == PACKED_SIGN for x in split.residuals)
        gains = is_wide and (split.residual_bytes > largest_size or (has_packed_signs and policy.skips_unit_scaling))
    else:
        gains = any(is_input_alias(node) and node.size == largest_size for node in split.forward.outputs[1:])
    if not (may_precompute and value.size == 1 and gains):
        return split
    unit_gradients = compute_vjp({value: F.create_constant(1, value.dtype, value.shape)}, sources)
    gradients = [None if x is None else _scale_unit_gradient(x, grad_output) for x in unit_gradients]
    # Where each op is a kernel of its own, an early cut computes no gradient that is not requested in the end.
    precomputed = _split_graph(graph, grad_output, gradients, policy, policy.is_fused)
    return precomputed if policy.is_fused else min(precomputed, split, key=_count_forward_kernels)
