"""Runs a CUDA program through the driver API, with one allocation per buffer so that memory checkers see bounds."""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_size_t, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._backends.cuda.driver import Device, DriverError
from .._backends.cuda.program import Program
from .._compiler.dtypes import PACKED_SIGN, get_item_size, get_storage_bytes

_RunFunction = ctypes.CFUNCTYPE(c_char_p, c_void_p, c_void_p, c_void_p)
# As a float of any width this is NaN, so an element that a kernel should have written cannot pass for a result.
_POISON = 0xFF


class DeviceBuffer:
    """A copy of `array` in device memory, `byte_offset` bytes after an aligned address."""

    def __init__(self, device: Device, array: NDArray[Any], byte_offset: int = 0) -> None:
        self._device, self.byte_count, self._allocation = device, array.nbytes, c_void_p()
        source = np.ascontiguousarray(array)
        with device.use_context():
            device.call("cuMemAlloc_v2", byref(self._allocation), c_size_t(max(1, byte_offset + array.nbytes)))
            self.address = (self._allocation.value or 0) + byte_offset
            self._copy_bytes(self.address, source.ctypes.data)

    def _copy_bytes(self, destination: int, source: int) -> None:
        self._device.call("cuMemcpy", c_void_p(destination), c_void_p(source), c_size_t(self.byte_count))

    def read_bytes(self) -> NDArray[np.uint8]:
        result = np.empty(self.byte_count, np.uint8)
        with self._device.use_context():
            self._device.call("cuCtxSynchronize")
            self._copy_bytes(result.ctypes.data, self.address)
        return result

    def free_memory(self) -> None:
        with self._device.use_context():
            self._device.call("cuMemFree_v2", self._allocation)


def launch_program(program: Program, addresses: Sequence[int], stream: int = 0) -> None:
    run = _RunFunction(c_void_p.from_address(program.address).value or 0)
    if error := run(program.address, (c_void_p * len(addresses))(*addresses), stream):
        raise DriverError(error.decode())


def run_program(
    device: Device, program: Program, inputs: Sequence[NDArray[Any]], element_offset: int = 0
) -> list[NDArray[Any]]:
    """The outputs of `program`, with int2 as bytes. Each tensor starts `element_offset` after an aligned address."""
    nodes = (*program.graph.inputs, *program.graph.outputs)
    sizes = [get_storage_bytes(node.shape, node.dtype) for node in program.graph.outputs] + [program.workspace_bytes]
    arrays = [*inputs, *(np.full(size, _POISON, np.uint8) for size in sizes)]
    offsets = [element_offset * get_item_size(node.dtype) for node in nodes] + [0]
    buffers = [DeviceBuffer(device, array, offset) for array, offset in zip(arrays, offsets, strict=True)]
    try:
        launch_program(program, [buffer.address for buffer in buffers])
        outputs = [buffer.read_bytes() for buffer in buffers[len(inputs) : -1]]
    finally:
        for buffer in buffers:
            buffer.free_memory()
    return [
        output if node.dtype == PACKED_SIGN else output.view(node.dtype).reshape(node.shape)
        for output, node in zip(outputs, program.graph.outputs, strict=True)
    ]
