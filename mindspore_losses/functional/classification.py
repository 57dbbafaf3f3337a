"""The classification losses as functions."""

from mindspore import Tensor

from .. import classification
from .._api.functions import implement_function
from ..base import DType

__all__ = ["binary_cross_entropy_with_logits", "cross_entropy", "nll_loss", "softmax_cross_entropy_with_logits"]


@implement_function(classification.CrossEntropyLoss)
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int | None = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    mask: Tensor | None = None,
    sample_weight: Tensor | None = None,
    class_axis: int = 1,
    softcap: float | None = None,
    z_loss: float = 0.0,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`CrossEntropyLoss` as a function."""


@implement_function(classification.NLLLoss)
def nll_loss(
    inputs: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int | None = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    mask: Tensor | None = None,
    class_axis: int = 1,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`NLLLoss` as a function.

    Args:
        {label_smoothing}
    """


@implement_function(classification.SoftmaxCrossEntropyWithLogits)
def softmax_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    sparse: bool = False,
    reduction: str = "none",
    *,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`SoftmaxCrossEntropyWithLogits` as a function."""


@implement_function(classification.BCEWithLogitsLoss)
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: str = "mean",
    *,
    mask: Tensor | None = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`BCEWithLogitsLoss` as a function."""
