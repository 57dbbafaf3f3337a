"""The losses for image restoration."""

from mindspore import Tensor

from ._api.docstrings import expand_docstring
from ._definitions import image as definitions
from ._definitions import ssim
from ._integration.dispatch import apply_loss
from .base import DType, Loss, with_optional_inputs

__all__ = ["MultiScaleSSIMLoss", "SSIMLoss", "TotalVariationLoss"]

DataRange = float | tuple[float, float] | None
# From the finest scale to the coarsest, as calibrated by Wang, Simoncelli and Bovik.
SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)


@expand_docstring
class SSIMLoss(Loss):
    """One minus the structural similarity (Wang et al., 2004) of each Gaussian window that fits in the image.

        ℓ = 1 − (2 μx μy + C1) (2 σxy + C2) / ((μx² + μy² + C1) (σx² + σy² + C2))
        C1 = (0.01 · data_range)²,  C2 = (0.03 · data_range)²

    The similarity is scikit-image's with `gaussian_weights=True` and `use_sample_covariance=False`.

    Args:
        {reduction}
        data_range: The largest possible pixel value, or a pair of the smallest and the largest, such as (-1, 1). With
            a pair, the images are first shifted to start at 0. The default is 1 for floats and the dtype's largest
            value for unsigned integers. Signed integers, and inputs whose defaults differ, have none.
        window_size: The window's odd size K along each axis.
        sigma: The window's standard deviation in pixels.
        {common_options}

    Inputs:
        logits, labels: Images of one shape (N, C, H, W) or volumes (N, C, D, H, W), with D, H and W at least K.
        mask: An optional tensor that broadcasts to that shape. A window with a pixel where it is 0 is dropped.

    Returns:
        A scalar, or with 'none' a tensor of the inputs' shape, with K − 1 fewer elements along D, H and W.

    {errors}

    Example:
        >>> image = ops.ones((1, 3, 16, 16))
        >>> loss = SSIMLoss()(0.9 * image, 0.8 * image)
        >>> print(f"{float(loss):.4f}")
        0.0069
    """

    _spec = ssim.SSIM

    def __init__(
        self,
        reduction: str = "mean",
        *,
        data_range: DataRange = None,
        window_size: int = 11,
        sigma: float = 1.5,
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            reduction,
            data_range=data_range,
            window_size=window_size,
            sigma=sigma,
            across_ranks=across_ranks,
            dtype=dtype,
        )

    @with_optional_inputs
    def construct(self, logits: Tensor, labels: Tensor, mask: Tensor | None = None) -> Tensor:
        return apply_loss(self, logits, labels, mask)


@expand_docstring
class MultiScaleSSIMLoss(Loss):
    """One minus the multi-scale SSIM (Wang, Simoncelli and Bovik, 2003) of each image and channel.

        ℓ = 1 − Π_j max(m_j, 0) ^ scale_weights[j]

    m_j is the mean over the windows of scale j: of SSIM at the last scale, and of its contrast and structure factor at
    the others. Each scale averages pairs of pixels of the one before along every axis, and keeps an odd last pixel.
    Where an m_j is not positive, the loss is 1 and its gradient is 0, so add a per-pixel loss such as `L1Loss`.

    Args:
        {reduction}
        data_range: The pixels' range, as in `SSIMLoss`.
        window_size: The window's odd size K along each axis.
        sigma: The window's standard deviation in pixels.
        scale_weights: The exponent of each of the M scales, from the finest. Pass fewer for small images.
        {common_options}

    Inputs:
        logits, labels: Images of one shape (N, C, H, W) or volumes (N, C, D, H, W). D, H and W must exceed
            (K − 1) · 2^(M − 1), which is 160 by default.
        mask: An optional tensor that broadcasts to that shape. A window that covers a pixel where it is 0 is dropped.
            A scale without a window has m_j = 1, and a channel without one is left out of the mean.

    Returns:
        A scalar, or with 'none' a tensor of shape (N, C).

    {errors}

    Example:
        >>> image = ops.ones((1, 3, 161, 161))
        >>> loss = MultiScaleSSIMLoss()(0.9 * image, 0.8 * image)
        >>> print(f"{float(loss):.4f}")
        0.0009
    """

    _spec = ssim.MULTI_SCALE_SSIM

    def __init__(
        self,
        reduction: str = "mean",
        *,
        data_range: DataRange = None,
        window_size: int = 11,
        sigma: float = 1.5,
        scale_weights: tuple[float, ...] = SCALE_WEIGHTS,
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            reduction,
            data_range=data_range,
            window_size=window_size,
            sigma=sigma,
            scale_weights=scale_weights,
            across_ranks=across_ranks,
            dtype=dtype,
        )

    @with_optional_inputs
    def construct(self, logits: Tensor, labels: Tensor, mask: Tensor | None = None) -> Tensor:
        return apply_loss(self, logits, labels, mask)


@expand_docstring
class TotalVariationLoss(Loss):
    """The total variation of images, from the differences Δ_H and Δ_W between adjacent pixels.

        anisotropic: reduce(|Δ_H|) + reduce(|Δ_W|)
        isotropic: reduce(√(Δ_H² + Δ_W²)), over the pixels that have both differences

    Args:
        {reduction}
        isotropic: Selects the formula. Both have the gradient 0 where the image is flat.
        {common_options}

    Inputs:
        input: Images of shape (…, H, W).
        mask: An optional tensor that broadcasts to that shape. A difference with a pixel where it is 0 is dropped.

    Returns:
        A scalar. With 'none' the shape is (…, H − 1, W − 1) if `isotropic`, and otherwise that of `input`, with
        Δ_H = 0 in the last row and Δ_W = 0 in the last column.

    {errors}

    Example:
        >>> loss = TotalVariationLoss(isotropic=True)(Tensor([[0.0, 3.0], [4.0, 9.0]]))
        >>> print(f"{float(loss):.4f}")
        5.0000
    """

    _spec = definitions.TOTAL_VARIATION

    def __init__(
        self,
        reduction: str = "mean",
        *,
        isotropic: bool = False,
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(reduction, isotropic=isotropic, across_ranks=across_ranks, dtype=dtype)

    @with_optional_inputs
    def construct(self, input: Tensor, mask: Tensor | None = None) -> Tensor:
        return apply_loss(self, input, mask)
