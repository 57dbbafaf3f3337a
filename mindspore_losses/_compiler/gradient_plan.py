"""The gradient plan: a forward graph, the residuals that it saves, and the gradients that read them."""

from collections.abc import Sequence
from typing import NamedTuple, TypeGuard

from . import functions as F
from .autodiff import conform_grad_output, differentiate_outputs
from .dtypes import OBJECT, PACKED_SIGN, get_storage_bytes
from .ir import Graph, Node, Op, find_dependents, sort_topologically
from .min_cut import find_min_cut
from .ops import OP_INFOS, Category, remove_gradient_ops
from .sizes import estimate_size

# Below this size the inputs are still in cache when the gradient is computed.
_MIN_PACKED_SIGN_COUNT = 1 << 17
# Costs of a byte. A residual is written and read, and takes memory; an input that may be read again is only read.
_RESIDUAL_COST, _INPUT_COST, _COPIED_INPUT_COST = 5, 2, 6
_UNSAVEABLE_COST = 1 << 62
_RESIDUAL_PREFIX = "residual_"
_STRIDED_OPS = (Op.SLICE, Op.PAD, Op.TRANSPOSE, Op.JOIN, Op.CORRELATE, Op.CENTRAL_MOMENT)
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


class GradientPlan(NamedTuple):
    """What every binding runs. A gradient that is not lowered costs nothing in the backward pass."""

    # Its outputs are the values and then the residuals.
    forward: Graph
    # The input nodes by which the gradients read each value's gradient and each residual.
    grad_outputs: tuple[Node, ...]
    residuals: tuple[Node, ...]
    # One for each source, or None where no gradient flows.
    gradients: tuple[Node | None, ...]

    @property
    def values(self) -> tuple[Node, ...]:
        return self.forward.outputs[: len(self.grad_outputs)]

    @property
    def saved_nodes(self) -> tuple[Node, ...]:
        return self.forward.outputs[len(self.grad_outputs) :]

    @property
    def residual_bytes(self) -> int:
        return sum(get_storage_bytes(node.shape, node.dtype) for node in self.residuals)

    def define_gradients(self, grad_outputs: Sequence[Node | None]) -> list[Node | None]:
        """The gradients for these gradients of the values. None stands for a value that is not used."""
        pairs = list(zip(self.grad_outputs, grad_outputs, strict=True))
        gradients = _drop_terms(self.gradients, self.grad_outputs, {x for x, actual in pairs if actual is None})
        replacements = {x: conform_grad_output(actual, x) for x, actual in pairs if actual is not None}
        substituted = iter(F.substitute_nodes(filter(_is_node, gradients), replacements))
        return [None if x is None else next(substituted) for x in gradients]


def _is_node(x: Node | None) -> TypeGuard[Node]:
    return x is not None


def _drop_terms(
    gradients: Sequence[Node | None], grad_outputs: Sequence[Node], unused: set[Node]
) -> Sequence[Node | None]:
    """Gradients are linear in `grad_outputs`. Remove the terms of the `unused` ones, since 0 · inf would be NaN."""
    if not unused:
        return gradients
    roots = list(filter(_is_node, gradients))
    order = sort_topologically(roots)
    dropped = find_dependents(order, unused) - find_dependents(order, set(grad_outputs) - unused)
    kept = iter(F.substitute_nodes(roots, {x: F.create_constant(0, x.dtype, x.shape) for x in dropped}))
    results = [None if x is None else next(kept) for x in gradients]
    return [None if x in dropped else result for x, result in zip(gradients, results, strict=True)]


def is_residual(node: Node) -> bool:
    return node.op is Op.INPUT and node.attributes.startswith(_RESIDUAL_PREFIX)


def is_input_alias(node: Node) -> bool:
    """Whether MindSpore's ops may give the node the memory of an input."""
    while node.op in _VIEW_OPS:
        node = node.inputs[0]
    return node.op is Op.INPUT


def _is_recomputable(node: Node) -> bool:
    category = OP_INFOS[node.op].category
    return category not in (Category.REDUCTION, Category.EXTERNAL) and node.op not in (
        Op.GATHER,
        Op.CORRELATE,
        Op.CENTRAL_MOMENT,
    )


def _pack_signs(node: Node, nodes: Sequence[Node]) -> Node:
    if node.op is not Op.SIGN or node.size < _MIN_PACKED_SIGN_COUNT:
        return node
    # Packed signs need a flat loop.
    is_flat = all(x.size in (1, node.size) and x.op not in _STRIDED_OPS for x in nodes)
    return F.cast(node, PACKED_SIGN if is_flat else "int8")


