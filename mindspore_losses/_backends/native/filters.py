"""SSIM's window filters as one kernel each, instead of a slice, a product and a sum for every tap."""

from collections.abc import Callable
from functools import lru_cache
from math import prod

import numpy as np
from mindspore import ops

from ..._compiler import functions as F
from ..._compiler.ir import Node, Op
from ..._compiler.shapes import is_known
from ..._definitions import windows
from ..._definitions.reducer import Reducer
from ..composed.primitives import call_kernel, call_like, create_tensor_literal, get_primitive
from ..constraints import supports_kernels
from ..target import Target
from .elementwise import Forms

# A band matrix has size² elements, and the product takes `size` multiplications for each pixel.
_MAX_BAND_SIZE = 2048


def fold_factor_into_taps(node: Node) -> Node:
    """The gradient of a filtered square is twice a filter's result, which then takes no pass of its own."""
    if node.op is not Op.MUL:
        return node
    for factor, x in (node.inputs, node.inputs[::-1]):
        if factor.op is Op.CONSTANT and x.op is Op.CORRELATE:
            axis, taps, padding = x.attributes
            return F.correlate(x.inputs[0], axis, tuple(factor.attributes * tap for tap in taps), padding)
    return node


@lru_cache(maxsize=16)
def _create_band_matrix(size: int, taps: tuple[float, ...], padding: int, is_transposed: bool) -> Node:
    """The matrix whose element (i, j) is the weight of input i in output j."""
    result_size = size + 2 * padding + 1 - len(taps)
    band = np.sum([tap * np.eye(size, result_size, padding - offset) for offset, tap in enumerate(taps)], 0)
    return create_tensor_literal(np.ascontiguousarray(band.T if is_transposed else band), "float32")


def _multiply_band(node: Node) -> Node:
    (x,), (axis, taps, padding) = node.inputs, node.attributes
    band = _create_band_matrix(x.shape[axis], taps, padding, axis == -2)
    return call_kernel(node, "MatMulExt", *((band, x) if axis == -2 else (x, band)))


def _convolve(node: Node) -> Node:
    (x,), (axis, taps, padding) = node.inputs, node.attributes
    kernel_size = (len(taps), 1) if axis == -2 else (1, len(taps))
    pads = (padding, padding, 0, 0) if axis == -2 else (0, 0, padding, padding)
    images, result = (F.reshape(y, (y.size // (y.shape[-2] * y.shape[-1]), 1, *y.shape[-2:])) for y in (x, node))
    weight = create_tensor_literal(np.reshape(taps, (1, 1, *kernel_size)), "float32")
    convolution = get_primitive(ops.Conv2D, 1, kernel_size, 1, "pad", pads)
    return F.reshape(call_like(result, convolution, images, weight), node.shape)


def _select_filter_kernel(x: Node, axis: int, target: Target) -> Callable[[Node], Node] | None:
    if not is_known(x.shape):
        return None
    if supports_kernels("MatMulExt", x, target):
        return _multiply_band if x.shape[axis] <= _MAX_BAND_SIZE else None
    return _convolve if supports_kernels("Conv2D", x, target) else None


def lower_correlate(node: Node, target: Target) -> Node:
    (x,), (axis, taps, padding) = node.inputs, node.attributes
    apply_kernel = _select_filter_kernel(x, axis, target)
    if apply_kernel is None:
        return node
    if axis >= -2:
        return apply_kernel(node)
    rows = F.reshape(x, (*x.shape[: axis + 1], prod(x.shape[axis + 1 :])))
    return F.reshape(apply_kernel(F.correlate(rows, -2, taps, padding)), node.shape)


def _center_images(target: Target, x: Node, valid_mask: Node | None, axes: windows.Axes) -> tuple[Node, Node] | None:
    """`x` minus the mean of each image's kept pixels, and that mean; or None if a filter has no kernel."""
    if not all(_select_filter_kernel(x, axis, target) for axis in axes):
        return None
    offset = F.stop_gradient(Reducer("mean", axes).reduce_terms(F.stop_gradient(x), None, valid_mask, is_masked=True))
    return x - offset, offset


_NO_FILTER_KERNEL = "no kernel filters these images in float32"


def lower_window_mean(
    target: Target, x: Node, valid_mask: Node | None, axes: windows.Axes, taps: windows.Taps
) -> Forms | str:
    """It shares its filters with `lower_window_variance`."""
    centered = _center_images(target, x, valid_mask, axes)
    return (
        _NO_FILTER_KERNEL
        if centered is None
        else {"none": windows.filter_windows(centered[0], axes, taps) + centered[1]}
    )


def lower_window_variance(
    target: Target, x: Node, valid_mask: Node | None, axes: windows.Axes, taps: windows.Taps
) -> Forms | str:
    """mean(x²) - mean(x)² takes two filters. Around the image's mean, its error no longer depends on an offset."""
    centered = _center_images(target, x, valid_mask, axes)
    if centered is None:
        return _NO_FILTER_KERNEL
    mean, mean_square = (windows.filter_windows(z, axes, taps) for z in (centered[0], F.square(centered[0])))
    variance = mean_square - F.square(mean)
    return {"none": F.with_derivative(F.maximum(0, variance), variance, F.create_constant(1, x.dtype))}
