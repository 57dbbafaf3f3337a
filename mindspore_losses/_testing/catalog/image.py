"""SSIM and total variation."""

from typing import Any

import numpy as np
from mindspore import Tensor, jit, nn, ops
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator

from ... import functional
from ... import image as image_losses
from ..baselines import reduce_with_ops
from ..generators import generate_normal, generate_uniform
from ..loss_info import Case, ErrorInput, LossInfo
from ..reference import Array, Reference, TermSum, divide_no_nan, reduce_terms
from .regression import create_option_errors


def _create_gaussian_taps(window_size: int, sigma: float) -> Array:
    taps = np.exp(-0.5 * ((np.arange(window_size) - (window_size - 1) / 2) / sigma) ** 2)
    return np.asarray(taps / taps.sum())


def _filter_windows(image: Array, taps: Array) -> Array:
    for axis in range(2, image.ndim):
        image = sliding_window_view(image, len(taps), axis) @ taps
    return image


def _pad_image(image: Array, rows: tuple[int, int], columns: tuple[int, int]) -> Array:
    return np.pad(image, [(0, 0)] * (image.ndim - 2) + [rows, columns])


def compute_ssim_reference(
    x: Array,
    y: Array,
    mask: Array | None = None,
    reduction: str = "mean",
    data_range: float | tuple[float, float] = 1.0,
    window_size: int = 11,
    sigma: float = 1.5,
) -> Reference:
    if isinstance(data_range, tuple):
        x, y, data_range = x - data_range[0], y - data_range[0], data_range[1] - data_range[0]
    taps = _create_gaussian_taps(window_size, sigma)
    valid_mask = np.broadcast_to(True if mask is None else mask != 0, x.shape)
    valid_windows = _filter_windows(1.0 - valid_mask, np.ones(window_size)) == 0
    x, y = np.where(valid_mask, x, 0), np.where(valid_mask, y, 0)
    mean_x, mean_y, mean_xx, mean_yy, mean_xy = (_filter_windows(z, taps) for z in (x, y, x * x, y * y, x * y))
    c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
    luminance_denominator = mean_x**2 + mean_y**2 + c1
    structure_denominator = mean_xx - mean_x**2 + mean_yy - mean_y**2 + c2
    luminance = (2 * mean_x * mean_y + c1) / luminance_denominator
    structure = (2 * (mean_xy - mean_x * mean_y) + c2) / structure_denominator
    value, reduction_vjp = reduce_terms(valid_windows * (1 - luminance * structure), valid_windows, reduction)

    def compute_vjp(grad_output: Array) -> tuple[Array | TermSum, ...]:
        scale = -2.0 * reduction_vjp(grad_output) * valid_windows
        margins = [(0, 0)] * 2 + [(window_size - 1, window_size - 1)] * (x.ndim - 2)

        def transpose_filter(window_gradient: TermSum) -> TermSum:
            return (scale * window_gradient).apply(lambda z: _filter_windows(np.pad(z, margins), taps))

        def compute_image_gradient(image: Array, other: Array, mean: Array, other_mean: Array) -> TermSum:
            grad_covariance = TermSum.wrap(luminance / structure_denominator)
            grad_mean = structure / luminance_denominator * (TermSum.wrap(other_mean) - luminance * mean)
            grad_mean += grad_covariance * (TermSum.wrap(structure * mean) - other_mean)
            second_moments = other * transpose_filter(grad_covariance)
            return transpose_filter(grad_mean) + second_moments - image * transpose_filter(grad_covariance * structure)

        return compute_image_gradient(x, y, mean_x, mean_y), compute_image_gradient(y, x, mean_y, mean_x)

    return Reference(value, compute_vjp)


