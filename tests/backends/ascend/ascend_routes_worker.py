"""Compiles `L1Loss` by each route to a back end, on the CANN stubs, and prints a JSON record for each."""

import json
import os
from unittest import mock

import mindspore as ms
import numpy as np
from ascend_graph_engine import WithSentinel, find_unconverted_ops

from mindspore_losses import L1Loss
from mindspore_losses._backends.native import NativeBackend


def create_cell(level=None):
    cell = WithSentinel(L1Loss())
    if level:
        cell.set_jit_config(ms.JitConfig(jit_level=level))
    return cell.compile


def create_function(**options):
    loss = L1Loss()

    def compute(x, logits, labels):
        return loss(logits, labels), ms.ops.bessel_k1(x)

    return ms.jit(compute, **options)


def report_route(route, create, size, **variables):
    """MindSpore caches a function's graph by its code and shapes, so each route has its own `size`."""
    x = ms.Tensor(np.ones(size, np.float32))
    spy = mock.patch.object(NativeBackend, "lower", autospec=True, side_effect=NativeBackend.lower)
    with mock.patch.dict(os.environ, variables), spy as lower:
        unconverted = find_unconverted_ops(create(), x, x)
    print(
        "\n" + json.dumps({"route": route, "unconverted": unconverted, "has_native_kernel": lower.called}), flush=True
    )


def main():
    ms.set_device("Ascend")
    report_route("jit", create_function, 2)
    report_route("jit, GE", lambda: create_function(backend="GE"), 3)
    report_route("jit, ms_backend", lambda: create_function(backend="ms_backend"), 4)
    ms.set_context(mode=ms.GRAPH_MODE)
    report_route("Cell", create_cell, 7)
    report_route("Cell, O0", lambda: create_cell("O0"), 8)
    report_route("Cell, O2", lambda: create_cell("O2"), 9)
    report_route("rank table", create_cell, 10, RANK_TABLE_FILE="rank_table.json")
    report_route("HCCL table", create_cell, 11, MINDSPORE_HCCL_CONFIG_PATH="rank_table.json")
    ms.set_context(jit_config={"jit_level": "O2"})
    report_route("process, O2", create_cell, 12)
    ms.set_context(jit_config={"jit_level": "O0"})
    report_route("process, O0", create_cell, 13)
    report_route("jit, process O0", create_function, 14)
    print('\n{"route": "end"}', flush=True)
    # The stubs' threads never return.
    os._exit(0)


if __name__ == "__main__":
    main()
