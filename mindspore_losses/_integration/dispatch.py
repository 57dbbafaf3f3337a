"""Turns a loss and the types of its inputs into the function that computes it."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from pathlib import Path
from types import FrameType
from typing import Any

import mindspore
from mindspore import Tensor, nn

from .._backends.aot.custom_op import parse_inferred_type
from .._backends.codegen import CompiledFunction, generate_function
from .._backends.constraints import Interval, round_option_bounds
from .._backends.dtypes import MINDSPORE_DTYPES, NAMES_BY_DTYPE
from .._backends.interface import OWNER, InputType, LossCall
from .._backends.target import Target
from .._compat import amp
from .._compat.graph import PlannerPrimitive
from .._compat.operators import get_cell_autocast_dtype
from .._compiler.dtypes import FLOAT_DTYPES
from .._compiler.ir import Node
from .._definitions.inputs import BroadcastWarning
from .._definitions.spec import LossConfig, LossVariant
from .eager import EagerLoss
from .environment import create_target, use_backends
from .explanation import explain_call
from .graph_kernels import create_binder
from .operands import Description, configure_call, is_unknown, prepare_operands
from .plain import lower_differentiable
from .selection import Selection, logger, select_backend

__all__ = ["apply_loss", "apply_options", "clear_compile_cache", "use_backends"]

_interceptor: ContextVar[Callable[..., None] | None] = ContextVar("interceptor", default=None)
_LIBRARY_DIRECTORIES = (f"{Path(__file__).parent.parent}/", f"{Path(mindspore.__file__).parent}/")


def _find_warnings(call: LossCall) -> list[str]:
    find = call.spec.find_warnings
    return [f"For {call.config.variant.caller}, {text}" for text in find(*call.arguments)] if find else []


def _emit_warnings(texts: Sequence[str]) -> None:
    """Attribute each warning to the innermost caller outside this package and MindSpore."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARY_DIRECTORIES):
        frame, level = frame.f_back, level + 1
    for text in texts:
        warnings.warn(text, BroadcastWarning, stacklevel=level)


def _raise_input_error(variant: LossVariant, index: int, description: str) -> None:
    raise TypeError(f"For {variant.caller}, '{variant.input_names[index]}' {description}.")


def _validate_input_type(variant: LossVariant, index: int, input_type: InputType, value: object) -> InputType:
    """`value` is the argument, or its description, if it is not a tensor."""
    if input_type is None and (value is not None or index < variant.spec.required_input_count):
        _raise_input_error(variant, index, f"must be a Tensor, but got {type(value).__name__}")
    if input_type is not None and input_type[1] not in MINDSPORE_DTYPES:
        _raise_input_error(variant, index, f"has the unsupported dtype {input_type[1]}")
    return input_type


def get_input_types(variant: LossVariant, arguments: Sequence[Any]) -> list[InputType]:
    return [
        _validate_input_type(
            variant, index, (x.shape, NAMES_BY_DTYPE.get(x.dtype, str(x.dtype))) if isinstance(x, Tensor) else None, x
        )
        for index, x in enumerate(arguments)
    ]


def _select_and_log(call: LossCall) -> Selection:
    selection = select_backend(call)
    if logger.isEnabledFor(logging.INFO):
        logger.info("%s", explain_call(call, selection))
    return selection


def _find_omitted_cast(owner: Any, input_types: Sequence[InputType]) -> str | None:
    """The dtype of the loss's `to_float`, if an input has another. Bytecode capture does not cast a Cell's inputs."""
    dtype = get_cell_autocast_dtype(owner) if isinstance(owner, nn.Cell) else None
    return dtype if any(x and x[1] in FLOAT_DTYPES and x[1] != dtype for x in input_types) else None


