"""The one reducer: sums and means with weights, masks and axes, over one process or all ranks."""

from typing import NamedTuple

from .._compiler import functions as F
from .._compiler.ir import Node
from .._compiler.shapes import DYNAMIC_RANK, Shape, count_repeats, is_static
from .inputs import apply_mask


class Reducer(NamedTuple):
    reduction: str = "mean"
    axis: tuple[int, ...] | None = None
    # The number of ranks that share the mean's denominator.
    world_size: int = 1
    # The result's dtype, if it is not to follow from the inputs.
    dtype: str | None = None

    def get_axes(self, shape: Shape) -> F.Axes:
        """The axes to reduce, counted from the end, or None for all of them."""
        if self.axis is None or shape == DYNAMIC_RANK:
            return self.axis
        rank = len(shape)
        if not all(-rank <= axis < rank for axis in self.axis):
            raise ValueError(f"'axis' {self.axis} is out of range for a loss of shape {shape}.")
        axes = sorted({axis % rank - rank for axis in self.axis})
        if len(axes) < len(self.axis):
            raise ValueError(f"'axis' {self.axis} names one axis twice for a loss of shape {shape}.")
        return None if len(axes) == rank else tuple(axes)

    def reduce_terms(
        self, terms: Node, weight: Node | None = None, valid_mask: Node | None = None, *, is_masked: bool = False
    ) -> Node:
        """Reduce terms that are already weighted. `weight`, zero where masked, only makes the mean's denominator.

        With `is_masked`, the terms are already zero where masked.
        """
        axes = self.get_axes(terms.shape)
        terms = terms if is_masked else apply_mask(terms, valid_mask)
        if self.reduction == "none":
            return terms
        if self.reduction == "sum":
            return F.reduce_sum(terms, axes)
        if weight is None and valid_mask is None and not self.spans_ranks(terms.shape):
            return F.reduce_mean(terms, axes)
        total, denominator = F.reduce_sum(terms, axes), self.compute_denominator(terms, weight, valid_mask)
        if weight is None:
            # Where nothing is kept the total is 0 already, and any other count is at least this bound.
            return total / F.maximum(1 / self.world_size, denominator)
        return divide_or_zero(total, denominator)

    def compute_denominator(self, terms: Node, weight: Node | None, valid_mask: Node | None) -> Node:
        """The sum of the weights of the kept terms, as if the weights had been broadcast to the terms."""
        axes = self.get_axes(terms.shape)
        if weight is None:
            weight = F.create_constant(1, terms.dtype) if valid_mask is None else F.cast(valid_mask, terms.dtype)
        if is_static(terms.shape + weight.shape):
            total = F.reduce_sum(weight, axes) * count_repeats(weight.shape, terms.shape, axes)
        else:
            total = F.reduce_sum(F.broadcast_like(weight, terms), axes)
        return self.all_reduce_mean(total, terms.shape)

    def finalize_result(self, reduced: Node, shape: Shape, dtype: str) -> Node:
        """Round once, and drop the reduced axes of a loss whose terms had `shape`."""
        result = F.cast(reduced, self.dtype or dtype)
        axes = self.get_axes(shape)
        if self.reduction == "none":
            return result
        return F.reshape(result, ()) if axes is None else F.squeeze(result, axes)

    def spans_ranks(self, shape: Shape) -> bool:
        """Ranks hold different samples, so only a mean over the first axis concerns them all."""
        axes = self.get_axes(shape)
        return self.world_size > 1 and (axes is None or (0 if shape == DYNAMIC_RANK else -len(shape)) in axes)

    def all_reduce_mean(self, x: Node, shape: Shape) -> Node:
        if not self.spans_ranks(shape):
            return x
        return F.all_reduce(x if x.shape else F.reshape(x, (1,))) / self.world_size


def divide_or_zero(numerator: Node, denominator: Node) -> Node:
    """The quotient, and 0 with zero gradients where the denominator is 0."""
    is_zero = F.equal(denominator, 0)
    return F.select(is_zero, 0, numerator / F.select(is_zero, 1, denominator))
