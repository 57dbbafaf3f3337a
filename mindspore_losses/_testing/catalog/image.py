"""SSIM and total variation."""

from collections.abc import Mapping, Sequence
from functools import partial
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
from ..reference import Array, Reference, Shape, TermSum, divide_no_nan, reduce_terms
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
    has_luminance: bool = True,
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
    luminance = (2 * mean_x * mean_y + c1) / luminance_denominator if has_luminance else 1.0
    structure = (2 * (mean_xy - mean_x * mean_y) + c2) / structure_denominator
    value, reduction_vjp = reduce_terms(valid_windows * (1 - luminance * structure), valid_windows, reduction)

    def compute_vjp(grad_output: Array) -> tuple[Array | TermSum, ...]:
        scale = -2.0 * reduction_vjp(grad_output) * valid_windows
        margins = [(0, 0)] * 2 + [(window_size - 1, window_size - 1)] * (x.ndim - 2)

        def transpose_filter(window_gradient: TermSum) -> TermSum:
            return (scale * window_gradient).apply(lambda z: _filter_windows(np.pad(z, margins), taps))

        def compute_image_gradient(image: Array, other: Array, mean: Array, other_mean: Array) -> TermSum:
            grad_covariance = TermSum.wrap(luminance / structure_denominator)
            grad_mean = (
                has_luminance * structure / luminance_denominator * (TermSum.wrap(other_mean) - luminance * mean)
            )
            grad_mean += grad_covariance * (TermSum.wrap(structure * mean) - other_mean)
            second_moments = other * transpose_filter(grad_covariance)
            return transpose_filter(grad_mean) + second_moments - image * transpose_filter(grad_covariance * structure)

        return compute_image_gradient(x, y, mean_x, mean_y), compute_image_gradient(y, x, mean_y, mean_x)

    return Reference(value, compute_vjp)


def _create_pooling_matrix(size: int) -> Array:
    """Row i averages the elements 2i and 2i + 1, as far as they exist."""
    members = np.arange(size) // 2 == np.arange((size + 1) // 2)[:, None]
    return np.asarray(members / members.sum(1, keepdims=True))


def _transform_axes(image: Array, matrices: Sequence[Array]) -> Array:
    for axis, matrix in enumerate(matrices, 2):
        image = np.moveaxis(np.moveaxis(image, axis, -1) @ matrix.T, -1, axis)
    return image


def _derive_scale_options(shape: Shape, options: Mapping[str, Any]) -> dict[str, Any]:
    """Two scales of small windows, for samples that are too small for the defaults."""
    small_options = {"window_size": 3, "scale_weights": (0.4, 0.6)} if min(shape[2:]) <= 160 else {}
    return {name: value for name, value in small_options.items() if name not in options}


def compute_multi_scale_ssim_reference(
    x: Array, y: Array, mask: Array | None = None, reduction: str = "mean", **options: Any
) -> Reference:
    options |= _derive_scale_options(x.shape, options)
    weights = options.pop("scale_weights", (0.0448, 0.2856, 0.3001, 0.2363, 0.1333))
    valid_mask, axes = np.broadcast_to(True if mask is None else mask != 0, x.shape), tuple(range(2, x.ndim))
    x, y = np.where(valid_mask, x, 0), np.where(valid_mask, y, 0)
    scales, similarity = [], np.ones(x.shape[:2] + (1,) * len(axes))
    for index, weight in enumerate(weights):
        windows = compute_ssim_reference(x, y, valid_mask, "none", has_luminance=index == len(weights) - 1, **options)
        losses = TermSum.wrap(windows.value).value
        counts = (_filter_windows(1.0 - valid_mask, np.ones(options.get("window_size", 11))) == 0).sum(
            axes, keepdims=True
        )
        mean = np.maximum(1 - divide_no_nan(losses.sum(axes, keepdims=True), counts), 0)
        similarity = similarity * mean**weight
        matrices = [_create_pooling_matrix(size) for size in x.shape[2:]]
        scales.append((windows, counts, divide_no_nan(weight, mean * counts), matrices))
        x, y, masked_fraction = (_transform_axes(z, matrices) for z in (x, y, 1.0 - valid_mask))
        valid_mask = masked_fraction == 0
    value, reduction_vjp = reduce_terms(1 - similarity.squeeze(axes), scales[0][1].squeeze(axes) > 0, reduction)

    def compute_vjp(grad_output: Array) -> list[TermSum]:
        scale = similarity * np.expand_dims(reduction_vjp(grad_output), axes)
        gradients: list[TermSum] = []
        for windows, _, factor, matrices in reversed(scales):
            unpool = partial(_transform_axes, matrices=[matrix.T for matrix in matrices])
            coarser = [gradient.apply(unpool) for gradient in gradients] or [TermSum.wrap(0)] * 2
            gradients = [TermSum.wrap(a) + b for a, b in zip(windows.vjp(scale * factor), coarser, strict=True)]
        return gradients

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


