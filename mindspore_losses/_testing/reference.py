"""Building blocks of the NumPy float64 references. No reference uses the package's definitions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
Axis = int | tuple[int, ...] | None


@dataclass(frozen=True)
class TermSum:
    """A sum of terms, together with the sum of their absolute values.

    The rounding error of a sum is proportional to `magnitude`, not to `value`. A reference wraps the terms that can
    cancel, as in `TermSum.wrap(probabilities) - labels`, and only those elements get a wider tolerance.
    """

    value: Array
    magnitude: Array

    # Makes `array * term_sum` call `__rmul__` instead of building an object array.
    __array_ufunc__ = None

    @staticmethod
    def wrap(term: Any) -> "TermSum":
        return term if isinstance(term, TermSum) else TermSum(np.asarray(term), np.asarray(np.abs(term)))

    def apply(self, function: Callable[[Array], Any]) -> "TermSum":
        """Apply a linear `function` with non-negative coefficients: a sum, a transpose, a mask or a window filter."""
        return TermSum(np.asarray(function(self.value)), np.asarray(function(self.magnitude)))

    def __neg__(self) -> "TermSum":
        return TermSum(-self.value, self.magnitude)

    def __add__(self, other: Any) -> "TermSum":
        other = TermSum.wrap(other)
        return TermSum(self.value + other.value, self.magnitude + other.magnitude)

    def __sub__(self, other: Any) -> "TermSum":
        return self + -TermSum.wrap(other)

    def __mul__(self, other: Any) -> "TermSum":
        other = TermSum.wrap(other)
        return TermSum(self.value * other.value, self.magnitude * other.magnitude)

    __radd__ = __add__
    __rmul__ = __mul__


class Reference(NamedTuple):
    """What a reference function returns. A plain array is a result in which nothing cancels."""

    value: Array | TermSum
    # Maps the output gradient to the gradient of each required input, with None for class indices.
    vjp: Callable[[Array], Sequence[Array | TermSum | None]]


def sum_to_shape(gradient: Array | TermSum, shape: Shape) -> TermSum:
    """Sum `gradient` over the axes along which an input of this `shape` was broadcast."""
    terms = TermSum.wrap(gradient)
    if terms.value.shape == shape:
        return terms
    padded_shape = (1,) * (terms.value.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded_shape) if size == 1)
    return terms.apply(lambda array: np.asarray(array.sum(axes)).reshape(shape))


def divide_no_nan(numerator: Any, denominator: Any) -> Array:
    return np.where(denominator == 0, 0, numerator / np.where(denominator == 0, 1, denominator))


def apply_mask(values: Any, mask: Array | None) -> Any:
    return values if mask is None else np.where(mask != 0, values, 0)


def reduce_terms(
    terms: Array | TermSum, counts: Any, reduction: str, axis: Axis = None
) -> tuple[TermSum, Callable[[Array], Array]]:
    """Return the reduced `terms` and the reduction's VJP. 'mean' divides by the sum of the broadcast `counts`."""
    terms = TermSum.wrap(terms)
    if reduction == "none":
        return terms, lambda grad_output: grad_output
    sums = terms.apply(lambda array: array.sum(axis, keepdims=True))
    totals = np.broadcast_to(counts, terms.value.shape).sum(axis, keepdims=True) if reduction == "mean" else 1
    return (
        sums.apply(lambda array: divide_no_nan(array, totals).squeeze(axis)),
        lambda grad_output: divide_no_nan(np.reshape(grad_output, sums.value.shape), totals),
    )
