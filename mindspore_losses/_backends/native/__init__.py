"""Runs a graph's composite and high-level ops on the vendors' kernels, with guards that keep the definitions' results.

A lowering gives a first-order graph. Higher derivatives, `vmap` and exports use the composed definition.
"""

from functools import partial

from ..._compiler.chunked_map import trace_row_functions
from ..._compiler.ir import Graph, sort_topologically
from ..composed import hoist_range_checks, lower_graph
from ..composed.chunk_loops import BodyCompiler, lower_chunked_maps
from ..interface import LossCall
from ..target import Target
from .composites import lower_composites
from .op_kernels import select_op_kernel, select_op_kernels


class NativeBackend:
    name = "native"
    is_fused = False

    def get_fallback_reason(self, call: LossCall, target: Target) -> str | None:
        reasons: list[str | None] = []
        lower = partial(lower_composites, target=target, reasons=reasons)
        outputs = lower(call.composite_graph.outputs)
        nodes = sort_topologically([*outputs, *trace_row_functions(outputs, lower)])
        if None in reasons or any(select_op_kernel(node, target) is not node for node in nodes):
            return None
        return reasons[0] if reasons else "no kernel of the device makes this loss cheaper"

    def lower_composites(self, graph: Graph, target: Target) -> Graph:
        return hoist_range_checks(Graph(graph.inputs, lower_composites(graph.outputs, target)), target)

    def lower(self, graph: Graph, target: Target) -> Graph:
        graph = lower_chunked_maps(graph, target, BodyCompiler(partial(lower_composites, target=target), self.lower))
        return lower_graph(select_op_kernels(graph, target), target)
