"""Shapes as MindSpore reports them, where a dimension or the rank may be unknown until the graph runs."""

from itertools import zip_longest

Shape = tuple[int, ...]

DYNAMIC_DIM = -1
DYNAMIC_RANK: Shape = (-2,)


def is_static(shape: Shape) -> bool:
    return not shape or min(shape) >= 0


def may_equal(first: Shape, second: Shape) -> bool:
    if DYNAMIC_RANK in (first, second):
        return True
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(a == b or DYNAMIC_DIM in (a, b) for a, b in pairs)


def can_broadcast_to(source: Shape, destination: Shape) -> bool:
    """Whether `source` broadcasts to `destination` without enlarging it."""
    if DYNAMIC_RANK in (source, destination):
        return True
    pairs = zip(reversed(source), reversed(destination), strict=False)
    return len(source) <= len(destination) and all(a in (1, b) or DYNAMIC_DIM in (a, b) for a, b in pairs)


def broadcast_shapes(*shapes: Shape) -> Shape:
    distinct = set(shapes) - {()}
    if len(distinct) <= 1:
        return distinct.pop() if distinct else ()
    if DYNAMIC_RANK in distinct:
        return DYNAMIC_RANK
    result = []
    for sizes in zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1):
        known = set(sizes) - {1, DYNAMIC_DIM}
        if len(known) > 1:
            raise ValueError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast.")
        result.append(known.pop() if known else min(sizes))
    return tuple(reversed(result))


def resize_axis(shape: Shape, axis: int, size: int) -> Shape:
    index = axis % len(shape)
    return (*shape[:index], size, *shape[index + 1 :])
