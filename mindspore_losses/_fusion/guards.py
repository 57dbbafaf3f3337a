"""Records the Python state that a trace read, so that a later call can tell whether the trace still holds."""

from collections.abc import Callable
from types import BuiltinFunctionType, MethodType
from typing import Any

import mindspore
import numpy as np

# What a getter gives for an attribute or key that does not exist.
MISSING = object()
_NUMPY_SCALAR_TYPES = (np.bool_, np.int32, np.int64, np.float16, np.float32, np.float64)
SCALAR_TYPES = frozenset({type(None), bool, int, float, str, *_NUMPY_SCALAR_TYPES})


def is_scalar(value: Any) -> bool:
    """Whether `value` is immutable, and can be compared and printed without running an op or the user's code."""
    return type(value) in SCALAR_TYPES or issubclass(type(value), mindspore.dtype.Type)


def _is_equivalent(first: Any, second: Any) -> bool:
    value_type = type(first)
    if first is second or value_type is not type(second):
        return first is second
    if value_type is tuple:
        return len(first) == len(second) and all(map(_is_equivalent, first, second))
    if value_type in SCALAR_TYPES:
        # Equality would merge 0.0 with -0.0, and would reject NaN.
        return repr(first) == repr(second)
    return (value_type in (MethodType, BuiltinFunctionType, bytes) or is_scalar(first)) and bool(first == second)


class Guards:
    def __init__(self) -> None:
        self._entries: dict[Any, tuple[Callable[..., Any], tuple[Any, ...], Any]] = {}

    def read(self, getter: Callable[..., Any], *arguments: Any) -> Any:
        """`getter(*arguments)`, which `are_current` then evaluates again."""
        key = (getter, *(x if type(x) is str else id(x) for x in arguments))
        if key not in self._entries:
            self._entries[key] = (getter, arguments, getter(*arguments))
        return self._entries[key][2]

    def are_current(self) -> bool:
        try:
            for getter, arguments, expected in self._entries.values():
                value = getter(*arguments)
                if value is not expected and not _is_equivalent(value, expected):
                    return False
        except Exception:
            # The code as written raises this error if it still reads the value.
            return False
        return True
