"""Gives values in a MindSpore graph a custom gradient and a custom batching rule."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import mindspore
from mindspore import Tensor, ops

from .._backends.codegen import CompiledFunction, generate_function
from .._backends.composed import lower_graph
from .._backends.composed.primitives import call_like, get_primitive
from .._backends.dtypes import MINDSPORE_DTYPES
from .._backends.target import Target
from .._compat.graph import MAKE_TUPLE, GradientMarker, PlannerPrimitive
from .._compiler import functions as F
from .._compiler.ir import Graph, Node
from .._compiler.shapes import Shape, is_known, is_static


class GradOutput(NamedTuple):
    node: Node
    # Its value, if it is a scalar that is known at compile time.
    constant: float | None


# Takes each value's gradient, and gives each input's lowered gradient or None.
BackwardPlan = Callable[[Sequence[GradOutput]], Sequence[Node | None]]


class _CustomGradient(GradientMarker):
    """The identity on the tuple (*values, *inputs, *residuals)."""

    def __init__(
        self,
        plan_backward: Callable[..., CompiledFunction],
        plan_reference: Callable[[], CompiledFunction],
        value_count: int,
        input_count: int,
        has_known_shapes: bool,
    ) -> None:
        super().__init__()
        self.plan_backward, self.plan_reference = plan_backward, plan_reference
        self.value_count, self.input_count, self.has_known_shapes = value_count, input_count, has_known_shapes

    def get_bprop(self) -> Callable[..., Any]:
        planner, end = PlannerPrimitive(self.plan_backward), self.value_count

        def bprop(arguments: Any, outputs: Any, grad_outputs: Any) -> Any:
            return (planner(*grad_outputs[:end])(*grad_outputs[:end], *arguments),)

        return bprop

    def get_vmap_rule(self, *_: Any) -> Callable[..., Any]:
        reference, start, end = self.plan_reference(), self.value_count, self.value_count + self.input_count

        def apply_batched(arguments: Any) -> Any:
            inputs, axes, results, batch_size = (), (), (), None
            for value, axis in arguments[start:end]:
                batch_size = batch_size if axis is None else value.shape[axis]
            for value, axis in arguments[start:end]:
                # Some of MindSpore's batching rules fail unless their input is batched. A CPU cannot expand bfloat16.
                if axis is None and batch_size is not None and value.dtype != mindspore.bfloat16:
                    value, axis = ops.broadcast_to(value, (batch_size,) + value.shape), 0  # noqa: RUF005
                inputs += (value,)  # type: ignore[assignment]
                axes += (axis,)  # type: ignore[assignment]
            for value in reference(*inputs) if batch_size is None else mindspore.vmap(reference, axes, 0)(*inputs):
                results += ((value, None if batch_size is None else 0),)  # type: ignore[assignment]
            return results + arguments[start:]

        def apply_to_each_sample(arguments: Any) -> Any:
            samples, results, batch_size = (), (), None
            for value, axis in arguments[start:end]:
                batch_size = batch_size if axis is None else value.shape[axis]
            if batch_size is None:
                return apply_batched(arguments)
            for index in range(batch_size):
                inputs = ()
                for value, axis in arguments[start:end]:
                    inputs += (value if axis is None else ops.gather(value, Tensor(index), axis),)  # type: ignore[assignment]
                samples += (reference(*inputs),)  # type: ignore[assignment]
            for position in range(start):
                results += ((ops.stack([x[position] for x in samples]), 0),)  # type: ignore[assignment,var-annotated]
            return results + arguments[start:]

        # vmap has no rule for the ops that read a dynamic shape.
        return apply_batched if self.has_known_shapes else apply_to_each_sample


def _stop_gradient(x: Node) -> Node:
    return call_like(x, get_primitive(ops.StopGradient), x)


def _load_value(x: Node) -> Node:
    """A tuple would hold a Parameter by reference, so that the backward pass could read it after a later write.

    MindSpore loads the operand of an op, and then removes this cast, which changes nothing.
    """
    return call_like(x, get_primitive(ops.Cast), x, F.create_literal(MINDSPORE_DTYPES[x.dtype]))


def fill_zero_gradients(inputs: Sequence[Node], gradients: Sequence[Node | None]) -> list[Node]:
    pairs = zip(inputs, gradients, strict=True)
    return [call_like(x, get_primitive(ops.ZerosLike), x) if gradient is None else gradient for x, gradient in pairs]


def _get_constant(argument: dict[str, Any]) -> float | None:
    value = argument["value"]
    return float(value.asnumpy().item()) if isinstance(value, Tensor) and value.size == 1 else None


def _get_shape(argument: dict[str, Any], value: Node) -> Shape:
    """The shape of `value`'s gradient. MindSpore gives no names to run-time sizes."""
    shape = tuple(argument["shape"])
    return value.shape if not is_static(shape) and is_static(value.shape) else shape


def attach_gradient(
    values: Sequence[Node],
    inputs: Sequence[Node],
    residuals: Mapping[Node, Node],
    plan_backward: BackwardPlan,
    get_definitions: Callable[[], Sequence[Node]],
    target: Target,
) -> list[Node]:
    """The lowered `values`, whose gradients for `inputs` are `plan_backward`'s. `vmap` runs the composed definitions.

    `residuals` maps each input node that the gradients read to its lowered value.
    """

    def compile_backward(*arguments: dict[str, Any]) -> CompiledFunction:
        # The names differ at each order of differentiation. MindSpore has checked the dtypes, but not the shapes.
        grad_outputs = [
            GradOutput(
                F.create_input(f"grad_{len(inputs)}_{index}", _get_shape(x, value), value.dtype), _get_constant(x)
            )
            for index, (value, x) in enumerate(zip(values, arguments, strict=True))
        ]
        unread = [F.create_input(f"value_{index}", x.shape, x.dtype) for index, x in enumerate(values)]
        gradients = [*[None] * len(unread), *plan_backward(grad_outputs), *[None] * len(residuals)]
        primals = [*unread, *inputs, *residuals]
        return generate_function([*(x.node for x in grad_outputs), *primals], fill_zero_gradients(primals, gradients))

    def compile_reference() -> CompiledFunction:
        graph = lower_graph(Graph(tuple(inputs), tuple(get_definitions())), target, is_differentiable=True)
        return generate_function(inputs, graph.outputs)

    has_known_shapes = all(is_known(x.shape) for x in inputs)
    marker = _CustomGradient(compile_backward, compile_reference, len(values), len(inputs), has_known_shapes)
    items = (*map(_stop_gradient, values), *map(_load_value, inputs), *map(_stop_gradient, residuals.values()))
    marked = F.call(marker, F.call(MAKE_TUPLE, *items))
    return [F.get_item(marked, index, x.shape, x.dtype) for index, x in enumerate(values)]
