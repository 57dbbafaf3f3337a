"""The pool of output memory."""

import sys

import numpy as np
import pytest

from mindspore_losses._backends.cpu.allocator import BlockPool, allocate_array

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cpu back end requires Linux")
MEGABYTE = 1 << 20


def allocate_bytes(byte_count, pool):
    return allocate_array((byte_count,), np.dtype(np.uint8), byte_count, pool)


@pytest.mark.parametrize("dtype_name", ["float32", "bfloat16", "bool"])
@pytest.mark.parametrize("shape", [(), (3, 5), (700, 701), (3000, 1001)])
def test_arrays_are_aligned_and_writable(shape, dtype_name):
    expected = np.ones(shape, dtype_name)
    array, address = allocate_array(shape, expected.dtype, expected.nbytes)
    array[...] = expected
    assert (array.shape, array.dtype, array.ctypes.data, address % 64) == (shape, expected.dtype, address, 0)


def test_block_is_reused_only_after_its_last_view_dies():
    pool = BlockPool(10 * MEGABYTE, 4)
    array, address = allocate_bytes(MEGABYTE, pool)
    view = array[5:].reshape(-1, 1)
    del array
    other, other_address = allocate_bytes(MEGABYTE, pool)
    assert other_address != address
    del view
    assert pool.idle_bytes >= MEGABYTE
    assert allocate_bytes(MEGABYTE + 1000, pool)[1] == address
    assert other.ctypes.data == other_address


def test_small_array_does_not_take_a_large_block():
    pool = BlockPool(10 * MEGABYTE, 4)
    address = allocate_bytes(4 * MEGABYTE, pool)[1]
    assert allocate_bytes(MEGABYTE, pool)[1] != address


@pytest.mark.parametrize(("max_bytes", "max_count", "expected_count"), [(4 * MEGABYTE, 8, 3), (99 * MEGABYTE, 2, 2)])
def test_idle_memory_is_limited(max_bytes, max_count, expected_count):
    pool = BlockPool(max_bytes, max_count)
    arrays = [allocate_bytes(MEGABYTE, pool) for _ in range(6)]
    assert pool.idle_bytes == 0
    arrays.clear()
    assert pool.idle_bytes // MEGABYTE == expected_count
