"""The function forms of `mindspore_losses.linear`."""

from mindspore import Tensor

from .. import linear
from .._api.functions import implement_function
from ..base import DType

__all__ = ["linear_cross_entropy", "linear_distillation_loss"]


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
    mask: Tensor | None = None,
    sample_weight: Tensor | None = None,
    class_weight: Tensor | None = None,
    softcap: float | None = None,
    z_loss: float = 0.0,
    vocab_group: str | None = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`LinearCrossEntropyLoss` as a function."""


@implement_function(linear.LinearDistillationLoss)
def linear_distillation_loss(
    hidden: Tensor,
    weight: Tensor,
    teacher_hidden: Tensor,
    teacher_weight: Tensor,
    reduction: str = "mean",
    *,
    temperature: float = 1.0,
    beta: float = 0.0,
    mask: Tensor | None = None,
    vocab_group: str | None = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`LinearDistillationLoss` as a function."""
