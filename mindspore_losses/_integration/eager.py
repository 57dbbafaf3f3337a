"""Runs a loss in eager mode, and records it for MindSpore's automatic differentiation.

The backward pass reads only residuals that the call owns, so a gradient is that of the values at the call.
"""

import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from mindspore import Tensor

from .._backends.codegen import CompiledFunction, generate_function
from .._backends.composed import copy_tensor
from .._backends.dtypes import NAMES_BY_DTYPE
from .._backends.generated import is_single_program
from .._backends.interface import OWNER, LossCall
from .._compat.amp import suspend_autocast
from .._compat.autograd import EagerFunction, is_grad_enabled, requires_grad
from .._compat.context import find_unrequested_arguments, inspect_call_stack
from .._compat.probe import VERSION
from .._compat.tensors import create_payload_array
from .._compiler import functions as F
from .._compiler.dtypes import FLOAT_DTYPES, OBJECT
from .._compiler.gradient_plan import ResidualPolicy, is_input_alias, plan_gradients
from .._compiler.host_scalars import hoist_host_scalars
from .._compiler.interpreter import create_evaluator
from .._compiler.ir import Graph, Node
from .._definitions.spec import attribute_errors_to
from .plain import lower_differentiable
from .selection import Selection

Scalars = tuple[float, ...]
_BASE: Any = EagerFunction or object
_WIDE_DTYPES = ("float32", "float64")
# A scale is assumed for inputs of at least this size, once it has been the same in this many backward passes.
_MIN_PREDICTED_SIZE, _REPEATS_BEFORE_PREDICTION = 1 << 17, 3
# When a prediction fails, the gradients are rescaled, so an assumed scale must not move them far towards a range limit.
_MAX_ASSUMED_SCALE = 2.0**24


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


class _EagerPlan:
    """A `GradientPlan` as functions, for one set of inputs that require gradients."""

    def __init__(self, loss: "EagerLoss", indices: tuple[int, ...], is_scaled: bool) -> None:
        """With `is_scaled`, the forward function takes the assumed scale of the gradients after the loss's inputs."""
        call, backend = loss.call, loss.selection.backend
        self._call, self._lower = call, backend.lower
        sources = [x for index, x in enumerate(call.arguments) if index in indices and x is not None]
        self._sources = sources
        # On another device, reading the output's gradient would wait for the device.
        policy = ResidualPolicy(backend.is_fused, owns_residuals=True, skips_unit_scaling=call.target.device == "CPU")
        scale = F.create_input("assumed_scale", (), "float64") if is_scaled else F.create_constant(1, "float64")
        scale_inputs = (scale,) if is_scaled else ()
        plan = self._plan = plan_gradients(
            Graph(call.inputs + scale_inputs, loss.graph.outputs), sources, policy, scale
        )
        saved_nodes, is_generated = plan.saved_nodes, is_single_program(backend, plan.forward)
        if not is_generated:
            saved_nodes = tuple(copy_tensor(x, call.target) if is_input_alias(x) else x for x in saved_nodes)
        self.value_count = len(plan.values)
        self.forward = _compile_graph(call, call.arguments + scale_inputs, plan.values + saved_nodes, backend.lower)
        self._get_backward = cache(self._compile_backward)
        # For each gradient, the index of the residual that equals it if the loss's gradient is the assumed scale.
        self._finished_residuals: list[int | None] = [None] * len(sources)
        if policy.skips_unit_scaling and self.value_count == 1 and plan.values[0].size == 1:
            gradients = plan.define_gradients([F.create_constant(1, "float64")])
            self._finished_residuals = [plan.residuals.index(x) if x in plan.residuals else None for x in gradients]
        self._reads_scale = is_scaled or any(index is not None for index in self._finished_residuals)
        self.can_assume_scale = self._reads_scale and is_generated and plan.values[0].dtype in _WIDE_DTYPES
        # The gradients that the next backward pass computes together: those that the last one was asked for. At first,
        # the work of an unfused op is not worth repeating.
        self.requested_positions: tuple[int, ...] = (
            (0,) if is_generated or not backend.is_fused else (*range(len(sources)),)
        )

    def read_scale(self, grad_output: Tensor) -> float | None:
        return float(grad_output.asnumpy().item()) if self._reads_scale and grad_output.size == 1 else None

    def _compile_backward(self, positions: tuple[int, ...], types: tuple[Any, ...]) -> Callable[..., dict[int, Any]]:
        grad_outputs = [
            x and F.create_input(f"actual_grad_{i}", x[0], NAMES_BY_DTYPE[x[1]]) for i, x in enumerate(types)
        ]
        with attribute_errors_to(self._call.config.variant.caller):
            gradients = self._plan.define_gradients(grad_outputs)
        # MindSpore would replace None by zeros, which version 2.7 cannot create in bfloat16.
        for position, source in enumerate(self._sources):
            if gradients[position] is None and source.dtype == "bfloat16" and VERSION < (2, 10):
                gradients[position] = F.create_constant(0, source.dtype, source.shape)
        outputs = {position: x for position in positions if (x := gradients[position]) is not None}
        function = _compile_graph(self._call, [*grad_outputs, *self._plan.residuals], [*outputs.values()], self._lower)
        if self._call.target.autocast_dtype or self._call.target.has_amp_strategy:
            # A Cell that takes the gradient may be under mixed precision itself.
            function = suspend_autocast()(function)
        return lambda *arguments: dict.fromkeys(positions) | dict(zip(outputs, function(*arguments), strict=True))

    def compute_gradients(self, positions: tuple[int, ...], state: "_BackwardState") -> None:
        """Add the gradients at `positions` to `state.gradients`."""
        for position in positions if state.is_scale_assumed else ():
            if (index := self._finished_residuals[position]) is not None:
                state.gradients[position] = state.residuals[index]
        if remaining := tuple([position for position in positions if position not in state.gradients]):
            backward = self._get_backward(
                remaining, tuple([x if x is None else (x.shape, x.dtype) for x in state.grad_outputs])
            )
            state.gradients.update(backward(state.scalars, *state.grad_outputs, *state.residuals))