def compute_total_variation_reference(
    x: Array, mask: Array | None = None, reduction: str = "mean", isotropic: bool = False
) -> Reference:
    valid_mask = np.broadcast_to(True if mask is None else mask != 0, x.shape)
    x = np.where(valid_mask, x, 0)
    # Differences have the shape of x, with an invalid last row or column.
    valid_down = _pad_image(valid_mask[..., 1:, :] & valid_mask[..., :-1, :], (0, 1), (0, 0))
    valid_right = _pad_image(valid_mask[..., 1:] & valid_mask[..., :-1], (0, 0), (0, 1))
    if isotropic:
        valid_down = valid_right = valid_down & valid_right
    down, right = valid_down * (np.roll(x, -1, -2) - x), valid_right * (np.roll(x, -1, -1) - x)
    magnitude = np.hypot(down, right)
    if isotropic:
        value, reduction_vjp = reduce_terms(magnitude[..., :-1, :-1], valid_down[..., :-1, :-1], reduction)
    else:
        down_value, compute_down_gradient = reduce_terms(np.abs(down), valid_down, reduction)
        right_value, compute_right_gradient = reduce_terms(np.abs(right), valid_right, reduction)
        value = down_value + right_value

    def compute_vjp(grad_output: Array) -> tuple[Array | TermSum, ...]:
        if isotropic:
            scale = np.broadcast_to(reduction_vjp(grad_output), magnitude[..., :-1, :-1].shape)
            scale = divide_no_nan(_pad_image(scale, (0, 1), (0, 1)), magnitude)
            grad_down, grad_right = scale * down, scale * right
        else:
            grad_down = compute_down_gradient(grad_output) * np.sign(down)
            grad_right = compute_right_gradient(grad_output) * np.sign(right)
        return (TermSum.wrap(np.roll(grad_down, 1, -2)) - grad_down + np.roll(grad_right, 1, -1) - grad_right,)

    return Reference(value, compute_vjp)


def _generate_image_pair(case: Case, generator: Generator) -> list[Array]:
    return [generate_uniform(case.shape, dtype, generator) for dtype in (case.dtype, case.label_dtype or case.dtype)]


def _derive_data_range(case: Case) -> dict[str, float]:
    """Integer samples hold 0 and 1."""
    has_integers = "int" in case.dtype + (case.label_dtype or "")
    return {"data_range": 1.0} if has_integers and "data_range" not in case.options else {}


