"""Runs the CUDA back end on the host: the same kernel IR and launcher, on the driver in `emulated_driver.c`."""

import ctypes
import re
from contextlib import contextmanager
from unittest import mock

from llvmlite import binding as llvm

from mindspore_losses._backends.cuda import driver, ptx
from mindspore_losses._backends.cuda.codegen import KERNEL_NAME, generate_kernel_source
from mindspore_losses._backends.llvm.compilation import load_host_function

INTRINSICS = {
    "llvm.nvvm.read.ptx.sreg.tid.x": "emulate_tid_x",
    "llvm.nvvm.read.ptx.sreg.ctaid.x": "emulate_ctaid_x",
    "llvm.nvvm.barrier0": "emulate_barrier",
    "llvm.nvvm.shfl.sync.bfly.i32": "emulate_shuffle",
    "llvm.nvvm.ex2.approx.ftz.f": "emulate_exp2",
}
# Every kernel that this process has compiled for the host.
compiled_kernels = set()


def convert_to_host_source(source, parameter_count):
    """Renames the intrinsics, and adds an entry point that takes the parameters as `cuLaunchKernel` does."""
    source = re.sub(r"llvm\.nvvm\.[\w.]+", lambda match: INTRINSICS[match[0]], source.replace("ptx_kernel", "internal"))
    lines = ["define void @run_kernel(ptr %parameters) {"]
    for index in range(parameter_count):
        lines += [
            f"%slot{index} = getelementptr ptr, ptr %parameters, i64 {index}",
            f"%pointer{index} = load ptr, ptr %slot{index}",
            f"%value{index} = load i64, ptr %pointer{index}",
        ]
    arguments = ", ".join(f"i64 %value{index}" for index in range(parameter_count))
    return "\n".join([source, *lines, f"call void @{KERNEL_NAME}({arguments})", "ret void", "}"])


def compile_for_host(kernel):
    compiled_kernels.add(kernel)
    source = convert_to_host_source(generate_kernel_source(kernel), kernel.parameter_count)
    address = load_host_function(source, "run_kernel", lambda: source)
    return str(address).encode()


@contextmanager
def emulate_device(library_path, device_id=0):
    library = ctypes.CDLL(str(library_path))
    for name in INTRINSICS.values():
        llvm.add_symbol(name, ctypes.cast(getattr(library, name), ctypes.c_void_p).value)
    device = driver.Device(device_id, str(library_path))
    with (
        mock.patch.object(driver, "get_device", return_value=device),
        mock.patch.object(ptx, "compile_ptx", compile_for_host),
    ):
        yield device
