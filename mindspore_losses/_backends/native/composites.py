"""Replaces the composite ops of any graph by their native forms. It runs before the graph is differentiated."""

from collections.abc import Callable, Iterable
from math import nan

from ..._compiler import functions as F
from ..._compiler.composites import get_composite_arguments
from ..._compiler.ir import Node, Op
from ..._definitions import binary, focal, probability, regression, softmax, windows
from ..target import Target
from . import binary as native_binary
from . import distance, filters
from . import softmax as native_softmax
from .elementwise import Forms
from .norms import lower_norm

# Each takes the target and the op's arguments, and gives its forms or the reason why it has none.
LOWERINGS: dict[Callable[..., Node], Callable[..., Forms | str]] = {
    regression.compute_absolute_error: distance.lower_absolute_error,
    regression.compute_squared_error: distance.lower_squared_error,
    regression.compute_smooth_l1: distance.lower_smooth_l1,
    regression.compute_huber: distance.lower_huber,
    regression.compute_charbonnier: distance.lower_charbonnier,
    regression.compute_log_cosh: distance.lower_log_cosh,
    binary.compute_bce_with_logits_terms: native_binary.lower_bce_with_logits,
    probability.compute_bce_terms: native_binary.lower_bce,
    probability.compute_kl_terms: native_binary.lower_kl_divergence,
    focal.compute_sigmoid_focal_terms: native_binary.lower_sigmoid_focal,
    softmax.compute_cross_entropy_terms: native_softmax.lower_cross_entropy,
    softmax.compute_softmax: native_softmax.lower_softmax,
    windows.compute_window_mean: filters.lower_window_mean,
    windows.compute_window_variance: filters.lower_window_variance,
}


def lower_composites(
    roots: Iterable[Node], target: Target, reasons: list[str | None] | None = None
) -> tuple[Node, ...]:
    """`reasons` receives None for each op that is lowered, and the reason for each that is decomposed instead."""
    reduced_forms: dict[Node, Node] = {}

    def lower_node(node: Node) -> Node:
        decomposition = node.inputs[0] if node.op is Op.COMPOSITE else node
        if node.op is Op.NORM:
            forms = lower_norm(target, node)
        elif node.op is Op.COMPOSITE and node.attributes[0] in LOWERINGS:
            forms = LOWERINGS[node.attributes[0]](target, *get_composite_arguments(node))
        else:
            return reduced_forms.get(node, decomposition)
        if reasons is not None:
            reasons.append(forms if isinstance(forms, str) else None)
        if isinstance(forms, str):
            return decomposition
        terms = forms["none"]
        for reduction, reduce_terms, empty_result in (("sum", F.reduce_sum, 0), ("mean", F.reduce_mean, nan)):
            if reduction in forms:
                reduced_forms[reduce_terms(terms, None)] = F.replace_empty_result(
                    F.reshape(forms[reduction], (1,)), terms, empty_result
                )
        return terms

    return F.rewrite_nodes(roots, lower_node)
