"""Compiles kernels to PTX, which the driver compiles for its GPU, and loads each of them once."""

from functools import cache

from llvmlite import binding as llvm

from ..._compiler.code_cache import load_or_compile
from ..llvm.compilation import Machine, compile_assembly
from .codegen import KERNEL_NAME, generate_kernel_source
from .driver import Device
from .kernel import Kernel

# Every later GPU and driver accepts this PTX.
_MACHINE = Machine("nvptx64-nvidia-cuda", "sm_70", "+ptx64")


def compile_ptx(kernel: Kernel) -> bytes:
    source = generate_kernel_source(kernel)
    return load_or_compile(source, repr((llvm.llvm_version_info, _MACHINE)), lambda: compile_assembly(source, _MACHINE))


@cache
def load_kernel(kernel: Kernel, device: Device) -> int:
    """The CUfunction handle of `kernel`."""
    return device.load_function(compile_ptx(kernel), KERNEL_NAME)
