"""The time and peak memory of the language-model heads on a CPU, beside PyTorch and hand-written forms."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from storage import Row

_PACKAGE = ("package, graph", "package, eager")
_BASELINE = ("baseline, graph", "baseline, eager")


class Work(NamedTuple):
    # A key of the losses in `heads_losses.py`.
    loss: str
    is_weight_trainable: bool
    implementations: tuple[str, ...] = _PACKAGE
    # Tokens, hidden size and classes.
    sizes: tuple[int, int, int] = (4096, 512, 32000)
    # The timed calls after the first. With none, the first is timed.
    repeat_count: int = 3


WORK = {
    "cross-entropy": Work("mean", True, (*_PACKAGE, "PyTorch", "baseline, graph")),
    "cross-entropy, frozen": Work("mean", False, (*_PACKAGE, "PyTorch")),
    "cross-entropy, 'none', frozen": Work("none", False, (*_PACKAGE, "PyTorch")),
    "log-probabilities, frozen": Work("log_probs", False),
    "log-probabilities and entropy, frozen": Work("entropy", False),
    "soft-capping and z-loss": Work("softcap", True),
    "distillation": Work("distillation", True, (*_PACKAGE, *_BASELINE), repeat_count=1),
    "cross-entropy, 150,000 classes": Work("mean", True, (*_PACKAGE, "PyTorch"), (4096, 512, 150_000), 0),
    "cross-entropy, 40,960 tokens": Work("mean", True, ("package, graph",), (40960, 512, 32000), 0),
}


def _run_worker(work: Work, implementation: str, python: Path | str) -> Row:
    request = json.dumps(work._asdict() | {"implementation": implementation})
    command = [python, Path(__file__).with_name("heads_worker.py"), request]
    # Importing MindSpore sets OMP_NUM_THREADS outside os.environ. Inherited, it would limit PyTorch's threads.
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=dict(os.environ)).stdout
    return json.loads(output.splitlines()[-1])


def measure_work(work: Work, torch_python: Path | None) -> Row:
    """Memory pools keep what earlier calls freed, so each implementation has a process of its own."""
    results = {
        name: _run_worker(work, name, torch_python if name == "PyTorch" else sys.executable)
        for name in work.implementations
        if torch_python or name != "PyTorch"
    }
    values = [result["value"] for result in results.values()]
    np.testing.assert_allclose(values, values[0], rtol=1e-3)
    return {
        "logit_bytes": 4 * work.sizes[0] * work.sizes[2],
        "times": {name: {"median": result["seconds"]} for name, result in results.items()},
        "peak_bytes": {name: result["peak_bytes"] for name, result in results.items()},
    }