def _compile_for_graph(
    owner: Description,
    options: Description,
    run_time_names: Description,
    amp_probe: Description,
    *arguments: Description,
) -> CompiledFunction:
    config = configure_call(owner["value"], options["value"] or {}, run_time_names["value"])
    input_types = []
    for index, x in enumerate(arguments):
        value = x["dtype"] if is_unknown(x["dtype"], x["value"]) else x["value"]
        input_types.append(_validate_input_type(config.variant, index, parse_inferred_type(x), value))
    is_amp_probe_cast = amp_probe["dtype"].element_type() == mindspore.float32
    target = create_target(config.variant, "graph", is_amp_probe_cast)
    required_types = input_types[: config.variant.spec.required_input_count]
    call = LossCall(
        config, input_types, target._replace(autocast_dtype=_find_omitted_cast(owner["value"], required_types))
    )
    selection = _select_and_log(call)
    if selection.uses_mindspore_autodiff:
        values: Sequence[Node] = lower_differentiable(call.graph, call.target).outputs
    else:
        values = create_binder(selection.call, selection.backend).bind_loss()
    _emit_warnings(_find_warnings(call))
    function = generate_function([OWNER, *selection.call.arguments], values if len(values) > 1 else values[0])
    # amp would run filters in 16 bits, and float64 logarithms in float32. A definition that reads the flag expects it.
    if call.target.has_amp_strategy and "has_amp_strategy" not in call.spec.target_attributes:
        amp.exclude_from_amp_strategy(function)
    return function


@lru_cache(maxsize=256)
def _compile_for_eager(
    variant: LossVariant, input_types: tuple[Any, ...], target: Target, option_bounds: Interval
) -> tuple[EagerLoss, list[str]]:
    # The values of scalar options are supplied at each call. A back end sees only their bounds.
    config = LossConfig(variant, (1.0,) * len(variant.scalar_names))
    call = LossCall(config, input_types, target._replace(option_bounds=option_bounds))
    return EagerLoss(call, _select_and_log(call)), _find_warnings(call)


clear_compile_cache = _compile_for_eager.cache_clear


@contextmanager
def intercept_calls(interceptor: Callable[[LossConfig, tuple[Any, ...]], None]) -> Iterator[None]:
    """Show `interceptor` each eager call of a loss in this thread, before it is compiled."""
    token = _interceptor.set(interceptor)
    try:
        yield
    finally:
        _interceptor.reset(token)


class _DispatchPrimitive(PlannerPrimitive):
    """Gives the loss's function: when called in eager mode, and as a constant while a graph is compiled."""

    def __call__(
        self, owner: Any, options: dict[str, Any], run_time_names: tuple[str, ...], amp_probe: None, *arguments: Any
    ) -> Callable[..., Tensor]:
        variant, scalars = config = configure_call(owner, options, run_time_names)
        if (interceptor := _interceptor.get()) is not None:
            interceptor(config, arguments)
        target = create_target(variant, "eager")
        input_types = tuple(get_input_types(variant, arguments))
        loss, warning_texts = _compile_for_eager(variant, input_types, target, round_option_bounds(scalars))
        if warning_texts:
            _emit_warnings(warning_texts)
        function = partial(loss, scalars)
        # The function casts its inputs once. Left on, autocasting would also round every step after that.
        return amp.suspend_autocast()(function) if target.autocast_dtype or target.has_amp_strategy else function


_dispatch = _DispatchPrimitive(_compile_for_graph)


def apply_options(owner: Any, options: dict[str, Any], *arguments: Tensor | None) -> Tensor:
    """Compute the loss that `owner._get_config(**options)` describes, with a tensor or None for each of its inputs."""
    run_time_names, arguments = prepare_operands(owner, options, *arguments)
    function = _dispatch(owner, options, run_time_names, amp.AMP_PROBE(amp.AMP_PROBE_INPUT), *arguments)
    return function(owner, *arguments)


def apply_loss(owner: Any, *arguments: Tensor | None) -> Tensor:
    """`apply_options` with the current options of a loss object."""
    return apply_options(owner, owner._read_options(), *arguments)
