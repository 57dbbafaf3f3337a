"""Builds the function form of a loss from its signature."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from .._backends.codegen import define_function
from .._compat.amp import exclude_from_amp_rewrite
from .._definitions.spec import LossSpec
from .._integration.dispatch import apply_options
from .configuration import ConfigHolder
from .docstrings import derive_docstring, expand_docstring
from .loss import Loss
from .signatures import copy_metadata, format_parameters, wrap_with_parameter_count

_Function = TypeVar("_Function", bound=Callable[..., Any])


def adapt_to_transforms(function: _Function) -> _Function:
    """Hide a loss function's keyword-only parameters from `grad` and `vmap`, and its source from amp."""
    parameters = inspect.signature(function).parameters.values()
    positional_count = sum(x.kind is not x.KEYWORD_ONLY for x in parameters)
    if positional_count < len(parameters):
        function = wrap_with_parameter_count(function, positional_count)
    return exclude_from_amp_rewrite(function)


def implement_function(
    loss_class: type[Loss] | None = None, *, spec: LossSpec | None = None
) -> Callable[[_Function], _Function]:
    """Give a declared function its body, and the description of `loss_class`, whose spec is the default.

    The first parameters are the spec's required inputs. Each other one is the input or the option of its name.
    """
    loss_spec = spec if loss_class is None else spec or loss_class._spec
    assert loss_spec is not None

    def implement_declaration(declaration: _Function) -> _Function:
        parameters = inspect.signature(declaration).parameters
        required_count = loss_spec.required_input_count
        input_names = (*list(parameters)[:required_count], *loss_spec.inputs[required_count:])
        option_names = [name for name in parameters if name not in input_names]
        if unknown_names := set(option_names).difference(option.name for option in loss_spec.options):
            raise TypeError(f"{declaration.__name__} has the parameters {unknown_names}, which its spec lacks.")
        prefix = "mint.nn.functional." if ".mint." in declaration.__module__ else ""
        owner = ConfigHolder(loss_spec, prefix + declaration.__name__, input_names)
        options = ", ".join(f"{name!r}: {name}" for name in option_names)
        inputs = ", ".join(name if name in parameters else "None" for name in input_names)
        function = define_function(
            [format_parameters(parameters.values())],
            [f"return apply_options(owner, {{{options}}}, {inputs})"],
            {"apply_options": apply_options, "owner": owner},
        )
        documented = expand_docstring(declaration) if loss_class is None else derive_docstring(loss_class)(declaration)
        return adapt_to_transforms(copy_metadata(documented, function))

    return implement_declaration
