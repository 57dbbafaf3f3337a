"""Chooses between the fused program and the code as written, at each eager call and when a graph is compiled.

Before a program is used, the code as written runs once, or in a graph is inferred if it can then be dropped. It thereby
raises its own errors, and a program whose results have other types is rejected.
"""

import inspect
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

import mindspore
from mindspore import Tensor, nn

from .._compat import amp
from .._compat.graph import PlannerPrimitive
from .._compat.operators import is_plain_tensor
from .._compat.tensors import synchronize_tensor
from .._integration.environment import create_target
from .._integration.explain import CallExplained, is_explaining
from .._integration.explanation import Explanation, explain_call
from .caches import ProgramCache, get_instance_caches
from .calls import TRACED_FUNCTION_ATTRIBUTE
from .guards import SCALAR_TYPES
from .program import PROBE_VARIANT, Program, TensorType
from .source import SourceBuilder
from .structures import get_leaves, map_leaves

_Kind = inspect.Parameter
_PREFIXES: dict[Any, str] = {_Kind.VAR_POSITIONAL: "*", _Kind.VAR_KEYWORD: "**"}
_TYPE_MISMATCH = "the traced results have other shapes or dtypes than those of the code"


class _UnknownValue:
    """An argument whose value a graph knows only when it runs."""


def _create_key(value: Any, identities: dict[int, int]) -> Any:
    value_type = type(value)
    if is_plain_tensor(value):
        return value.shape, value.dtype, identities.setdefault(id(value), len(identities))
    if value_type is tuple or value_type is list:
        return value_type, *[_create_key(item, identities) for item in value]
    if value_type is dict:
        return dict, _create_key(list(value.items()), identities)
    return (value_type, repr(value)) if value_type in SCALAR_TYPES else id(value)


def _describe_argument(value: Any) -> Any:
    return TensorType(value.shape, value.dtype, id(value)) if is_plain_tensor(value) else value


def _describe_result(value: Any) -> Any:
    return TensorType(value.shape, value.dtype) if isinstance(value, Tensor) else value


def _parse_inferred_value(shape: Any, dtype: Any, value: Any) -> Any:
    """What `__infer__` gets for a value, with a `TensorType` for each tensor."""
    if isinstance(dtype, mindspore.dtype.TensorType):
        return TensorType(tuple(shape), dtype.element_type())
    if isinstance(dtype, (tuple, list)) and isinstance(value, (tuple, list, dict)):
        items = map(_parse_inferred_value, shape, dtype, value.values() if isinstance(value, dict) else value)
        return dict(zip(value, items, strict=True)) if isinstance(value, dict) else type(value)(items)
    return _UnknownValue() if value is None and not isinstance(dtype, mindspore.dtype.NoneType) else value


def _parse_inferred_argument(argument: dict[str, Any]) -> Any:
    return _parse_inferred_value(argument["shape"], argument["dtype"], argument["value"])


def _create_caller(
    function: Callable[..., Any], signature: inspect.Signature, instance: Any = None
) -> Callable[..., Any]:
    """Calls `function` with one positional argument for each parameter, such as a dict for `**kwargs`."""
    builder = SourceBuilder()
    names = [f"argument_{index}" for index in range(len(signature.parameters))]
    arguments = [
        f"{x.name}={name}" if x.kind is _Kind.KEYWORD_ONLY else _PREFIXES.get(x.kind, "") + name
        for x, name in zip(signature.parameters.values(), names, strict=True)
    ]
    if instance is not None:
        # A graph resolves `super()` only in a bound method.
        function, arguments = MethodType(function, instance), arguments[1:]
    return builder.define(names, f"return {builder.format_constant(function)}({', '.join(arguments)})")


