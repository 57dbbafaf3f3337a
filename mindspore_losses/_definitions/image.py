"""SSIM and total variation, over the last two axes."""

from math import exp
from typing import Any

from .._compiler import functions as F
from .._compiler.decompositions import clamp_value, get_max_finite
from .._compiler.dtypes import FLOAT_DTYPES
from .._compiler.ir import Node
from .._compiler.shapes import DYNAMIC_DIM, DYNAMIC_RANK, is_static
from . import inputs
from .binary import attach_derivatives, convert_operands, find_mask_warnings
from .classification import COMMON_OPTIONS
from .options import Option, create_float_option, validate_bool, validate_float, validate_int
from .reducer import Reducer
from .spec import LossSpec

_HEIGHT_AXIS, _WIDTH_AXIS = -2, -1
# The stabilizing constants of Wang et al. (2004), as fractions of the data range.
_K1, _K2 = 0.01, 0.03


def _create_gaussian_taps(window_size: int, sigma: float) -> tuple[float, ...]:
    taps = [exp(-0.5 * ((index - window_size // 2) / sigma) ** 2) for index in range(window_size)]
    return tuple(tap / sum(taps) for tap in taps)


def _filter_windows(x: Node, taps: tuple[float, ...]) -> Node:
    return F.correlate(F.correlate(x, _HEIGHT_AXIS, taps), _WIDTH_AXIS, taps)


def _find_valid_windows(valid_mask: Node | None, height: int, width: int) -> Node | None:
    """The mask of the windows in which every pixel is kept. An axis along which the mask is broadcast stays so."""
    if valid_mask is None:
        return None
    masked_counts = 1 - F.cast(valid_mask, "float32")
    for axis, size in ((_HEIGHT_AXIS, height), (_WIDTH_AXIS, width)):
        is_broadcast = valid_mask.shape != DYNAMIC_RANK and (
            -axis > len(valid_mask.shape) or valid_mask.shape[axis] == 1
        )
        if size > 1 and not is_broadcast:
            masked_counts = F.correlate(masked_counts, axis, (1.0,) * size)
    return masked_counts < 0.5


def _expand_dynamic_mask(valid_mask: Node | None, image: Node) -> Node | None:
    """A dynamic dimension of a mask may turn out to be 1, which no window fits."""
    is_dynamic = valid_mask is not None and min(valid_mask.shape[-2:], default=0) < 0
    return F.broadcast_like(valid_mask, image) if valid_mask is not None and is_dynamic else valid_mask


def _compute_ssim(
    logits: Node,
    labels: Node,
    mask: Node | None,
    *,
    reducer: Reducer,
    data_range: Node,
    window_size: int,
    sigma: float,
) -> Node:
    shape = logits.shape
    if shape != DYNAMIC_RANK and (len(shape) != 4 or any(DYNAMIC_DIM < size < window_size for size in shape[2:])):
        raise ValueError(
            f"'logits' must have shape (N, C, H, W) with H and W at least window_size={window_size}, "
            f"but has shape {shape}."
        )
    x, y, valid_mask = convert_operands(logits, labels, mask)
    taps = _create_gaussian_taps(window_size, sigma)
    # With s = x + y and d = x - y, SSIM needs four filtered maps instead of five, and 1 - SSIM does not cancel near 0:
    # 1 - luminance = 2 mean(d)² / (mean(s)² + mean(d)² + 2 C1)
    # 1 - structure = 2 var(d) / (var(s) + var(d) + 2 C2).
    scale = F.cast(1 / data_range, x.dtype)
    total, difference = (x + y) * scale, (x - y) * scale
    total_square, difference_square = (F.square(_filter_windows(z, taps)) for z in (total, difference))
    total_variance = _filter_windows(F.square(total), taps) - total_square
    difference_variance = _filter_windows(F.square(difference), taps) - difference_square
    half_luminance_loss = difference_square / (total_square + difference_square + 2 * _K1**2)
    half_structure_loss = difference_variance / (total_variance + difference_variance + 2 * _K2**2)
    # Half of each term. The common factor follows the reduction, where it takes no pass over memory.
    terms = half_luminance_loss + half_structure_loss * (1 - 2 * half_luminance_loss)
    valid_windows = _find_valid_windows(_expand_dynamic_mask(valid_mask, x), window_size, window_size)
    result = 2 * reducer.reduce_terms(terms, None, valid_windows)
    return reducer.finalize_result(result, terms.shape, inputs.get_result_dtype(logits, labels))


def _compute_differences(image: Node, axis: int) -> Node:
    if image.dtype in FLOAT_DTYPES:
        image = inputs.promote(image, inputs.get_compute_dtype(image))
    return inputs.compute_error(F.crop_axis(image, axis, 1, 0), F.crop_axis(image, axis, 0, 1))[0]


def _compute_hypotenuse(first: Node, second: Node) -> Node:
    """√(first² + second²), which overflows only if its result does. Its gradient is 0 at 0."""
    limit = get_max_finite(first.dtype) / 8
    scale = F.stop_gradient(clamp_value(abs(F.stop_gradient(first)) + abs(F.stop_gradient(second)), 1 / limit, limit))
    first_ratio, second_ratio = first * (1 / scale), second * (1 / scale)
    root = F.safe_sqrt(F.square(first_ratio) + F.square(second_ratio))
    reciprocal = 1 / F.maximum(1 / limit, root)
    return attach_derivatives(scale * root, (first, first_ratio * reciprocal), (second, second_ratio * reciprocal))


def _compute_isotropic_variation(image: Node, valid_mask: Node | None, reducer: Reducer) -> Node:
    if valid_mask is not None:
        valid_mask = F.broadcast_like(valid_mask, image)
        valid_down, valid_right = _find_valid_windows(valid_mask, 2, 1), _find_valid_windows(valid_mask, 1, 2)
        assert valid_down is not None
        assert valid_right is not None
        valid_mask = F.crop_axis(valid_down, _WIDTH_AXIS, 0, 1) & F.crop_axis(valid_right, _HEIGHT_AXIS, 0, 1)
    down, right = (
        inputs.apply_mask(F.crop_axis(_compute_differences(image, axis), other_axis, 0, 1), valid_mask)
        for axis, other_axis in ((_HEIGHT_AXIS, _WIDTH_AXIS), (_WIDTH_AXIS, _HEIGHT_AXIS))
    )
    return reducer.reduce_terms(_compute_hypotenuse(down, right), None, valid_mask, is_masked=True)


def _compute_anisotropic_variation(image: Node, valid_mask: Node | None, reducer: Reducer) -> Node:
    result = F.create_constant(0, inputs.get_compute_dtype(image))
    for axis, window in ((_HEIGHT_AXIS, (2, 1)), (_WIDTH_AXIS, (1, 2))):
        # A single row or column has no differences in that direction.
        if image.shape == DYNAMIC_RANK or image.shape[axis] != 1:
            valid_pairs = _find_valid_windows(valid_mask, *window)
            terms = abs(inputs.apply_mask(_compute_differences(image, axis), valid_pairs))
            reduced = reducer.reduce_terms(terms, None, valid_pairs, is_masked=True)
            result += F.pad_axis(reduced, axis, 0, 1) if reducer.reduction == "none" else reduced
    return result


def _compute_zero_variation(image: Node, reducer: Reducer, isotropic: bool) -> Node:
    """For an image in which no pixel has the differences that the formula needs."""
    if isotropic and image.shape[-2:] != (1, 1):
        raise ValueError(f"isotropic=True needs differences along both H and W, but 'input' has shape {image.shape}.")
    values = inputs.promote(image, inputs.get_compute_dtype(image))
    # Unlike a constant, these zeros give the image a gradient in every transform.
    zeros = F.select(values < values, values, 0)
    if reducer.reduction != "none":
        return F.reduce_sum(zeros, None)
    return F.crop_axis(F.crop_axis(zeros, _HEIGHT_AXIS, 0, 1), _WIDTH_AXIS, 0, 1) if isotropic else zeros


def _compute_total_variation(image: Node, mask: Node | None, *, reducer: Reducer, isotropic: bool) -> Node:
    shape = image.shape
    if shape != DYNAMIC_RANK and (len(shape) < 2 or 0 in shape[-2:]):
        raise ValueError(f"'input' must have shape (..., H, W) with at least one pixel, but has shape {shape}.")
    valid_mask = _expand_dynamic_mask(inputs.convert_mask(mask, shape), image)
    if valid_mask is None and not is_static(shape[-2:]):
        # H or W may turn out to be 1. Under a mask, the mean of no differences is 0.
        valid_mask = F.broadcast_like(F.create_constant(True, "bool"), image)
    if shape[-2:] == (1, 1) or (isotropic and 1 in shape[-2:]):
        result = _compute_zero_variation(image, reducer, isotropic)
    else:
        compute_variation = _compute_isotropic_variation if isotropic else _compute_anisotropic_variation
        result = compute_variation(image, valid_mask, reducer)
    return reducer.finalize_result(result, image.shape, inputs.get_result_dtype(image))


def _validate_window_size(name: str, value: Any) -> int:
    size = validate_int(name, value)
    if size < 1 or size % 2 == 0:
        raise ValueError(f"'{name}' must be a positive odd number, but got {value!r}.")
    return size


SSIM = LossSpec(
    "ssim",
    ("logits", "labels", "mask"),
    (
        *COMMON_OPTIONS,
        create_float_option("data_range", is_positive=True),
        Option("window_size", _validate_window_size),
        Option("sigma", lambda name, value: validate_float(name, value, is_positive=True)),
    ),
    _compute_ssim,
    find_warnings=find_mask_warnings,
    is_float32_under_amp=True,
)
TOTAL_VARIATION = LossSpec(
    "total_variation",
    ("input", "mask"),
    (*COMMON_OPTIONS, Option("isotropic", validate_bool)),
    _compute_total_variation,
    required_input_count=1,
    find_warnings=lambda image, mask: inputs.find_ambiguous_masks(image.shape, mask),
    is_float32_under_amp=True,
)
