"""Usage: ascend_worker.py CHIP O0|O1|GE|eager NAME... Prints a JSON record when it is ready, and one for each name."""

import gc
import json
import os
import sys
from contextlib import nullcontext

import mindspore as ms
from ascend_cases import create_call
from ascend_costs import measure_eager, measure_graph
from ascend_graph_engine import convert_for_ge

from mindspore_losses._integration.dispatch import use_backends


def measure_call(name, mode):
    try:
        cell, inputs = create_call(name)
        with use_backends() if name.startswith("composed/") else nullcontext():
            return {"eager": measure_eager, "GE": convert_for_ge}.get(mode, measure_graph)(cell, inputs)
    except Exception as error:
        return {"error": f"{type(error).__name__}: {' '.join(str(error).replace('--', '').split())}"}


def main(chip, mode, *names):
    ms.set_device("Ascend")
    # Idle dispatch threads spin.
    ms.runtime.dispatch_threads_num(1)
    if mode != "eager":
        ms.set_context(mode=ms.GRAPH_MODE)
    if mode in ("O0", "O1") or (chip, mode) == ("310P", "GE"):
        ms.set_context(jit_config={"jit_level": "O2" if mode == "GE" else mode})
    print("\n{}", flush=True)
    for name in names:
        # MindSpore collects garbage in each compilation, which would take a third of the time.
        gc.freeze()
        print("\n" + json.dumps({"name": name, **measure_call(name, mode)}), flush=True)
    # The stubs' threads never return.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
