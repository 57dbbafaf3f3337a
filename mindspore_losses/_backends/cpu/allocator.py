"""Output memory for eager calls, aligned to a cache line. Large blocks return to a pool when their last array dies."""

import ctypes
import mmap
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import tuning
from .abi import CACHE_LINE_BYTES

_HUGE_PAGE_BYTES = 2 << 20


class _Block(NamedTuple):
    mapping: mmap.mmap
    address: int
    byte_count: int


def _map_block(byte_count: int) -> _Block:
    # The slack takes no memory until it is written, and lets the block serve a slightly larger batch.
    capacity = byte_count + byte_count // 8
    alignment = _HUGE_PAGE_BYTES if byte_count >= _HUGE_PAGE_BYTES else mmap.PAGESIZE
    try:
        mapping = mmap.mmap(-1, capacity + alignment, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        raise MemoryError(f"Could not allocate {byte_count} bytes for a loss's output.") from error
    start = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
    offset = -start % alignment
    if byte_count >= _HUGE_PAGE_BYTES:
        # A huge page over the end of the array would be resident whole. The kernel may also lack huge pages.
        with suppress(OSError):
            mapping.madvise(mmap.MADV_HUGEPAGE, offset, byte_count - byte_count % _HUGE_PAGE_BYTES)
    return _Block(mapping, start + offset, capacity)


class BlockPool:
    """Idle blocks, most recently used last. It takes no lock, since a finalizer can run within any of its methods."""

    def __init__(self, max_idle_bytes: int, max_idle_count: int) -> None:
        self._max_idle_bytes = max_idle_bytes
        self._idle: deque[_Block] = deque(maxlen=max_idle_count)

    @property
    def idle_bytes(self) -> int:
        return sum([block.byte_count for block in self._idle.copy()])

    def acquire_block(self, byte_count: int) -> _Block:
        for block in reversed(self._idle.copy()):
            if byte_count <= block.byte_count <= 2 * byte_count:
                try:
                    self._idle.remove(block)
                except (ValueError, IndexError):
                    # Another thread took it.
                    continue
                return block
        return _map_block(byte_count)

    def release_block(self, block: _Block) -> None:
        if block.byte_count <= self._max_idle_bytes:
            self._idle.append(block)
        while self.idle_bytes > self._max_idle_bytes:
            with suppress(IndexError):
                self._idle.popleft()


class _Lease:
    """The base object of an array and of all its views."""

    __slots__ = ("__array_interface__", "_block", "_pool")

    def __init__(self, pool: BlockPool, block: _Block, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._pool, self._block = pool, block
        self.__array_interface__ = {"data": (block.address, False), "shape": shape, "typestr": dtype.str, "version": 3}

    def __del__(self) -> None:
        self._pool.release_block(self._block)


OUTPUT_POOL = BlockPool(tuning.MAX_IDLE_POOL_BYTES, tuning.MAX_IDLE_BLOCK_COUNT)


def allocate_array(
    shape: tuple[int, ...], dtype: np.dtype[Any], byte_count: int, pool: BlockPool = OUTPUT_POOL
) -> tuple[NDArray[Any], int]:
    """An uninitialized array of `byte_count` bytes, and its address."""
    if byte_count < tuning.MIN_POOLED_BYTES:
        memory = np.empty(byte_count + CACHE_LINE_BYTES, np.uint8)
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))  # type: ignore[arg-type]
        offset = -start % CACHE_LINE_BYTES
        return np.ndarray(shape, dtype, memory, offset), start + offset
    block = pool.acquire_block(byte_count)
    array = np.asarray(_Lease(pool, block, shape, dtype))
    # The array interface has no type string for bfloat16.
    return (array if array.dtype == dtype else array.view(dtype)), block.address
