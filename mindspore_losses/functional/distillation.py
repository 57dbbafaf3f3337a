"""The function form of `mindspore_losses.distillation`."""

from mindspore import Tensor

from .._api.functions import implement_function
from ..base import DType
from ..distillation import DistillationLoss

__all__ = ["distillation_loss"]


@implement_function(DistillationLoss)
def distillation_loss(
    logits: Tensor,
    teacher_logits: Tensor,
    reduction: str = "mean",
    *,
    temperature: float = 1.0,
    beta: float = 0.0,
    class_axis: int | None = None,
    mask: Tensor | None = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`DistillationLoss` as a function."""
