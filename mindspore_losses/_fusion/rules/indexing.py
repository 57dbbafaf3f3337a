"""Rules for subscripts, masks, one-hot vectors and gathers by label."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from ..._compiler import functions as F
from ..._compiler.dtypes import FLOAT_DTYPES
from ..._compiler.ir import Node
from ..._compiler.shapes import resize_axis
from ..errors import TraceError
from .layout import concatenate, insert_axis, narrow, squeeze
from .registry import (
    Kind,
    Selected,
    gate_gradient,
    get_integer,
    get_integers,
    normalize_axis,
    register_rule,
    require,
    rule_context,
)

_register = partial(register_rule, Kind.OTHER)
# A slice with a step, such as boxes[:, 0::2], is fused up to this length.
_MAX_STEPPED_COUNT = 8
_INDEX_ERROR = "the index %lld is out of range."


def create_axis_indices(like: Node, axis: int, dtype: str) -> Node:
    """0, 1, 2 and so on along the negative `axis` of `like`."""
    return F.reshape(F.create_iota(like.shape[axis], dtype), (like.shape[axis],) + (1,) * (-1 - axis))


def _require_labels(labels: Any) -> None:
    require(isinstance(labels, Node) and labels.dtype in ("int32", "int64"), "for indices other than int32 and int64")


def _wrap_labels(labels: Node, count: int) -> Node:
    """A negative index counts from the end. One that is out of range stays as it is, for the error message."""
    return F.select((labels < 0) & (labels >= -count), labels + count, labels)


def _scatter_by_label(gradient: Node, x: Node, is_label: Node) -> tuple[Node]:
    return (F.select(is_label, gradient, 0),)


def gather_by_label(x: Node, labels: Node, axis: int) -> Node:
    """`labels` has the shape of `x` with size 1 on the negative `axis`. A label that is negative is an error too."""
    outer_size, inner_size = prod(x.shape[:axis]), prod(x.shape[axis:][1:])
    table = F.reshape(x, (outer_size, x.shape[axis], inner_size))
    value = F.reshape(F.gather(table, F.reshape(labels, (outer_size, 1, inner_size)), _INDEX_ERROR), labels.shape)
    if x.dtype not in FLOAT_DTYPES:
        return value
    # In the shape of `x`, the gradient shares its loops with those of a softmax. Valid labels fit in int32.
    is_label = F.equal(create_axis_indices(x, axis, "int32"), F.cast(labels, "int32"))
    return F.custom_vjp(value, _scatter_by_label, (x,), (is_label,))


@_register("GatherD")
def gather_elements(x: Node, dim: Any, index: Any) -> Node:
    _require_labels(index)
    axis = normalize_axis(dim, len(x.shape))
    require(index.shape == resize_axis(x.shape, axis, 1), "for other than one index in each row")
    return gather_by_label(x, _wrap_labels(index, x.shape[axis]), axis)


@_register("Gather")
def gather(x: Node, indices: Any, axis: Any, batch_dims: int = 0) -> Node:
    _require_labels(indices)
    normalize_axis(axis, len(x.shape))
    require(len(x.shape) == 1 and not batch_dims, "from a table that is not a vector")
    labels = F.reshape(_wrap_labels(indices, x.size), (indices.size, 1, 1))
    values = F.reshape(F.gather(F.reshape(x, (1, x.size, 1)), labels, _INDEX_ERROR), indices.shape)
    # The primitive's gradient leaves out the negative indices.
    return gate_gradient(values, indices >= 0)


@_register(".gather")
def _gather_with_method(x: Node, *args: Any, **kwargs: Any) -> Node:
    has_dim_first = isinstance(args[0], int) if args else "dim" in kwargs
    return (gather_elements if has_dim_first else gather)(x, *args, **kwargs)


@_register("OneHot OneHotExt")
def encode_one_hot(labels: Node, depth: Any, on_value: Node, off_value: Node, axis: Any = -1) -> Node:
    """A label that is out of range gives `off_value` for every class."""
    _require_labels(labels)
    axis, count = normalize_axis(axis, len(labels.shape) + 1), get_integer(depth)
    if count < 1 or on_value.dtype != off_value.dtype or on_value.shape or off_value.shape:
        raise TraceError("takes the class count from the labels, or has on and off values that differ in type")
    labels = insert_axis(labels, axis)
    classes = create_axis_indices(F.broadcast_to(labels, resize_axis(labels.shape, axis, count)), axis, "int32")
    narrow_labels = F.cast(F.minimum(count, F.maximum(-1, labels)), "int32")
    return F.select(F.equal(classes, narrow_labels), F.stop_gradient(on_value), F.stop_gradient(off_value))


@_register("MaskedSelect .masked_select")
def select_masked(x: Node, mask: Any) -> Selected:
    if not isinstance(mask, Node) or mask.dtype != "bool" or mask.shape != x.shape or not x.shape:
        raise TraceError("selects with a mask of another shape than the tensor's")
    flat_mask = F.reshape(mask, (x.size,))
    return Selected(gate_gradient(F.reshape(x, (x.size,)), flat_mask), flat_mask)


def _is_row_range(index: Any, count: int) -> bool:
    try:
        return isinstance(index, Node) and np.array_equal(
            rule_context.get().get_constant_value(index), np.arange(count)
        )
    except TraceError:
        return False


def _apply_tensor_subscript(x: Node, items: tuple[Any, ...]) -> Node | Selected:
    first, last = items[0], items[-1]
    if any(isinstance(item, Node) and item.dtype == "bool" for item in items):
        return select_masked(x, first if len(items) == 1 else None)
    if len(items) == 1:
        # A graph wraps negative indices before it gathers, so there they get a gradient.
        wraps_first = rule_context.get().mode == "graph" and len(x.shape) == 1 and first.dtype in ("int32", "int64")
        return gather(x, _wrap_labels(first, x.size) if wraps_first else first, 0)
    is_by_label = len(items) == len(x.shape) == 2 and isinstance(last, Node) and last.shape == x.shape[:1]
    require(is_by_label and _is_row_range(first, x.shape[0]), "with tensors other than a row range and labels")
    return squeeze(gather_elements(x, 1, insert_axis(last, 1)), 1)


def _take_range(x: Node, axis: int, indices: range) -> Node:
    if indices.step == 1 or not indices:
        return narrow(x, axis, indices.start, len(indices))
    require(indices.step > 0 and len(indices) <= _MAX_STEPPED_COUNT, "with a step")
    return concatenate([narrow(x, axis, index, 1) for index in indices], axis)


@register_rule(Kind.VIEW, "__getitem__")
def apply_subscript(x: Node, index: Any) -> Node | Selected:
    items = index if isinstance(index, tuple) else (index,)
    # A bound that is a tensor, or a bool among the indices, would decide the result's shape.
    items = tuple(_resolve_bounds(item) if isinstance(item, slice) else item for item in items)
    if any(isinstance(item, Node) for item in items):
        return _apply_tensor_subscript(x, items)
    skipped_count = len(x.shape) - sum(item is not None and item is not Ellipsis for item in items)
    if skipped_count < 0 or items.count(Ellipsis) > 1:
        raise TraceError("has too many indices")
    axis, shape = 0, list[int]()
    for item in items:
        if item is None:
            shape.append(1)
        elif item is Ellipsis:
            shape += x.shape[axis : axis + skipped_count]
            axis += skipped_count
        else:
            require(not isinstance(item, list), "with a list")
            selected = range(x.shape[axis])[item if isinstance(item, slice) else get_integer(item)]
            x = _take_range(x, axis, selected) if isinstance(selected, range) else narrow(x, axis, selected, 1)
            shape += [x.shape[axis]] * isinstance(selected, range)
            axis += 1
    return F.reshape(x, (*shape, *x.shape[axis:]))


def _resolve_bounds(item: slice) -> slice:
    return slice(*(None if bound is None else get_integer(bound) for bound in (item.start, item.stop, item.step)))


@register_rule(Kind.VIEW, "StridedSlice")
def _slice_with_strides(x: Node, begin: Any, end: Any, strides: Any, *masks: int) -> Node | Selected:
    bounds = list(zip(*map(get_integers, (begin, end, strides)), strict=True))
    require(not any(masks), "with a mask")
    return apply_subscript(x, tuple(slice(*item) for item in bounds))


@register_rule(Kind.VIEW, "SelectExtView")
def _select_index(x: Node, dim: Any, index: Any) -> Node:
    axis = normalize_axis(dim, len(x.shape))
    return squeeze(narrow(x, axis, range(x.shape[axis])[get_integer(index)], 1), axis)