class _FusionPrimitive(PlannerPrimitive):
    """Gives the function to run: when called in eager mode, and as a constant while a graph is compiled."""

    def __init__(self, function: Callable[..., Any], signature: inspect.Signature) -> None:
        super().__init__(self._plan_graph)
        self._function, self._signature = function, signature
        self._call_as_written = _create_caller(function, signature)
        self._is_method = next(iter(signature.parameters), None) == "self"
        self._cache = ProgramCache()

    def _get_instance(self, arguments: tuple[Any, ...]) -> nn.Cell | None:
        return arguments[0] if self._is_method and isinstance(arguments[0], nn.Cell) else None

    def _create_program(self, arguments: tuple[Any, ...], target: Any) -> Program:
        return Program(self._call_as_written, map_leaves(_describe_argument, arguments), target)

    def __call__(self, amp_probe: None, *arguments: Any) -> Callable[..., Any]:
        if is_explaining():
            raise CallExplained(self._explain(arguments))
        target, instance, cache = create_target(PROBE_VARIANT, "eager"), self._get_instance(arguments), self._cache
        if instance is not None:
            caches = get_instance_caches(instance)
            cache = caches.get(self._function) or caches.setdefault(self._function, ProgramCache())
        program = cache.find_program(
            (target, _create_key(arguments, {})), partial(self._create_program, arguments, target)
        )
        return self._call_as_written if program is None or program.run is None else partial(self._run_eagerly, program)

    def _run_eagerly(self, program: Program, *arguments: Any) -> Any:
        run = program.run
        if not program.is_verified:
            results = self._call_as_written(*arguments)
            # A missing kernel is reported only when its result is read.
            for result in get_leaves(results, Tensor):
                synchronize_tensor(result)
            if map_leaves(_describe_result, results) != program.result_types:
                program.reject(_TYPE_MISMATCH)
                return results
            program.is_verified = True
            del results
        try:
            return (run or self._call_as_written)(*arguments)
        except ValueError:
            # A kernel has found an index or a value out of range.
            pass
        return self._call_as_written(*arguments)

    def _plan_graph(self, amp_probe: dict[str, Any], *inferred: dict[str, Any]) -> Callable[..., Any]:
        arguments = tuple(map(_parse_inferred_argument, inferred))
        as_written = _create_caller(self._function, self._signature, self._get_instance(arguments))
        if get_leaves(arguments, _UnknownValue):
            return as_written
        identities = iter(range(len(get_leaves(arguments))))
        arguments = map_leaves(
            lambda x: x._replace(identity=next(identities)) if type(x) is TensorType else x, arguments
        )
        target = create_target(PROBE_VARIANT, "graph", amp_probe["dtype"].element_type() == mindspore.float32)
        program = Program(self._call_as_written, arguments, target)
        if program.run is None or program.has_side_effect:
            # An op with a side effect would stay in the graph once it is inferred.
            return program.run or as_written

        def choose_function(results: dict[str, Any]) -> Callable[..., Any]:
            if _parse_inferred_argument(results) != program.result_types:
                program.reject(_TYPE_MISMATCH)
            return program.run or _create_caller(self._function, self._signature, self._get_instance(arguments))

        inner, outer = SourceBuilder(), SourceBuilder()
        names = ", ".join(f"argument_{index}" for index in range(len(arguments)))
        # MindSpore folds a planner whose operand is a parameter, but not one that reads a call with a side effect.
        choose = inner.format_constant(PlannerPrimitive(choose_function))
        call_chosen = outer.format_constant(inner.define(["results", names], f"return {choose}(results)({names})"))
        return outer.define([names], f"return {call_chosen}({outer.format_constant(as_written)}({names}), {names})")

    def _explain(self, arguments: tuple[Any, ...]) -> Explanation:
        mode = "graph" if mindspore.get_context("mode") == mindspore.GRAPH_MODE else "eager"
        program = self._create_program(arguments, create_target(PROBE_VARIANT, mode))
        parts = [explain_call(*part) for part in program.parts]
        backend, declined = (parts[0].backend, parts[0].declined) if parts else ("none", {})
        kernels = [kernel for part in parts for kernel in part.kernels]
        name = getattr(self._function, "__qualname__", type(self._function).__name__)
        return Explanation(f"fuse({name})", mode, backend, declined, kernels, program.unfused)


def create_fused_function(function: Callable[..., Any], signature: inspect.Signature) -> Callable[..., Any]:
    """A function with `signature` in its source too, since a graph's `grad` and `vmap` count the parameters there."""
    builder, parameters, defaults = SourceBuilder(), list[str](), list[str]()
    for x in signature.parameters.values():
        if x.kind is _Kind.KEYWORD_ONLY and not any(text.startswith("*") for text in parameters):
            parameters.append("*")
        parameters.append(_PREFIXES.get(x.kind, "") + x.name)
        if x.default is not x.empty:
            defaults.append(builder.format_constant(x.default))
            parameters[-1] += f"={defaults[-1]}"
    constants = _FusionPrimitive(function, signature), amp.AMP_PROBE, amp.AMP_PROBE_INPUT
    (dispatch, probe, probe_input), names = map(builder.format_constant, constants), ", ".join(signature.parameters)
    # A graph looks a default up in the function's closure, which has only the names that the body reads.
    statements = (
        f"_fused_defaults = [{', '.join(defaults)}]",
        f"return {dispatch}({probe}({probe_input}), {names})({names})",
    )
    fused = builder.define(parameters, *statements)
    # Not functools.wraps: MindSpore would compile the wrapped function instead.
    fused.__doc__ = function.__doc__
    for name in ("__module__", "__name__", "__qualname__"):
        setattr(fused, name, getattr(function, name, None) or getattr(type(function), name))
    vars(fused).update({"__signature__": signature, TRACED_FUNCTION_ATTRIBUTE: function})
    return fused
