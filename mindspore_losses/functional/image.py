"""The function forms of `mindspore_losses.image`."""

from mindspore import Tensor

from .. import image
from .._api.functions import implement_function
from ..base import DType

__all__ = ["multi_scale_ssim_loss", "ssim_loss", "total_variation_loss"]


@implement_function(image.SSIMLoss)
def ssim_loss(
    logits: Tensor,
    labels: Tensor,
    reduction: str = "mean",
    *,
    data_range: image.DataRange = None,
    window_size: int = 11,
    sigma: float = 1.5,
    mask: Tensor | None = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`SSIMLoss` as a function."""


@implement_function(image.MultiScaleSSIMLoss)
def multi_scale_ssim_loss(
    logits: Tensor,
    labels: Tensor,
    reduction: str = "mean",
    *,
    data_range: image.DataRange = None,
    window_size: int = 11,
    sigma: float = 1.5,
    scale_weights: tuple[float, ...] = image.SCALE_WEIGHTS,
    mask: Tensor | None = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`MultiScaleSSIMLoss` as a function."""


@implement_function(image.TotalVariationLoss)
def total_variation_loss(
    input: Tensor,
    reduction: str = "mean",
    *,
    isotropic: bool = False,
    mask: Tensor | None = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`TotalVariationLoss` as a function."""
