"""The LLVM modules of the kernels and the runtime, and their addresses in this process."""

from functools import cache
from typing import Any

from llvmlite import ir

from ..llvm.compilation import Machine, get_host_machine, load_host_function
from .codegen.kernel import emit_kernel
from .codegen.runtime import emit_runtime
from .codegen.transpose import emit_transpose
from .kernel_spec import KernelSpec, TransposeSpec

_ENTRY_NAME = "mindspore_losses_entry"


@cache
def get_vector_width(machine: Machine) -> int:
    """The number of float32 lanes in a vector register."""
    return 16 if machine.has_feature("avx512bw") else 8 if machine.has_feature("avx") else 4


def create_module(spec: KernelSpec | TransposeSpec | None, machine: Machine, name: str) -> Any:
    """A module that exports the kernel of `spec`, or the runtime for None, as `name`."""
    module = ir.Module()
    module.triple = machine.triple
    if spec is None:
        emit_runtime(module, name)
    elif isinstance(spec, TransposeSpec):
        emit_transpose(module, name, spec)
    else:
        emit_kernel(module, name, spec)
    return module


def load_function(spec: KernelSpec | TransposeSpec | None) -> int:
    return load_host_function(
        (__name__, spec), _ENTRY_NAME, lambda: create_module(spec, get_host_machine(), _ENTRY_NAME)
    )
