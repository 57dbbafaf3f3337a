"""Decides what each call in traced code does: apply a rule, run a copy, run for real, or end the trace."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

import mindspore
import mindspore.numpy
import numpy as np
from mindspore import Parameter, Tensor, mint, nn, ops

from .._backends.interface import LossCall
from .._compat import operators
from .._compiler import functions as F
from .._compiler.ir import sort_topologically
from .._compiler.ops import OP_INFOS, Category
from .._definitions.spec import LossConfig
from .._integration.dispatch import apply_options
from .errors import TraceError
from .guards import is_scalar
from .rules import RULES, Kind, Rule
from .sandbox import Proxy, get_target
from .structures import get_container_type, get_leaves, map_leaves
from .tracer import Tracer

if TYPE_CHECKING:
    from .trace import Trace

# The attribute of a function that holds the one which a trace runs in its place.
TRACED_FUNCTION_ATTRIBUTE = "_traced_function"
_PACKAGE_PREFIX = __name__.partition(".")[0] + "."
_MAX_GUARDED_ARRAY_SIZE = 4096
_CREATION_FUNCTION_IDS = frozenset(
    id(getattr(module, name))
    for module, names in (
        (np, "array arange linspace eye ones zeros prod"),
        (ops, "arange linspace eye"),
        (mint, "arange linspace eye"),
        (mindspore.numpy, "arange linspace eye"),
        (mindspore, "tensor Tensor"),
    )
    for name in names.split()
)
# Creating one of their Cells has no effect beyond the Cell, unless it has parameters.
_STATELESS_CELL_MODULES = ("mindspore.nn.loss.", "mindspore.nn.layer.activation", _PACKAGE_PREFIX)


def _get_array_state(array: Any) -> tuple[Any, ...]:
    return array.shape, array.dtype.str, array.tobytes()


def _get_real_value(trace: Trace, value: Any) -> Any:
    """What a function that runs for real gets for a leaf of its arguments. It must not be able to change it."""
    target = get_target(value)
    if type(value) is Tracer:
        return Tensor(trace.get_constant_value(value._get_node()))
    if type(value) is Proxy and type(target) is np.ndarray and target.size <= _MAX_GUARDED_ARRAY_SIZE:
        trace.guards.read(_get_array_state, target)
        return target.copy()
    if type(value) is Proxy and not isinstance(target, type):
        raise TraceError(f"passes a {type(target).__name__} to a function that cannot be traced")
    return target


def _call_for_real(trace: Trace, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = map_leaves(partial(_get_real_value, trace), (args, kwargs))
    result = function(*args, **kwargs)
    if isinstance(result, Tensor):
        return trace.create_constant(result)
    # Nothing outside the trace can see these.
    is_private = type(result) is np.ndarray or all(map(is_scalar, get_leaves(result)))
    return result if is_private else trace.create_proxy(result)


def _get_type(value: Any) -> type:
    if type(value) is Tracer:
        raise TraceError("reads the type of a tensor")
    return get_container_type(get_target(value))


def _check_instance(trace: Trace, value: Any, classes: Any) -> bool:
    classes = map_leaves(get_target, classes)
    if type(value) is not Tracer:
        return issubclass(_get_type(value), classes)
    if issubclass(Parameter, classes) and not issubclass(Tensor, classes):
        raise TraceError("tests whether a tensor is a Parameter")
    return issubclass(Tensor, classes)


def _check_attribute(trace: Trace, value: Any, name: str) -> bool:
    # A missing attribute of a tracer raises TraceError, which `hasattr` does not catch.
    return hasattr(value, name)


def _get_attribute(trace: Trace, value: Any, name: str, *default: Any) -> Any:
    return getattr(value, name, *default)


def _get_context(trace: Trace, key: str) -> Any:
    return trace.create_proxy(trace.guards.read(mindspore.get_context, key))


def _get_config(owner: Any, options: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(owner._get_config(**options))


def _apply_package_loss(trace: Trace, owner: Any, options: dict[str, Any], *arguments: Any) -> Any:
    owner, target = get_target(owner), trace.target
    config = LossConfig(*trace.guards.read(_get_config, owner, map_leaves(partial(_get_real_value, trace), options)))

    def compute_loss(*nodes: Any) -> Any:
        assert target is not None
        # For a graph, the scalar options become constants.
        call = LossCall(
            config, [None if x is None else (x.shape, x.dtype) for x in nodes], target._replace(mode="graph")
        )
        if any(OP_INFOS[x.op].category is Category.EXTERNAL for x in sort_topologically(call.graph.outputs)):
            raise TraceError("its graph has a matrix product or another op that cannot be fused")
        if config.variant.static_options.get("across_ranks"):
            raise TraceError("spans ranks")
        if call.spec.find_warnings and call.spec.find_warnings(*call.arguments):
            raise TraceError("its shapes cause a warning")
        replacements = {x: node for x, node in zip(call.arguments, nodes, strict=True) if x is not None}
        outputs = F.substitute_nodes(call.graph.outputs, replacements)
        return outputs if len(outputs) > 1 else outputs[0]

    return trace.apply_rule(Rule(compute_loss, Kind.OTHER), config.variant.caller, arguments, {})


def _call_function_rule(trace: Trace, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return trace.call_operation(f"ops.{name}", getattr(ops, name), args, kwargs)


# What to call, with the trace first, in place of each function, by the function's id.
SUBSTITUTES: dict[int, Callable[..., Any]] = {
    id(isinstance): _check_instance,
    id(hasattr): _check_attribute,
    id(getattr): _get_attribute,
    id(callable): lambda trace, value: callable(get_target(value)),
    id(type): lambda trace, value: trace.create_proxy(_get_type(value)),
    id(mindspore.get_context): _get_context,
    id(operators.get_cached_primitive): lambda trace, primitive_class: primitive_class,
    id(ops.is_sequence_value_unknown): lambda trace, sequence: False,
    id(ops.is_sequence_shape_unknown): lambda trace, sequence: False,
    id(apply_options): _apply_package_loss,
    id(ops.logsumexp): lambda trace, *args, **kwargs: _call_function_rule(trace, "logsumexp", *args, **kwargs),
    id(ops.full_like): lambda trace, *args, **kwargs: _call_function_rule(trace, "full_like", *args, **kwargs),
}
# The primitives that compute with Python values and with types.
_PYTHON_PRIMITIVES: dict[str, Callable[..., Any]] = {
    "Shape": lambda x: x.shape,
    "Size": lambda x: x.size,
    "Rank": lambda x: x.ndim,
    "DType": lambda x: x.dtype,
    "typeof": lambda x: mindspore.dtype.TensorType(x.dtype),
    "sequence_len": len,
    "make_range": lambda *bounds: tuple(range(*bounds)),
    "SameTypeShape": lambda x, y: x,
}
# The overloaded functions that differ from the Tensor method of the same name.
_OVERLOAD_RULES = {"where": "ops.where", "max": "mint.max", "min": "mint.min"}


def _get_cell_state(cell: nn.Cell) -> tuple[Any, ...]:
    return operators.has_cell_hooks(cell), operators.get_cell_autocast_dtype(cell)


def _call_cell(trace: Trace, cell: nn.Cell, args: Any, kwargs: dict[str, Any]) -> Any:
    has_hooks, autocast_dtype = trace.guards.read(_get_cell_state, cell)
    if has_hooks or type(cell).__call__ is not nn.Cell.__call__:
        raise TraceError(f"calls {type(cell).__name__}, which has a hook, a `bprop` or a `__call__` of its own")
    if autocast_dtype:
        trace.autocast_dtypes.add(autocast_dtype)
    return trace.read_attribute(cell, "construct")(*args, **kwargs)


def _is_pure_host_function(function: Any) -> bool:
    """Whether it can run for real on values that are known."""
    if isinstance(function, type) and issubclass(function, ops.Primitive):
        return operators.is_mindspore_module(function.__module__)
    if isinstance(function, type) and issubclass(function, nn.Cell):
        return function.__module__.startswith(_STATELESS_CELL_MODULES) and not function.__name__.startswith("PReLU")
    is_math = isinstance(function, BuiltinFunctionType) and function.__self__ is math
    return is_math or isinstance(function, np.ufunc) or id(function) in _CREATION_FUNCTION_IDS


def _has_only_known_values(*values: Any) -> bool:
    leaves = get_leaves(values)
    return all(type(x) is not Tracer and (type(x) is not Proxy or isinstance(get_target(x), type)) for x in leaves)


def _call_constexpr(trace: Trace, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    is_library = operators.is_mindspore_module(function.__module__) or function.__module__.startswith(_PACKAGE_PREFIX)
    if is_library and _has_only_known_values(args, kwargs):
        return _call_for_real(trace, function, *args, **kwargs)
    if not is_library and get_leaves((args, kwargs), Tracer):
        # In a graph it gets None for each tensor.
        raise TraceError(f"passes a tensor to the constexpr {function.__name__}")
    return trace.call(function, *args, **kwargs)


def dispatch_call(trace: Trace, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if isinstance(function, MethodType):
        if function == operators.get_tensor_operator:
            return trace.create_proxy(function(*args))
        return trace.call(function.__func__, trace.create_proxy(function.__self__), *args, **kwargs)
    if (substitute := SUBSTITUTES.get(id(function))) is not None:
        return substitute(trace, *args, **kwargs)
    if isinstance(function, nn.Cell):
        return _call_cell(trace, function, args, kwargs)
    if (constexpr := operators.get_constexpr_function(function)) is not None:
        return _call_constexpr(trace, constexpr, args, kwargs)
    if name := operators.get_operator_name(function):
        if name in _PYTHON_PRIMITIVES:
            return _PYTHON_PRIMITIVES[name](*args, **kwargs)
        arguments = operators.get_operator_arguments(function, args, kwargs) if name in RULES else None
        return trace.call_operation(name, function, args, kwargs, arguments)
    if name := operators.get_overload_name(function):
        return trace.call_operation(_OVERLOAD_RULES.get(name, f".{name}"), function, args, kwargs)
    if _is_pure_host_function(function) or (operators.is_validator(function) and _has_only_known_values(args, kwargs)):
        return _call_for_real(trace, function, *args, **kwargs)
    if isinstance(function, FunctionType):
        if (original := vars(function).get(TRACED_FUNCTION_ATTRIBUTE)) is not None:
            return trace.call(original, *args, **kwargs)
        return trace.call_copy(operators.remove_deprecation_wrapper(function), *args, **kwargs)
    if type(function) is partial:
        bound_args, bound_kwargs = trace.create_proxy((function.args, function.keywords))
        return trace.call(function.func, *bound_args, *args, **{**bound_kwargs, **kwargs})
    if not isinstance(function, type) and isinstance(type(function).__call__, FunctionType):
        return trace.read_attribute(function, "__call__")(*args, **kwargs)
    raise TraceError(f"calls {getattr(function, '__name__', type(function).__name__)}")
