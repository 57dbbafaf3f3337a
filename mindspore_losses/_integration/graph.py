"""Binds a loss to MindSpore's graph mode, with gradients of any order."""

from collections.abc import Sequence
from functools import partial

from .._backends.aot.custom_op import AotOp
from .._backends.codegen import CompiledFunction, generate_function
from .._backends.composed import copy_tensor
from .._backends.generated import is_single_program
from .._backends.interface import Backend, LossCall
from .._compiler import functions as F
from .._compiler.autodiff import differentiate_outputs
from .._compiler.chunked_map import contains_chunked_map
from .._compiler.dtypes import FLOAT_DTYPES, OBJECT
from .._compiler.gradient_plan import GradientPlan, ResidualPolicy, is_input_alias, plan_gradients
from .._compiler.ir import Graph, Node, sort_topologically
from .._definitions.spec import attribute_errors_to
from .graph_vjp import GradOutput, attach_gradient, fill_zero_gradients

# One differentiation: whether each output has a gradient, and the index of the input that it is taken for.
Derivation = tuple[tuple[bool, ...], int]


def plan_graph_gradients(call: LossCall, backend: Backend) -> GradientPlan:
    # Under an eager gradient, Python code runs between the forward and the backward graph.
    is_under_eager_grad = call.target.eager_grad_order > 0
    policy = ResidualPolicy(backend.is_fused, is_under_eager_grad, is_under_eager_grad)
    return plan_gradients(backend.lower_composites(call.composite_graph, call.target), call.inputs, policy)


def define_derivative(call: LossCall, inputs: Sequence[Node], derivations: Sequence[Derivation]) -> list[Node | None]:
    """The loss, differentiated once for each of `derivations`, which adds its outputs' gradients to `inputs`."""
    outputs: list[Node | None] = list(call.graph.outputs)
    grad_outputs = iter(inputs[len(call.inputs) :])
    for has_gradients, index in derivations:
        seeds = [next(grad_outputs) if has_gradient else None for has_gradient in has_gradients]
        values = [x for x in outputs if x is not None]
        outputs = differentiate_outputs(values, seeds, [inputs[index]]) if values else outputs
    return outputs


