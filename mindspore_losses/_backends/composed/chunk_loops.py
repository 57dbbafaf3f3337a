"""A chunked map as a loop of MindSpore ops: unrolled, or a `while` loop whose compile time is that of one chunk."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from math import ceil
from typing import NamedTuple

import numpy as np
from mindspore import Tensor, ops

from ..._compat.parameters import has_trainable_parameter
from ..._compiler import functions as F
from ..._compiler.chunked_map import Rewrite, RowCall
from ..._compiler.ir import Graph, Node
from ..._compiler.ops import remove_gradient_ops
from ..._compiler.shapes import is_known
from ..chunking import replace_chunked_maps, sizes
from ..codegen import CompiledFunction, define_function, generate_function
from ..target import Target
from .lowering import lower_graph

# Control flow splits a graph for MindSpore's memory planner, so a few chunks are unrolled.
MAX_UNROLLED_CHUNKS = 16
# GE has no loops. Past this count, its chunks grow instead.
MAX_GRAPH_ENGINE_CHUNKS = 32


class BodyCompiler(NamedTuple):
    """A back end's two steps: before a chunk's graph is differentiated, and after."""

    rewrite: Rewrite
    lower: Callable[[Graph, Target], Graph]


def _get_items(results: Node, outputs: Sequence[Node]) -> list[Node]:
    return [F.get_item(results, index, x.shape, x.dtype) for index, x in enumerate(outputs)]


def _pad_rows(x: Tensor, padding: Tensor) -> Tensor:
    return ops.concat((ops.stop_gradient(x), padding))


def _repeat_rows(x: Tensor, offsets: Tensor, row_count: int) -> Tensor:
    """A buffer for all chunks' results, from the first chunk's. A tensor of zeros would be a constant of that size."""
    return ops.gather(x, ops.tile(offsets, (row_count // ops.shape(offsets)[0] + 1,)), 0)


def _write_rows(output: Tensor, indices: Tensor, x: Tensor) -> Tensor:
    return ops.tensor_scatter_update(output, ops.reshape(indices, (-1, 1)), x)


def _define_while_loop(
    bodies: Sequence[CompiledFunction], paddings: Sequence[Tensor], input_count: int, output_counts: tuple[int, int]
) -> CompiledFunction:
    """`bodies` are those of the first chunk and of the others. `paddings` is a chunk of zeros for each row input.

    The source names each tensor, since MindSpore cannot carry a tuple of tensors with different shapes through a loop.
    """
    inputs = [f"input_{index}" for index in range(input_count)]
    rows, shared = inputs[: len(paddings)], inputs[len(paddings) :]
    outputs, totals = (
        [f"{name}_{i}" for i in range(n)] for name, n in zip(("output", "total"), output_counts, strict=True)
    )
    results = "".join(f"{name}, " for name in (*(f"{x}_chunk" for x in outputs), *totals))

    def format_arguments(indices: str, *others: str) -> str:
        return ", ".join([*(f"ops.gather({x}, {indices}, 0)" for x in rows), *shared, *others])

    statements = [
        "row_count = ops.shape(input_0)[0]",
        *(f"{x} = pad_rows({x}, paddings[{index}])" for index, x in enumerate(rows)),
        *(f"{x} = ops.stop_gradient({x})" for x in shared),
        f"{results} = first_body({format_arguments('offsets')})",
        *(f"{x} = repeat_rows({x}_chunk, offsets, row_count)" for x in outputs),
        # The compiler would unroll a loop over a constant number, and accelerators have no kernels for other numbers.
        "start, end = chunk_size, ops.scalar_to_tensor(row_count, chunk_size.dtype)",
        "while start < end:",
        "    indices = offsets + start",
        f"    {results} = body({format_arguments('indices', *totals)})",
        *(f"    {x} = write_rows({x}, indices, {x}_chunk)" for x in outputs),
        "    start = start + chunk_size",
        # MindSpore fails on a loop that nothing reads if it returns a variable as it is, so each sum gains an axis.
        *(f"{x} = {x}[:row_count]" for x in outputs),
        *(f"{x} = ops.expand_dims({x}, 0)" for x in totals),
        f"return {''.join(f'{x}, ' for x in (*outputs, *totals))}",
    ]
    helpers = {x.__name__.lstrip("_"): x for x in (_pad_rows, _repeat_rows, _write_rows)}
    offsets, chunk_size = Tensor(np.arange(len(paddings[0]), dtype=np.int32)), Tensor(np.int32(len(paddings[0])))
    constants = {"paddings": tuple(paddings), "offsets": offsets, "chunk_size": chunk_size}
    functions = {"first_body": bodies[0], "body": bodies[1], "ops": ops}
    return define_function(inputs, statements, helpers | constants | functions)


class _Loop:
    """Its inputs and its outputs are ordered with the rows first."""

    def __init__(self, call: RowCall, outputs: Sequence[Node], target: Target, compiler: BodyCompiler) -> None:
        self._call, self._target, self._compiler = call, target, compiler
        function = call.function
        self.outputs = sorted(outputs, key=lambda x: not function.is_row_output[x.attributes])
        self._input_order = sorted(range(len(call.inputs)), key=lambda index: not function.is_row_input[index])
        self._row_input_count = sum(function.is_row_input)
        self._row_output_count = sum(function.is_row_output[x.attributes] for x in outputs)
        self._get_body = cache(self._compile_body)

    def _compile_body(self, row_count: int, has_totals: bool) -> CompiledFunction:
        """With `has_totals`, the function also takes the sums over the earlier chunks, and adds to them."""
        chunk = self._call.function.trace_chunk(self._call.inputs, row_count, self._compiler.rewrite)
        inputs = [chunk.inputs[index] for index in self._input_order]
        outputs = [chunk.outputs[x.attributes] for x in self.outputs]
        is_eager = self._target.mode == "eager"
        for index in range(self._row_output_count, len(outputs)) if has_totals else ():
            part = outputs[index]
            inputs.append(F.create_input(f"total_{index}", part.shape, part.dtype))
            # A graph may share a product between two equal calls, so only eager code can overwrite one.
            outputs[index] = F.accumulate(inputs[-1], part) if is_eager and len(part.shape) == 2 else inputs[-1] + part
        lowered = self._compiler.lower(Graph(tuple(inputs), remove_gradient_ops(outputs)), self._target)
        return generate_function(inputs, lowered.outputs, frees_values=is_eager)

    def _unroll_chunks(self, inputs: Sequence[Node], chunk_size: int) -> list[Node]:
        rows, shared = inputs[: self._row_input_count], inputs[self._row_input_count :]
        chunks: list[list[Node]] = []
        totals: list[Node] = []
        predecessors: list[Node] = []
        for span in sizes.split_rows(rows[0].shape[0], chunk_size):
            slices = [F.slice_axis(F.depend(x, *predecessors), -len(x.shape), span.start, len(span)) for x in rows]
            results = F.call(self._get_body(len(span), bool(totals)), *slices, *shared, *totals)
            items = _get_items(results, self.outputs)
            chunks.append(items[: self._row_output_count])
            totals = items[self._row_output_count :]
            # A scheduler could otherwise keep the logits of every chunk alive.
            predecessors = items if self._target.mode == "graph" else []
        return [*map(F.concatenate, zip(*chunks, strict=True)), *totals]

    def _call_while_loop(self, inputs: Sequence[Node], chunk_size: int) -> list[Node]:
        rows = inputs[: self._row_input_count]
        total_count = len(self.outputs) - self._row_output_count
        bodies = [self._get_body(chunk_size, has_totals) for has_totals in (False, total_count > 0)]
        paddings = [Tensor(np.zeros((chunk_size, *x.shape[1:]), x.dtype)) for x in rows]
        function = _define_while_loop(bodies, paddings, len(inputs), (self._row_output_count, total_count))
        results, count = F.call(function, *inputs), self._row_output_count
        totals = [F.get_item(results, i, (1, *x.shape), x.dtype) for i, x in enumerate(self.outputs[count:], count)]
        return [*_get_items(results, self.outputs[:count]), *(F.reshape(x, x.shape[1:]) for x in totals)]

    def create_call(self, predecessors: Sequence[Node]) -> list[Node]:
        target, arguments = self._target, [self._call.inputs[index] for index in self._input_order]
        inputs = [F.create_input(f"loop_input_{index}", x.shape, x.dtype) for index, x in enumerate(arguments)]
        row_count = inputs[0].shape[0]
        chunk_size = sizes.select_chunk_size(self._call, tuple(x.attributes for x in self.outputs), target.device)
        if not is_known((row_count,)):
            if target.executor == "GE":
                raise TypeError("GE has no loop over a dynamic number of chunks")
            outputs = self._call_while_loop(inputs, chunk_size)
        elif target.executor == "GE":
            outputs = self._unroll_chunks(inputs, max(chunk_size, ceil(row_count / MAX_GRAPH_ENGINE_CHUNKS)))
        elif target.executor == "graph" and row_count > MAX_UNROLLED_CHUNKS * chunk_size:
            outputs = self._call_while_loop(inputs, ceil(row_count / ceil(row_count / chunk_size)))
        else:
            outputs = self._unroll_chunks(inputs, chunk_size)
        lowered = lower_graph(Graph(tuple(inputs), tuple(outputs)), target).outputs
        function = generate_function(inputs, lowered, frees_values=target.mode == "eager")
        arguments[: self._row_input_count] = [F.depend(x, *predecessors) for x in arguments[: self._row_input_count]]
        return _get_items(F.call(function, *arguments), self.outputs)


def _group_outputs(call: RowCall, outputs: Sequence[Node]) -> list[list[Node]]:
    """A graph drops a loop that nothing reads, but not one output of a loop. So a gradient that is likely to be unused
    gets a loop of its own, at the price of computing the logits again if it is used after all.
    """
    function, groups = call.function, list[list[Node]]([[], [], []])
    for x in outputs:
        if x.attributes < function.value_count:
            groups[0].append(x)
        elif function.is_row_output[x.attributes] or has_trainable_parameter(x.shape):
            groups[0 if function.is_training else 1].append(x)
        else:
            groups[2].append(x)
    return [group for group in groups if group]


def create_loops(target: Target, compiler: BodyCompiler, call: RowCall, outputs: Sequence[Node]) -> list[Node]:
    """The replacement of each MAP_OUTPUT node in `outputs`."""
    results: dict[Node, Node] = {}
    predecessors: list[Node] = []
    for group in _group_outputs(call, outputs) if target.mode == "graph" else [outputs]:
        loop = _Loop(call, group, target, compiler)
        results.update(zip(loop.outputs, loop.create_call(predecessors), strict=True))
        # The dependency also keeps MindSpore from merging the loops' equal products.
        predecessors = [results[loop.outputs[0]]]
    return [results[x] for x in outputs]


def lower_chunked_maps(graph: Graph, target: Target, compiler: BodyCompiler) -> Graph:
    return replace_chunked_maps(graph, partial(create_loops, target, compiler))
