"""Counts the kernels and the memory traffic of a Cell in a process that runs on the CANN stubs."""

import math
import os
import re
from pathlib import Path

import mindspore as ms

ITEM_SIZES = {"Bool": 1, "Int8": 1, "UInt8": 1, "Float16": 2, "BFloat16": 2, "Int64": 8, "Float64": 8}
# These launch no kernel.
METADATA_OPS = re.compile(
    r"MakeTuple|TupleGetItem|Depend|UpdateState|Load|Return|Reshape(Ext)?|Squeeze|ExpandDims|\w+View"
)
# The arguments span several lines if they include a small constant of rank 2 or more.
NODE = re.compile(r"\n  %\d+\S* = (?:call @)?(?:PrimFunc_)?(\S+?)\(((?s:.*?))\n\s+: (.*)")
TENSOR_TYPE = re.compile(r"Tensor\[(\w+)\], \(([\d, ]*)\)")
TUPLE_TYPE = re.compile(r"Tuple\[((?:Tensor\[\w+\](?:\*\d+)?,? ?)+)\], TupleShape\(((?:\([\d, ]*\),? ?)+)\)")
TENSOR_CONSTANT = re.compile(r"Tensor\(shape=\[([\d, ]*)\], dtype=(\w+)")


def count_bytes(dtype, shape):
    return ITEM_SIZES.get(dtype, 4) * math.prod(map(int, re.findall(r"\d+", shape)))


def parse_tensor_types(signature):
    """The (dtype, shape) of every operand and result in a node's signature."""
    tensors = TENSOR_TYPE.findall(signature)
    for dtypes, shapes in TUPLE_TYPE.findall(signature):
        runs = re.findall(r"Tensor\[(\w+)\](?:\*(\d+))?", dtypes)
        expanded = [dtype for dtype, count in runs for _ in range(int(count or 1))]
        tensors += zip(expanded, re.findall(r"\(([\d, ]*)\)", shapes), strict=True)
    return tensors


def parse_graph_cost(ir_text, input_bytes):
    """The kernels of an IR dump, with its traffic and its largest constant as multiples of `input_bytes`."""
    kernels, kernel_passes, dtypes, constant_bytes = [], [], set(), [0]
    graph_text = ir_text.split("\nsubgraph @")[1]
    nodes = NODE.findall(graph_text)
    assert len(nodes) == graph_text.count("\n  %"), "a node of the dump was not parsed"
    for name, arguments, signature in nodes:
        constant_bytes += [count_bytes(dtype, shape) for shape, dtype in TENSOR_CONSTANT.findall(arguments)]
        if not METADATA_OPS.fullmatch(name):
            tensors = parse_tensor_types(signature)
            kernels.append(name)
            kernel_passes.append(sum(count_bytes(*tensor) for tensor in tensors) / input_bytes)
            dtypes.update(dtype for dtype, _ in tensors)
    return {
        "kernels": kernels,
        "kernel_passes": kernel_passes,
        "passes": round(sum(kernel_passes), 1),
        "largest_constant": max(constant_bytes) / input_bytes,
        "dtypes": sorted(dtypes),
    }


def measure_graph(cell, inputs):
    directory = Path(os.environ["MS_DEV_SAVE_GRAPHS_PATH"])
    for path in directory.glob("*.*"):
        path.unlink()
    cell.compile(*inputs)
    dumps = [path for path in directory.glob("*.ir") if re.search("hwopt|graph_build", path.name)]
    # Dumps are numbered in the order of the compiler's passes.
    final_dump = max(dumps, key=lambda path: int(path.stem.rpartition("_")[2]))
    return parse_graph_cost(final_dump.read_text(), inputs[0].nbytes)


def measure_eager(cell, inputs):
    """The launches of the second call, when constants are already on the device."""
    log = Path(os.environ["CANN_CALL_LOG"])
    for _ in range(2):
        ms.runtime.synchronize()
        log.write_text("")
        cell(*inputs)
        ms.runtime.synchronize()
    calls = log.read_text().split()
    return {
        "kernels": [call for call in calls if call not in ("copy:to_host", "copy:to_device")],
        "host_copy_count": calls.count("copy:to_host"),
    }