class GraphBinder:
    """The forward and the backward graph of a `GradientPlan`, each lowered by the back end."""

    def __init__(self, call: LossCall, backend: Backend) -> None:
        self._call, self._backend, self._target = call, backend, call.target

    def bind_loss(self) -> list[Node]:
        """The lowered values of the loss."""
        call, (outputs, residuals) = self._call, self._bind_forward()
        definitions = call.graph.outputs
        saved = dict(zip(residuals, outputs[len(definitions) :], strict=True))

        def bind_values(indices: Sequence[int]) -> list[Node]:
            def plan_backward(grad_outputs: Sequence[GradOutput]) -> list[Node | None]:
                by_index = dict(zip(indices, grad_outputs, strict=True))
                used = [by_index.get(i) if x.dtype in FLOAT_DTYPES else None for i, x in enumerate(definitions)]
                return self._plan_backward(call.inputs, (), used)

            values, references = ([nodes[index] for index in indices] for nodes in (outputs, definitions))
            return attach_gradient(values, call.inputs, saved, plan_backward, lambda: references, self._target)

        indices = range(len(definitions))
        if contains_chunked_map(call.graph) or (self._backend.is_fused and call.spec.has_finite_derivatives):
            # Each backward pass would read or compute the logits again.
            return bind_values(indices)
        # With a marker of its own, a value that is not used has no backward pass.
        return [bind_values([i])[0] for i in indices]

    def _bind_forward(self) -> tuple[Sequence[Node], Sequence[Node]]:
        """The lowered values and residuals, and the input nodes by which the gradients read the residuals."""
        plan = self._plan = plan_graph_gradients(self._call, self._backend)
        saved = plan.saved_nodes
        if self._target.eager_grad_order and not is_single_program(self._backend, plan.forward):
            saved = tuple(copy_tensor(x, self._target) if is_input_alias(x) else x for x in saved)
        return self._lower(Graph(plan.forward.inputs, (*plan.values, *saved))), plan.residuals

    def _bind_first_gradients(self, grad_outputs: Sequence[GradOutput | None]) -> Sequence[Node | None]:
        inputs = (*self._call.inputs, *(x.node for x in grad_outputs if x is not None), *self._plan.residuals)
        # Multiplying a residual by 1 would copy it.
        nodes = [x and (F.create_constant(1, "float64") if x.constant == 1 else x.node) for x in grad_outputs]
        return self._lower_gradients(inputs, self._plan.define_gradients(nodes))

    def _bind_higher_gradients(
        self, inputs: Sequence[Node], derivations: Sequence[Sequence[Derivation]]
    ) -> Sequence[Node | None]:
        return self._lower_gradients(inputs, [define_derivative(self._call, inputs, x)[0] for x in derivations])

    def _define_reference(self, inputs: Sequence[Node], derivations: Sequence[Derivation]) -> list[Node]:
        return fill_zero_gradients([inputs[derivations[-1][1]]], define_derivative(self._call, inputs, derivations))

    def _plan_backward(
        self, sources: Sequence[Node], previous: Sequence[Derivation], grad_outputs: Sequence[GradOutput | None]
    ) -> list[Node | None]:
        """Lower the gradient of each source, and make it differentiable in turn."""
        inputs = (*sources, *(x.node for x in grad_outputs if x is not None))
        has_gradients = tuple(x is not None for x in grad_outputs)
        derivations = [(*previous, (has_gradients, index)) for index in range(len(sources))]
        with attribute_errors_to(self._call.config.variant.caller):
            lowered = (
                self._bind_higher_gradients(inputs, derivations)
                if previous
                else self._bind_first_gradients(grad_outputs)
            )

        def make_differentiable(gradient: Node, chain: Sequence[Derivation]) -> Node:
            plan_backward, define = (partial(x, inputs, chain) for x in (self._plan_backward, self._define_reference))
            return attach_gradient([gradient], inputs, {}, plan_backward, define, self._target)[0]  # type: ignore[arg-type]

        return [
            x if x is None else make_differentiable(x, chain) for x, chain in zip(lowered, derivations, strict=True)
        ]

    def _lower_gradients(self, inputs: Sequence[Node], gradients: Sequence[Node | None]) -> list[Node | None]:
        graph = Graph(tuple(inputs), tuple(x for x in gradients if x is not None))
        if is_single_program(self._backend, graph):
            # With an op for each gradient, MindSpore drops those that nothing reads.
            lowered = iter([x if x in inputs else self._lower(Graph(graph.inputs, (x,)))[0] for x in graph.outputs])
        else:
            lowered = iter(self._lower(graph))
        return [None if x is None else next(lowered) for x in gradients]

    def _lower(self, graph: Graph) -> tuple[Node, ...]:
        outputs = self._backend.lower(graph, self._target).outputs
        # A nested eager gradient differentiates a compiled graph again, after its custom gradients are erased.
        for node in sort_topologically(outputs) if self._target.eager_grad_order else ():
            if isinstance(op := node.attributes, AotOp) and op.definition:
                op.set_bprop_factory(partial(self._create_op_bprop, op.definition))
        return outputs

    def _create_op_bprop(self, graph: Graph) -> CompiledFunction:
        grad_outputs = [F.create_input(f"op_grad_{i}", x.shape or (1,), x.dtype) for i, x in enumerate(graph.outputs)]
        gradients = differentiate_outputs(graph.outputs, grad_outputs, graph.inputs)
        results = fill_zero_gradients(graph.inputs, self._lower_gradients((*graph.inputs, *grad_outputs), gradients))
        packed = F.create_input("op_grads", (), OBJECT)
        items = {x: F.get_item(packed, index, x.shape, x.dtype) for index, x in enumerate(grad_outputs)}
        return generate_function([*graph.inputs, None, packed], F.substitute_nodes(results, items))
