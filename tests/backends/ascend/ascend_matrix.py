"""Compiles or launches the catalogue's losses on each simulated chip, in each mode.

Usage: python tests/backends/ascend/ascend_matrix.py [--chip CHIP] [--mode MODE] [LOSS...], which prints the failures.
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

from ascend_cases import list_limit_fields
from ascend_simulation import Simulation
from cann_libraries import SOC_NAMES

from mindspore_losses._testing import LOSSES

CHIPS = tuple(SOC_NAMES)
MODES = ("O0", "O1", "GE", "eager")
# The modes share the dtypes and reductions of the call with every option. Only the 910B has bfloat16.
_FULL_VARIANTS = {"O0": "float16,mean", "O1": "bfloat16,none", "GE": "float32,sum", "eager": "float32,none"}


def list_matrix_calls(chip, mode, losses=LOSSES, is_pairwise=False):
    """With `is_pairwise`, each call is compiled once on each chip, and once at each of O0, O1 and GE."""
    full_variant = _FULL_VARIANTS[mode] if chip == "910B" else _FULL_VARIANTS[mode].replace("bfloat16", "float32")
    names = [
        f"package/{name}/{variant}"
        for name in losses
        # The size of CTC's workspace depends on values, which the stubs do not compute.
        if not (mode == "eager" and LOSSES[name].is_kernel_wrapper)
        for variant in ("default", full_variant, *list_limit_fields(LOSSES[name]))
    ]
    is_reduced = is_pairwise and mode != "eager"
    return names[(CHIPS.index(chip) + MODES.index(mode)) % len(CHIPS) :: len(CHIPS)] if is_reduced else names


def find_failure(name, record, chip, mode):
    kernels = record.get("kernels", [])
    if "error" in record:
        return record["error"]
    if name.endswith("/rows") and "linear" not in name and any("CrossEntropyLossGrad" in kernel for kernel in kernels):
        return "CrossEntropyLossGrad is launched past its row limit"
    if "Float64" in record.get("dtypes", ()):
        return "the graph holds float64"
    if record.get("host_copy_count"):
        return "a tensor is copied to the host"
    # Other kernels are compiled at run time. The older chips, and inputs of rank 9, lack some aclnn kernels.
    compiled = [kernel for kernel in kernels if not kernel.startswith("aclnn:")]
    if (chip, mode) == ("910B", "eager") and compiled and not name.endswith("/rank"):
        return f"{', '.join(sorted(set(compiled)))} is no aclnn kernel"
    return None


def find_failures(simulation, chip, mode, losses=LOSSES, is_pairwise=False):
    records = simulation.measure_calls(mode, list_matrix_calls(chip, mode, losses, is_pairwise), chip)
    failures = {name: find_failure(name, record, chip, mode) for name, record in records.items()}
    return {name: failure for name, failure in failures.items() if failure}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("losses", nargs="*", help="keys of the catalogue; by default all")
    parser.add_argument("--chip", action="append", choices=CHIPS)
    parser.add_argument("--mode", action="append", choices=MODES)
    arguments, failure_count = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as directory:
        simulation = Simulation(Path(directory))
        for chip, mode in itertools.product(arguments.chip or CHIPS, arguments.mode or MODES):
            failures = find_failures(simulation, chip, mode, arguments.losses or LOSSES)
            failure_count += len(failures)
            lines = [f"  {name}: {failure[:400]}" for name, failure in failures.items()]
            print(f"{chip} {mode}: {len(failures)} failed", *lines, sep="\n", flush=True)
    sys.exit(failure_count > 0)


if __name__ == "__main__":
    main()
