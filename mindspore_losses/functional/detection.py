"""The function forms of `mindspore_losses.detection`."""

from mindspore import Tensor

from .. import detection
from .._api.functions import implement_function
from ..base import DType

__all__ = ["box_iou_loss"]


@implement_function(detection.BoxIoULoss)
def box_iou_loss(
    boxes: Tensor,
    target_boxes: Tensor,
    reduction: str = "mean",
    *,
    variant: str = "iou",
    box_format: str = "xyxy",
    weight: Tensor | None = None,
    mask: Tensor | None = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`BoxIoULoss` as a function."""
