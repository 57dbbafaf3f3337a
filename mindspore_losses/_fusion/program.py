"""Turns a traced call into a function that runs its fused parts and the ops between them."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from mindspore import Tensor

from .._api.configuration import ConfigHolder
from .._backends.codegen import generate_function
from .._backends.composed import lower_graph
from .._backends.dtypes import MINDSPORE_DTYPES
from .._backends.interface import LossCall
from .._backends.target import Target
from .._compiler import functions as F
from .._compiler.dtypes import FLOAT_DTYPES
from .._compiler.ir import Graph, Node, Op, create_graph
from .._compiler.partition import partition_graph
from .._compiler.shapes import Shape
from .._definitions.spec import LossSpec
from .._integration.dispatch import apply_loss
from .._integration.selection import Selection, select_backend
from .errors import TraceError
from .guards import Guards
from .source import SourceBuilder
from .structures import format_structure, get_leaves, map_leaves
from .trace import Trace, describe_trace_error

_logger = logging.getLogger("mindspore_losses")


class TensorType(NamedTuple):
    """Stands for a tensor among the arguments or the results."""

    shape: Shape
    dtype: Any
    # Equal for arguments that are the same object.
    identity: int | None = None


@lru_cache(maxsize=256)
def _define_part(graph: Graph) -> ConfigHolder:
    """A loss without options that computes `graph`. Equal graphs share it, and so their compiled code."""

    def compute_outputs(*inputs: Node, **_: Any) -> Any:
        outputs = F.substitute_nodes(graph.outputs, dict(zip(graph.inputs, inputs, strict=True)))
        return outputs if len(outputs) > 1 else outputs[0]

    names = tuple(x.attributes for x in graph.inputs)
    return ConfigHolder(LossSpec("fused", names, (), compute_outputs, len(names)), "fuse")


_PROBE = create_graph(-F.create_input("x", (2,), "float32"))
PROBE_VARIANT = _define_part(_PROBE)._get_config().variant


def _select_generating_backend(graph: Graph, target: Target) -> tuple[LossCall, Selection]:
    call = LossCall(_define_part(graph)._get_config(), [(x.shape, x.dtype) for x in graph.inputs], target)
    selection = select_backend(call)
    if not selection.backend.is_fused:
        reasons = "; ".join(f"{name}: {reason}" for name, reason in selection.declined.items() if name != "native")
        raise TraceError(f"has no back end that generates kernels ({reasons})")
    return call, selection


def _create_argument_paths(value: Any, path: str, builder: SourceBuilder) -> Iterator[tuple[str, TensorType]]:
    if type(value) is TensorType:
        yield path, value
    elif type(value) in (tuple, list, dict):
        for key, item in value.items() if type(value) is dict else enumerate(value):
            yield from _create_argument_paths(item, f"{path}[{builder.format_constant(key)}]", builder)


def _create_result_packer(results: Any, outputs: tuple[Node, ...]) -> Callable[..., Any]:
    """A function from the values of `outputs` to the structure of `results`."""
    builder, names = SourceBuilder(), {node: f"output_{index}" for index, node in enumerate(outputs)}
    source = format_structure(results, lambda x: names[x] if isinstance(x, Node) else builder.format_constant(x))
    return builder.define(list(names.values()), f"return {source}")


class Program:
    """How to run a function for one description of its arguments, while `guards` are current."""

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any], target: Target) -> None:
        """`arguments` have a `TensorType` for each tensor."""
        self.guards = Guards()
        # The objects among the arguments are identified by their ids, which must not be reused.
        self._arguments, self._target = arguments, target
        self.parts: list[tuple[LossCall, Selection]] = []
        # Why the code runs as written, or else the ops that run between the fused parts.
        self.unfused: list[str] = []
        self.result_types: Any = None
        # Whether the code as written has given results of those types.
        self.is_verified = False
        self.has_side_effect = False
        # Takes the same arguments as `function`. None where the code runs as written.
        self.run: Callable[..., Any] | None = None
        try:
            self._compile(function)
        except Exception as error:
            # A real mistake in the code raises its own error when it runs as written.
            self.reject(describe_trace_error(error))

    def reject(self, reason: str) -> None:
        self.run, self.parts, self.unfused = None, [], [f"{reason}, so the code runs as written"]
        _logger.info("fuse: %s.", self.unfused[0])

    def _compile(self, function: Callable[..., Any]) -> None:
        target = self._target
        _select_generating_backend(_PROBE, target)
        if target.has_amp_strategy:
            raise TraceError("runs under amp's level 'auto', which casts the operands of some ops")
        trace, builder = Trace(self.guards, target.device, target), SourceBuilder()
        parameters = [f"argument_{index}" for index in range(len(self._arguments))]
        tracers, paths = {}, {}
        for argument, name in zip(self._arguments, parameters, strict=True):
            for path, tensor_type in _create_argument_paths(argument, name, builder):
                if tensor_type not in tracers:
                    tracers[tensor_type] = trace.create_argument(tensor_type.shape, tensor_type.dtype)
                    paths[tracers[tensor_type]._node] = path

        def convert_argument(value: Any) -> Any:
            return tracers[value] if type(value) is TensorType else trace.create_proxy(value)

        results = trace.run(function, *map_leaves(convert_argument, tuple(self._arguments), is_read_only=True))
        self.result_types = map_leaves(_describe_result, results)
        outputs = tuple(dict.fromkeys(get_leaves(results, Node)))
        tensors = {**trace.captured, **{node: Tensor(array) for node, array in trace.constants.items()}}
        lowered = self._lower(Graph((*paths, *tensors), outputs))
        lowered = F.substitute_nodes(lowered, {node: F.create_literal(tensor) for node, tensor in tensors.items()})
        packed = F.call(_create_result_packer(results, outputs), *lowered)
        compute = builder.format_constant(generate_function(list(paths), packed, frees_values=target.mode == "eager"))
        self.run = builder.define(parameters, f"return {compute}({', '.join(paths.values())})")
        self.unfused, self.has_side_effect = trace.unfused, trace.has_side_effect

    def _lower(self, graph: Graph) -> tuple[Node, ...]:
        def call_part(part: Graph, arguments: Sequence[Node]) -> list[Node]:
            if not part.inputs:
                return list(part.outputs)
            values = dict(zip(part.inputs, arguments, strict=True))
            part = Graph(_sort_inputs(part, graph.inputs), part.outputs)
            call, selection = _select_generating_backend(part, self._target)
            self.parts.append((call, selection))
            holder = F.create_literal(_define_part(part))
            if len(part.outputs) == 1:
                (output,) = part.outputs
                return [
                    F.call(
                        apply_loss,
                        holder,
                        *map(values.__getitem__, part.inputs),
                        shape=output.shape,
                        dtype=output.dtype,
                    )
                ]
            results = F.call(apply_loss, holder, *map(values.__getitem__, part.inputs))
            return [F.get_item(results, index, x.shape, x.dtype) for index, x in enumerate(part.outputs)]

        partitioned = partition_graph(graph, lambda node: node.op not in (Op.CALL, Op.GET_ITEM), call_part)
        if not self.parts:
            raise TraceError("has nothing to fuse")
        return lower_graph(partitioned, self._target, is_differentiable=True).outputs


def _sort_inputs(part: Graph, arguments: Sequence[Node]) -> tuple[Node, ...]:
    """A graph's forward kernel writes the first input's gradient, so the likely prediction comes first."""
    positions = {node: index for index, node in enumerate(arguments)}
    return tuple(sorted(part.inputs, key=lambda x: (x.dtype not in FLOAT_DTYPES, -x.size, positions.get(x, -1))))


def _describe_result(value: Any) -> Any:
    return TensorType(value.shape, MINDSPORE_DTYPES[value.dtype]) if isinstance(value, Node) else value
