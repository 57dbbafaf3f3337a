"""The first L1 call of a process, with an empty kernel cache and with a filled one."""

import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from typing import Any

from mindspore_losses._benchmarking.timing import summarize_times
from mindspore_losses._testing.devices import MODES

_SCRIPT = """
import sys, time, mindspore as ms, numpy as np, mindspore_losses
ms.set_context(mode=int(sys.argv[1]))
x = ms.Tensor(np.ones((1024, 3072), np.float32))
loss = (ms.nn if sys.argv[2] == "baseline" else mindspore_losses).L1Loss()
start = time.perf_counter()
float(loss(x, x))
print(time.perf_counter() - start)
"""


def measure_first_call(mode: str, repeat_count: int) -> dict[str, Any]:
    times = defaultdict(list)
    for _ in range(repeat_count):
        with tempfile.TemporaryDirectory() as cache_directory:
            for name in ("package, empty cache", "package, filled cache", "baseline"):
                command = [sys.executable, "-c", _SCRIPT, str(MODES[mode]), name]
                output = subprocess.check_output(command, env=os.environ | {"XDG_CACHE_HOME": cache_directory})
                times[name].append(float(output))
    return {"name": mode, "times": {name: summarize_times(values)._asdict() for name, values in times.items()}}
