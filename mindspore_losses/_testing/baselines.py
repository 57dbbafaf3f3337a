"""Building blocks of the baselines: the built-in losses, and the plain ops that a user would write."""

from collections.abc import Callable
from typing import Any

from mindspore import Tensor, nn, ops

from ..patching import unpatch
from .reference import Axis


def wrap_built_in(class_name: str) -> Callable[..., nn.Cell | None]:
    """Return a `LossInfo.create_built_in` for the original `nn.<class_name>`, even while `patch()` is active."""

    def create_built_in(**options: Any) -> nn.Cell | None:
        with unpatch():
            built_in_class = getattr(nn, class_name, None)
            return None if built_in_class is None else built_in_class(**options)

    return create_built_in


def combine_weights(like: Tensor, weight: Tensor | None, mask: Tensor | None) -> Tensor | None:
    if weight is None and mask is None:
        return None
    if weight is None or mask is None:
        return ops.cast(mask if weight is None else weight, like.dtype)
    return weight * ops.cast(mask, like.dtype)


def reduce_with_ops(terms: Tensor, sample_weight: Tensor | None, reduction: str, axis: Axis = None) -> Tensor:
    if sample_weight is not None:
        terms = terms * sample_weight
    if reduction == "none":
        return terms
    if reduction == "sum":
        return terms.sum(axis)
    if sample_weight is None:
        return terms.mean(axis)
    return terms.sum(axis) / sample_weight.broadcast_to(terms.shape).sum(axis)


class ElementwiseOps(nn.Cell):
    """Reduces `compute_terms(logits, labels, **options)`, with an optional weight and mask."""

    def __init__(
        self, compute_terms: Callable[..., Tensor], reduction: str = "mean", axis: Axis = None, **options: Any
    ) -> None:
        super().__init__()
        self.compute_terms, self.reduction, self.axis, self.options = compute_terms, reduction, axis, options

    def compute_loss(self, logits: Tensor, labels: Tensor, weight: Tensor | None, mask: Tensor | None) -> Tensor:
        terms = self.compute_terms(logits, labels, **self.options)
        return reduce_with_ops(terms, combine_weights(logits, weight, mask), self.reduction, self.axis)

    def construct(
        self, logits: Tensor, labels: Tensor, weight: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        return self.compute_loss(logits, labels, weight, mask)


class CastInputs(nn.Cell):
    """Casts each input to the dtype that a baseline accepts."""

    def __init__(self, loss: nn.Cell, dtypes: tuple[Any, ...]) -> None:
        super().__init__()
        self.loss, self.dtypes = loss, dtypes

    def construct(self, *inputs: Tensor | None) -> Tensor:
        return self.loss(*[x if x is None else ops.cast(x, self.dtypes[index]) for index, x in enumerate(inputs)])
