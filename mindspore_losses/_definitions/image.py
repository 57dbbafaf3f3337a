"""Total variation, over the last two axes."""

from .._compiler import functions as F
from .._compiler.decompositions import clamp_value, get_max_finite
from .._compiler.dtypes import FLOAT_DTYPES
from .._compiler.ir import Node
from .._compiler.shapes import DYNAMIC_RANK, is_known
from . import inputs, windows
from .binary import attach_derivatives
from .classification import COMMON_OPTIONS
from .options import Option, validate_bool
from .reducer import Reducer
from .spec import LossSpec

_AXES = _HEIGHT_AXIS, _WIDTH_AXIS = -2, -1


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
        valid_down, valid_right = (windows.find_valid_windows(valid_mask, {axis: 2}) for axis in _AXES)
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
    for axis in _AXES:
        # A single row or column has no differences in that direction.
        if image.shape == DYNAMIC_RANK or image.shape[axis] != 1:
            valid_pairs = windows.find_valid_windows(valid_mask, {axis: 2})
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
    valid_mask = windows.expand_dynamic_mask(inputs.convert_mask(mask, shape), image, _AXES)
    if valid_mask is None and not is_known(shape[-2:]):
        # H or W may turn out to be 1. Under a mask, the mean of no differences is 0.
        valid_mask = F.broadcast_like(F.create_constant(True, "bool"), image)
    if shape[-2:] == (1, 1) or (isotropic and 1 in shape[-2:]):
        result = _compute_zero_variation(image, reducer, isotropic)
    else:
        compute_variation = _compute_isotropic_variation if isotropic else _compute_anisotropic_variation
        result = compute_variation(image, valid_mask, reducer)
    return reducer.finalize_result(result, image.shape, inputs.get_result_dtype(image))


TOTAL_VARIATION = LossSpec(
    "total_variation",
    ("input", "mask"),
    (*COMMON_OPTIONS, Option("isotropic", validate_bool)),
    _compute_total_variation,
    required_input_count=1,
    find_warnings=lambda image, mask: inputs.find_ambiguous_masks(image.shape, mask),
    is_float32_under_amp=True,
)
