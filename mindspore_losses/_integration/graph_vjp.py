"""Gives a value in a MindSpore graph a custom gradient and a custom batching rule."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import mindspore
from mindspore import ops

from .._backends.composed import lower_graph
from .._backends.composed.primitives import call_like, get_primitive
from .._backends.dtypes import MINDSPORE_DTYPES
from .._backends.target import Target
from .._compiler import functions as F
from .._compiler.ir import Graph, Node
from .codegen import CompiledFunction, generate_function
from .planner import PlannerPrimitive

# Takes the node of the output's gradient and, if that is a constant scalar, its value. Gives each input's lowered
# gradient or None.
BackwardPlan = Callable[[Node, float | None], Sequence[Node | None]]

_MAKE_TUPLE = ops.Primitive("MakeTuple")
_serial_numbers = count()


class _GradientMarker(ops.Primitive):
    """The identity on the tuple (value, *inputs, *residuals). MindSpore erases it once it has differentiated it.

    A Cell with a `bprop` method would not do: it fails under `vmap` and in second derivatives.
    """

    def __init__(
        self,
        plan_backward: Callable[..., CompiledFunction],
        plan_reference: Callable[[], CompiledFunction],
        input_count: int,
    ) -> None:
        super().__init__("InsertGradientOf")
        self.add_prim_attr("serial_number", next(_serial_numbers))
        self.plan_backward, self.plan_reference, self.input_count = plan_backward, plan_reference, input_count

    def get_bprop(self) -> Callable[..., Any]:
        planner = PlannerPrimitive(self.plan_backward)

        def bprop(arguments: Any, outputs: Any, grad_outputs: Any) -> Any:
            return (planner(grad_outputs[0])(grad_outputs[0], *arguments),)

        return bprop

    def get_vmap_rule(self, *_: Any) -> Callable[..., Any]:
        reference, end = self.plan_reference(), 1 + self.input_count

        def apply_batched(arguments: Any) -> Any:
            values, axes, batch_size = (), (), None
            for value, axis in arguments[1:end]:
                batch_size = batch_size if axis is None else value.shape[axis]
            for value, axis in arguments[1:end]:
                # Some of MindSpore's batching rules fail unless their input is batched. A CPU cannot expand bfloat16.
                if axis is None and batch_size is not None and value.dtype != mindspore.bfloat16:
                    value, axis = ops.broadcast_to(value, (batch_size,) + value.shape), 0  # noqa: RUF005
                values += (value,)  # type: ignore[assignment]
                axes += (axis,)  # type: ignore[assignment]
            if batch_size is None:
                return ((reference(*values), None),) + arguments[1:]  # noqa: RUF005 - MindSpore cannot unpack here.
            return ((mindspore.vmap(reference, axes, 0)(*values), 0),) + arguments[1:]  # noqa: RUF005

        return apply_batched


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


def attach_gradient(
    outputs: Sequence[Node],
    inputs: Sequence[Node],
    residuals: Sequence[Node],
    plan_backward: BackwardPlan,
    get_definition: Callable[[], Node],
    target: Target,
) -> Node:
    """The first of the lowered `outputs`, whose gradients for `inputs` are `plan_backward`'s.

    The gradients read the other outputs as the input nodes `residuals`. `vmap` runs the composed definition.
    """
    value = outputs[0]

    def compile_backward(argument: dict[str, Any]) -> CompiledFunction:
        # The name differs at each order of differentiation. MindSpore has checked the dtype, but not the shape.
        parameter = F.create_input(f"grad_output_{len(inputs)}", tuple(argument["shape"]), value.dtype)
        is_constant = isinstance(argument["value"], mindspore.Tensor) and parameter.size == 1
        gradients = plan_backward(parameter, float(argument["value"].asnumpy().item()) if is_constant else None)
        arguments = [F.create_input("value", value.shape, value.dtype), *inputs, *residuals]
        results = fill_zero_gradients(arguments, [None, *gradients, *[None] * len(residuals)])
        return generate_function([parameter, *arguments], results)

    def compile_reference() -> CompiledFunction:
        graph = lower_graph(Graph(tuple(inputs), (get_definition(),)), target, is_differentiable=True)
        return generate_function(inputs, graph.outputs[0])

    marker = _GradientMarker(compile_backward, compile_reference, len(inputs))
    packed = F.call(_MAKE_TUPLE, _stop_gradient(value), *map(_load_value, inputs), *map(_stop_gradient, outputs[1:]))
    return F.get_item(F.call(marker, packed), 0, value.shape, value.dtype)
