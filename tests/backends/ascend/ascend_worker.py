"""Usage: ascend_worker.py O0|O1|eager NAME... Runs on the CANN stubs, and prints a JSON record for each name."""

import json
import os
import sys
from contextlib import nullcontext

import mindspore as ms
from ascend_cases import create_call
from ascend_costs import measure_eager, measure_graph

from mindspore_losses._integration.dispatch import use_backends


def measure_call(name, mode):
    cell, inputs = create_call(name)
    try:
        with use_backends() if name.startswith("composed/") else nullcontext():
            return (measure_eager if mode == "eager" else measure_graph)(cell, inputs)
    except Exception as error:
        return {"error": f"{type(error).__name__}: {' '.join(str(error).replace('--', '').split())}"}


def main(mode, *names):
    ms.set_device("Ascend")
    # Idle dispatch threads spin.
    ms.runtime.dispatch_threads_num(1)
    if mode != "eager":
        ms.set_context(mode=ms.GRAPH_MODE, jit_config={"jit_level": mode})
    for name in names:
        print("\n" + json.dumps({"name": name, **measure_call(name, mode)}), flush=True)
    # The stubs' threads never return.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
