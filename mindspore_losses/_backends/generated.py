"""The back ends that generate kernels with llvmlite. `cpu` and `cuda` supply the code generators."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from importlib import import_module
from typing import Any

from mindspore import Tensor

from .._compat.tensors import get_host_memory
from .._compiler import functions as F
from .._compiler.chunked_map import RowCall
from .._compiler.composites import get_composite_arguments
from .._compiler.dtypes import COMPLEX_DTYPES
from .._compiler.ir import Graph, Node, Op, sort_topologically
from .._compiler.ops import OP_INFOS, VALUE_DECOMPOSITIONS, decompose_nodes
from .._compiler.partition import partition_graph
from .._compiler.shapes import is_known
from .._definitions.probability import (
    compute_bce_terms,
    compute_first_order_bce_terms,
    compute_first_order_kl_terms,
    compute_kl_terms,
)
from .._definitions.softmax import compute_confident_cross_entropy, compute_cross_entropy_terms
from . import composed
from .aot import launch
from .aot.custom_op import create_program_op
from .chunking import replace_chunked_maps
from .composed.chunk_loops import BodyCompiler, create_loops
from .interface import Backend, LossCall
from .target import Target

_logger = logging.getLogger("mindspore_losses")
# The composite ops that have a better form in a fused kernel than their decomposition.
_LOWERINGS: dict[Callable[..., Node], Callable[..., Node]] = {
    compute_cross_entropy_terms: compute_confident_cross_entropy,
    compute_bce_terms: compute_first_order_bce_terms,
    compute_kl_terms: compute_first_order_kl_terms,
}


class HostOp:
    """Runs a CPU program in eager mode, without MindSpore's dispatch threads."""

    def __init__(self, program: Any) -> None:
        self.program = program

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        memories = list(map(get_host_memory, inputs))
        return list(map(Tensor.from_numpy, self.program.run([address for address, _ in memories])))


def _count_constants(graph: Graph) -> int:
    nodes = sort_topologically(graph.outputs)
    filters = {node.attributes[1] for node in nodes if node.op is Op.CORRELATE}
    return sum(map(len, filters)) + sum(node.op is Op.CONSTANT for node in nodes)


def _lower_composite(node: Node) -> Node:
    if node.op is not Op.COMPOSITE:
        return node
    lower = _LOWERINGS.get(node.attributes[0])
    return node.inputs[0] if lower is None else lower(*get_composite_arguments(node))


def _lower_composites(roots: Iterable[Node]) -> tuple[Node, ...]:
    return F.rewrite_nodes(roots, _lower_composite)


def _call_on_host(function: Callable[..., Any], arguments: Sequence[Node], outputs: Sequence[Node]) -> list[Node]:
    results = F.call(function, *arguments)
    return [F.get_item(results, index, x.shape, x.dtype) for index, x in enumerate(outputs)]