def _generate_similar_images(case: Case, generator: Generator) -> list[Array]:
    """Independent images would have terms near 0, where their powers are ill-conditioned."""
    image, noise = (generate_uniform(case.shape, "float32", generator) for _ in range(2))
    return [image.astype(case.dtype), (0.75 * image + 0.25 * noise).astype(case.dtype)]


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

    def compare_windows(self, x: Tensor, y: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
        """The luminance and the structure factor of each window, and 1 or 0 for whether it is kept."""
        mean_x, mean_y = self.filter_windows(x), self.filter_windows(y)
        product, squares = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
        covariance = self.filter_windows(x * y) - product
        variances = self.filter_windows(x * x) + self.filter_windows(y * y) - squares
        if mask is not None:
            mask = ops.cast(self.filter_windows(1 - ops.cast(mask, x.dtype).broadcast_to(x.shape)) == 0, x.dtype)
        return (2 * product + self.c1) / (squares + self.c1), (2 * covariance + self.c2) / (variances + self.c2), mask

    def construct(self, x: Tensor, y: Tensor, mask: Tensor | None = None) -> Tensor:
        luminance, structure, mask = self.compare_windows(x, y, mask)
        return reduce_with_ops(1 - luminance * structure, mask, self.reduction)


class _MultiScaleSSIMOps(_SSIMOps):
    def __init__(self, scale_weights: tuple[float, ...] = image_losses.SCALE_WEIGHTS, **options: Any) -> None:
        super().__init__(**options)
        self.scale_weights = scale_weights

    def downsample_images(self, images: Tensor) -> Tensor:
        if images.shape[2] % 2:
            images = ops.concat((images, images[:, :, -1:]), 2)
        if images.shape[3] % 2:
            images = ops.concat((images, images[:, :, :, -1:]), 3)
        return ops.avg_pool2d(images, 2, 2)

    def construct(self, x: Tensor, y: Tensor, mask: Tensor | None = None) -> Tensor:
        similarity, is_counted = 1.0, None
        for index, weight in enumerate(self.scale_weights):
            if index:
                mask = (
                    None if mask is None else self.downsample_images(ops.cast(mask, x.dtype).broadcast_to(x.shape)) == 1
                )
                x, y = self.downsample_images(x), self.downsample_images(y)
            luminance, structure, is_kept = self.compare_windows(x, y, mask)
            terms = 1 - (luminance * structure if index == len(self.scale_weights) - 1 else structure)
            if is_kept is None:
                loss = terms.mean((2, 3))
            else:
                loss = (terms * is_kept).sum((2, 3)) / ops.maximum(is_kept.sum((2, 3)), 1)
                is_counted = is_counted if index else is_kept.max((2, 3))
            similarity = similarity * ops.relu(1 - loss) ** weight
        return reduce_with_ops(1 - similarity, is_counted, self.reduction)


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


def _enlarge_images(shape: Shape, min_size: int) -> Shape:
    return shape[:2] + tuple(max(size, min_size) for size in shape[2:])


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
        fit_shape=partial(_enlarge_images, min_size=3),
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
    "multi_scale_ssim": LossInfo(
        loss_class=image_losses.MultiScaleSSIMLoss,
        function=functional.multi_scale_ssim_loss,
        reference=compute_multi_scale_ssim_reference,
        generate_inputs=_generate_similar_images,
        optional_inputs=("mask",),
        sample_shape=(3, 2, 8, 39),
        benchmark_shape=(16, 3, 256, 256),
        fit_shape=partial(_enlarge_images, min_size=5),
        options={"data_range": 2.0, "sigma": 1.0},
        full_case={"mask_shape": (3, 1, 1, 39)},
        extra_cases=[{"shape": (1, 2, 5, 6, 19), "reduction": "none", "options": {"scale_weights": (1, 0.5)}}],
        derive_options=lambda case: _derive_scale_options(case.shape, case.options),
        error_inputs=[
            ErrorInput(ValueError, r"161.*scale_weights.*\(1, 2, 12, 13\)", inputs=(_IMAGES, _IMAGES)),
            *(ErrorInput(ValueError, "scale_weights", {"scale_weights": weights}) for weights in ((), (1, -1))),
            ErrorInput(TypeError, "scale_weights", {"scale_weights": 5}),
        ],
        ranks=range(4, 6),
        supports_float_labels=False,
        supports_integer_labels=False,
        create_plain_ops=_MultiScaleSSIMOps,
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
