"""Binds a loss that is one generated program to graph mode. Each set of shapes is planned as a static call.

The forward op writes only what the gradients that are taken need. If the loss's gradient is known at compile time, as
under `value_and_grad` or a fixed loss scale, it writes the first input's gradient too, which saves the backward pass.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from itertools import accumulate

from .._backends.aot.custom_op import AotOp
from .._backends.aot.launch import BufferSlice, Launch
from .._backends.aot.resolver import Shapes, Specialization
from .._backends.composed import lower_graph
from .._backends.generated import GeneratedBackend, is_single_program
from .._backends.interface import Backend, LossCall
from .._compat.probe import VERSION
from .._compiler import functions as F
from .._compiler.autodiff import differentiate_outputs
from .._compiler.chunked_map import contains_chunked_map
from .._compiler.dtypes import FLOAT_DTYPES, get_storage_bytes
from .._compiler.gradient_plan import GradientPlan
from .._compiler.ir import Graph, Node, Op, create_graph, sort_topologically
from .._compiler.ops import OP_INFOS, Category
from .._compiler.shapes import DYNAMIC_DIM
from .graph import Derivation, GraphBinder, define_derivative, plan_graph_gradients
from .graph_vjp import GradOutput

# The gradient of each of the loss's values, or None for a value that is not used.
Constants = tuple[float | None, ...]
# Takes an op's inputs with static shapes. Gives its output, and the residuals that it may read.
Definition = Callable[[Sequence[Node]], tuple[Node | None, Sequence[Node]]]

_SHAPE_OPS = (Op.RESHAPE_LIKE, Op.BROADCAST_LIKE, Op.SQUEEZE)
_RESIDUAL_ALIGNMENT = 256
# Residuals are written beside a precomputed gradient, since another input's gradient may be taken too.
_MAX_RESIDUAL_BYTES_PER_ELEMENT = 2


def get_dynamic_fallback_reason(call: LossCall) -> str | None:
    if VERSION < (2, 10):
        return "the shapes are dynamic, and MindSpore before 2.10 infers only one output of such an op"
    for node in () if contains_chunked_map(call.graph) else sort_topologically(call.graph.outputs):
        if OP_INFOS[node.op].category is Category.EXTERNAL and node.op not in _SHAPE_OPS:
            return f"the shapes are dynamic, and {node.op.name} cannot be fused"
    return None


def _compute_residual_offsets(residuals: Sequence[Node]) -> list[int]:
    """All residuals share one buffer, since their number depends on the shapes. The last offset is its size."""
    blocks = (-(-get_storage_bytes(x.shape, x.dtype) // _RESIDUAL_ALIGNMENT) for x in residuals)
    return [_RESIDUAL_ALIGNMENT * count for count in accumulate(blocks, initial=0)]


def _replace_none(gradient: Node | None, x: Node) -> Node:
    return F.create_constant(0, x.dtype, x.shape) if gradient is None else gradient


def _define_first_gradient(graph: Graph, constants: Constants) -> Node:
    seeds = [None if x is None else F.create_constant(x, "float64") for x in constants]
    return _replace_none(differentiate_outputs(graph.outputs, seeds, graph.inputs[:1])[0], graph.inputs[0])


class KernelBinder(GraphBinder):
    _backend: GeneratedBackend

    def __init__(self, call: LossCall, backend: GeneratedBackend) -> None:
        super().__init__(call, backend)
        self._get_call = lru_cache(maxsize=4)(lambda shapes: call if call.is_static else call.specialize(shapes))
        self._get_plan = lru_cache(maxsize=4)(lambda shapes: plan_graph_gradients(self._get_call(shapes), backend))
        self._shapes = tuple(x.shape for x in call.inputs)
        # What MindSpore's differentiation has asked of the forward op. It precedes the op's initialization.
        self._is_differentiated = False
        self._constants: Constants | None = None

    def _create_launch(
        self, inputs: dict[Node, BufferSlice], outputs: Sequence[tuple[Node, BufferSlice]], workspace_index: int
    ) -> Launch:
        outputs = [(node, buffer) for node, buffer in outputs if node.size]
        if not outputs:
            return Launch(None, [])
        graph = self._backend.decompose(create_graph(*(node for node, _ in outputs)))
        buffers = [*(inputs[x] for x in graph.inputs), *(buffer for _, buffer in outputs), BufferSlice(workspace_index)]
        return Launch(self._backend.compile_program(graph), buffers)

    def _call_op(
        self, inputs: Sequence[Node], outputs: Sequence[Node], specialize: Callable[[Shapes], Specialization]
    ) -> list[Node]:
        nodes = AotOp(inputs, outputs, specialize, "graph").create_call(inputs, outputs)
        return list(lower_graph(Graph(tuple(inputs), tuple(nodes)), self._target).outputs)

    def _bind_forward(self) -> tuple[Sequence[Node], Sequence[Node]]:
        call, first = self._call, self._call.inputs[0]
        byte_count = (
            _compute_residual_offsets(self._get_plan(self._shapes).residuals)[-1] if call.is_static else DYNAMIC_DIM
        )
        self._residual_buffer = F.create_input("residuals", (byte_count,), "uint8") if byte_count else None
        # Under an eager gradient, the loss's gradient is an argument of a separate backward graph.
        can_precompute = (
            any(set(x.shape) <= {1} for x in call.graph.outputs)
            and first.dtype in FLOAT_DTYPES
            and not self._target.eager_grad_order
            and (not call.is_static or byte_count <= _MAX_RESIDUAL_BYTES_PER_ELEMENT * first.size + 4096)
        )
        self._precomputed = F.create_input("precomputed_gradient", first.shape, first.dtype) if can_precompute else None
        residuals = [x for x in (self._residual_buffer, self._precomputed) if x is not None]
        self._get_static_launch = cache(partial(self._create_forward_launch, self._shapes))
        if call.is_static:
            # The workspace is sized before MindSpore differentiates the op, so it must suit each use.
            unit = tuple(1.0 if x.size == 1 else None for x in call.graph.outputs) if can_precompute else None
            uses = [(False, None), (True, None), (True, unit)]
            self._workspace_bytes = max(self._get_static_launch(*use).workspace_bytes for use in uses)
        return self._call_op(call.inputs, [*call.graph.outputs, *residuals], self._specialize_forward), residuals

    def _create_forward_launch(self, shapes: Shapes, is_differentiated: bool, constants: Constants | None) -> Launch:
        graph = self._backend.lower_composites(self._get_call(shapes).composite_graph, self._target)
        plan = self._get_plan(shapes) if is_differentiated else GradientPlan(graph, graph.outputs, (), ())
        outputs = [(x, BufferSlice(index)) for index, x in enumerate(plan.values, len(shapes))]
        index = len(shapes) + len(outputs)
        offsets = _compute_residual_offsets(plan.residuals)
        outputs += [(x, BufferSlice(index, offset)) for x, offset in zip(plan.saved_nodes, offsets, strict=False)]
        index += self._residual_buffer is not None
        if constants is not None:
            outputs.append((_define_first_gradient(graph, constants), BufferSlice(index)))
        inputs = {x: BufferSlice(index) for index, x in enumerate(graph.inputs)}
        return self._create_launch(inputs, outputs, index + (self._precomputed is not None))

    def _specialize_forward(self, shapes: Shapes) -> Specialization:
        output_shapes = [x.shape for x in self._get_call(shapes).graph.outputs]
        if self._residual_buffer is not None:
            has_residuals = self._is_differentiated or self._call.is_static
            byte_count = _compute_residual_offsets(self._get_plan(shapes).residuals if has_residuals else ())[-1]
            output_shapes.append((max(1, byte_count),))
        output_shapes += [] if self._precomputed is None else [shapes[0]]
        if self._call.is_static:
            return Specialization(
                output_shapes,
                self._workspace_bytes,
                lambda: self._get_static_launch(self._is_differentiated, self._constants),
            )
        launch = self._create_forward_launch(shapes, self._is_differentiated, self._constants)
        return Specialization(output_shapes, launch.workspace_bytes, lambda: launch)

    def _request_precomputed_gradient(self, grad_outputs: Sequence[GradOutput | None]) -> bool:
        """The forward op serves the first constant gradients of the loss that request it."""
        if self._precomputed is None or any(x is not None and x.constant is None for x in grad_outputs):
            return False
        constants = tuple(x and x.constant for x in grad_outputs)
        if self._constants is None and (
            not self._call.is_static
            or self._get_static_launch(True, constants).workspace_bytes <= self._workspace_bytes
        ):
            self._constants = constants
        return constants == self._constants

    def _bind_first_gradients(self, grad_outputs: Sequence[GradOutput | None]) -> Sequence[Node | None]:
        self._is_differentiated = True
        is_precomputed, sources = self._request_precomputed_gradient(grad_outputs), self._call.inputs
        nodes = [x.node for x in grad_outputs if x is not None]
        inputs = [*sources, *nodes, *(x for x in [self._precomputed] if x is not None and is_precomputed)]

        def define_gradient(index: int, static_inputs: Sequence[Node]) -> tuple[Node | None, Sequence[Node]]:
            plan = self._get_plan(tuple(x.shape for x in static_inputs[: len(sources)]))
            remaining = iter(static_inputs[len(sources) :])
            gradients = plan.define_gradients([x and next(remaining) for x in grad_outputs])
            first, gradient = gradients[0], gradients[index]
            if is_precomputed and first is not None and gradient is not None and not plan.residuals:
                # Negating the first gradient reads less than both inputs, but more than packed signs.
                (gradient,) = F.substitute_nodes([gradient], {first: next(remaining)})
            return gradient, plan.residuals

        return [
            self._precomputed
            if is_precomputed and index == 0
            else self._bind_op(inputs, x, partial(define_gradient, index))
            for index, x in enumerate(sources)
        ]

    def _bind_higher_gradients(
        self, inputs: Sequence[Node], derivations: Sequence[Sequence[Derivation]]
    ) -> Sequence[Node | None]:
        if self._call.is_static:
            return super()._bind_higher_gradients(inputs, derivations)

        def define_gradient(chain: Sequence[Derivation], nodes: Sequence[Node]) -> tuple[Node | None, Sequence[Node]]:
            call = self._get_call(tuple(x.shape for x in nodes[: len(self._shapes)]))
            return define_derivative(call, nodes, chain)[0], ()

        return [self._bind_op(inputs, inputs[x[-1][1]], partial(define_gradient, x), False) for x in derivations]

    def _define_reference(self, inputs: Sequence[Node], derivations: Sequence[Derivation]) -> list[Node]:
        if not self._call.is_static:
            raise NotImplementedError("vmap of a loss's gradient needs static shapes.")
        return super()._define_reference(inputs, derivations)

    def _bind_op(
        self, inputs: Sequence[Node], source: Node, define: Definition, reads_residuals: bool = True
    ) -> Node | None:
        """An op for the gradient of `source`."""
        if source.dtype not in FLOAT_DTYPES:
            return None
        buffers = [self._residual_buffer] if reads_residuals and self._residual_buffer is not None else []
        if self._call.is_static:
            gradient, residuals = definition = define(inputs)
            if gradient is None:
                return None
            # An input that the op does not read may be freed before it runs.
            read = create_graph(gradient).inputs
            inputs, buffers = [x for x in inputs if x in read], buffers * any(x in read for x in residuals)
            inputs, define = inputs or [source], lambda _: definition

        def specialize(shapes: Shapes) -> Specialization:
            nodes = [F.create_input(x.attributes, shape, x.dtype) for x, shape in zip(inputs, shapes, strict=False)]
            gradient, residuals = define(nodes)
            if gradient is None:
                gradient = _replace_none(None, nodes[inputs.index(source)])
            slices = {x: BufferSlice(index) for index, x in enumerate(nodes)}
            offsets = _compute_residual_offsets(residuals)
            slices |= {x: BufferSlice(len(nodes), offset) for x, offset in zip(residuals, offsets, strict=False)}
            launch = self._create_launch(slices, [(gradient, BufferSlice(len(shapes)))], len(shapes) + 1)
            return Specialization([gradient.shape], launch.workspace_bytes, lambda: launch)

        return self._call_op([*inputs, *buffers], [source], specialize)[0]


def create_binder(call: LossCall, backend: Backend) -> GraphBinder:
    # Under an eager gradient, static residuals are always needed, and stay differentiable.
    is_whole = not call.is_static or (not call.target.eager_grad_order and is_single_program(backend, call.graph))
    return (
        KernelBinder(call, backend)
        if isinstance(backend, GeneratedBackend) and is_whole
        else GraphBinder(call, backend)
    )
