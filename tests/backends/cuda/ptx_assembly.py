"""Assembles kernels with `ptxas` from NVIDIA's CUDA 12 wheel. CUDA 13 has dropped sm_70."""

import re
import subprocess
from importlib import metadata
from pathlib import Path

import pytest


def get_local_memory_bytes(ptx, architecture):
    """The bytes of local memory that the kernel uses for its stack and for spills."""
    try:
        ptxas = metadata.distribution("nvidia-cuda-nvcc-cu12").locate_file("nvidia/cuda_nvcc/bin/ptxas")
    except metadata.PackageNotFoundError:
        pytest.skip("ptxas requires the package nvidia-cuda-nvcc-cu12")
    Path("kernel.ptx").write_bytes(ptx)
    result = subprocess.run([ptxas, "-v", f"-arch={architecture}", "kernel.ptx"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    sizes = re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", result.stderr)
    assert sizes, result.stderr
    return sum(map(int, sizes))
