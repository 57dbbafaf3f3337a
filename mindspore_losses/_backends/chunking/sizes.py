"""The number of rows in a chunk. Fewer take less memory, but make the matrix products less efficient."""

from math import ceil
from typing import NamedTuple

from ..._compiler.chunked_map import SAMPLE_ROW_COUNT, RowCall
from ..._compiler.ir import Op, sort_topologically
from ..._compiler.shapes import is_known


class ChunkLimits(NamedTuple):
    # Between the limits below, a chunk is this fraction of the rows.
    row_fraction: float
    min_rows: int
    max_rows: int
    # A chunk has at least this many logits, so that launches are a small part of its time.
    min_table_size: int


# A chunk that adds to a weight's gradient reads and writes all of it, which more rows make up for.
CPU_ACCUMULATING_LIMITS = ChunkLimits(1 / 16, 48, 192, 1 << 20)
# These count the rows of all of a chunk's tables: its logits, and their gradients.
CPU_LIMITS = ChunkLimits(1 / 16, 96, 256, 1 << 21)
ACCELERATOR_LIMITS = ChunkLimits(1 / 16, 256, 1024, 1 << 22)
_ASSUMED_DYNAMIC_ROW_COUNT = 4096
_ROW_MULTIPLE = 16


def select_chunk_size(call: RowCall, output_indices: tuple[int, ...], device: str) -> int:
    """The most rows in a chunk of a loop that computes these outputs."""
    row_count, hidden_size = call.inputs[0].shape[0], call.inputs[0].shape[-1]
    row_count = row_count if is_known((row_count,)) else _ASSUMED_DYNAMIC_ROW_COUNT
    outputs = call.function.trace_chunk(call.inputs, SAMPLE_ROW_COUNT).outputs
    products = [node for node in sort_topologically(outputs[i] for i in output_indices) if node.op is Op.MATMUL]
    widths = [
        x.shape[1] for x in {x for node in products for x in (node, *node.inputs)} if x.shape[0] == SAMPLE_ROW_COUNT
    ]
    width = max(widths, default=1)
    is_accumulating = any(not call.function.is_row_output[i] and len(outputs[i].shape) == 2 for i in output_indices)
    limits, table_count = ACCELERATOR_LIMITS, 1
    if device == "CPU":
        limits, table_count = (CPU_ACCUMULATING_LIMITS, 1) if is_accumulating else (CPU_LIMITS, widths.count(width))
    elif is_accumulating:
        # The sum takes temporaries of the weight's size, as do the logits of `hidden_size` rows.
        limits = limits._replace(min_rows=max(limits.min_rows, hidden_size))
    rows = min(max(row_count * limits.row_fraction, limits.min_rows), limits.max_rows)
    rows = max(rows, limits.min_table_size / width) / max(table_count, 1)
    return _ROW_MULTIPLE * max(1, int(rows / _ROW_MULTIPLE))


def split_rows(row_count: int, chunk_size: int) -> list[range]:
    """The rows of each chunk. The sizes differ by at most 1."""
    count = ceil(row_count / chunk_size)
    return [range(row_count * index // count, row_count * (index + 1) // count) for index in range(count)]
