"""The function forms of `mindspore_losses.focal`."""

from mindspore import Tensor

from .. import focal
from .._api.functions import implement_function
from ..base import DType

__all__ = ["sigmoid_focal_loss", "softmax_focal_loss"]


@implement_function(focal.SigmoidFocalLoss)
def sigmoid_focal_loss(
    logits: Tensor,
    labels: Tensor,
    reduction: str = "mean",
    *,
    alpha: float | None = 0.25,
    gamma: float = 2.0,
    weight: Tensor | None = None,
    mask: Tensor | None = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`SigmoidFocalLoss` as a function."""


@implement_function(focal.SoftmaxFocalLoss)
def softmax_focal_loss(
    logits: Tensor,
    labels: Tensor,
    weight: Tensor | None = None,
    ignore_index: int | None = -100,
    reduction: str = "mean",
    *,
    gamma: float = 2.0,
    mask: Tensor | None = None,
    class_axis: int = 1,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`SoftmaxFocalLoss` as a function."""
