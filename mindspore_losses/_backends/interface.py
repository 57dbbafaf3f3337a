"""What dispatch gives a back end, and what it asks of one."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

from .._compiler import functions as F
from .._compiler.composites import decompose_composites
from .._compiler.dtypes import FLOAT_DTYPES, OBJECT
from .._compiler.ir import Graph, Node, Op
from .._compiler.shapes import DYNAMIC_DIM, Shape, is_static
from .._compiler.sizes import create_dimension
from .._compiler.verifier import verify_graph
from .._definitions.inputs import get_compute_dtype
from .._definitions.reducer import Reducer
from .._definitions.spec import LossConfig, attribute_errors_to
from .target import Target

# The shape and dtype of an input, or None for one that was left out.
InputType = tuple[Shape, str] | None
# The loss object, whose `formula` method a FORMULA node calls.
OWNER = F.create_input("owner", (), OBJECT)


def _prefix_error_texts(roots: Sequence[Node], prefix: str) -> tuple[Node, ...]:
    def add_prefix(node: Node) -> Node:
        if node.op is Op.CHECK_RANGE:
            low, high, error_text = node.attributes
            return F.check_range(node.inputs[0], low, high, prefix + error_text)
        if node.op in (Op.GATHER, Op.FORMULA):
            return Node(node.op, node.inputs, node.shape, node.dtype, prefix + (node.attributes or ""))
        return node

    return F.rewrite_nodes(roots, add_prefix)


class LossCall:
    """A loss with the types of its inputs. It keeps its identity until a back end asks for its graph."""

    def __init__(self, config: LossConfig, input_types: Sequence[InputType], target: Target) -> None:
        variant = config.variant
        self.config, self.target, self.spec = config, target, variant.spec
        # One node, or None, for each argument of the call.
        self.arguments = tuple(
            input_type and F.create_input(name, *input_type)
            for name, input_type in zip(variant.input_names, input_types, strict=True)
        )
        self.inputs = tuple(node for node in self.arguments if node is not None)
        # The arguments as the formula takes them.
        self.operands = tuple(map(self._apply_autocast, self.arguments))
        options: dict[str, Any] = dict(variant.static_options)
        for name, value in zip(variant.scalar_names, config.scalar_values, strict=True):
            options[name] = F.create_option(name) if target.mode == "eager" else F.create_constant(value, "float64")
        options.pop("across_ranks", None)
        fields = {name: options.pop(name) for name in Reducer._fields if name in options}
        if target.has_amp_strategy and self.spec.is_float32_under_amp and fields.get("dtype") is None:
            fields["dtype"] = get_compute_dtype(*(x for x in self.operands[:2] if x is not None))
        self.reducer = Reducer(world_size=target.world_size, **fields)
        self.options = options | {name: getattr(target, name) for name in self.spec.target_attributes}

    def _apply_autocast(self, x: Node | None) -> Node | None:
        dtype = self.target.autocast_dtype
        return F.cast(x, dtype) if dtype and x is not None and x.dtype in FLOAT_DTYPES else x

    @property
    def is_static(self) -> bool:
        return all(is_static(node.shape) for node in self.inputs)

    def specialize(self, shapes: Sequence[Shape]) -> "LossCall":
        """The same call with these shapes for `inputs`."""
        remaining = iter(shapes)
        input_types = [None if x is None else (next(remaining), x.dtype) for x in self.arguments]
        return LossCall(self.config, input_types, self.target)

    @cached_property
    def with_run_time_sizes(self) -> "LossCall":
        """The same call with a name for each dynamic dimension. Its shapes count as static unless a rank is unknown."""
        return self.specialize(
            [
                tuple(
                    create_dimension(x.attributes, axis) if size == DYNAMIC_DIM else size
                    for axis, size in enumerate(x.shape)
                )
                for x in self.inputs
            ]
        )

    @cached_property
    def graph(self) -> Graph:
        """The definition of the loss, with each composite op decomposed."""
        return Graph(self.inputs, decompose_composites(self.composite_graph.outputs))

    @cached_property
    def composite_graph(self) -> Graph:
        """The definition of the loss. Building it checks the inputs."""
        caller = self.config.variant.caller
        with attribute_errors_to(caller):
            results = self.spec.formula(*self.operands, reducer=self.reducer, **self.options)
        values = (results,) if isinstance(results, Node) else tuple(results)

        graph = Graph(self.inputs, _prefix_error_texts(values, f"For {caller}, "))
        verify_graph(graph)
        return graph


class Backend(Protocol):
    name: str
    # Whether `lower` fuses nodes into kernels, so that recomputing an elementwise node is cheaper than storing it.
    is_fused: bool

    def get_fallback_reason(self, call: LossCall, target: Target) -> str | None:
        """Why this back end declines the call, or None."""

    def lower_composites(self, graph: Graph, target: Target) -> Graph:
        """Any graph, with this back end's form of each composite op. The result has first-order gradients only."""

    def lower(self, graph: Graph, target: Target) -> Graph:
        """The same outputs from CALL, GET_ITEM and LITERAL nodes alone. The result need not be differentiable."""
