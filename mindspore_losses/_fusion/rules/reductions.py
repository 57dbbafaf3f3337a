"""Rules for sums, means, extrema, norms, variances and softmax."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from ..._compiler import functions as F
from ..._compiler.dtypes import FLOAT_DTYPES
from ..._compiler.ir import Node
from ..errors import TraceError
from .indexing import create_axis_indices
from .registry import (
    Kind,
    get_dtype_name,
    get_integers,
    is_nan,
    normalize_axis,
    on_floats,
    register_rule,
    require,
    rule_context,
)

Axes = tuple[int, ...]
_register = partial(register_rule, Kind.OTHER)
_register_statistic = partial(register_rule, Kind.STATISTIC)


def _get_axes(x: Node, axis: Any) -> Axes:
    """No axis means all axes."""
    rank = len(x.shape)
    axes = sorted(normalize_axis(item, rank) for item in (() if axis is None else get_integers(axis)))
    if len(set(axes)) < len(axes):
        raise TraceError("names an axis twice")
    return tuple(axes or range(-rank, 0))


def _apply_reduction(reduce: Callable[[Node, F.Axes], Node], x: Node, axes: Axes) -> Node:
    """The reduced axes keep size 1."""
    is_complete = all(axis in axes or size == 1 for axis, size in enumerate(x.shape, -len(x.shape)))
    return F.reshape(reduce(x, None), (1,) * len(x.shape)) if is_complete else reduce(x, axes)


def _drop_axes(x: Node, axes: Axes, keepdims: bool) -> Node:
    return x if keepdims else F.squeeze(x, axes)


def _clear_unselected(x: Node) -> Node:
    selection = rule_context.get().selection
    return x if selection is None else F.select(selection, x, 0)


def _sum_axes(x: Node, axes: Axes) -> Node:
    return _apply_reduction(F.reduce_sum, _clear_unselected(x), axes)


def _count_elements(x: Node, axes: Axes) -> Node:
    if rule_context.get().selection is None:
        return F.create_constant(math.prod(x.shape[axis] for axis in axes), x.dtype)
    return _sum_axes(F.create_constant(1, x.dtype, x.shape), axes)


def _average_axes(x: Node, axes: Axes) -> Node:
    if rule_context.get().selection is None:
        return _apply_reduction(F.reduce_mean, x, axes)
    return _sum_axes(x, axes) / _count_elements(x, axes)


def compute_sum(x: Node, axis: Any = None, keepdims: bool = False) -> Node:
    require(x.dtype in (*FLOAT_DTYPES, "int32", "int64"), f"for the dtype {x.dtype}")
    axes = _get_axes(x, axis)
    return _drop_axes(_sum_axes(x, axes), axes, keepdims)


@on_floats
def compute_mean(x: Node, axis: Any = None, keepdims: bool = False) -> Node:
    axes = _get_axes(x, axis)
    return _drop_axes(_average_axes(x, axes), axes, keepdims)


@_register_statistic("ReduceSum")
def _compute_primitive_sum(x: Node, axis: Any, keepdims: bool, skip_mode: bool = False) -> Node:
    require(not skip_mode, "with skip_mode")
    return compute_sum(x, axis, keepdims)


@_register_statistic("SumExt")
def _compute_widening_sum(x: Node, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Node:
    default = x.dtype if x.dtype in FLOAT_DTYPES else "int64"
    return compute_sum(F.cast(x, default if dtype is None else get_dtype_name(dtype)), axis, keepdims)


@_register_statistic("ReduceMean MeanExt")
def _compute_converted_mean(x: Node, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Node:
    return compute_mean(x if dtype is None else F.cast(x, get_dtype_name(dtype)), axis, keepdims)


def _accept_both_spellings(function: Callable[..., Any]) -> Callable[..., Any]:
    """A Tensor method has overloads with NumPy's parameter names and with PyTorch's."""
    names = {"dim": "axis", "keepdim": "keepdims", "keep_dims": "keepdims"}

    def apply(x: Node, *args: Any, **kwargs: Any) -> Any:
        if len(args) > 1 and not isinstance(args[1], bool):
            raise TraceError("passes a second positional argument that is not `keepdim`")
        return function(x, *args, **{names.get(name, name): value for name, value in kwargs.items()})

    return apply


@_register_statistic(".sum")
def _compute_method_sum(x: Node, *args: Any, **kwargs: Any) -> Node:
    # For a narrower integer, the result's dtype depends on the overload and on the mode.
    if x.dtype not in (*FLOAT_DTYPES, "bool", "int64") and kwargs.get("dtype") is None:
        raise TraceError(f"sums {x.dtype} with Tensor.sum")
    return _accept_both_spellings(_compute_widening_sum)(x, *args, **kwargs)


_register_statistic(".mean")(_accept_both_spellings(_compute_converted_mean))


@on_floats
def _compute_moments(x: Node, axis: Any, correction: int, keepdims: bool, takes_root: bool) -> tuple[Node, Node]:
    """The variance or the standard deviation, and the mean."""
    axes = _get_axes(x, axis)
    mean = _average_axes(x, axes)
    centered, count = _clear_unselected(x - mean), F.maximum(0, _count_elements(x, axes) - int(correction))
    # The terms of the derivative that go through the mean add up to 0.
    variance = F.with_derivative(_sum_axes(F.square(centered), axes) / count, x, (2 / count) * centered)
    return _drop_axes(F.sqrt(variance) if takes_root else variance, axes, keepdims), _drop_axes(mean, axes, keepdims)


def _compute_numpy_spread(x: Node, takes_root: bool, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Node:
    return _compute_moments(x, axis, ddof, keepdims, takes_root)[0]


def _compute_torch_spread(
    x: Node, takes_root: bool, dim: Any = None, correction: int = 1, keepdim: bool = False
) -> Node:
    return _compute_moments(x, dim, correction, keepdim, takes_root)[0]


def _compute_method_spread(takes_root: bool, x: Node, *args: Any, **kwargs: Any) -> Node:
    is_torch_overload = not kwargs.keys().isdisjoint(("dim", "correction", "keepdim"))
    return (_compute_torch_spread if is_torch_overload else _compute_numpy_spread)(x, takes_root, *args, **kwargs)


_register_statistic("ReduceStd")(partial(_compute_moments, takes_root=True))
_register_statistic("VarMean")(partial(_compute_moments, takes_root=False))
_register_statistic("Var")(lambda x, *args: _compute_torch_spread(x, False, *args))
_register_statistic("Std")(lambda x, *args: _compute_torch_spread(x, True, *args))
_register_statistic(".var")(partial(_compute_method_spread, False))
_register_statistic(".std")(partial(_compute_method_spread, True))


def _find_extremum(x: Node, axes: Axes, is_maximum: bool) -> Node:
    require(x.dtype in (*FLOAT_DTYPES, "int32", "int64") if is_maximum else x.dtype in FLOAT_DTYPES, f"for {x.dtype}")
    extremum = _apply_reduction(F.reduce_max if is_maximum else F.reduce_min, x, axes)
    if x.dtype not in FLOAT_DTYPES:
        return extremum
    # MindSpore's kernel starts from the first element, and keeps it if it is NaN. It skips a later NaN.
    first = F.stop_gradient(x)
    for axis in axes:
        first = F.slice_axis(first, axis, 0, 1)
    return extremum + F.select(is_nan(first), first, 0)


def _compute_extremum(is_maximum: bool, x: Node, axis: Any = None, keepdims: bool = False) -> Node:
    """Tied elements share the gradient."""
    axes = _get_axes(x, axis)
    return _drop_axes(_find_extremum(x, axes, is_maximum), axes, keepdims)


def _locate_extremum(is_maximum: bool, x: Node, axis: Any, keepdims: bool = False) -> tuple[Node, Node]:
    """The extremum and its first index. That element gets the whole gradient."""
    axis = normalize_axis(axis, len(x.shape))
    extremum = _find_extremum(F.stop_gradient(x), (axis,), is_maximum)
    indices, is_found = create_axis_indices(x, axis, "int32"), F.equal(x, extremum) | is_nan(extremum)
    index = F.reduce_min(F.select(is_found, indices, x.shape[axis]), (axis,))
    if x.dtype in FLOAT_DTYPES:
        extremum = F.reduce_sum(F.select(F.equal(indices, index), x, 0), (axis,))
    return _drop_axes(extremum, (axis,), keepdims), _drop_axes(F.cast(index, "int64"), (axis,), keepdims)


def _compute_argument(is_maximum: bool, x: Node, axis: Any = None, keepdims: bool = False) -> Node:
    require(axis is not None or not keepdims, "with keepdim and without an axis")
    source, axis = (F.reshape(x, (x.size,)), 0) if axis is None else (x, axis)
    return _locate_extremum(is_maximum, source, axis, keepdims)[1]


def _compute_function_extremum(is_maximum: bool, input: Node, dim: Any = None, keepdim: bool = False) -> Any:
    return _compute_extremum(is_maximum, input) if dim is None else _locate_extremum(is_maximum, input, dim, keepdim)


def _compute_numpy_extremum(
    is_maximum: bool, x: Node, axis: Any = None, keepdims: bool = False, return_indices: bool = False
) -> Any:
    if not isinstance(axis, int):
        require(not return_indices, "with indices over several axes")
        return _compute_extremum(is_maximum, x, axis, keepdims)
    results = _locate_extremum(is_maximum, x, axis, keepdims)
    return results if return_indices else results[0]


def _compute_method_extremum(is_maximum: bool, x: Node, *args: Any, **kwargs: Any) -> Any:
    # `x.max(1)` gives the values and the indices in eager mode, and only the values in a graph.
    is_positional = bool(args) and isinstance(args[0], int) and kwargs.keys().isdisjoint(("keepdims", "return_indices"))
    is_torch_overload = "dim" in kwargs or "keepdim" in kwargs or (is_positional and rule_context.get().mode == "eager")
    return (_compute_function_extremum if is_torch_overload else _compute_numpy_extremum)(
        is_maximum, x, *args, **kwargs
    )


def _register_extrema(is_maximum: bool, name: str) -> None:
    title = name.title()
    _register(f"Reduce{title} {title}")(partial(_compute_extremum, is_maximum))
    _register(f"{title}Dim")(partial(_locate_extremum, is_maximum))
    _register(f"Arg{title}WithValue")(lambda *args: _locate_extremum(is_maximum, *args)[::-1])
    _register(f"Arg{name}")(
        lambda x, axis, dtype: F.cast(_compute_argument(is_maximum, x, axis), get_dtype_name(dtype))
    )
    _register(f"Arg{title}Ext")(partial(_compute_argument, is_maximum))
    _register(f".arg{name}")(_accept_both_spellings(partial(_compute_argument, is_maximum)))
    _register(f"mint.{name}")(partial(_compute_function_extremum, is_maximum))
    _register(f".{name}")(partial(_compute_method_extremum, is_maximum))


_register_extrema(True, "max")
_register_extrema(False, "min")


def _test_conditions(expects_all: bool, x: Node, axis: Any = None, keepdims: bool = False) -> Node:
    require(x.dtype == "bool", f"for the dtype {x.dtype}")
    count = compute_sum(F.cast(F.not_equal(x, expects_all), "int64"), axis, keepdims)
    return F.equal(count, 0) if expects_all else count > 0


_register_statistic("ReduceAll .all")(_accept_both_spellings(partial(_test_conditions, True)))
_register_statistic("ReduceAny .any")(_accept_both_spellings(partial(_test_conditions, False)))


@on_floats
def _compute_norm(x: Node, order: Any, axis: Any, keepdims: bool, minimum: float = 0) -> Node:
    """The gradient of a zero vector is 0."""
    require(order in (1, 2), f"for the order {order}")
    axes = _get_axes(x, axis)
    norm = _sum_axes(abs(x), axes) if order == 1 else F.safe_sqrt(_sum_axes(F.square(x), axes))
    return _drop_axes(
        norm + F.stop_gradient(F.select(norm < minimum, minimum - norm, 0)) if minimum else norm, axes, keepdims
    )


_register_statistic("LpNorm")(
    lambda x, axis, order, keepdims, epsilon: _compute_norm(x, order, axis, keepdims, epsilon)
)


@_register_statistic("Norm LinalgVectorNorm")
def _compute_converted_norm(x: Node, order: Any, axis: Any, keepdims: bool, dtype: Any) -> Node:
    return _compute_norm(x if dtype is None else F.cast(x, get_dtype_name(dtype)), order, axis, keepdims)


def _compute_normalization_vjp(axes: Axes, gradient: Node, x: Node, result: Node, divisor: Node) -> tuple[Node]:
    return ((gradient - result * F.reduce_sum(gradient * result, axes)) * (1 / divisor),)


@_register("L2Normalize")
@on_floats
def _normalize(x: Node, axis: Any, epsilon: float) -> Node:
    """The primitive bounds the squared norm by `epsilon`, and its gradient bounds the norm."""
    axes = _get_axes(x, axis)
    require(len(axes) == 1, "over several axes")
    total = _sum_axes(F.square(x), axes)
    result = x * (1 / F.sqrt(F.maximum(epsilon, total)))
    divisor = F.maximum(epsilon, F.safe_sqrt(total))
    return F.custom_vjp(result, partial(_compute_normalization_vjp, axes), (x,), (result, divisor))


def _compute_shifted_exponentials(x: Node, axes: Axes) -> tuple[Node, Node]:
    """The maximum, which is a constant to the gradient, and the sum of exp(x - maximum)."""
    maximum = F.stop_gradient(F.reduce_max(x, axes))
    return maximum, F.reduce_sum(F.exp(x - maximum), axes)


def _get_softmax_axes(x: Node, axis: Any) -> Axes:
    require(axis is not None and len(get_integers(axis)) == 1, "without exactly one axis")
    return _get_axes(x, axis)


@_register("Softmax")
@on_floats
def compute_softmax(x: Node, axis: Any) -> Node:
    maximum, total = _compute_shifted_exponentials(x, _get_softmax_axes(x, axis))
    return F.exp(x - maximum) * (1 / total)


@_register("LogSoftmax")
@on_floats
def compute_log_softmax(x: Node, axis: Any) -> Node:
    maximum, total = _compute_shifted_exponentials(x, _get_softmax_axes(x, axis))
    return (x - maximum) - F.log(total)


@_register("LogSoftmaxExt")
def _compute_converted_log_softmax(x: Node, axis: Any, dtype: Any) -> Node:
    return compute_log_softmax(x if dtype is None else F.cast(x, get_dtype_name(dtype)), axis)


@_register("LogSumExp ops.logsumexp .logsumexp")
@_accept_both_spellings
@on_floats
def _compute_log_sum_exp(x: Node, axis: Any, keepdims: bool = False) -> Node:
    axes = _get_axes(x, axis)
    maximum, total = _compute_shifted_exponentials(x, axes)
    return _drop_axes(F.log(total) + maximum, axes, keepdims)
