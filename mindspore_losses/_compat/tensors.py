"""The memory of tensors."""

from types import SimpleNamespace
from typing import Any

import mindspore
import numpy as np
from mindspore import Tensor
from numpy.typing import NDArray

from .probe import VERSION

# Before 2.10, data_ptr neither waits for pending ops nor counts a view's offset.
_IS_DATA_PTR_RELIABLE = VERSION >= (2, 10)


class PayloadArray(np.ndarray[Any, Any]):
    """An array that keeps `payload` alive for as long as a tensor holds it."""

    payload: Any


def create_payload_array(payload: object) -> PayloadArray:
    array = np.zeros(1, np.float32).view(PayloadArray)
    array.payload = payload
    return array


def synchronize_tensor(tensor: Tensor) -> None:
    """Return once the tensor is computed, without copying it."""
    if mindspore.get_context("device_target") == "CPU":
        get_host_memory(tensor)
    else:
        mindspore.runtime.synchronize()


def _create_strided_view(tensor: Tensor) -> NDArray[Any]:
    """NumPy copies a strided tensor ten times as fast as MindSpore does."""
    size = tensor.itemsize
    layout = {"shape": tensor.shape, "strides": tuple(size * step for step in tensor.stride()), "typestr": f"u{size}"}
    return np.asarray(SimpleNamespace(__array_interface__={"data": (tensor.data_ptr(), True), "version": 3, **layout}))


def get_host_memory(tensor: Tensor) -> tuple[int, Any]:
    """The address of a CPU tensor's elements in C order, once they are computed, and the object that owns them."""
    # asnumpy copies every view, such as the result of a reshape.
    if not _IS_DATA_PTR_RELIABLE or tensor.has_init:
        array = tensor.asnumpy()
    elif tensor.is_contiguous():
        return tensor.data_ptr(), tensor
    else:
        array = _create_strided_view(tensor)
    array = array if array.flags.c_contiguous else array.copy()
    return array.ctypes.data, array
