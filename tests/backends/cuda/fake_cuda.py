"""CUDA libraries with which MindSpore's real GPU plugin runs without a GPU.

Device memory is host memory, and MindSpore's own kernels cannot run. The driver is the one in `emulated_driver.c`.
"""

import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import mindspore

PLUGIN_DIRECTORY = Path(mindspore.__file__).parent / "lib" / "plugin"
GPU_PLUGIN = PLUGIN_DIRECTORY / "libmindspore_gpu.so.11.6"
DRIVER_NAME, RUNTIME_NAME = "libcuda.so.1", "libcudart.so.11.0"
DRIVER_SOURCE = Path(__file__).with_name("emulated_driver.c")
# The first word of every stream that the fake runtime creates.
STREAM_TAG = 0x5EA

# MindSpore reads the versions from these file names.
_FILE_NAMES = {RUNTIME_NAME: "libcudart.so.11.6.55", "libcudnn.so.8": "libcudnn.so.8.5.0"}
_ALLOCATE = "(void **out, size_t size) { return posix_memalign(out, 512, size); }"
_COPY = "(void *destination, void *source, size_t size) { memmove(destination, source, size);"
_COUNT_WAIT = "wait_count++; return 0; }"
_FILL = "(void *destination, int value, size_t size) { memset(destination, value, size); return 0; }"
_CREATE_STREAM = f"(long **out) {{ *out = malloc(8); **out = {STREAM_TAG}; return 0; }}"
_BODIES = {
    "cudaGetDeviceCount": "(int *count) { *count = 1; return 0; }",
    "cudaGetDevice": "(int *device) { *device = 0; return 0; }",
    # The major compute capability is at this offset.
    "cudaGetDeviceProperties": "(char *properties) { *(int *)(properties + 360) = 8; return 0; }",
    "cudaMemGetInfo": "(size_t *free, size_t *total) { *free = *total = 4UL << 30; return 0; }",
    **dict.fromkeys(("cudaDriverGetVersion", "cudaRuntimeGetVersion"), "(int *v) { *v = 11060; return 0; }"),
    **dict.fromkeys(("cudaMalloc", "cudaHostAlloc", "cudaMallocHost"), _ALLOCATE),
    "cudaMemcpyAsync": f"{_COPY} return 0; }}",
    "cudaMemcpy": f"{_COPY} {_COUNT_WAIT}",
    **dict.fromkeys((f"cuda{name}Synchronize" for name in ("Device", "Stream", "Event")), f"() {{ {_COUNT_WAIT}"),
    **dict.fromkeys(("cudaMemset", "cudaMemsetAsync"), _FILL),
    **dict.fromkeys(("cudaStreamCreate", "cudaStreamCreateWithFlags", "cudaStreamCreateWithPriority"), _CREATE_STREAM),
}


def _run_command(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def compile_library(path, *arguments):
    # Fortified `longjmp` rejects a jump from a coroutine's stack.
    _run_command("cc", "-O1", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", "-o", path, *arguments, "-lm")
    return path


def build_cuda_home(home):
    """Fill the directory `home`, and return the environment in which MindSpore takes it for CUDA 11.6."""
    binaries = [GPU_PLUGIN, *(PLUGIN_DIRECTORY / "gpu").iterdir()]
    symbols = defaultdict(set)
    for name, soname in re.findall(r" ((?:cu|__cuda|nvrtc)\w+)(?:@+(\S+))?\n", _run_command("nm", "-Du", *binaries)):
        symbols[soname or DRIVER_NAME].add(name)
    library_directory, stub_path = home / "lib64", home / "stub.c"
    library_directory.mkdir()
    for soname in set(re.findall(r"\[(lib(?:cu|nvrtc)[a-z]*\.so[.\d]+)\]", _run_command("readelf", "-d", GPU_PLUGIN))):
        lines = ["#include <stdlib.h>", "#include <string.h>", "unsigned wait_count;"]
        lines += [f"__attribute__((weak)) int {x}{_BODIES.get(x, '() { return 0; }')}" for x in symbols[soname]]
        stub_path.write_text("\n".join(lines))
        sources = [stub_path, DRIVER_SOURCE] if soname == DRIVER_NAME else [stub_path]
        path = library_directory / _FILE_NAMES.get(soname, soname)
        compile_library(path, f"-Wl,-Bsymbolic,-soname,{soname},--default-symver", *sources)
        if soname in _FILE_NAMES:
            (library_directory / soname).symlink_to(path)
    nvcc = home / "bin" / "nvcc"
    nvcc.parent.mkdir()
    nvcc.write_text("#!/bin/sh\necho 'Cuda compilation tools, release 11.6, V11.6.55'\n")
    nvcc.chmod(0o755)
    search_path = f"{nvcc.parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"CUDA_HOME": str(home), "LD_LIBRARY_PATH": str(library_directory), "PATH": search_path}