class _SSIMOps(nn.Cell):
    def __init__(
        self, reduction: str = "mean", data_range: float = 1.0, window_size: int = 11, sigma: float = 1.5
    ) -> None:
        super().__init__()
        self.reduction, self.c1, self.c2 = reduction, (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
        taps = _create_gaussian_taps(window_size, sigma).astype(np.float32)
        self.row_window, self.column_window = Tensor(taps.reshape(1, 1, 1, -1)), Tensor(taps.reshape(1, 1, -1, 1))

    def filter_windows(self, images: Tensor) -> Tensor:
        planes = images.reshape((-1, 1, images.shape[-2], images.shape[-1]))
        planes = ops.conv2d(planes, self.row_window.astype(images.dtype))
        planes = ops.conv2d(planes, self.column_window.astype(images.dtype))
        if images.ndim == 4:
            return planes.reshape(images.shape[:2] + planes.shape[2:])
        columns = planes.reshape((-1, 1, images.shape[2], planes.shape[2] * planes.shape[3]))
        columns = ops.conv2d(columns, self.column_window.astype(images.dtype))
        return columns.reshape(images.shape[:2] + columns.shape[2:3] + planes.shape[2:])

    def construct(self, x: Tensor, y: Tensor, mask: Tensor | None = None) -> Tensor:
        mean_x, mean_y = self.filter_windows(x), self.filter_windows(y)
        product, squares = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
        covariance = self.filter_windows(x * y) - product
        variances = self.filter_windows(x * x) + self.filter_windows(y * y) - squares
        terms = 1 - (2 * product + self.c1) * (2 * covariance + self.c2) / ((squares + self.c1) * (variances + self.c2))
        if mask is not None:
            mask = ops.cast(self.filter_windows(1 - ops.cast(mask, x.dtype).broadcast_to(x.shape)) == 0, x.dtype)
        return reduce_with_ops(terms, mask, self.reduction)


class _BuiltInSSIM(nn.Cell):
    def __init__(self, data_range: float = 1.0, window_size: int = 11, sigma: float = 1.5) -> None:
        super().__init__()
        self.ssim = nn.SSIM(data_range, window_size, sigma)
        # nn.SSIM takes no volumes.
        self.volume_loss = _SSIMOps("mean", data_range, window_size, sigma)

    # nn.SSIM raises ValueError in eager mode.
    @jit
    def construct(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 - self.ssim(x, y).mean() if x.ndim == 4 else self.volume_loss(x, y)


def _create_built_in_ssim(reduction: str = "mean", **options: Any) -> nn.Cell | None:
    return _BuiltInSSIM(**options) if reduction == "mean" and hasattr(nn, "SSIM") else None


class _TotalVariationOps(nn.Cell):
    def __init__(self, reduction: str = "mean", isotropic: bool = False) -> None:
        super().__init__()
        self.reduction, self.isotropic = reduction, isotropic

    def construct(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        down, right = x[..., 1:, :] - x[..., :-1, :], x[..., 1:] - x[..., :-1]
        down_weight = right_weight = None
        if mask is not None:
            mask = ops.cast(mask, x.dtype).broadcast_to(x.shape)
            down_weight, right_weight = mask[..., 1:, :] * mask[..., :-1, :], mask[..., 1:] * mask[..., :-1]
        if self.isotropic:
            weight = (
                None
                if down_weight is None or right_weight is None
                else down_weight[..., :-1] * right_weight[..., :-1, :]
            )
            return reduce_with_ops(ops.sqrt(down[..., :-1] ** 2 + right[..., :-1, :] ** 2), weight, self.reduction)
        down = reduce_with_ops(ops.abs(down), down_weight, self.reduction)
        right = reduce_with_ops(ops.abs(right), right_weight, self.reduction)
        return ops.pad(down, (0, 0, 0, 1)) + ops.pad(right, (0, 1)) if self.reduction == "none" else down + right


_IMAGES = np.zeros((1, 2, 12, 13), np.float32)

LOSSES = {
    "ssim": LossInfo(
        loss_class=image_losses.SSIMLoss,
        function=functional.ssim_loss,
        reference=compute_ssim_reference,
        generate_inputs=_generate_image_pair,
        optional_inputs=("mask",),
        sample_shape=(3, 2, 13, 29),
        benchmark_shape=(16, 3, 256, 256),
        # A random mask leaves few larger windows valid.
        options={"data_range": 2.0, "window_size": 3, "sigma": 1.0},
        full_case={"mask_shape": (3, 1, 1, 29)},
        extra_cases=[
            {"shape": (1, 1, 11, 11)},
            {"mask_shape": (3, 2, 13, 29), "reduction": "none", "options": {"window_size": 3}},
            {"shape": (2, 1, 11, 12, 19)},
            {"shape": (1, 2, 5, 6, 19), "mask_shape": (5, 1, 19), "reduction": "none", "options": {"window_size": 3}},
        ],
        derive_options=_derive_data_range,
        error_inputs=[
            ErrorInput(ValueError, r"(?=.*\(1, 2, 12, 13\)).*\(1, 1, 12, 13\)", inputs=(_IMAGES, _IMAGES[:, :1])),
            ErrorInput(ValueError, r"window_size", {"window_size": 13}, (_IMAGES, _IMAGES)),
            *(ErrorInput(ValueError, "window_size", {"window_size": size}) for size in (0, 4)),
            ErrorInput(TypeError, "window_size", {"window_size": 3.0}),
            *create_option_errors("data_range", 0),
            ErrorInput(ValueError, r"data_range.*low < high", {"data_range": (1, -1)}),
            ErrorInput(TypeError, r"data_range.*pair", {"data_range": (0, 1, 2)}),
            ErrorInput(ValueError, r"data_range.*int16", inputs=(_IMAGES.astype(np.int16),) * 2),
            ErrorInput(ValueError, r"data_range.*float32.*uint8", inputs=(_IMAGES, _IMAGES.astype(np.uint8))),
            *create_option_errors("sigma", 0),
        ],
        ranks=range(4, 6),
        create_built_in=_create_built_in_ssim,
        create_plain_ops=_SSIMOps,
    ),
    "total_variation": LossInfo(
        loss_class=image_losses.TotalVariationLoss,
        function=functional.total_variation_loss,
        reference=compute_total_variation_reference,
        generate_inputs=lambda case, generator: [generate_normal(case.shape, case.dtype, generator)],
        optional_inputs=("mask",),
        sample_shape=(3, 2, 5, 19),
        benchmark_shape=(16, 3, 256, 256),
        options={"isotropic": True},
        full_case={"mask_shape": (3, 1, 5, 19)},
        extra_cases=[{"mask_shape": (3, 1, 5, 19)}, {"shape": (5, 19), "mask_shape": (19,), "reduction": "none"}],
        error_inputs=[ErrorInput(ValueError, r"\(13,\)", inputs=(_IMAGES[0, 0, 0],))],
        ranks=range(2, 10),
        supports_float_labels=False,
        supports_integer_labels=False,
        create_plain_ops=_TotalVariationOps,
    ),
}
