"""Runs a graph as MindSpore ops that every device has. This is each loss's definition, and what exports hold."""

from ..._compiler.composites import decompose_composites
from ..._compiler.ir import Graph
from ..interface import LossCall
from ..target import Target
from .chunk_loops import BodyCompiler, lower_chunked_maps
from .lowering import copy_tensor, lower_graph
from .range_checks import hoist_range_checks

__all__ = ["ComposedBackend", "copy_tensor", "hoist_range_checks", "lower_graph"]


class ComposedBackend:
    name = "composed"
    is_fused = False

    def get_fallback_reason(self, call: LossCall, target: Target) -> str | None:
        return None

    def lower_composites(self, graph: Graph, target: Target) -> Graph:
        return hoist_range_checks(Graph(graph.inputs, decompose_composites(graph.outputs)), target)

    def lower(self, graph: Graph, target: Target) -> Graph:
        return lower_graph(lower_chunked_maps(graph, target, BodyCompiler(decompose_composites, self.lower)), target)
