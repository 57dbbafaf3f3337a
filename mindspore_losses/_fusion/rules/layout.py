"""Rules for the ops that create tensors or rearrange their elements."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any

import mindspore

from ..._compiler import functions as F
from ..._compiler.ir import Node
from ..._compiler.shapes import Shape, can_broadcast_to, resize_axis
from ..errors import TraceError
from .registry import (
    Kind,
    convert_operand,
    get_dtype_name,
    get_integer,
    get_integers,
    normalize_axis,
    promote_operands,
    register_rule,
)

_register = partial(register_rule, Kind.OTHER)
_register_view = partial(register_rule, Kind.VIEW)


def _check_shapes(is_valid: bool) -> None:
    """The code as written raises MindSpore's own error."""
    if not is_valid:
        raise TraceError("passes shapes or sizes that do not match")


@_register_view("Reshape View .reshape .view")
def reshape(x: Node, *shape: Any) -> Node:
    sizes = get_integers(shape)
    known_size = prod(size for size in sizes if size != -1)
    _check_shapes(sizes.count(-1) <= 1 and all(size > 0 or size == -1 for size in sizes))
    sizes = tuple(x.size // known_size if size == -1 else size for size in sizes)
    _check_shapes(prod(sizes) == x.size)
    return F.reshape(x, sizes)


_register_view(".view_as")(lambda x, other: reshape(x, other.shape))
_register_view("Flatten")(lambda x: reshape(x, x.shape[0], -1))


@_register_view("FlattenExt .flatten")
def flatten(x: Node, start_dim: Any = 0, end_dim: Any = -1) -> Node:
    shape = x.shape or (1,)
    start, end = (normalize_axis(axis, len(shape)) + len(shape) for axis in (start_dim, end_dim))
    _check_shapes(start <= end)
    return reshape(x, *shape[:start], -1, *shape[end + 1 :])


@_register_view("ExpandDims ExpandDimsView .expand_dims .unsqueeze")
def insert_axis(x: Node, axis: Any = None, dim: Any = None) -> Node:
    index = normalize_axis(dim if axis is None else axis, len(x.shape) + 1) + len(x.shape) + 1
    return F.reshape(x, (*x.shape[:index], 1, *x.shape[index:]))


@_register_view("Squeeze .squeeze")
def squeeze(x: Node, *axes: Any, axis: Any = None) -> Node:
    rank, named = len(x.shape), [item for item in (*axes, axis) if item is not None]
    selected = [normalize_axis(item, rank) for item in get_integers(named)]
    # For an axis of another size, the result depends on the mode.
    _check_shapes(all(x.shape[item] == 1 for item in selected))
    return F.squeeze(x, tuple(selected or (item for item in range(-rank, 0) if x.shape[item] == 1)))


@_register_view("Transpose TransposeView .permute")
def permute(x: Node, *axes: Any) -> Node:
    order = [normalize_axis(axis, len(x.shape)) for axis in get_integers(axes)]
    _check_shapes(sorted(order) == list(range(-len(x.shape), 0)))
    return F.transpose(x, order)


@_register_view("TransposeExtView .swapaxes")
def swap_axes(x: Node, first: Any, second: Any) -> Node:
    order = list(range(-len(x.shape), 0))
    first, second = (normalize_axis(axis, len(x.shape)) for axis in (first, second))
    order[first], order[second] = second, first
    return F.transpose(x, order)


@_register_view(".transpose")
def _transpose(x: Node, *axes: Any) -> Node:
    if len(axes) != 2:
        return permute(x, *(axes or range(len(x.shape))[::-1]))
    # Two axes are a pair to swap in one overload, and a permutation in the other.
    if len(x.shape) == 2 and [normalize_axis(axis, 2) for axis in axes] != [-1, -2]:
        raise TraceError("calls Tensor.transpose with two axes that its overloads read differently")
    return swap_axes(x, *axes)


@_register_view(".t")
def _transpose_matrix(x: Node) -> Node:
    _check_shapes(len(x.shape) <= 2)
    return _transpose(x)


@_register_view("BroadcastTo BroadcastToView .broadcast_to .expand")
def broadcast(x: Node, *shape: Any) -> Node:
    sizes = get_integers(shape)
    sizes = tuple(x.shape[axis] if size == -1 else size for axis, size in enumerate(sizes, -len(sizes)))
    _check_shapes(can_broadcast_to(x.shape, sizes) and min(sizes, default=1) > 0)
    return F.broadcast_to(x, sizes)


_register_view(".expand_as")(lambda x, other: broadcast(x, other.shape))


@_register_view("Tile .tile")
def tile(x: Node, dims: Any) -> Node:
    counts = get_integers(dims)
    rank = max(len(counts), len(x.shape))
    counts, sizes = ((1,) * (rank - len(items)) + items for items in (counts, x.shape))
    _check_shapes(min(counts, default=1) > 0)
    # A repeated axis that is longer than 1 becomes two axes, of which the outer one is broadcast.
    pairs = [
        (count, size) if min(count, size) > 1 else (count * size,) for count, size in zip(counts, sizes, strict=True)
    ]
    source_shape = [item for pair, size in zip(pairs, sizes, strict=True) for item in (1, size)[-len(pair) :]]
    repeated = F.broadcast_to(F.reshape(x, tuple(source_shape)), sum(pairs, ()))
    return F.reshape(repeated, tuple(map(prod, pairs)))


@_register_view("Narrow NarrowView .narrow")
def narrow(x: Node, dim: Any, start: Any, length: Any) -> Node:
    axis, start, length = normalize_axis(dim, len(x.shape)), get_integer(start), get_integer(length)
    _check_shapes(start >= 0 and length > 0 and start + length <= x.shape[axis])
    return F.slice_axis(x, axis, start, length)


@_register_view("Slice")
def _slice(x: Node, begin: Any, size: Any) -> Node:
    for axis, (start, length, _) in enumerate(zip(get_integers(begin), get_integers(size), x.shape, strict=True)):
        x = narrow(x, axis, start, x.shape[axis] - start if length == -1 else length)
    return x


@_register_view("SplitTensor SplitTensorView SplitWithSize SplitWithSizeView .split")
def split(x: Node, split_size_or_sections: Any, axis: Any = None, dim: Any = 0) -> tuple[Node, ...]:
    axis = normalize_axis(dim if axis is None else axis, len(x.shape))
    sizes, length = get_integers(split_size_or_sections), x.shape[axis]
    if not isinstance(split_size_or_sections, (tuple, list)):
        sizes = tuple(min(sizes[0], length - start) for start in range(0, length, sizes[0]))
    _check_shapes(sum(sizes) == length)
    return tuple(map(partial(narrow, x, axis), accumulate(sizes, initial=0), sizes))


@_register_view("Chunk ChunkView .chunk")
def chunk(x: Node, chunks: Any, axis: Any = None, dim: Any = 0) -> tuple[Node, ...]:
    axis = normalize_axis(dim if axis is None else axis, len(x.shape))
    return split(x, -(-x.shape[axis] // get_integer(chunks)), axis)


@_register_view("Split")
def _split_evenly(x: Node, axis: Any, count: Any) -> tuple[Node, ...]:
    _check_shapes(x.shape[normalize_axis(axis, len(x.shape))] % get_integer(count) == 0)
    return chunk(x, count, axis)


_register_view("SplitV")(lambda x, sizes, axis, count: split(x, sizes, axis))


@_register_view("Unstack UnstackExtView .unbind")
def unstack(x: Node, dim: Any = 0, count: Any = None) -> tuple[Node, ...]:
    return tuple(squeeze(part, dim) for part in split(x, 1, dim))


@_register("Concat")
def concatenate(tensors: Sequence[Node], axis: Any = 0) -> Node:
    axis = normalize_axis(axis, len(tensors[0].shape))
    _check_shapes(len({(len(x.shape), resize_axis(x.shape, axis, 1)) for x in tensors}) == 1)
    return F.join(promote_operands(*tensors), axis)


@_register("Stack StackExt")
def stack(tensors: Sequence[Node], axis: Any = 0) -> Node:
    return concatenate([insert_axis(x, axis) for x in tensors], axis)


@_register("FillScalar")
def fill(shape: Any, value: Any, dtype: Any) -> Node:
    sizes: Shape = get_integers(shape)
    scalar = convert_operand(value, get_dtype_name(dtype))
    _check_shapes(scalar.size == 1 and min(sizes, default=1) > 0)
    return F.broadcast_to(F.reshape(F.stop_gradient(scalar), ()), sizes)


_register("Zeros")(lambda shape, dtype=None: fill(shape, 0, dtype or mindspore.float32))
_register("Ones")(lambda shape, dtype=None: fill(shape, 1, dtype or mindspore.float32))
_register("Fill")(lambda dtype, shape, value: fill(shape, value, dtype))


@_register("FillV2")
def _fill_with_tensor(shape: Any, value: Node) -> Node:
    _check_shapes(not value.shape)
    return broadcast(value, shape)
