"""The description of a loss, and of one use of it with validated options."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from .options import Option


@dataclass(frozen=True, eq=False)
class LossSpec:
    name: str
    inputs: tuple[str, ...]
    options: tuple[Option, ...]
    # Called with a node or None for each input, and with `reducer` and the other options as keywords.
    formula: Callable[..., Any]
    # The inputs after these may be None.
    required_input_count: int = 2
    # The built-ins of the same meaning, such as "nn.L1Loss" and "ops.l1_loss".
    replaces: tuple[str, ...] = ()
    # Gives the text of each `BroadcastWarning` that the input nodes call for.
    find_warnings: Callable[..., Sequence[str]] | None = None
    # Whether amp's level 'auto' makes the built-in's result float32.
    is_float32_under_amp: bool = False
    # Whether a zero gradient for one of several results adds exactly 0, so that one backward pass can serve all.
    has_finite_derivatives: bool = False
    # The attributes of the call's `Target` that `formula` also takes as keywords, such as "device".
    target_attributes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class LossVariant:
    """All that decides the structure of a loss's graph. Variants are cached, so they hash by identity."""

    spec: LossSpec
    # The class or function, and its inputs, as the user wrote them.
    caller: str
    input_names: tuple[str, ...]
    static_options: Mapping[str, Any]
    scalar_names: tuple[str, ...]


class LossConfig(NamedTuple):
    variant: LossVariant
    scalar_values: tuple[float, ...]


@contextmanager
def attribute_errors_to(caller: str) -> Iterator[None]:
    """Start the message of a TypeError or a ValueError with the class or function that the user called."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if type(error) not in (TypeError, ValueError):
            raise
        raise type(error)(f"For {caller}, {error}").with_traceback(error.__traceback__) from None


@lru_cache(maxsize=1024)
def _get_variant(
    spec: LossSpec,
    caller: str,
    input_names: tuple[str, ...],
    static_options: tuple[tuple[str, Any], ...],
    scalar_names: tuple[str, ...],
) -> LossVariant:
    return LossVariant(spec, caller, input_names, dict(static_options), scalar_names)


def configure_loss(
    spec: LossSpec, caller: str, options: Mapping[str, Any], input_names: tuple[str, ...] | None = None
) -> LossConfig:
    """Validate `options`. One that is left out takes the default of the formula or of the `Reducer`."""
    static: dict[str, Any] = {}
    scalars: dict[str, float] = {}
    with attribute_errors_to(caller):
        for option in spec.options:
            if option.name in options:
                value = option.validate(option.name, options[option.name])
                is_scalar = option.is_scalar and isinstance(value, float) and value not in option.special_values
                (scalars if is_scalar else static)[option.name] = value
    variant = _get_variant(spec, caller, input_names or spec.inputs, tuple(static.items()), tuple(scalars))
    return LossConfig(variant, tuple(scalars.values()))
