"""The function forms of `mindspore_losses.linear`."""

from mindspore import Tensor

from .. import linear
from .._api.functions import implement_function
from ..base import DType

__all__ = ["linear_cross_entropy"]


@implement_function(linear.LinearCrossEntropyLoss)
def linear_cross_entropy(
    hidden: Tensor,
    weight: Tensor,
    labels: Tensor,
    bias: Tensor | None = None,
    ignore_index: int | None = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`LinearCrossEntropyLoss` as a function."""
