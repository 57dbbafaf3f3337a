"""Builds the small functions that both modes run around the fused parts."""

from collections.abc import Callable, Sequence
from typing import Any

from .._backends.codegen import define_function


class SourceBuilder:
    def __init__(self) -> None:
        self._closure: dict[str, Any] = {}

    def format_constant(self, value: Any) -> str:
        """An expression for `value`, whose name no parameter of the user's has."""
        if value is None or value is Ellipsis or type(value) in (bool, int, str):
            return "..." if value is Ellipsis else repr(value)
        name = f"_fused_constant_{len(self._closure)}"
        self._closure[name] = value
        return name

    def define(self, parameters: Sequence[str], *statements: str) -> Callable[..., Any]:
        return define_function(list(parameters), list(statements), self._closure)
