"""The function forms of `mindspore_losses.probability`."""

from mindspore import Tensor

from .. import probability
from .._api.functions import implement_function
from ..base import DType

__all__ = ["binary_cross_entropy", "kl_div"]


@implement_function(probability.BCELoss)
def binary_cross_entropy(
    logits: Tensor,
    labels: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    *,
    mask: Tensor | None = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`BCELoss` as a function."""


@implement_function(probability.KLDivLoss)
def kl_div(
    logits: Tensor,
    labels: Tensor,
    reduction: str = "mean",
    *,
    log_target: bool = False,
    mask: Tensor | None = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`KLDivLoss` as a function."""