class GeneratedBackend:
    is_fused = True

    def __init__(self, name: str, device: str) -> None:
        self.name, self._device = name, device
        self._has_compiled = False
        self._toolchain_error: str | None = None

    @cached_property
    def _generator(self) -> Any:
        return import_module(f"{__package__}.{self.name}")

    def _get_generator_reason(self, target: Target) -> str | None:
        if self._toolchain_error is not None:
            return self._toolchain_error
        try:
            reason = self._generator.get_unavailable_reason(target)
            if reason is None and not self._has_compiled:
                # A failure must show before a back end is chosen, since gradients are compiled much later.
                x = F.create_input("x", (2,), "float32")
                self._has_compiled = bool(self.compile_program(Graph((x,), (-x,))).address)
        except Exception as error:
            reason = self._toolchain_error = f"llvmlite cannot generate kernels ({type(error).__name__}: {error})"
            _logger.warning("The %s back end is unavailable: %s.", self.name, reason)
        return reason

    def _needs_trampoline(self, target: Target) -> bool:
        return target.mode == "graph" or self._device != "CPU"

    def get_fallback_reason(self, call: LossCall, target: Target) -> str | None:
        if target.device != self._device:
            return f"the device is not the {self._device}"
        if target.is_cached_on_disk:
            # A stored graph would hold addresses that mean nothing in another process.
            return "MindSpore's compile cache is on"
        if self._needs_trampoline(target) and (reason := launch.get_unavailable_reason()):
            return reason
        if any(0 in node.shape for node in call.inputs):
            return "an input is empty"
        if reason := self._get_generator_reason(target):
            return reason
        limit = self._generator.MAX_CONSTANT_COUNT
        return f"the formula has more than {limit} constants" if _count_constants(call.graph) > limit else None

    def lower_composites(self, graph: Graph, target: Target) -> Graph:
        return Graph(graph.inputs, _lower_composites(graph.outputs))

    def decompose(self, graph: Graph) -> Graph:
        supported = self._generator.SUPPORTED_OPS
        overrides = {
            op: rule for op, rule in VALUE_DECOMPOSITIONS.items() if op not in supported or op is Op.STOP_GRADIENT
        }
        return Graph(graph.inputs, decompose_nodes(graph.outputs, supported, overrides))

    def is_fusable(self, node: Node) -> bool:
        is_supported = node.op in self._generator.SUPPORTED_OPS or OP_INFOS[node.op].decompose is not None
        if node.op in (Op.SIN, Op.COS) and node.dtype == "float64":
            # The generated argument reduction is exact only up to float32.
            return False
        is_real = all(x.dtype not in COMPLEX_DTYPES for x in (node, *node.inputs))
        return is_supported and is_real and all(is_known(x.shape) for x in (node, *node.inputs)) and node.size > 0

    def compile_program(self, graph: Graph) -> launch.Program:
        return self._generator.compile_program(graph)

    def _fuse_host_kernels(self, graph: Graph) -> Graph:
        def fuse(part: Graph, arguments: Sequence[Node]) -> list[Node]:
            return _call_on_host(self.compile_program(self.decompose(part)), arguments, part.outputs)  # type: ignore[arg-type]

        return partition_graph(graph, self.is_fusable, fuse)

    def _create_loop(self, target: Target, call: RowCall, outputs: Sequence[Node]) -> list[Node]:
        # A collective must be one of MindSpore's ops.
        if self._device != "CPU" or target.vocab_group is not None:
            return create_loops(target, BodyCompiler(_lower_composites, self.lower), call, outputs)
        from .cpu.chunk_op import EagerChunkProgram, create_graph_call

        if target.mode == "graph":
            return create_graph_call(call, outputs, _lower_composites, self._fuse_host_kernels)
        program = EagerChunkProgram(call, outputs, _lower_composites, self._fuse_host_kernels)
        return _call_on_host(HostOp(program), call.inputs, outputs)

    def lower(self, graph: Graph, target: Target) -> Graph:
        def fuse(part: Graph, arguments: Sequence[Node]) -> list[Node]:
            if target.mode == "graph" and not arguments and all(x.dtype != "bfloat16" for x in part.outputs):
                # MindSpore's vmap crashes on an op without inputs.
                return list(part.outputs)
            program = self.compile_program(self.decompose(part))
            if self._needs_trampoline(target):
                return create_program_op(part, program, target.mode).create_call(arguments, part.outputs)
            return _call_on_host(HostOp(program), arguments, part.outputs)

        graph = replace_chunked_maps(graph, partial(self._create_loop, target))
        return composed.lower_graph(partition_graph(graph, self.is_fusable, fuse), target)


def is_single_program(backend: Backend, graph: Graph) -> bool:
    """Whether the back end runs the whole graph as one generated program, which then writes every output itself."""
    nodes = (node for node in sort_topologically(graph.outputs) if not node.is_host_scalar)
    return isinstance(backend, GeneratedBackend) and all(map(backend.is_fusable, nodes))
