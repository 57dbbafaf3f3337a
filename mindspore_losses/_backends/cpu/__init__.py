"""Generates vectorized, multithreaded kernels for Linux on x86-64 and AArch64."""

from __future__ import annotations

import math
import platform
from typing import TYPE_CHECKING

from ..._compiler.ir import Graph, Op
from ..._compiler.scheduler import SCHEDULED_OPS
from ..target import Target

if TYPE_CHECKING:
    from .program import CpuProgram

SUPPORTED_OPS = SCHEDULED_OPS | {Op.NORM}
MAX_CONSTANT_COUNT = math.inf


def get_unavailable_reason(target: Target) -> str | None:
    if platform.system() != "Linux" or platform.machine() not in ("x86_64", "aarch64"):
        return "the CPU kernels need Linux on x86-64 or AArch64"
    from ..llvm.compilation import get_host_machine

    if platform.machine() == "x86_64" and not get_host_machine().has_feature("f16c"):
        return "this CPU lacks the F16C instructions"
    return None


def compile_program(graph: Graph) -> CpuProgram:
    from .program import CpuProgram

    return CpuProgram(graph)
