"""The lower bound for a loss value: the time that all cores take to read two arrays."""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from llvmlite import binding
from numpy.typing import NDArray

_VECTOR_BYTES = 64
_READ_LOOP = """
define i64 @read(ptr %first, ptr %second, i64 %count) {
entry:
  br label %loop
loop:
  %index = phi i64 [0, %entry], [%next, %loop]
  %total = phi <8 x i64> [zeroinitializer, %entry], [%sum, %loop]
  %first_address = getelementptr <8 x i64>, ptr %first, i64 %index
  %second_address = getelementptr <8 x i64>, ptr %second, i64 %index
  %a = load <8 x i64>, ptr %first_address, align 1
  %b = load <8 x i64>, ptr %second_address, align 1
  %pair = xor <8 x i64> %a, %b
  %sum = xor <8 x i64> %total, %pair
  %next = add i64 %index, 1
  %is_done = icmp sge i64 %next, %count
  br i1 %is_done, label %exit, label %loop
exit:
  %result = call i64 @llvm.vector.reduce.xor.v8i64(<8 x i64> %sum)
  ret i64 %result
}
declare i64 @llvm.vector.reduce.xor.v8i64(<8 x i64>)
"""
_THREAD_COUNT = len(os.sched_getaffinity(0))
_executor = ThreadPoolExecutor(_THREAD_COUNT)


@cache
def _compile_read_loop() -> tuple[Callable[[int, int, int], int], Any]:
    """The function, and the engine that owns its code."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features().flatten()
    target_machine = binding.Target.from_default_triple().create_target_machine(binding.get_host_cpu_name(), features)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(_READ_LOOP), target_machine)
    engine.finalize_object()
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(engine.get_function_address("read")), engine


def read_arrays(first: NDArray[Any], second: NDArray[Any]) -> None:
    """Read two contiguous arrays of equal size, except for a remainder of under 64 bytes per thread."""
    read_vectors = _compile_read_loop()[0]
    vector_count = first.nbytes // _VECTOR_BYTES // _THREAD_COUNT
    if vector_count == 0:
        return

    def read_part(thread_index: int) -> int:
        offset = thread_index * vector_count * _VECTOR_BYTES
        return read_vectors(first.ctypes.data + offset, second.ctypes.data + offset, vector_count)

    other_parts = _executor.map(read_part, range(1, _THREAD_COUNT))
    read_part(0)
    list(other_parts)
