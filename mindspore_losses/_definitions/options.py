"""The options of a loss, and their validation."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

from .._compiler.dtypes import FLOAT_DTYPES


class Option(NamedTuple):
    name: str
    # Takes the name and the user's value, and gives a hashable value or raises TypeError or ValueError.
    validate: Callable[[str, Any], Any]
    # A scalar option reaches the formula as a 0-d node, so a new value compiles nothing.
    is_scalar: bool = False
    # Values of a scalar option that change the formula's structure. They reach it as they are.
    special_values: tuple[Any, ...] = ()
    # Whether the formula also takes this integer as a 0-d node, where a graph knows it only at run time.
    accepts_node: bool = False


def validate_float(
    name: str, value: Any, *, high: float = math.inf, is_positive: bool = False, allows_inf: bool = False
) -> float:
    """A number from 0 to `high`."""
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"'{name}' must be a number, but got {value!r}.")
    result = float(value)
    if not 0 <= result <= high or (is_positive and result == 0) or (result == math.inf and not allows_inf):
        bound = f"{'' if allows_inf else 'finite and '}{'greater than' if is_positive else 'at least'} 0"
        raise ValueError(f"'{name}' must be {f'in [0, {high}]' if high < math.inf else bound}, but got {value!r}.")
    return result


def validate_int(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"'{name}' must be an int, but got {value!r}.")
    return int(value)


def validate_bool(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"'{name}' must be a bool, but got {value!r}.")
    return value


def validate_choice(name: str, value: Any, *, choices: tuple[Any, ...]) -> Any:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise ValueError(f"'{name}' must be one of {', '.join(map(repr, choices))}, but got {value!r}.")
    return value


def normalize_axis(name: str, value: Any) -> tuple[int, ...] | None:
    if value is None:
        return None
    axes = value if isinstance(value, (tuple, list)) else (value,)
    if not all(isinstance(axis, Integral) and not isinstance(axis, bool) for axis in axes):
        raise TypeError(f"'{name}' must be an int or a tuple of ints, but got {value!r}.")
    return tuple(map(int, axes))


def normalize_dtype(name: str, value: Any) -> str | None:
    # MindSpore prints its dtypes as "Float32" and "BFloat16".
    if value is not None and str(value).lower() not in FLOAT_DTYPES:
        raise TypeError(f"'{name}' must be None or a MindSpore float dtype, but got {value!r}.")
    return None if value is None else str(value).lower()


def accept_value(name: str, value: Any) -> Any:
    """For an option that the package sets, and users do not."""
    return value


def create_float_option(name: str, special_values: tuple[Any, ...] = (), **limits: Any) -> Option:
    return Option(name, partial(validate_float, **limits), True, special_values)


def create_choice_option(name: str, *choices: Any) -> Option:
    return Option(name, partial(validate_choice, choices=choices))


# These four reach a formula together, as its `reducer`.
REDUCTION = create_choice_option("reduction", "mean", "sum", "none")
AXIS = Option("axis", normalize_axis)
ACROSS_RANKS = Option("across_ranks", validate_bool)
DTYPE = Option("dtype", normalize_dtype)
