"""Connects the `formula` method of a regression loss with the tracer."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import mindspore
from mindspore import Tensor, ops

from .._api.configuration import ConfigHolder, create_config
from .._backends.dtypes import MINDSPORE_DTYPES
from .._compiler import functions as F
from .._compiler.ir import Graph, Node, sort_topologically
from .._compiler.ops import OP_INFOS, Category
from .._definitions.regression import COMMON_OPTIONS, CUSTOM, ERROR_FUNCTIONS
from .._definitions.spec import LossConfig, LossSpec
from .._integration.dispatch import apply_loss
from .caches import get_instance_caches
from .calls import SUBSTITUTES
from .errors import TraceError
from .guards import Guards
from .rules import Kind, Rule
from .rules.registry import on_floats
from .sandbox import get_target
from .trace import Trace, describe_trace_error

_logger = logging.getLogger("mindspore_losses")


class TracedFormula(NamedTuple):
    """A formula's graph on 0-d inputs, for each dtype in which it is computed. Equal formulas compare equal."""

    float32: Graph
    float64: Graph

    def __call__(self, *inputs: Node) -> Node:
        graph = getattr(self, inputs[0].dtype)
        copies = dict(zip(graph.inputs, inputs, strict=True))
        for node in sort_topologically(graph.outputs, copies):
            if node not in copies:
                operands = tuple(copies[x] for x in node.inputs)
                copy = F.replace_inputs(node, operands)
                if OP_INFOS[node.op].category is Category.IDENTITY:
                    is_constant = operands[0].is_host_scalar
                    copy = (
                        operands[0]
                        if is_constant
                        else Node(node.op, operands, operands[0].shape, node.dtype, node.attributes)
                    )
                copies[node] = copy
        return F.cast(copies[graph.outputs[0]], inputs[0].dtype)


class FormulaTrace(NamedTuple):
    # None if the formula has to run on tensors.
    formula: TracedFormula | None
    # Why it has to.
    reason: str | None
    guards: Guards


def _trace_in_dtype(formula: Callable[..., Any], dtype: str, guards: Guards) -> Graph:
    trace = Trace(guards, mindspore.get_context("device_target"), None)
    # Unlike the arguments of `fuse`, these tensors belong to the call, so the formula may assign to them.
    tracers = [trace.create_tracer(trace.create_argument((), MINDSPORE_DTYPES[dtype])._node) for _ in range(3)]
    result = trace.run(formula, *tracers)
    if not isinstance(result, Node):
        raise TraceError("does not return a tensor")
    return Graph(tuple(x._node for x in tracers), (result,))


def trace_formula(formula: Callable[..., Any], guards: Guards | None = None) -> FormulaTrace:
    guards = guards or Guards()
    try:
        return FormulaTrace(
            TracedFormula(*(_trace_in_dtype(formula, x, guards) for x in TracedFormula._fields)), None, guards
        )
    except Exception as error:
        # On tensors, a real mistake in the formula raises its own error.
        reason = f"{describe_trace_error(error)}, so the formula runs on tensors"
        _logger.debug("%s.", reason)
        return FormulaTrace(None, reason, guards)


def get_formula_trace(loss: Any) -> FormulaTrace:
    """The trace of `loss.formula`, which is traced again only after something that it read has changed."""
    caches = get_instance_caches(loss)
    owner, trace = caches.get(trace_formula, (None, None))
    # A shallow copy of the loss shares the caches.
    if owner is not loss or not trace.guards.are_current():
        guards = Guards()
        trace = trace_formula(guards.read(getattr, loss, "formula"), guards)
        caches[trace_formula] = loss, trace
    return trace


class _BuiltinTerm(NamedTuple):
    """The elementwise term of one of the package's losses, with its options."""

    config: LossConfig

    def __call__(self, error: Node, *_: Node) -> Node:
        variant, values = self.config
        scalars = {name: F.create_constant(x, "float64") for name, x in zip(variant.scalar_names, values, strict=True)}
        return ERROR_FUNCTIONS[variant.spec](error, **variant.static_options, **scalars)


def create_builtin_formula(spec: LossSpec) -> Callable[..., Tensor]:
    """The `formula` method of a loss that is defined on the IR, for subclasses that call it."""
    names = [option.name for option in spec.options if option not in COMMON_OPTIONS]

    def create_config_values(loss: Any) -> tuple[Any, ...]:
        return tuple(create_config(spec, type(loss).__name__, {name: getattr(loss, name) for name in names}))

    @ops.constexpr(name=f"configure_{spec.name}_term", reuse_result=False, check=False)
    def create_holder(loss: Any) -> ConfigHolder:
        term = _BuiltinTerm(LossConfig(*create_config_values(loss)))
        return ConfigHolder(CUSTOM, type(loss).__name__, reduction="none", formula=term)

    def formula(self: Any, error: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
        """The loss of each element, where `error` is logits − labels."""
        return apply_loss(create_holder(self), error, ops.zeros((), error.dtype), None, None)

    def trace_term(trace: Trace, self: Any, error: Any, logits: Any, labels: Any) -> Any:
        term: Any = _BuiltinTerm(LossConfig(*trace.guards.read(create_config_values, get_target(self))))
        return trace.apply_rule(Rule(on_floats(term), Kind.ELEMENTWISE), f"the formula of {spec.name}", (error,), {})

    SUBSTITUTES[id(formula)] = trace_term
    return formula
