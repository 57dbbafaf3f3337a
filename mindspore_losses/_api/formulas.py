"""Connects the `formula` method of a regression loss with the tracer."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mindspore import Tensor, mint, ops

from .._compiler import functions as F
from .._compiler.ir import Node
from .._compiler.proxies import get_target
from .._compiler.tracing import TRACEABLE_FUNCTIONS, TracedFormula, Tracer, record_step, trace_formula
from .._definitions.regression import COMMON_OPTIONS, CUSTOM, ERROR_FUNCTIONS
from .._definitions.spec import LossConfig, LossSpec
from .._integration.dispatch import apply_loss
from .configuration import ConfigHolder, create_config

_logger = logging.getLogger("mindspore_losses")

# What the tracer calls in place of each function, by the function's id.
_SUBSTITUTES: dict[int, Callable[..., Tracer]] = {
    id(getattr(module, name)): recorder
    for module in (ops, mint, mint.nn.functional)
    for name, recorder in TRACEABLE_FUNCTIONS.items()
    # In mint, `select` takes a slice and `equal` compares whole tensors.
    if hasattr(module, name) and (module is ops or name not in ("select", "equal"))
}
_RECORDERS_BY_PRIMITIVE_NAME = {name.replace("_", ""): recorder for name, recorder in TRACEABLE_FUNCTIONS.items()}
_PRIMITIVE_RECORDERS = {
    value: _RECORDERS_BY_PRIMITIVE_NAME[name.lower()]
    for name, value in vars(ops).items()
    if name.lower() in _RECORDERS_BY_PRIMITIVE_NAME and isinstance(value, type)
}


def _get_substitute(function: Any) -> Callable[..., Any] | None:
    if isinstance(function, type):
        recorder = _PRIMITIVE_RECORDERS.get(function)
        return None if recorder is None else lambda: recorder
    # By exact type, since a subclass of a primitive may compute anything.
    return _SUBSTITUTES.get(id(function)) or _PRIMITIVE_RECORDERS.get(type(function))


def try_trace_formula(formula: Callable[..., Any]) -> TracedFormula | None:
    """The trace of a user's formula, or None if it has to run on tensors."""
    try:
        return trace_formula(formula, _get_substitute)
    except Exception as error:
        # On tensors, a real mistake in the formula raises its own error.
        _logger.debug("%s is not fused: %s", getattr(formula, "__qualname__", "formula"), error)
        return None


@dataclass(frozen=True)
class _BuiltinTerm:
    """The elementwise term of one of the package's losses, with its options."""

    config: LossConfig

    def __call__(self, error: Node, *_: Node) -> Node:
        variant, values = self.config
        scalars = {name: F.create_constant(x, "float64") for name, x in zip(variant.scalar_names, values, strict=True)}
        return ERROR_FUNCTIONS[variant.spec](error, **variant.static_options, **scalars)


def create_builtin_formula(spec: LossSpec) -> Callable[..., Tensor]:
    """The `formula` method of a loss that is defined on the IR, for subclasses that call it."""
    names = [option.name for option in spec.options if option not in COMMON_OPTIONS]

    def create_term(loss: Any) -> _BuiltinTerm:
        return _BuiltinTerm(create_config(spec, type(loss).__name__, {name: getattr(loss, name) for name in names}))

    @ops.constexpr(name=f"configure_{spec.name}_term", reuse_result=False, check=False)
    def create_holder(loss: Any) -> ConfigHolder:
        return ConfigHolder(CUSTOM, type(loss).__name__, reduction="none", formula=create_term(loss))

    def formula(self: Any, error: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
        """The loss of each element, where `error` is logits − labels."""
        return apply_loss(create_holder(self), error, ops.zeros((), error.dtype), None, None)

    _SUBSTITUTES[id(formula)] = lambda self, error, logits, labels: record_step(create_term(get_target(self)), error)
    return formula
