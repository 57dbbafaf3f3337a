"""Runs a `ChunkLoop` as one op."""

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace

import numpy as np

from ..._compiler import functions as F
from ..._compiler.chunked_map import Rewrite, RowCall, create_map_outputs, keep_constant
from ..._compiler.ir import Graph, Node
from ..._compiler.shapes import DYNAMIC_DIM, is_known
from ..aot.custom_op import AotOp
from ..aot.launch import BufferSlice, Launch
from ..aot.python_program import PythonProgram, observe_use
from ..aot.resolver import Shapes, Specialization
from .allocator import allocate_array
from .chunk_loop import Array, ChunkLoop


def _view_buffers(addresses: Sequence[int], nodes: Sequence[Node]) -> list[Array]:
    interfaces = (
        {"data": (address, False), "shape": x.shape, "typestr": np.dtype(x.dtype).str, "version": 3}
        for address, x in zip(addresses, nodes, strict=True)
    )
    return [np.asarray(SimpleNamespace(__array_interface__=interface)) for interface in interfaces]


def _erase_run_time_sizes(x: Node) -> Node:
    """A node with the type that MindSpore infers for `x`."""
    return F.create_input("", tuple(size if is_known((size,)) else DYNAMIC_DIM for size in x.shape), x.dtype)


class EagerChunkProgram:
    """Has the `run` of a `CpuProgram`."""

    def __init__(
        self, call: RowCall, outputs: Sequence[Node], rewrite: Rewrite, fuse: Callable[[Graph], Graph]
    ) -> None:
        self._loop, self._inputs, self._outputs = ChunkLoop(call, rewrite, fuse), call.inputs, outputs

    def describe_kernels(self) -> list[str]:
        return self._loop.describe_kernels(tuple(x.attributes for x in self._outputs))

    def run(self, input_addresses: Sequence[int]) -> list[Array]:
        layouts = [(x.shape, np.dtype(x.dtype), x.size * np.dtype(x.dtype).itemsize) for x in self._outputs]
        arrays = {x.attributes: allocate_array(*layout)[0] for x, layout in zip(self._outputs, layouts, strict=True)}
        self._loop.run(_view_buffers(input_addresses, self._inputs), arrays)
        return list(arrays.values())


def create_graph_call(
    call: RowCall, outputs: Sequence[Node], rewrite: Rewrite, fuse: Callable[[Graph], Graph]
) -> list[Node]:
    """The op computes only the gradients that the graph reads. The buffers of the others stay untouched."""
    function, indices = call.function, [x.attributes for x in outputs]
    requested = {index for index in indices if index < function.value_count}

    def create_program(shapes: Shapes) -> PythonProgram:
        pairs = list(zip(call.inputs, shapes, strict=True))
        inputs = tuple(F.create_input(f"map_input_{i}", shape, x.dtype) for i, (x, shape) in enumerate(pairs))
        operands = RowCall(function, tuple(map(keep_constant, call.inputs, inputs)))
        results, loop = create_map_outputs(operands), ChunkLoop(operands, rewrite, fuse)
        graph = Graph(inputs, tuple(results[index] for index in indices))

        def run_loop(addresses: Sequence[int]) -> None:
            arrays = _view_buffers(addresses, graph.inputs + graph.outputs)
            buffers = dict(zip(indices, arrays[len(shapes) :], strict=True))
            for index in buffers.keys() - requested:
                # Should a graph read this gradient after all, it is visibly invalid.
                buffers.pop(index).reshape(-1)[:1] = np.nan
            loop.run(arrays[: len(shapes)], buffers)

        return PythonProgram(graph, run_loop, partial(loop.describe_kernels, tuple(indices)))

    def specialize(shapes: Shapes) -> Specialization:
        program = create_program(shapes)
        launch = Launch(program, list(map(BufferSlice, range(len(shapes) + len(indices)))))
        return Specialization([x.shape for x in program.graph.outputs], 0, lambda: launch)

    input_types, output_types = (list(map(_erase_run_time_sizes, nodes)) for nodes in (call.inputs, outputs))
    op = AotOp(input_types, output_types, specialize, "graph")
    shapes = tuple(x.shape for x in call.inputs)
    if all(map(is_known, shapes)):
        op.program = create_program(shapes)
        op.definition = op.program.graph
    pairs = zip(indices, op.create_call(call.inputs, outputs), strict=True)
    return [x if index in requested else observe_use(x, partial(requested.add, index)) for index, x in pairs]
