"""Binds a loss with static shapes to MindSpore's graph mode, with gradients of any order."""

from collections.abc import Callable, Sequence
from functools import cache, partial

from .._backends.aot.custom_op import ProgramOp
from .._backends.generated import GeneratedBackend
from .._backends.interface import Backend, LossCall
from .._compiler import functions as F
from .._compiler.autodiff import compute_vjp
from .._compiler.dtypes import OBJECT
from .._compiler.ir import Graph, Node, sort_topologically
from .._compiler.residuals import GradientSplit, ResidualPolicy, conform_grad_output, split_gradients
from .._definitions.spec import attribute_errors_to
from .codegen import CompiledFunction, generate_function
from .forward_op import ForwardOp
from .graph_vjp import attach_gradient, fill_zero_gradients


def split_graph_gradients(call: LossCall, backend: Backend) -> GradientSplit:
    # Under an eager gradient, Python code runs between the forward and the backward graph.
    is_under_eager_grad = call.target.eager_grad_order > 0
    policy = ResidualPolicy(backend.is_fused, is_under_eager_grad, is_under_eager_grad)
    return split_gradients(backend.build_graph(call, call.target), call.inputs, policy)


class GraphBinder:
    def __init__(self, call: LossCall, backend: Backend) -> None:
        self._call, self._backend, self._target = call, backend, call.target

    def bind_loss(self) -> Node:
        """The lowered value of the loss."""
        call, backend = self._call, self._backend
        split, op = split_graph_gradients(call, backend), None
        # Under an eager gradient the residuals are always needed.
        may_skip_residuals = not self._target.eager_grad_order
        if may_skip_residuals and isinstance(backend, GeneratedBackend) and backend.is_fully_fusable(split.forward):
            op = ForwardOp(call, backend, split)
            outputs, residuals = op.outputs, op.residuals
        else:
            outputs, residuals = backend.lower(split.forward, self._target).outputs, split.residuals
            self._set_op_gradients(outputs)

        def plan_backward(grad_output: Node, constant: float | None) -> list[Node | None]:
            replacements = {split.grad_output: self._conform(grad_output, split.grad_output)}
            gradients = op.prepare_gradients(constant) if op else split.gradients
            gradients = [x if x is None else F.substitute_nodes([x], replacements)[0] for x in gradients]
            return self._bind_gradients(gradients, call.inputs, grad_output, residuals, get_definition)

        def get_definition() -> Node:
            return call.graph.outputs[0]

        return attach_gradient(outputs, call.inputs, residuals, plan_backward, get_definition, self._target)

    def _set_op_gradients(self, outputs: Sequence[Node]) -> None:
        """A nested eager gradient differentiates a compiled graph again, after its custom gradients are erased."""
        for node in sort_topologically(outputs) if self._target.eager_grad_order else ():
            if isinstance(node.attributes, ProgramOp):
                node.attributes.set_bprop_factory(partial(self._create_op_bprop, node.attributes.definition))

    def _create_op_bprop(self, graph: Graph) -> CompiledFunction:
        grad_outputs = [F.create_input(f"op_grad_{index}", x.shape, x.dtype) for index, x in enumerate(graph.outputs)]
        seeds: dict[Node, Node] = {}
        for output, gradient in zip(graph.outputs, grad_outputs, strict=True):
            seeds[output] = seeds[output] + gradient if output in seeds else gradient
        gradients = compute_vjp(seeds, graph.inputs)
        outputs = self._lower_gradients((*graph.inputs, *grad_outputs), [x for x in gradients if x is not None])
        self._set_op_gradients(outputs)
        packed = F.create_input("op_grads", (), OBJECT)
        items = {x: F.get_item(packed, index, x.shape, x.dtype) for index, x in enumerate(grad_outputs)}
        lowered = iter(F.substitute_nodes(outputs, items))
        results = fill_zero_gradients(graph.inputs, [x if x is None else next(lowered) for x in gradients])
        return generate_function([*graph.inputs, None, packed], results)

    def _conform(self, grad_output: Node, output: Node) -> Node:
        with attribute_errors_to(self._call.config.variant.caller):
            return conform_grad_output(grad_output, output)

    def _differentiate(self, value: Node, inputs: Sequence[Node], grad_output: Node) -> list[Node | None]:
        return compute_vjp({value: self._conform(grad_output, value)}, inputs)

    def _lower_gradients(self, inputs: Sequence[Node], gradients: Sequence[Node]) -> list[Node]:
        backend, graph = self._backend, Graph(tuple(inputs), tuple(gradients))
        if isinstance(backend, GeneratedBackend) and backend.is_fully_fusable(graph):
            # With an op for each gradient, MindSpore drops those that nothing reads.
            parts = [Graph(graph.inputs, (x,)) for x in gradients]
            return [(x if x.outputs[0] in inputs else backend.lower(x, self._target)).outputs[0] for x in parts]
        return list(backend.lower(graph, self._target).outputs)

    def _bind_gradients(
        self,
        gradients: Sequence[Node | None],
        inputs: Sequence[Node],
        grad_output: Node,
        residuals: Sequence[Node],
        get_definition: Callable[[], Node],
    ) -> list[Node | None]:
        """Lower the gradients of a value, and make each differentiable in turn through the value's definition."""
        next_inputs = (*inputs, grad_output)
        outputs = self._lower_gradients((*next_inputs, *residuals), [x for x in gradients if x is not None])
        self._set_op_gradients(outputs)
        lowered = iter(outputs)
        get_definitions = cache(lambda: self._differentiate(get_definition(), inputs, grad_output))

        def get_gradient_definition(index: int) -> Node:
            definition = get_definitions()[index]
            return F.create_constant(0, inputs[index].dtype, inputs[index].shape) if definition is None else definition

        def plan_backward(index: int, next_grad_output: Node, _: float | None) -> list[Node | None]:
            define = partial(get_gradient_definition, index)
            next_gradients = self._differentiate(define(), next_inputs, next_grad_output)
            return self._bind_gradients(next_gradients, next_inputs, next_grad_output, (), define)

        return [
            None
            if gradient is None
            else attach_gradient(
                [next(lowered)],
                next_inputs,
                (),
                partial(plan_backward, index),
                partial(get_gradient_definition, index),
                self._target,
            )
            for index, gradient in enumerate(gradients)
        ]
