"""The calls into the CUDA driver API. The driver library comes with the GPU driver, so no toolkit is needed."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_void_p
from functools import cache

import mindspore

# The values of CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR.
_CAPABILITY_ATTRIBUTES = (75, 76)


class DriverError(RuntimeError):
    """A call into the CUDA driver failed."""


class Device:
    """One GPU and its primary context, which is the context that MindSpore's CUDA runtime uses."""

    def __init__(self, device_id: int, library_name: str = "libcuda.so.1") -> None:
        try:
            self._library = ctypes.CDLL(library_name)
        except OSError as error:
            raise DriverError(f"the CUDA driver cannot be loaded: {error}") from error
        self._handle = c_int()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", byref(self._handle), device_id)
        self.capability = tuple(map(self._get_attribute, _CAPABILITY_ATTRIBUTES))
        self.context = c_void_p()
        self.call("cuDevicePrimaryCtxRetain", byref(self.context), self._handle)

    def get_symbol_address(self, name: str) -> int:
        return ctypes.cast(getattr(self._library, name), c_void_p).value or 0

    def load_function(self, ptx: bytes, name: str) -> int:
        """Compile `ptx` for this GPU, and return the handle of its kernel `name`. The module is never unloaded."""
        module, function = c_void_p(), c_void_p()
        with self.use_context():
            self.call("cuModuleLoadData", byref(module), ptx)
            self.call("cuModuleGetFunction", byref(function), module, name.encode())
        return function.value or 0

    @contextmanager
    def use_context(self) -> Iterator[None]:
        self.call("cuCtxPushCurrent_v2", self.context)
        try:
            yield
        finally:
            self.call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def _get_attribute(self, attribute: int) -> int:
        value = c_int()
        self.call("cuDeviceGetAttribute", byref(value), attribute, self._handle)
        return value.value

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, name)(*arguments):
            message = c_char_p()
            self._library.cuGetErrorString(status, byref(message))
            raise DriverError(f"{name} failed with CUDA error {status}: {(message.value or b'unknown').decode()}")


@cache
def get_device(device_id: int) -> Device:
    return Device(device_id)


def get_current_device() -> Device:
    return get_device(mindspore.get_context("device_id"))
