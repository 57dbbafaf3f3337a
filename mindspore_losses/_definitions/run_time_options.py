"""Options whose values a graph knows only when it runs. Each becomes a further 0-d input of the loss."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from .._compiler import functions as F
from .._compiler.dtypes import INTEGER_DTYPES
from .._compiler.ir import Node
from .options import Option
from .spec import LossConfig, LossVariant


def _convert_option(option: Option, value: Node) -> Node:
    if option.is_scalar:
        return F.cast(F.stop_gradient(value), "float64")
    if value.dtype not in INTEGER_DTYPES:
        raise TypeError(f"'{option.name}' must be an int, but got a {value.dtype} value.")
    return F.stop_gradient(value)


@lru_cache(maxsize=256)
def _derive_variant(variant: LossVariant, names: tuple[str, ...]) -> LossVariant:
    spec, input_count = variant.spec, len(variant.input_names)
    # A subclass with its own formula has attributes that are no options of its spec.
    options = {option.name: option for option in spec.options if option.name in names}
    for name, option in options.items():
        if not (option.is_scalar or option.accepts_node):
            raise TypeError(f"For {variant.caller}, '{name}' must be a constant in a graph, but it varies at run time.")

    def compute_loss(*nodes: Any, **keywords: Any) -> Any:
        pairs = zip(names, nodes[input_count:], strict=True)
        values = {name: _convert_option(options[name], node) for name, node in pairs if name in options}
        return spec.formula(*nodes[:input_count], **keywords, **values)

    def find_warnings(*nodes: Node | None) -> Any:
        return spec.find_warnings(*nodes[:input_count]) if spec.find_warnings else []

    return LossVariant(
        replace(spec, inputs=spec.inputs + names, formula=compute_loss, find_warnings=find_warnings),
        variant.caller,
        variant.input_names + names,
        {name: value for name, value in variant.static_options.items() if name not in names},
        tuple(name for name in variant.scalar_names if name not in names),
    )


def move_options_to_inputs(config: LossConfig, names: tuple[str, ...]) -> LossConfig:
    """The same loss, with the options `names` as its last inputs."""
    pairs = zip(config.variant.scalar_names, config.scalar_values, strict=True)
    return LossConfig(_derive_variant(config.variant, names), tuple(x for name, x in pairs if name not in names))
