"""Adapts signatures to MindSpore's graph-mode transforms.

Inside a graph, `grad` and `vmap` require one argument for each parameter, be it optional or keyword-only. They count
`*args, **kwargs` as two, so a variadic wrapper can require any number from two up and still accept every call.
"""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from .._backends.codegen import define_function

_Function = TypeVar("_Function", bound=Callable[..., Any])


def format_parameters(parameters: Iterable[inspect.Parameter]) -> str:
    """The source of a parameter list, without annotations."""
    return str(inspect.Signature([x.replace(annotation=x.empty) for x in parameters]))[1:-1]


def copy_metadata(source: _Function, target: Callable[..., Any]) -> _Function:
    # Not functools.wraps: MindSpore would compile the wrapped function instead.
    vars(target)["__signature__"] = inspect.signature(source)
    for name in ("__module__", "__name__", "__qualname__", "__doc__", "__annotations__"):
        setattr(target, name, getattr(source, name))
    return cast(_Function, target)


def _define_wrapper(function: _Function, parameter_count: int, body: list[str]) -> _Function:
    """`{arguments}` in `body` stands for the arguments of the call, without `self`."""
    parameters = list(inspect.signature(function).parameters.values())
    named_parameters = parameters[: max(int(parameters[0].name == "self"), parameter_count - 2)]
    # In a graph, a parameter before `*args` can be passed by keyword only if it has a default.
    named_parameters = [
        x.replace(default=None) if x.default is x.empty and x.name != "self" else x for x in named_parameters
    ]
    variadic = ["*args", "**kwargs"]
    arguments = ", ".join([*(x.name for x in named_parameters if x.name != "self"), *variadic])
    statements = [statement.format(arguments=arguments) for statement in body]
    source = [format_parameters(named_parameters), *variadic] if named_parameters else variadic
    return copy_metadata(function, define_function(source, statements, {"function": function}))


def wrap_with_parameter_count(function: _Function, parameter_count: int) -> _Function:
    """A function that accepts the same calls, and for which MindSpore counts `parameter_count` parameters."""
    return _define_wrapper(function, parameter_count, ["return function({arguments})"])


def with_optional_inputs(construct: _Function) -> _Function:
    """Lets `grad(loss)` of the required inputs compile inside a graph when `construct` has optional ones too."""
    inputs = list(inspect.signature(construct).parameters.values())[1:]
    values = ", ".join(f"{x.name}={x.name}" if x.kind is x.KEYWORD_ONLY else x.name for x in inputs)
    # In a call with `*args`, bytecode capture would lose track of `self`, and no longer guard its attributes.
    body = [
        f"def construct({format_parameters(inputs)}):",
        f"    return function(self, {values})",
        "return construct({arguments})",
    ]
    required_count = sum(x.default is x.empty for x in inputs)
    return _define_wrapper(construct, 1 + required_count, body)
