"""Runs calls on the simulated Ascend, one process for each mode, and formats the cost table of docs/ascend.md.

Usage: python tests/backends/ascend/ascend_simulation.py, which rewrites that table.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from cann_libraries import build_cann_home, get_environment

MODES = ("O0", "O1", "eager")
DOCS_PATH = Path(__file__).parents[3] / "docs/ascend.md"
TABLE_PATTERN = re.compile(r"(?<=<!-- cost table -->\n).*(?=<!-- end of cost table -->)", re.DOTALL)
# The title of each row of `ascend_cases.ROWS`, and whether its baseline is a built-in loss or plain ops.
TABLE_ROWS = {
    "l1": ("L1", "nn"),
    "mse": ("MSE", "nn"),
    "smooth_l1": ("SmoothL1", "nn"),
    "huber": ("Huber", "nn"),
    "bce": ("BCE with logits", "nn"),
    "cross_entropy": ("Cross-entropy", "nn"),
    "nll": ("NLL", "nn"),
    "softmax_cross_entropy": ("Softmax cross-entropy, sparse", "nn"),
    "dense_softmax_cross_entropy": ("Softmax cross-entropy, dense", "nn"),
    "binary_cross_entropy": ("BCE", "nn"),
    "kl_div": ("KL divergence", "nn"),
    "rmse": ("RMSE", "nn"),
    "ssim": ("SSIM", "nn"),
    "linear_cross_entropy": ("Linear cross-entropy", "Dense, nn"),
    "soft_margin": ("Soft margin", "ops"),
    "multi_label_soft_margin": ("Multi-label soft margin", "nn"),
    "triplet_margin": ("Triplet margin", "ops"),
    "cosine_embedding": ("Cosine embedding", "nn"),
    "masked_l1": ("L1 with a mask", "ops"),
    "squared": ("Squared", "ops"),
    "charbonnier": ("Charbonnier", "ops"),
    "log_cosh": ("Log-cosh", "ops"),
    "quantile": ("Quantile", "ops"),
    "relative_l2": ("Relative L2", "ops"),
    "sigmoid_focal": ("Sigmoid focal", "ops"),
    "softmax_focal": ("Softmax focal", "ops"),
    "soft_dice": ("Soft Dice", "ops"),
    "total_variation": ("Total variation", "ops"),
    "box_iou": ("Box IoU", "ops"),
    "distillation": ("Distillation", "ops"),
    "token_log_probs": ("Token log-probabilities", "ops"),
    "linear_distillation": ("Linear distillation", "ops"),
    "linear_token_log_probs": ("Linear token log-probabilities", "ops"),
}
MINT_CLASSES = {
    "l1": "L1Loss",
    "mse": "MSELoss",
    "smooth_l1": "SmoothL1Loss",
    "bce": "BCEWithLogitsLoss",
    "cross_entropy": "CrossEntropyLoss",
    "nll": "NLLLoss",
    "binary_cross_entropy": "BCELoss",
    "kl_div": "KLDivLoss",
}


def list_table_calls(mode):
    names = [f"package/{row}/float32" for row in TABLE_ROWS]
    if mode == "O0":
        names += [f"baseline/{row}/float32" for row in TABLE_ROWS] + [f"mint/{row}/float32" for row in MINT_CLASSES]
    return names


class Simulation:
    def __init__(self, directory):
        self._directory, self._home = directory, directory / "Ascend/cann"
        build_cann_home(self._home)

    def run_worker(self, chip, mode, script, *arguments, **variables):
        """The JSON records that the script prints, and the end of its error output."""
        output_directory = Path(tempfile.mkdtemp(dir=self._directory))
        command = [sys.executable, Path(__file__).with_name(script), *arguments]
        environment = get_environment(self._home, chip, mode, output_directory) | variables
        result = subprocess.run(
            command, env=environment, cwd=output_directory, capture_output=True, text=True, timeout=1800, check=False
        )
        records = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
        return records, f"exit status {result.returncode}: {result.stderr[-1500:]}"

    def measure_calls(self, mode, names, chip="910B"):
        """The record of each call, by name. One that MindSpore rejected, or crashed on, has the key "error"."""
        # GE is a 910A's default. The worker selects it on a 310P with the level O2.
        variables = {"RANK_TABLE_FILE": "rank_table.json"} if (chip, mode) == ("910B", "GE") else {}
        records, failure = self.run_worker(chip, mode, "ascend_worker.py", chip, mode, *names, **variables)
        assert records, failure
        results = {record["name"]: record for record in records[1:]}
        remaining = [name for name in names if name not in results]
        if remaining:
            results[remaining[0]] = {"error": failure}
        return results | (self.measure_calls(mode, remaining[1:], chip) if remaining[1:] else {})


def format_cost(record):
    return f"{record['passes']:g} ({len(record['kernels'])})" if record else ""


def format_cost_table(records_by_mode):
    lines = ["| Loss | O0 | Baseline, O0 | `mint`, O0 | O1 | Eager launches |", "|---|---|---|---|---|---|"]
    for row, (title, baseline) in TABLE_ROWS.items():
        o0, o1, eager = (records_by_mode[mode][f"package/{row}/float32"] for mode in MODES)
        others = [format_cost(records_by_mode["O0"].get(f"{name}/{row}/float32")) for name in ("baseline", "mint")]
        cells = [title, format_cost(o0), f"{others[0]}, {baseline}", others[1], format_cost(o1), len(eager["kernels"])]
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines) + "\n"


def main():
    with tempfile.TemporaryDirectory() as directory:
        simulation = Simulation(Path(directory))
        table = format_cost_table({mode: simulation.measure_calls(mode, list_table_calls(mode)) for mode in MODES})
    DOCS_PATH.write_text(TABLE_PATTERN.sub(table, DOCS_PATH.read_text()))


if __name__ == "__main__":
    main()
