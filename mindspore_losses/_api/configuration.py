"""Turns the options that a user passes into a `LossConfig`."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import mindspore
from mindspore import Tensor

from .._definitions.spec import LossConfig, LossSpec, configure_loss


@lru_cache(maxsize=256, typed=True)
def _get_cached_config(
    spec: LossSpec, caller: str, input_names: tuple[str, ...] | None, /, **options: Any
) -> LossConfig:
    return configure_loss(spec, caller, options, input_names)


def create_config(
    spec: LossSpec, caller: str, options: Mapping[str, Any], input_names: tuple[str, ...] | None = None
) -> LossConfig:
    """`configure_loss`, where a Tensor of one element may stand for a number."""
    try:
        return _get_cached_config(spec, caller, input_names, **options)
    except TypeError:
        # A list is not hashable, and a Tensor is mutable, so neither is cached.
        pass
    values = {
        name: value.asnumpy().item() if isinstance(value, Tensor) and value.size == 1 else value
        for name, value in options.items()
    }
    return configure_loss(spec, caller, values, input_names)


@mindspore.jit_class
class ConfigHolder:
    """Takes the role of the loss object for a function. A graph carries it as a constant."""

    def __init__(self, spec: LossSpec, caller: str, input_names: tuple[str, ...] | None = None, **options: Any) -> None:
        self._spec, self._caller, self._input_names, self._options = spec, caller, input_names, options

    def _read_options(self) -> dict[str, Any]:
        return {}

    def _get_config(self, **options: Any) -> LossConfig:
        return create_config(self._spec, self._caller, self._options | options, self._input_names)
