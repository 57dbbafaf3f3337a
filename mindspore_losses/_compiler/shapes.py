"""Shapes as MindSpore reports them, where a dimension or the rank may be unknown until the graph runs."""

from collections.abc import Iterable
from itertools import zip_longest
from math import prod

from .sizes import broadcast_sizes, has_run_time_size

Shape = tuple[int, ...]

DYNAMIC_DIM = -1
DYNAMIC_RANK: Shape = (-2,)


def is_static(shape: Shape) -> bool:
    """Whether each size is an int or a `RunTimeSize`."""
    return not shape or min(shape) >= 0


def is_known(shape: Shape) -> bool:
    """Whether each size is an int."""
    return is_static(shape) and not has_run_time_size(shape)


def _may_equal_size(first: int, second: int) -> bool:
    return first == second or DYNAMIC_DIM in (first, second) or has_run_time_size((first, second))


def may_equal(first: Shape, second: Shape) -> bool:
    if DYNAMIC_RANK in (first, second):
        return True
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(_may_equal_size(a, b) for a, b in pairs)


def can_broadcast_to(source: Shape, destination: Shape) -> bool:
    """Whether `source` broadcasts to `destination` without enlarging it."""
    if DYNAMIC_RANK in (source, destination):
        return True
    pairs = zip(reversed(source), reversed(destination), strict=False)
    return len(source) <= len(destination) and all(a == 1 or _may_equal_size(a, b) for a, b in pairs)


def broadcast_shapes(*shapes: Shape) -> Shape:
    distinct = set(shapes) - {()}
    if len(distinct) <= 1:
        return distinct.pop() if distinct else ()
    if DYNAMIC_RANK in distinct:
        return DYNAMIC_RANK
    result = []
    for sizes in zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1):
        known = set(sizes) - {1, DYNAMIC_DIM}
        if run_time_sizes := list(filter(has_run_time_size, known)):
            known = known.difference(run_time_sizes) or {broadcast_sizes(*run_time_sizes)}  # type: ignore[arg-type]
        if len(known) > 1:
            raise ValueError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast.")
        result.append(known.pop() if known else min(sizes))
    return tuple(reversed(result))


def count_repeats(source: Shape, shape: Shape, axes: Iterable[int] | None) -> int:
    """How often broadcasting from `source` to `shape` repeats an element along the negative `axes`, or along all."""
    source = (1,) * len(shape) + source
    axes = range(-len(shape), 0) if axes is None else axes
    return prod(shape[axis] // source[axis] for axis in axes if source[axis] != shape[axis])


def resize_axis(shape: Shape, axis: int, size: int) -> Shape:
    index = axis % len(shape)
    return (*shape[:index], size, *shape[index + 1 :])
