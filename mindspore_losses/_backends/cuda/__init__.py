"""Generates CUDA kernels from the IR, and launches them through the driver API on MindSpore's stream."""

import sys
from importlib.util import find_spec

from ..._compiler.scheduler import SCHEDULED_OPS
from ..target import Target
from .driver import DriverError, get_current_device
from .kernel import MAX_PARAMETERS
from .program import Program

SUPPORTED_OPS = SCHEDULED_OPS
# Constants are kernel parameters. The rest of those is for operands, and for the constants that gradients add.
MAX_CONSTANT_COUNT = MAX_PARAMETERS // 4
_MIN_CAPABILITY = (7, 0)
compile_program = Program


def get_unavailable_reason(target: Target) -> str | None:
    if target.device != "GPU":
        return "the device is not a GPU"
    if not target.is_cuda_enabled and target.allowed_backends is None:
        return "it has not run on a real GPU, so it is off unless MINDSPORE_LOSSES_CUDA=1"
    if sys.platform != "linux":
        return "generated kernels require Linux"
    if find_spec("llvmlite") is None:
        return "llvmlite is not installed"
    try:
        major, minor = get_current_device().capability
    except DriverError as error:
        return str(error)
    if (major, minor) < _MIN_CAPABILITY:
        return f"generated kernels require compute capability 7.0 or higher, but the GPU has {major}.{minor}"
    return None
