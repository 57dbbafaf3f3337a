"""Runs a loss in eager mode, and records it for MindSpore's automatic differentiation.

The backward pass reads only residuals that the call owns, so a gradient is that of the values at the call.
"""

import weakref
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np
from mindspore import Tensor

from .._backends.composed import copy_tensor
from .._backends.dtypes import NAMES_BY_DTYPE
from .._backends.generated import GeneratedBackend
from .._backends.interface import OWNER, LossCall
from .._compat.autograd import EagerFunction, is_grad_enabled, requires_grad
from .._compat.context import find_unrequested_arguments, inspect_call_stack
from .._compiler import functions as F
from .._compiler.dtypes import FLOAT_DTYPES, OBJECT
from .._compiler.host_scalars import hoist_host_scalars
from .._compiler.interpreter import create_evaluator
from .._compiler.ir import Graph, Node
from .._compiler.residuals import ResidualPolicy, conform_grad_output, is_input_alias, split_gradients
from .._compiler.shapes import Shape
from .._definitions.spec import attribute_errors_to
from .codegen import CompiledFunction, generate_function
from .plain import lower_differentiable
from .selection import Selection

Scalars = tuple[float, ...]
_BASE: Any = EagerFunction or object


def _compile_graph(
    call: LossCall, parameters: Sequence[Node | None], outputs: Sequence[Node], lower: Callable[..., Graph]
) -> CompiledFunction:
    """A function of the scalar options' values and then of `parameters`, which gives a tuple."""
    inputs = tuple(x for x in parameters if x is not None and x is not OWNER)
    graph, scalars = hoist_host_scalars(Graph(inputs, tuple(outputs)))
    scalar_inputs = graph.inputs[len(inputs) :]
    results = lower(graph, call.target).outputs
    if not scalars:
        return generate_function([None, *parameters], results, frees_values=True)
    function = generate_function([*parameters, *scalar_inputs], results, frees_values=True)
    evaluate, options = create_evaluator(scalars), [F.create_option(name) for name in call.config.variant.scalar_names]

    @lru_cache(maxsize=8)
    def compute_scalars(values: Scalars) -> list[Any]:
        pairs = zip(evaluate(dict(zip(options, values, strict=True))), scalars, strict=True)
        with np.errstate(over="ignore"):
            return [float(array) if x.dtype == OBJECT else Tensor(array.astype(x.dtype)) for array, x in pairs]

    return lambda values, *arguments: function(*arguments, *compute_scalars(values))


class _TrainingPlan:
    """The forward function for one set of inputs that require gradients, and the backward function of each."""

    def __init__(self, loss: "EagerLoss", indices: tuple[int, ...]) -> None:
        call, backend = loss.call, loss.selection.backend
        self._call, self._lower = call, backend.lower
        sources = [x for index, x in enumerate(call.arguments) if index in indices and x is not None]
        # On another device, reading the output's gradient would wait for the device.
        policy = ResidualPolicy(backend.is_fused, owns_residuals=True, skips_unit_scaling=call.target.device == "CPU")
        self._split = split_gradients(loss.graph, sources, policy, may_precompute=True)
        value, *residuals = self._split.forward.outputs
        # A single generated program writes all its outputs itself.
        if not (isinstance(backend, GeneratedBackend) and backend.is_fully_fusable(self._split.forward)):
            residuals = [copy_tensor(x, call.target) if is_input_alias(x) else x for x in residuals]
        self.forward = _compile_graph(call, call.arguments, [value, *residuals], backend.lower)
        self._get_backward = cache(self._compile_backward)
        self._unit_residuals = [
            self._find_unit_residual(x) if policy.skips_unit_scaling else None for x in self._split.gradients
        ]

    def _find_unit_residual(self, gradient: Node | None) -> int | None:
        """The index of the residual that is this gradient if the output's gradient is 1."""
        grad_output, residuals = self._split.grad_output, self._split.residuals
        if gradient is None or grad_output.size != 1:
            return None
        (unit,) = F.substitute_nodes(
            [gradient], {grad_output: F.create_constant(1, grad_output.dtype, grad_output.shape)}
        )
        return residuals.index(unit) if unit in residuals else None

    def _compile_backward(self, position: int, shape: Shape, dtype: Any) -> CompiledFunction:
        split = self._split
        gradient = split.gradients[position]
        if gradient is None:
            return lambda *_: (None,)
        actual = F.create_input("actual_grad_output", shape, NAMES_BY_DTYPE[dtype])
        with attribute_errors_to(self._call.config.variant.caller):
            outputs = F.substitute_nodes(
                [gradient], {split.grad_output: conform_grad_output(actual, split.grad_output)}
            )
        return _compile_graph(self._call, [actual, *split.residuals], outputs, self._lower)

    def compute_gradient(
        self, position: int, scalars: Scalars, grad_output: Tensor, residuals: Sequence[Tensor]
    ) -> Any:
        index = self._unit_residuals[position]
        if index is not None and grad_output.size == 1 and grad_output.asnumpy() == 1:
            return residuals[index]
        return self._get_backward(position, grad_output.shape, grad_output.dtype)(scalars, grad_output, *residuals)[0]


