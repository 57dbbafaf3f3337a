"""SSIM's window filters as one kernel each, instead of a slice, a product and a sum for every tap."""

from functools import lru_cache

import numpy as np
from mindspore import ops

from ..._compiler import functions as F
from ..._compiler.ir import Node, Op
from ..._compiler.shapes import is_static
from ..composed.primitives import call_kernel, call_like, create_tensor_literal, get_primitive
from ..constraints import supports_kernels
from ..target import Target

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
    if x.shape[axis] > _MAX_BAND_SIZE:
        return node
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


def lower_correlate(node: Node, target: Target) -> Node:
    (x,) = node.inputs
    # amp would run either kernel in 16 bits.
    if (target.has_amp_strategy and target.mode == "graph") or not is_static(x.shape):
        return node
    if supports_kernels("MatMulExt", x, target):
        return _multiply_band(node)
    return _convolve(node) if supports_kernels("Conv2D", x, target) else node
