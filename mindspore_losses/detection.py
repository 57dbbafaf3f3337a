"""The overlap loss for bounding boxes."""

from mindspore import Tensor

from ._api.docstrings import expand_docstring
from ._definitions import boxes as definitions
from ._integration.dispatch import apply_loss
from .base import DType, Loss, with_optional_inputs

__all__ = ["BoxIoULoss"]


@expand_docstring
class BoxIoULoss(Loss):
    """One minus the intersection over union of each pair of boxes, plus the penalty of a variant.

        'iou':  ℓ = 1 − IoU
        'giou': ℓ = 1 − IoU + (area of the hull − union) / area of the hull
        'diou': ℓ = 1 − IoU + (distance between the centers / diagonal of the hull)²
        'ciou': ℓ = DIoU's + α · v,  with v = (2/π · difference of atan(w / h))² and the constant α = v / (1 − IoU + v)

    The hull is the smallest box around both. As in torchvision, each denominator has 1e-7 added, and the mean of no
    boxes is 0. A negative width or height counts as 0, and the loss and its gradient are finite for lines and points.

    Args:
        {reduction}
        variant: 'iou', 'giou', 'diou' or 'ciou'. Only the last three have a gradient for boxes that do not overlap.
        box_format: 'xyxy' for two corners, or 'cxcywh' for the center, the width and the height.
        {common_options}

    Inputs:
        boxes, target_boxes: Tensors whose shapes broadcast to (…, 4). S is this shape without its last axis.
        {weight_and_mask}

    {elementwise_result}

    Example:
        >>> loss = BoxIoULoss(variant="giou")(Tensor([[0.0, 0.0, 1.0, 1.0]]), Tensor([[3.0, 0.0, 4.0, 1.0]]))
        >>> print(f"{float(loss):.4f}")
        1.5000
    """

    _spec = definitions.BOX_IOU

    def __init__(
        self,
        reduction: str = "mean",
        *,
        variant: str = "iou",
        box_format: str = "xyxy",
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(reduction, variant=variant, box_format=box_format, across_ranks=across_ranks, dtype=dtype)

    @with_optional_inputs
    def construct(
        self, boxes: Tensor, target_boxes: Tensor, weight: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        return apply_loss(self, boxes, target_boxes, weight, mask)