class _Carrier(np.ndarray[Any, Any]):
    """An array that keeps `payload` alive for as long as a tensor holds it."""

    payload: tuple[Tensor, Sequence[Tensor]]


class _RecordedCall:
    """What the autograd functions of one call share. It holds no tensor, since a kept loss value keeps it alive."""

    def __init__(self, plan: _TrainingPlan, scalars: Scalars) -> None:
        self.plan, self.scalars = plan, scalars
        self.get_carrier: Callable[[], Any] = lambda: None


class _InputGradFunction(_BASE):
    """Stands for the loss's dependence on a further input. MindSpore skips it unless that gradient is requested."""

    @staticmethod
    def forward(context: Any, x: Tensor, call: _RecordedCall, position: int) -> Tensor:
        context.call, context.position = call, position
        return Tensor.from_numpy(np.zeros(1, np.float32))

    @staticmethod
    def backward(context: Any, carrier: Tensor) -> tuple[Any, ...]:
        call = context.call
        return call.plan.compute_gradient(context.position, call.scalars, *call.get_carrier().payload), None, None


class _LossFunction(_BASE):
    """The loss as a function of its first differentiable input and of the results of `_InputGradFunction`."""

    @staticmethod
    def forward(context: Any, x: Tensor, call: _RecordedCall, compute: Callable[[], Any], *links: Tensor) -> Tensor:
        value, *residuals = compute()
        # MindSpore releases saved tensors once `backward` has run.
        context.save_for_backward(*residuals)
        context.call, context.link_count = call, len(links)
        return value

    @staticmethod
    def backward(context: Any, grad_output: Tensor) -> tuple[Any, ...]:
        call, residuals = context.call, context.saved_tensors
        if is_grad_enabled() and inspect_call_stack()[1]:
            # The residuals are constants, so the outer gradient would silently lose terms.
            raise RuntimeError("A nested gradient differentiates a loss that was recorded for the first order only.")
        links = []
        if context.link_count:
            # A function that is skipped never releases what it saved, so the residuals travel with its gradient.
            carrier = np.zeros(1, np.float32).view(_Carrier)
            carrier.payload, call.get_carrier = (grad_output, residuals), weakref.ref(carrier)
            links = [Tensor.from_numpy(carrier)] * context.link_count
        return call.plan.compute_gradient(0, call.scalars, grad_output, residuals), None, None, *links


class EagerLoss:
    """A loss that is compiled for the types of one call."""

    def __init__(self, call: LossCall, selection: Selection) -> None:
        self.call, self.selection = call, selection
        self.graph = selection.backend.build_graph(call, call.target)
        self._is_recorded = call.target.eager_grad_order > 0 and not selection.uses_mindspore_autodiff
        self._float_indices = [
            index for index, x in enumerate(call.arguments) if x is not None and x.dtype in FLOAT_DTYPES
        ]
        self._get_plan = cache(partial(_TrainingPlan, self))

    @cached_property
    def _compute_value(self) -> CompiledFunction:
        lower = lower_differentiable if self.selection.uses_mindspore_autodiff else self.selection.backend.lower
        return _compile_graph(self.call, [OWNER, *self.call.arguments], self.graph.outputs, lower)

    def _find_requested_indices(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        """The arguments whose gradient the eager `grad` around this call may ask for."""
        indices = [index for index in self._float_indices if requires_grad(arguments[index])]
        excluded = set(map(id, find_unrequested_arguments())) if len(indices) > 1 else ()
        return tuple([index for index in indices if id(arguments[index]) not in excluded])

    def __call__(self, scalars: Scalars, owner: Any, *arguments: Any) -> Tensor:
        indices = self._find_requested_indices(arguments) if self._is_recorded else ()
        if not indices:
            return self._compute_value(scalars, owner, *arguments)[0]
        plan = self._get_plan(indices)
        call = _RecordedCall(plan, scalars)
        links = [
            _InputGradFunction.apply(arguments[index], call, position) for position, index in enumerate(indices[1:], 1)
        ]
        # Inside the autograd function, the forward ops are not recorded.
        return _LossFunction.apply(arguments[indices[0]], call, partial(plan.forward, scalars, *arguments), *links)
