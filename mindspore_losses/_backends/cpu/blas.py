"""Matrix products on SciPy's BLAS, which can add to their output, and release the GIL."""

import ctypes
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cython_blas
from threadpoolctl import ThreadpoolController

from . import threads

# BLAS packs the first operand's rows into a buffer that stays resident, so a tall output is computed in blocks.
MAX_BLOCK_ROWS = 4096

_get_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_get_thread_controller = cache(ThreadpoolController)


@cache
def _load_gemm(name: str) -> Callable[..., None]:
    """`scipy.linalg.blas` would copy a block of columns."""
    capsule = cython_blas.__pyx_capi__[name]
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 13)(_get_capsule_pointer(capsule, _get_capsule_name(capsule)))


def limit_threads() -> AbstractContextManager[Any]:
    """By itself BLAS ignores a container's CPU quota, and the other workers on the machine."""
    return _get_thread_controller().limit(limits=threads.get_thread_limit(), user_api="blas")


def multiply_matrices(
    first: NDArray[Any],
    second: NDArray[Any],
    output: NDArray[Any],
    transposes: tuple[bool, bool],
    alpha: float = 1,
    beta: float = 0,
) -> None:
    """output = alpha · first · second + beta · output, for contiguous matrices of float32 or of float64."""
    name, scalar = ("dgemm", ctypes.c_double) if output.dtype == np.float64 else ("sgemm", ctypes.c_float)
    first_flag, second_flag = (ctypes.c_char(b"T" if flag else b"N") for flag in transposes)
    rows = first.T if transposes[0] else first

    def pass_matrix(block: NDArray[Any], matrix: NDArray[Any]) -> list[Any]:
        return [block.ctypes.data, ctypes.byref(ctypes.c_int(matrix.shape[1]))]

    for start in range(0, len(output), MAX_BLOCK_ROWS):
        block = output[start : start + MAX_BLOCK_ROWS]
        # BLAS is column-major, so it gets the transposed equation.
        sizes = map(ctypes.c_int, (block.shape[1], block.shape[0], rows.shape[1]))
        _load_gemm(name)(
            *map(ctypes.byref, (second_flag, first_flag, *sizes, scalar(alpha))),
            *pass_matrix(second, second),
            *pass_matrix(rows[start:], first),
            ctypes.byref(scalar(beta)),
            *pass_matrix(block, output),
        )
