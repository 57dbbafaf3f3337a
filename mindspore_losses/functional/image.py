"""The function forms of `mindspore_losses.image`."""

from mindspore import Tensor

from .._api.configuration import create_configurator
from .._api.docstrings import expand_docstring
from .._definitions import image as definitions
from .._integration.dispatch import apply_loss
from ..base import DType

__all__ = ["ssim_loss", "total_variation_loss"]

_configure_ssim = create_configurator(
    definitions.SSIM, "ssim_loss", "reduction data_range window_size sigma across_ranks dtype"
)
_configure_total_variation = create_configurator(
    definitions.TOTAL_VARIATION, "total_variation_loss", "reduction isotropic across_ranks dtype"
)


@expand_docstring
def ssim_loss(
    logits: Tensor,
    labels: Tensor,
    reduction: str = "mean",
    *,
    data_range: float = 1.0,
    window_size: int = 11,
    sigma: float = 1.5,
    mask: Tensor | None = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """One minus the structural similarity (Wang et al., 2004) of each Gaussian window that fits in the image.

        ℓ = 1 − (2 μx μy + C1) (2 σxy + C2) / ((μx² + μy² + C1) (σx² + σy² + C2))
        C1 = (0.01 · data_range)²,  C2 = (0.03 · data_range)²

    The similarity is scikit-image's with `gaussian_weights=True` and `use_sample_covariance=False`.

    Args:
        logits, labels: Images of one shape (N, C, H, W), with H and W at least K.
        mask: An optional tensor that broadcasts to that shape. A window with a pixel where it is 0 is dropped.
        {reduction}
        data_range: The difference between the largest and the smallest possible pixel value.
        window_size: The window's odd height and width K.
        sigma: The window's standard deviation in pixels.
        {common_options}

    Returns:
        A scalar, or with 'none' a tensor of shape (N, C, H − K + 1, W − K + 1).

    {errors}

    Example:
        >>> image = ops.ones((1, 3, 16, 16))
        >>> loss = ssim_loss(0.9 * image, 0.8 * image)
        >>> print(f"{float(loss):.4f}")
        0.0069
    """
    owner = _configure_ssim(reduction, data_range, window_size, sigma, across_ranks, dtype)
    return apply_loss(owner, logits, labels, mask)


@expand_docstring
def total_variation_loss(
    input: Tensor,
    reduction: str = "mean",
    *,
    isotropic: bool = False,
    mask: Tensor | None = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """The total variation of images, from the differences Δ_H and Δ_W between adjacent pixels.

        anisotropic: reduce(|Δ_H|) + reduce(|Δ_W|)
        isotropic: reduce(√(Δ_H² + Δ_W²)), over the pixels that have both differences

    Args:
        input: Images of shape (…, H, W).
        mask: An optional tensor that broadcasts to that shape. A difference with a pixel where it is 0 is dropped.
        {reduction}
        isotropic: Selects the formula. Both have the gradient 0 where the image is flat.
        {common_options}

    Returns:
        A scalar. With 'none' the shape is (…, H − 1, W − 1) if `isotropic`, and otherwise that of `input`, with
        Δ_H = 0 in the last row and Δ_W = 0 in the last column.

    {errors}

    Example:
        >>> loss = total_variation_loss(Tensor([[0.0, 3.0], [4.0, 9.0]]), isotropic=True)
        >>> print(f"{float(loss):.4f}")
        5.0000
    """
    owner = _configure_total_variation(reduction, isotropic, across_ranks, dtype)
    return apply_loss(owner, input, mask)
