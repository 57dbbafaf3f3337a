"""A chunked map as a loop on the host, over BLAS and generated kernels.

MindSpore's MatMul cannot add to its output, so a weight's gradient would take two more buffers of its size. In eager
mode it also shares the cores with the calling thread, which spins while it waits.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._compiler import functions as F
from ..._compiler.chunked_map import Rewrite, RowCall
from ..._compiler.ir import Graph, Node, Op, sort_topologically
from ..._compiler.ops import remove_gradient_ops
from ..chunking import sizes
from . import blas, tuning
from .allocator import BlockPool, allocate_array

Array = NDArray[Any]

_MAX_CHUNK_BUFFER_COUNT = 16


def _find_scaled_product(node: Node) -> tuple[Node, Node] | None:
    if node.op is Op.MATMUL:
        return node, F.create_constant(1, node.dtype)
    pairs = (node.inputs, node.inputs[::-1]) if node.op is Op.MUL else ()
    return next(((product, scale) for product, scale in pairs if product.op is Op.MATMUL and not scale.shape), None)


class _ChunkPlan(NamedTuple):
    inputs: tuple[Node, ...]
    steps: list[Node]
    # For each output: None and its value; or the MATMUL that is added to it, and that op's operands and factor.
    results: list[tuple[Node | None, list[Node]]]

    def compute_values(self, inputs: Sequence[Array], pool: BlockPool) -> dict[Node, Any]:
        values: dict[Node, Any] = dict(zip(self.inputs, inputs, strict=True))
        for node in self.steps:
            arguments = [values[x] for x in node.inputs]
            if node.op is Op.CALL:
                values[node] = node.attributes.run([x.ctypes.data for x in arguments], pool)
            elif node.op is Op.GET_ITEM:
                values[node] = arguments[0][node.attributes]
            elif node.op is Op.RESHAPE:
                values[node] = arguments[0].reshape(node.shape)
            elif node.op is Op.MATMUL:
                dtype = np.dtype(node.dtype)
                values[node], _ = allocate_array(node.shape, dtype, node.size * dtype.itemsize, pool)
                blas.multiply_matrices(arguments[0], arguments[1], values[node], node.attributes)
            elif node.op is Op.CONSTANT:
                values[node] = np.array(node.attributes, node.dtype)
        return values


class ChunkLoop:
    """For inputs with static shapes."""

    def __init__(self, call: RowCall, rewrite: Rewrite, fuse_kernels: Callable[[Graph], Graph]) -> None:
        """`fuse_kernels` replaces all but the matrix products by CALL nodes of `CpuProgram`s."""
        self._call, self._rewrite, self._fuse_kernels = call, rewrite, fuse_kernels
        self._plans: dict[tuple[int, ...], list[tuple[range, _ChunkPlan]]] = {}

    def _plan_chunk(self, indices: tuple[int, ...], row_count: int) -> _ChunkPlan:
        function = self._call.function
        chunk = function.trace_chunk(self._call.inputs, row_count, self._rewrite)
        results: list[tuple[Node | None, list[Node]]] = []
        for index, x in zip(indices, remove_gradient_ops(chunk.outputs[index] for index in indices), strict=True):
            found = None if function.is_row_output[index] else _find_scaled_product(x)
            results.append((None, [x]) if found is None else (found[0], [*found[0].inputs, found[1]]))
        roots = self._fuse_kernels(Graph(chunk.inputs, tuple(x for _, nodes in results for x in nodes))).outputs
        fused = iter(roots)
        results = [(product, [next(fused) for _ in nodes]) for product, nodes in results]
        return _ChunkPlan(chunk.inputs, sort_topologically(roots), results)

    def _get_plans(self, indices: tuple[int, ...]) -> list[tuple[range, _ChunkPlan]]:
        if indices not in self._plans:
            spans = sizes.split_rows(self._call.inputs[0].shape[0], sizes.select_chunk_size(self._call, indices, "CPU"))
            plans = {size: self._plan_chunk(indices, size) for size in set(map(len, spans))}
            self._plans[indices] = [(span, plans[len(span)]) for span in spans]
        return self._plans[indices]

    def describe_kernels(self, indices: tuple[int, ...]) -> list[str]:
        plans = self._get_plans(indices)
        span, plan = plans[-1]
        descriptions: list[str] = []
        for node in [*plan.steps, *(product for product, _ in plan.results if product is not None)]:
            if node.op in (Op.CALL, Op.MATMUL):
                descriptions += node.attributes.describe_kernels() if node.op is Op.CALL else ["BLAS matrix product"]
        return [f"{len(plans)} chunks of {len(span)} rows: {text}" for text in descriptions]

    def run(self, inputs: Sequence[Array], outputs: dict[int, Array]) -> None:
        """Write the outputs with these indices. All arrays are contiguous."""
        function = self._call.function
        if not len(inputs[0]):
            for output in outputs.values():
                output.fill(0)
            return
        # The chunks share their buffers, which are unmapped at the end, before the backward pass allocates.
        pool = BlockPool(tuning.MAX_IDLE_POOL_BYTES, _MAX_CHUNK_BUFFER_COUNT)
        with blas.limit_threads():
            for span, plan in self._get_plans(tuple(outputs)):
                rows = slice(span.start, span.stop)
                pairs = zip(inputs, function.is_row_input, strict=True)
                values = plan.compute_values([x[rows] if is_row else x for x, is_row in pairs], pool)
                for (index, output), (product, nodes) in zip(outputs.items(), plan.results, strict=True):
                    if product is not None:
                        first, second, scale = (values[x] for x in nodes)
                        blas.multiply_matrices(first, second, output, product.attributes, float(scale), span.start > 0)
                        del first, second
                    elif function.is_row_output[index]:
                        output[rows] = values[nodes[0]]
                    else:
                        output[...] = values[nodes[0]] + output if span.start else values[nodes[0]]
                values.clear()
