"""The function forms of `mindspore_losses.margin`."""

from mindspore import Tensor

from .._api.functions import implement_function
from ..base import DType
from ..margin import CosineEmbeddingLoss, MultiLabelSoftMarginLoss, SoftMarginLoss, TripletMarginLoss

__all__ = ["cosine_embedding_loss", "multilabel_soft_margin_loss", "soft_margin_loss", "triplet_margin_loss"]


@implement_function(SoftMarginLoss)
def soft_margin_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", *, across_ranks: bool = False, dtype: DType | None = None
) -> Tensor:
    """`SoftMarginLoss` as a function."""


@implement_function(MultiLabelSoftMarginLoss)
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    *,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`MultiLabelSoftMarginLoss` as a function."""


@implement_function(TripletMarginLoss)
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float | Tensor = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
    *,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`TripletMarginLoss` as a function."""


@implement_function(CosineEmbeddingLoss)
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    reduction: str = "mean",
    *,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`CosineEmbeddingLoss` as a function."""
