"""The structural similarity of images and volumes, at one scale and at several."""

from dataclasses import replace
from math import exp, isfinite
from numbers import Real
from typing import Any, NamedTuple

from .._compiler import functions as F
from .._compiler.dtypes import FLOAT_DTYPES, get_bit_width
from .._compiler.ir import Node, Op
from .._compiler.shapes import DYNAMIC_DIM, DYNAMIC_RANK, is_static, resize_axis
from . import inputs, windows
from .binary import convert_operands, find_mask_warnings
from .classification import COMMON_OPTIONS
from .options import Option, validate_float, validate_int
from .reducer import Reducer
from .spec import LossSpec

# The stabilizing constants of Wang et al. (2004), as fractions of the data range.
_K1, _K2 = 0.01, 0.03

DataRange = Node | tuple[float, float] | None


def _create_gaussian_taps(window_size: int, sigma: float) -> windows.Taps:
    taps = [exp(-0.5 * ((index - window_size // 2) / sigma) ** 2) for index in range(window_size)]
    total = sum(taps)
    return tuple(tap / total for tap in taps)


def _get_dtype_range(dtype: str) -> int | None:
    if dtype in FLOAT_DTYPES or dtype == "bool":
        return 1
    return 2 ** get_bit_width(dtype) - 1 if dtype.startswith("uint") else None


def _get_default_range(logits: Node, labels: Node) -> tuple[float, float]:
    first, second = _get_dtype_range(logits.dtype), _get_dtype_range(labels.dtype)
    if first is None or first != second:
        raise ValueError(
            f"'data_range' has no default for {logits.dtype} 'logits' and {labels.dtype} 'labels'. Bring both to one "
            "scale, and pass its largest pixel value, or a pair of the smallest and the largest."
        )
    return 0, first


class _ImagePair(NamedTuple):
    """s = x + y and d = x - y, for pixels from 0 to 1. With these, 1 - SSIM does not cancel near 0."""

    total: Node
    difference: Node
    valid_mask: Node | None
    axes: windows.Axes


def _prepare_images(
    logits: Node, labels: Node, mask: Node | None, data_range: DataRange, min_size: int, requirement: str
) -> _ImagePair:
    shape = logits.shape
    if shape != DYNAMIC_RANK and (len(shape) not in (4, 5) or any(DYNAMIC_DIM < size < min_size for size in shape[2:])):
        raise ValueError(
            f"'logits' must have shape (N, C, H, W) or (N, C, D, H, W), with each size after C at least {requirement}, "
            f"but has shape {shape}."
        )
    axes = (-3, -2, -1) if len(shape) == 5 else (-2, -1)
    x, y, valid_mask = convert_operands(logits, labels, mask)
    if shape == DYNAMIC_RANK:
        # This reshape fails for a volume, which would otherwise be filtered slice by slice.
        x, y = (F.reshape_like(z, z, (0, 1), (1, 2), (2, 3), (3, 4)) for z in (x, y))
    total = x + y
    if not isinstance(data_range, Node):
        low, high = data_range or _get_default_range(logits, labels)
        data_range = F.create_constant(high - low, "float64")
        total = inputs.apply_mask(total - 2 * low, valid_mask) if low else total
    scale = F.cast(1 / data_range, x.dtype)
    return _ImagePair(total * scale, (x - y) * scale, windows.expand_dynamic_mask(valid_mask, x, axes), axes)


def _compute_half_structure_loss(images: _ImagePair, taps: windows.Taps) -> Node:
    """1 - structure = 2 var(d) / (var(s) + var(d) + 2 C2)."""
    total, difference = (windows.compute_window_variance(z, images.valid_mask, images.axes, taps) for z in images[:2])
    return difference / (total + difference + 2 * _K2**2)


def _compute_half_ssim_loss(images: _ImagePair, taps: windows.Taps) -> Node:
    """1 - luminance = 2 mean(d)² / (mean(s)² + mean(d)² + 2 C1), and SSIM is luminance · structure."""
    total, difference = (
        F.square(windows.compute_window_mean(z, images.valid_mask, images.axes, taps)) for z in images[:2]
    )
    half_luminance_loss = difference / (total + difference + 2 * _K1**2)
    return half_luminance_loss + _compute_half_structure_loss(images, taps) * (1 - 2 * half_luminance_loss)


def _find_valid_windows(images: _ImagePair, window_size: int) -> Node | None:
    return windows.find_valid_windows(images.valid_mask, dict.fromkeys(images.axes, window_size))


def _compute_ssim(
    logits: Node,
    labels: Node,
    mask: Node | None,
    *,
    reducer: Reducer,
    data_range: DataRange,
    window_size: int,
    sigma: float,
) -> Node:
    images = _prepare_images(logits, labels, mask, data_range, window_size, f"window_size={window_size}")
    terms = _compute_half_ssim_loss(images, _create_gaussian_taps(window_size, sigma))
    # The common factor follows the reduction, where it takes no pass over memory.
    result = 2 * reducer.reduce_terms(terms, None, _find_valid_windows(images, window_size))
    return reducer.finalize_result(result, terms.shape, inputs.get_result_dtype(logits, labels))


def _average_pairs(x: Node, axis: int) -> Node:
    """Halve the size of `axis`, rounding up. As in the authors' code, a last element without a partner is kept."""
    size = x.shape[axis]
    if not is_static(x.shape):
        shape = x.shape if size == DYNAMIC_DIM else resize_axis(x.shape, axis, (size + 1) // 2)
        return Node(Op.AVERAGE_PAIRS, (x,), shape, x.dtype, axis)
    if size % 2:
        x = F.join([x, F.slice_axis(x, axis, size - 1, 1)], axis)
    pairs = F.reshape(x, (*x.shape[:axis], (size + 1) // 2, 2, *x.shape[len(x.shape) + axis + 1 :]))
    return F.squeeze(0.5 * (F.slice_axis(pairs, axis, 0, 1) + F.slice_axis(pairs, axis, 1, 1)), (axis,))


def _downsample_images(images: _ImagePair) -> _ImagePair:
    """A pixel is kept if all that it averages are."""
    total, difference, valid_mask, axes = images
    for axis in axes:
        total, difference = _average_pairs(total, axis), _average_pairs(difference, axis)
        if valid_mask is not None and not windows.is_broadcast(valid_mask, axis):
            valid_mask = _average_pairs(F.cast(valid_mask, "float32"), axis) > 0.75
    return _ImagePair(inputs.apply_mask(total, valid_mask), inputs.apply_mask(difference, valid_mask), valid_mask, axes)


def _compute_multi_scale_ssim(
    logits: Node,
    labels: Node,
    mask: Node | None,
    *,
    reducer: Reducer,
    data_range: DataRange,
    window_size: int,
    sigma: float,
    scale_weights: tuple[float, ...],
) -> Node:
    min_size = (window_size - 1) * 2 ** (len(scale_weights) - 1) + 1
    requirement = f"{min_size} for window_size={window_size} and {len(scale_weights)} 'scale_weights'"
    images = _prepare_images(logits, labels, mask, data_range, min_size, requirement)
    taps, axes = _create_gaussian_taps(window_size, sigma), images.axes
    valid_windows = _find_valid_windows(images, window_size)
    is_counted = None if valid_windows is None else F.reduce_sum(F.cast(valid_windows, "float32"), axes) > 0
    log_similarity, is_nonpositive = F.create_constant(0, images.total.dtype), F.create_constant(False, "bool")
    for index, weight in enumerate(scale_weights):
        images = _downsample_images(images) if index else images
        if weight:
            compute_half_loss = (
                _compute_half_ssim_loss if index == len(scale_weights) - 1 else _compute_half_structure_loss
            )
            window_mask = _find_valid_windows(images, window_size)
            loss = 2 * Reducer("mean", axes).reduce_terms(compute_half_loss(images, taps), None, window_mask)
            # A power of a term that is not positive has no finite derivative.
            log_similarity += weight * F.log1p(-F.select(loss >= 1, 0, loss))
            is_nonpositive = (loss >= 1) | is_nonpositive
    terms = F.select(is_nonpositive, 1, -F.expm1(log_similarity))
    result = reducer.reduce_terms(terms, None, is_counted)
    result = F.squeeze(result, axes) if reducer.reduction == "none" else result
    return reducer.finalize_result(result, terms.shape, inputs.get_result_dtype(logits, labels))


def _validate_scale_weights(name: str, value: Any) -> tuple[float, ...]:
    if not isinstance(value, (tuple, list)):
        raise TypeError(f"'{name}' must be a tuple of numbers, but got {value!r}.")
    weights = tuple(validate_float(name, weight) for weight in value)
    if not any(weights):
        raise ValueError(f"'{name}' must hold a positive number, but got {value!r}.")
    return weights


def _validate_data_range(name: str, value: Any) -> float | tuple[float, float] | None:
    if not isinstance(value, (tuple, list)):
        return None if value is None else validate_float(name, value, is_positive=True)
    if len(value) != 2 or not all(isinstance(bound, Real) and not isinstance(bound, bool) for bound in value):
        raise TypeError(f"'{name}' must be None, a number or a pair of numbers, but got {value!r}.")
    low, high = map(float, value)
    if not (low < high and isfinite(high - low)):
        raise ValueError(f"'{name}' must be a finite pair (low, high) with low < high, but got {value!r}.")
    return low, high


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
        Option("data_range", _validate_data_range, is_scalar=True),
        Option("window_size", _validate_window_size),
        Option("sigma", lambda name, value: validate_float(name, value, is_positive=True)),
    ),
    _compute_ssim,
    find_warnings=find_mask_warnings,
    is_float32_under_amp=True,
)
MULTI_SCALE_SSIM = replace(
    SSIM,
    name="multi_scale_ssim",
    options=(*SSIM.options, Option("scale_weights", _validate_scale_weights)),
    formula=_compute_multi_scale_ssim,
)
