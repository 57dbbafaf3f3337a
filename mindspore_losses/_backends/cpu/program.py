"""A graph compiled for the host."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._compiler.decompositions import decompose_norm_in_float64
from ..._compiler.dtypes import PACKED_SIGN, get_storage_bytes
from ..._compiler.ir import Graph, Node, Op, sort_topologically
from ..._compiler.loop_ir import Schedule
from ..._compiler.ops import decompose_nodes
from ..._compiler.scheduler import SCHEDULED_OPS, SchedulerOptions, create_schedule
from ..._compiler.scheduling.unrolling import unroll_short_axes
from ..llvm.compilation import get_host_machine
from . import abi, machine_code, threads, tuning
from .allocator import OUTPUT_POOL, BlockPool, allocate_array
from .codegen.runtime import OUT_OF_MEMORY_TEXT
from .planning import create_plan
from .tiling import can_tile

_RUN_TYPE = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p)
_BYTE_DTYPE = np.dtype(np.uint8)
_ArrayLayout = tuple[tuple[int, ...], np.dtype[Any], int]


def schedule_graph(graph: Graph) -> Schedule:
    if any(node.op is Op.NORM for node in sort_topologically(graph.outputs)):
        graph = Graph(graph.inputs, decompose_nodes(graph.outputs, SCHEDULED_OPS, {Op.NORM: decompose_norm_in_float64}))
    options = SchedulerOptions(tuning.MAX_PRIVATE_SIZE, stores_costly_values=True, raises_range_errors=True)
    return create_schedule(unroll_short_axes(graph), options)


def _get_array_layout(node: Node) -> _ArrayLayout:
    byte_count = get_storage_bytes(node.shape, node.dtype)
    if node.dtype == PACKED_SIGN:
        return (byte_count,), _BYTE_DTYPE, byte_count
    # MindSpore registers bfloat16 with NumPy.
    return node.shape, np.dtype(node.dtype), byte_count


class CpuProgram:
    """Plans at construction, and compiles on the first use of `address` or `run`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.schedule = schedule_graph(graph)
        width = machine_code.get_vector_width(get_host_machine())
        self.plan = create_plan(self.schedule, len(graph.inputs) + len(graph.outputs), width)
        self.workspace_bytes = self.plan.workspace_bytes
        self._records: list[bytes] = []

    def describe_kernels(self) -> list[str]:
        groups = self.schedule.passes
        return [part.describe() for group in groups for part in ([group] if can_tile(group) else group.split_stages())]

    def _get_record(self) -> bytes:
        # Threads may race to compile. All use the first record, which therefore stays alive.
        if not self._records:
            run_address, thread_limit = machine_code.load_function(None), threads.get_thread_limit()
            self._records.append(abi.encode_record(self.plan, run_address, machine_code.load_function, thread_limit))
        return self._records[0]

    @property
    def address(self) -> int:
        """The address of the launch record."""
        return ctypes.cast(ctypes.c_char_p(self._get_record()), ctypes.c_void_p).value or 0

    @cached_property
    def run(self) -> Callable[..., list[NDArray[Any]]]:
        """Takes the addresses of the contiguous inputs, and returns the outputs. It releases the GIL."""
        record, run_record = self._get_record(), _RUN_TYPE(machine_code.load_function(None))
        layouts = [_get_array_layout(node) for node in self.graph.outputs]
        output_count = len(layouts)
        if self.workspace_bytes:
            layouts.append(((self.workspace_bytes,), _BYTE_DTYPE, self.workspace_bytes))
        pack_addresses = struct.Struct(f"{len(self.graph.inputs) + len(layouts)}Q").pack

        def run(input_addresses: Sequence[int], pool: BlockPool = OUTPUT_POOL) -> list[NDArray[Any]]:
            arrays, addresses = [], list(input_addresses)
            for layout in layouts:
                array, address = allocate_array(*layout, pool)
                arrays.append(array)
                addresses.append(address)
            error = run_record(record, pack_addresses(*addresses), None)
            if error is not None:
                text = error.decode(errors="replace")
                raise MemoryError(text) if text == OUT_OF_MEMORY_TEXT else ValueError(text)
            return arrays[:output_count]

        return run
