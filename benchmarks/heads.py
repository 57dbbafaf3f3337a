"""The time and peak memory of the language-model heads on a CPU, beside PyTorch and hand-written forms. Requires Linux.

Memory is the resident peak beyond the inputs and the requested gradients, as a share of the float32 logits.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from storage import RESULTS_DIRECTORY, Row, save_part

from mindspore_losses._testing.machine import describe_machine


class Work(NamedTuple):
    title: str
    # A key of the losses in `heads_worker.py`.
    loss: str
    is_weight_trainable: bool
    implementations: tuple[str, ...] = ("graph", "eager")
    token_factor: int = 1


_WITH_TORCH = ("graph", "eager", "PyTorch")
_WITH_HAND_WRITTEN = ("graph", "eager", "hand-written graph", "hand-written eager")
WORK = [
    Work("cross-entropy", "mean", True, (*_WITH_TORCH, "hand-written graph")),
    Work("cross-entropy", "mean", False, _WITH_TORCH),
    Work("cross-entropy, 'none'", "none", False, _WITH_TORCH),
    Work("log-probabilities", "log_probs", False),
    Work("log-probabilities and entropy", "entropy", False),
    Work("soft-capping and z-loss", "softcap", True),
    Work("distillation", "distillation", True, _WITH_HAND_WRITTEN),
    Work("cross-entropy, 10x the tokens", "mean", True, ("graph",), token_factor=10),
]


def measure_work(work: Work, implementation: str, options: argparse.Namespace) -> Row:
    """Memory pools keep what earlier calls freed, so each measurement has a process of its own."""
    token_count = options.tokens * work.token_factor
    request = {
        "implementation": implementation,
        "loss": work.loss,
        "is_weight_trainable": work.is_weight_trainable,
        "sizes": [token_count, options.hidden_size, options.classes],
        # The long run times the call whose memory it measures.
        "repeat_count": options.repeats if work.token_factor == 1 else 0,
    }
    python = options.torch_python if implementation == "PyTorch" else sys.executable
    command = [python, Path(__file__).with_name("heads_worker.py"), json.dumps(request)]
    # Importing MindSpore sets OMP_NUM_THREADS outside os.environ. Inherited, it would limit PyTorch's threads.
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=dict(os.environ)).stdout
    return {"work": work.title, **request, **json.loads(output.splitlines()[-1])}


def format_row(row: Row) -> str:
    token_count, _, class_count = row["sizes"]
    cells = [
        row["work"],
        "trainable" if row["is_weight_trainable"] else "frozen",
        row["implementation"],
        f"{row['seconds']:.2f}",
        f"{row['peak_bytes'] / 1e6:.0f}",
        f"{row['peak_bytes'] / (4 * token_count * class_count):.1%}",
        f"{row['value']:.5g}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--hidden-size", type=int, default=512)
    parser.add_argument("--classes", type=int, default=32000)
    parser.add_argument("--repeats", type=int, default=1, help="the timed calls after the first; the median counts")
    parser.add_argument("--torch-python", type=Path, help="a Python with PyTorch 2.13; without it PyTorch is left out")
    parser.add_argument("--only", default="", help="measure the rows whose 'work, implementation' contains this text")
    parser.add_argument("--save", action="store_true", help="write the rows to results/heads.jsonl")
    options, rows = parser.parse_args(), []
    print("| Work | Weight | Implementation | Seconds | Peak MB | Share of the logits | Loss |\n" + "|---" * 7 + "|")
    for work in WORK:
        for implementation in work.implementations:
            is_available = implementation != "PyTorch" or options.torch_python
            if is_available and options.only in f"{work.title}, {implementation}":
                rows.append(measure_work(work, implementation, options))
                print(format_row(rows[-1]), flush=True)
    if options.save:
        save_part(RESULTS_DIRECTORY, "heads", describe_machine(), rows)


if __name__ == "__main__":
    main()
