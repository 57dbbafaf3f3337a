"""The function forms of `mindspore_losses.segmentation`."""

from mindspore import Tensor

from .. import segmentation
from .._api.functions import implement_function
from ..base import DType

__all__ = ["soft_dice_loss"]


@implement_function(segmentation.SoftDiceLoss)
def soft_dice_loss(
    logits: Tensor,
    labels: Tensor,
    reduction: str = "mean",
    *,
    activation: str | None = "softmax",
    smooth: float = 1e-5,
    squared: bool = False,
    per_sample: bool = True,
    ignore_index: int | None = -100,
    include_background: bool = True,
    class_weight: Tensor | None = None,
    jaccard: bool = False,
    ignore_absent: bool = False,
    mask: Tensor | None = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`SoftDiceLoss` as a function."""
