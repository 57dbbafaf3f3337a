"""The time and peak memory of the language-model heads on a CPU, beside PyTorch and hand-written forms."""

import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from storage import Row
from subprocess_runner import Framework

_PACKAGE = ("package, graph", "package, eager")
_BASELINE = ("baseline, graph", "baseline, eager")


class Work(NamedTuple):
    # A key of the losses in `heads_losses.py`.
    loss: str
    is_weight_trainable: bool
    implementations: tuple[str, ...] = _PACKAGE
    # Tokens, hidden size and classes.
    sizes: tuple[int, int, int] = (4096, 512, 32000)
    # The interleaved calls after the first. With none, the first is timed.
    round_count: int = 3
    # The loss without this one's option, which is timed in the same rounds.
    plain_loss: str | None = None


WORK = {
    "cross-entropy": Work("mean", True, (*_PACKAGE, "PyTorch", "baseline, graph")),
    "cross-entropy, frozen": Work("mean", False, (*_PACKAGE, "PyTorch")),
    "cross-entropy, 'none', frozen": Work("none", False, (*_PACKAGE, "PyTorch")),
    "log-probabilities and entropy, frozen": Work("entropy", False, plain_loss="log_probs"),
    "soft-capping and z-loss": Work("softcap", True, plain_loss="mean"),
    "distillation": Work("distillation", True, (*_PACKAGE, *_BASELINE), round_count=0),
    "cross-entropy, 150,000 classes": Work("mean", True, (*_PACKAGE, "PyTorch"), (4096, 512, 150_000), 0),
    "cross-entropy, 40,960 tokens": Work("mean", True, ("package, graph",), (40960, 512, 32000), 0),
}


def measure_work(work: Work, torch_python: Path | None) -> Row:
    """Memory pools keep what earlier calls freed, so each implementation has a process of its own."""
    losses = {name: work.loss for name in work.implementations if torch_python or name != "PyTorch"}
    losses |= {f"plain, {mode}": work.plain_loss for mode in ("graph", "eager") if work.plain_loss}
    results, timers = {}, {}
    with ExitStack() as stack:
        for name, loss in losses.items():
            worker = Framework(
                torch_python if name == "PyTorch" else Path(sys.executable), name, script="heads_worker.py"
            )
            stack.callback(worker.process.kill)
            results[name] = worker.send_request(loss, work.is_weight_trainable, work.sizes)
            if work.round_count and not name.startswith("baseline"):
                timers[name] = worker.send_request
            else:
                # Two hand-written forms do not fit in memory together.
                worker.process.kill()
        samples = [{name: timer() for name, timer in timers.items()} for _ in range(work.round_count)]
    values = [results[name]["value"] for name, loss in losses.items() if loss == work.loss]
    np.testing.assert_allclose(values, values[0], rtol=1e-3)
    times = {name: [x[name] for x in samples] if name in timers else [results[name]["seconds"]] for name in results}
    return {
        "logit_bytes": 4 * work.sizes[0] * work.sizes[2],
        "times": {name: {"median": median(seconds)} for name, seconds in times.items()},
        "peak_bytes": {name: result["peak_bytes"] for name, result in results.items()},
    }
