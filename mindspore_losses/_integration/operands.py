"""Brings the options and inputs of a call into the form that dispatch takes, while a graph is compiled."""

from typing import Any

import mindspore
from mindspore import Tensor, ops

from .planner import PlannerPrimitive

Description = dict[str, Any]


def is_unknown(dtype: Any, value: Any) -> bool:
    """Whether MindSpore's description of a value, which gives None for it, means "known only at run time"."""
    return value is None and dtype is not None and not isinstance(dtype, mindspore.dtype.NoneType)


def _find_unknown_names(options: Description) -> tuple[str, ...]:
    values = options["value"] or {}
    return tuple(name for name, dtype in zip(values, options["dtype"], strict=True) if is_unknown(dtype, values[name]))


class _RunTimeOptionFinder(PlannerPrimitive):
    def __call__(self, options: dict[str, Any]) -> tuple[str, ...]:
        return ()


find_run_time_options = _RunTimeOptionFinder(_find_unknown_names)


def convert_option(value: Any) -> Any:
    """A number or a tensor of one element as a constant 0-d tensor. Dispatch rejects any other value."""
    if isinstance(value, Tensor):
        return ops.stop_gradient(ops.reshape(value, ()))
    if isinstance(value, (int, float)):
        return ops.scalar_to_tensor(value, mindspore.int64 if isinstance(value, int) else mindspore.float32)
    return None
