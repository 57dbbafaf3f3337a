"""Turns the options that a user passes into a `LossConfig`."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import mindspore
from mindspore import Tensor, ops

from .._definitions.spec import LossConfig, LossSpec, configure_loss


@mindspore.jit_class
class ConfigHolder:
    """Takes the role of the loss object for a function. A graph carries it as a constant."""

    def __init__(self, config: LossConfig) -> None:
        self._config = config

    def _get_config(self) -> LossConfig:
        return self._config


def create_config(
    spec: LossSpec, caller: str, options: Mapping[str, Any], input_names: tuple[str, ...] | None = None
) -> LossConfig:
    """`configure_loss`, where a Tensor of one element may stand for a number."""
    values = {
        name: value.asnumpy().item() if isinstance(value, Tensor) and value.size == 1 else value
        for name, value in options.items()
    }
    return configure_loss(spec, caller, values, input_names)


def create_configurator(
    spec: LossSpec, caller: str, option_names: str, input_names: tuple[str, ...] | None = None
) -> Callable[..., ConfigHolder]:
    """A function from the values of the space-separated `option_names` to the owner that `apply_loss` takes.

    It works inside a graph too, where a constexpr receives positional arguments only.
    """
    names = option_names.split()

    def create_holder(configure: Callable[..., LossConfig], *values: Any) -> ConfigHolder:
        return ConfigHolder(configure(spec, caller, dict(zip(names, values, strict=True)), input_names))

    get_cached_holder = lru_cache(maxsize=256, typed=True)(create_holder)

    def get_holder(*values: Any) -> ConfigHolder:
        try:
            return get_cached_holder(configure_loss, *values)
        except TypeError:
            # A list is not hashable, and a Tensor is mutable, so neither is cached.
            pass
        return create_holder(create_config, *values)

    # The graph compiler identifies a constexpr by its name.
    return ops.constexpr(get_holder, name=f"configure_{caller.replace('.', '_')}", check=False)