class _BackwardState(NamedTuple):
    scalars: Scalars
    grad_outputs: Sequence[Tensor | None]
    residuals: Sequence[Tensor]
    is_scale_assumed: bool
    gradients: dict[int, Tensor | None]


class _ScalePredictor:
    """Predicts a scalar loss's gradient: a weight, as in `0.5 * loss`, or a loss scale. Such factors seldom change."""

    def __init__(self) -> None:
        self.scale = 1.0
        self.tensor: Tensor | None = None
        self._recent_scales: deque[float] = deque(maxlen=_REPEATS_BEFORE_PREDICTION)

    def record_scale(self, scale: float) -> None:
        self._recent_scales.append(scale)
        if scale != self.scale:
            is_stable = self._recent_scales.count(scale) == _REPEATS_BEFORE_PREDICTION
            self.scale = scale if is_stable and 1 / _MAX_ASSUMED_SCALE <= abs(scale) <= _MAX_ASSUMED_SCALE else 1.0
            self.tensor = None if self.scale == 1 else Tensor(np.float64(scale))


class _RecordedCall:
    """What the autograd functions of one call share. It holds no tensor, since a kept loss value keeps it alive."""

    def __init__(self, plan: _EagerPlan, scalars: Scalars, predictor: _ScalePredictor | None) -> None:
        self.plan, self.scalars, self.predictor = plan, scalars, predictor
        self.assumed_scale = 1.0
        self.get_state_holder: Callable[[], Any] = lambda: None


class _InputGradFunction(_BASE):
    """Stands for the loss's dependence on a further input. MindSpore skips it unless that gradient is requested."""

    @staticmethod
    def forward(context: Any, x: Tensor, call: _RecordedCall, position: int) -> Tensor:
        context.call, context.position = call, position
        return Tensor.from_numpy(np.zeros(1, np.float32))

    @staticmethod
    def backward(context: Any, holder: Tensor) -> tuple[Any, ...]:
        plan, state = context.call.plan, context.call.get_state_holder().payload
        plan.requested_positions = tuple(sorted({*plan.requested_positions, context.position}))
        plan.compute_gradients((context.position,), state)
        return state.gradients.pop(context.position), None, None


