"""Statistics of the sliding windows that fit in an image or a volume, with the same weights `taps` along each axis."""

from collections.abc import Mapping
from functools import partial

from .._compiler import functions as F
from .._compiler.composites import define_composite
from .._compiler.ir import Node
from .._compiler.shapes import DYNAMIC_RANK, is_known

Axes = tuple[int, ...]
Taps = tuple[float, ...]


def filter_windows(x: Node, axes: Axes, taps: Taps, padding: int = 0) -> Node:
    for axis in axes:
        x = F.correlate(x, axis, taps, padding)
    return x


@define_composite
def compute_window_mean(x: Node, valid_mask: Node | None, axes: Axes, taps: Taps) -> Node:
    """`x` is 0 where `valid_mask` is false, and a window with such an element may have any finite result."""
    return filter_windows(x, axes, taps)


def _compute_variance_vjp(axes: Axes, taps: Taps, grad_output: Node, x: Node, mean: Node) -> tuple[Node, Node]:
    doubled = 2 * grad_output
    return x * filter_windows(doubled, axes[::-1], taps[::-1], len(taps) - 1), -(doubled * mean)


@define_composite
def compute_window_variance(x: Node, valid_mask: Node | None, axes: Axes, taps: Taps) -> Node:
    """The population variance, for the arguments of `compute_window_mean`.

    mean(x²) - mean(x)² would cancel. Each axis instead adds the variance of the means along the axes before it.
    """
    mean, variance = x, None
    for axis in axes:
        source, mean = mean, F.correlate(mean, axis, taps)
        moment = F.compute_central_moment(source, mean, axis, taps)
        variance = moment if variance is None else moment + F.correlate(variance, axis, taps)
    assert variance is not None
    return F.custom_vjp(variance, partial(_compute_variance_vjp, axes, taps), (x, mean))


def find_valid_windows(valid_mask: Node | None, window_sizes: Mapping[int, int]) -> Node | None:
    """The mask of the windows in which every element is kept. An axis along which the mask is broadcast stays so."""
    if valid_mask is None:
        return None
    masked_counts = 1 - F.cast(valid_mask, "float32")
    for axis, size in window_sizes.items():
        if size > 1 and not is_broadcast(valid_mask, axis):
            masked_counts = F.correlate(masked_counts, axis, (1.0,) * size)
    return masked_counts < 0.5


def is_broadcast(mask: Node, axis: int) -> bool:
    return mask.shape != DYNAMIC_RANK and (-axis > len(mask.shape) or mask.shape[axis] == 1)


def expand_dynamic_mask(valid_mask: Node | None, image: Node, axes: Axes) -> Node | None:
    """A dynamic dimension of a mask may turn out to be 1, which no window fits."""
    is_dynamic = valid_mask is not None and not is_known(valid_mask.shape[-len(axes) :])
    return F.broadcast_like(valid_mask, image) if valid_mask is not None and is_dynamic else valid_mask