def _split_graph(
    graph: Graph,
    grad_outputs: tuple[Node, ...],
    gradients: Sequence[Node | None],
    policy: ResidualPolicy,
    prefers_late_cut: bool,
) -> GradientPlan:
    roots = (*graph.outputs, *filter(_is_node, gradients))
    roots = roots if policy.is_differentiable else remove_gradient_ops(roots)
    values, gradient_nodes = roots[: len(graph.outputs)], roots[len(graph.outputs) :]
    forward_nodes = set(sort_topologically(values))
    order = sort_topologically(gradient_nodes)
    backward_only = find_dependents(order, grad_outputs)
    candidates = find_dependents(order, graph.inputs) - backward_only
    # Packed signs are smaller than a precomputed gradient, but the backward graph could then never be skipped.
    packs_signs = policy.is_fused and not (prefers_late_cut and policy.skips_unit_scaling)
    stored = {
        x: _pack_signs(x, [*forward_nodes, *order]) if packs_signs and x.op is Op.SIGN else x
        for x in order
        if x in candidates
    }

    def get_cost(node: Node) -> float:
        if node.dtype == OBJECT:
            return _UNSAVEABLE_COST
        input_cost = _COPIED_INPUT_COST if policy.owns_residuals else _INPUT_COST
        is_read_in_place = is_input_alias(node) if policy.owns_residuals else node.op is Op.INPUT
        byte_cost = input_cost if is_read_in_place else _RESIDUAL_COST
        return 1 + byte_cost * estimate_size(get_storage_bytes(node.shape, stored[node].dtype))

    def is_source(node: Node) -> bool:
        return node.op is Op.INPUT or (node in forward_nodes and not (policy.is_fused and _is_recomputable(node)))

    costs = {node: get_cost(node) for node in stored}
    edges = [(x, node) for node in stored for x in node.inputs if x in candidates]
    sources = list(filter(is_source, stored))
    sinks = [x for node in order if node in backward_only for x in node.inputs if x in candidates]
    sinks += [x for x in gradient_nodes if x in candidates]
    if prefers_late_cut:
        cut = find_min_cut(costs, [edge[::-1] for edge in edges], sinks, sources)
    else:
        cut = find_min_cut(costs, edges, sources, sinks)
    saved = [node for node in cut if policy.owns_residuals or node.op is not Op.INPUT]
    residuals = [F.create_input(f"{_RESIDUAL_PREFIX}{i}", x.shape, stored[x].dtype) for i, x in enumerate(saved)]
    reads = {node: F.cast(residual, node.dtype) for node, residual in zip(saved, residuals, strict=True)}
    remaining = iter(F.substitute_nodes(gradient_nodes, reads))
    return GradientPlan(
        Graph(graph.inputs, (*values, *(stored[node] for node in saved))),
        grad_outputs,
        tuple(residuals),
        tuple(None if x is None else next(remaining) for x in gradients),
    )


def _rescale_gradient(gradient: Node, grad_output: Node) -> Node:
    """`grad_output * gradient`, before any rounding, and so that opposite gradients share one residual."""
    # A reshape of the residual would hide that it is the gradient itself.
    source = gradient.inputs[0] if gradient.op is Op.RESHAPE else gradient
    if source.op is Op.NEG or (source.op is Op.CAST and source.dtype in ("float16", "bfloat16")):
        return F.replace_inputs(gradient, [_rescale_gradient(gradient.inputs[0], grad_output)])
    return F.cast(F.reshape(grad_output, ()), gradient.dtype) * gradient


def _count_forward_kernels(plan: GradientPlan) -> int:
    """The unfused ops on tensors, and the copies of inputs."""
    nodes = sort_topologically(plan.forward.outputs)
    op_count = sum(bool(x.inputs) and x.size > 1 and x.op is not Op.RESHAPE for x in nodes)
    return op_count + sum(map(is_input_alias, plan.saved_nodes))


def _benefits_from_precomputing(plan: GradientPlan, sources: Sequence[Node], policy: ResidualPolicy) -> bool:
    largest_size = max(source.size for source in sources)
    if not policy.is_fused:
        return any(is_input_alias(node) and node.size == largest_size for node in plan.saved_nodes)
    # A 16-bit gradient must be scaled before it is rounded, so it would be stored in float32.
    is_wide = all(source.dtype in ("float32", "float64") for source in sources if source.size == largest_size)
    # Packed signs move as few bytes as a precomputed gradient that is not scaled, but in two passes.
    has_packed_signs = any(x.dtype == PACKED_SIGN for x in plan.residuals)
    return is_wide and (plan.residual_bytes > largest_size or (has_packed_signs and policy.skips_unit_scaling))


def plan_gradients(
    graph: Graph, sources: Sequence[Node], policy: ResidualPolicy, assumed_scale: Node | None = None
) -> GradientPlan:
    """Differentiate the graph's outputs for `sources`.

    With `assumed_scale`, a constant or an input of the graph, the forward graph may compute the gradients of a scalar
    loss too, times that scale. That is one pass over the inputs instead of two. The backward graph then only
    multiplies, and takes the quotient of the loss's gradient and `assumed_scale` in place of the former.
    """
    grad_outputs = tuple(F.create_input(f"grad_output_{i}", x.shape, x.dtype) for i, x in enumerate(graph.outputs))
    gradients = differentiate_outputs(graph.outputs, grad_outputs, sources)
    plan = _split_graph(graph, grad_outputs, gradients, policy, False)
    if assumed_scale is None:
        return plan
    nodes = set(sort_topologically(filter(_is_node, gradients)))
    used = [x for x in grad_outputs if x in nodes]
    if len(used) != 1 or used[0].size != 1 or not _benefits_from_precomputing(plan, sources, policy):
        return plan
    scales = [assumed_scale if x is used[0] else None for x in grad_outputs]
    scaled_gradients = differentiate_outputs(graph.outputs, scales, sources)
    gradients = [None if x is None else _rescale_gradient(x, used[0]) for x in scaled_gradients]
    # Where each op is a kernel of its own, an early cut computes no gradient that is not requested in the end.
    precomputed = _split_graph(graph, grad_outputs, gradients, policy, policy.is_fused)
    return precomputed if policy.is_fused else min(precomputed, plan, key=_count_forward_kernels)