class _LossFunction(_BASE):
    """The loss as a function of its first differentiable input and of the results of `_InputGradFunction`."""

    @staticmethod
    def forward(context: Any, x: Tensor, call: _RecordedCall, compute: Callable[[], Any], *links: Tensor) -> Any:
        results, count = compute(), call.plan.value_count
        # MindSpore releases saved tensors once `backward` has run.
        context.save_for_backward(*results[count:])
        context.call, context.link_count = call, len(links)
        if count == 1:
            return results[0]
        context.set_materialize_grads(False)
        return results[:count]

    @staticmethod
    def backward(context: Any, *grad_outputs: Any) -> tuple[Any, ...]:
        call, plan = context.call, context.call.plan
        if is_grad_enabled() and inspect_call_stack()[1]:
            # The residuals are constants, so the outer gradient would silently lose terms.
            raise RuntimeError("A nested gradient differentiates a loss that was recorded for the first order only.")
        scale = plan.read_scale(grad_outputs[0])
        if scale is not None and call.predictor:
            call.predictor.record_scale(scale)
        if scale is not None and call.assumed_scale != 1:
            grad_outputs = (Tensor(np.float64(scale / call.assumed_scale)),)
        state = _BackwardState(call.scalars, grad_outputs, context.saved_tensors, scale == call.assumed_scale, {})
        positions, plan.requested_positions = plan.requested_positions, (0,)
        plan.compute_gradients(positions, state)
        links = []
        if context.link_count:
            # A function that is skipped never releases what it saved, so the residuals travel with its gradient.
            holder = create_payload_array(state)
            call.get_state_holder, links = weakref.ref(holder), [Tensor.from_numpy(holder)] * context.link_count
        return state.gradients.pop(0), None, None, *links


class EagerLoss:
    """A loss that is compiled for the types of one call."""

    def __init__(self, call: LossCall, selection: Selection) -> None:
        self.call, self.selection = call, selection
        self.graph = selection.backend.lower_composites(call.composite_graph, call.target)
        self._is_recorded = call.target.eager_grad_order > 0 and not selection.uses_mindspore_autodiff
        self._float_indices = [
            index for index, x in enumerate(call.arguments) if x is not None and x.dtype in FLOAT_DTYPES
        ]
        self._get_plan = cache(partial(_EagerPlan, self))
        self._predictor = _ScalePredictor() if max(x.size for x in call.inputs) >= _MIN_PREDICTED_SIZE else None

    @cached_property
    def _compute_value(self) -> CompiledFunction:
        lower = lower_differentiable if self.selection.uses_mindspore_autodiff else self.selection.backend.lower
        return _compile_graph(self.call, [OWNER, *self.call.arguments], self.graph.outputs, lower)

    def _find_requested_indices(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        """The arguments whose gradient the eager `grad` around this call may ask for."""
        indices = [index for index in self._float_indices if requires_grad(arguments[index])]
        excluded = set(map(id, find_unrequested_arguments())) if len(indices) > 1 else ()
        return tuple([index for index in indices if id(arguments[index]) not in excluded])

    def __call__(self, scalars: Scalars, owner: Any, *arguments: Any) -> Any:
        indices = self._find_requested_indices(arguments) if self._is_recorded else ()
        if not indices:
            values = self._compute_value(scalars, owner, *arguments)
            return values if len(values) > 1 else values[0]
        plan, predictor = self._get_plan(indices, False), self._predictor
        call = _RecordedCall(plan, scalars, predictor if plan.can_assume_scale else None)
        if call.predictor and (scale := call.predictor.tensor) is not None:
            call.plan, call.assumed_scale = self._get_plan(indices, True), call.predictor.scale
            arguments = (*arguments, scale)
        links = [
            _InputGradFunction.apply(arguments[index], call, position) for position, index in enumerate(indices[1:], 1)
        ]
        # Inside the autograd function, the forward ops are not recorded.
        return _LossFunction.apply(arguments[indices[0]], call, partial(call.plan.forward, scalars, *arguments), *links)
