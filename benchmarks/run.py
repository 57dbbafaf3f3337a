"""Runs the benchmarks, and writes their results, tables and plots to `benchmarks/results`. Requires Linux."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import traceback
import venv
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import islice
from pathlib import Path

import cases
import domain_checks
import first_call
import fuse
import gpu_kernels
import heads
import measurement
import mindspore
import report
import sweep
import training
from storage import RESULTS_DIRECTORY, Row, load_part, save_part
from subprocess_runner import Framework, start_frameworks

from mindspore_losses._compat.autograd import reset_autograd_state
from mindspore_losses._testing.machine import describe_machine

PARTS = ("frameworks", "losses", "options", "first-call", "memory", "training", "sweep", "fuse", "heads", "checks")
GPU_PARTS = ("kernels", "frameworks", "memory")
_PARTS_WITH_FRAMEWORKS = ("frameworks", "losses", "memory", "training", "fuse", "heads")


def install_frameworks() -> Path:
    """JAX requires a NumPy version that MindSpore cannot use, so PyTorch and JAX get their own environment."""
    directory, requirements = Path(__file__).parents[1] / ".venv-frameworks", "requirements-frameworks.txt"
    venv.create(directory, with_pip=True)
    subprocess.run([directory / "bin/pip", "install", "-q", "-r", Path(__file__).with_name(requirements)], check=True)
    return directory / "bin/python"


def list_measurements(
    part: str, options: argparse.Namespace, frameworks: Sequence[Framework]
) -> dict[str, Callable[[], Row]]:
    """The function that measures each row of `part`, by row name."""
    is_smoke_test = options.smoke_test
    seconds = 0 if is_smoke_test else {"frameworks": 4, "training": 4, "sweep": 0.3, "checks": 5}.get(part, 1)
    if part == "first-call":
        repeat_count = 1 if is_smoke_test else 2
        return {mode: partial(first_call.measure_first_call, mode, repeat_count) for mode in ("graph", "eager")}
    if part == "kernels":
        return {cases.Benchmark(x).name: partial(gpu_kernels.measure_kernels, x) for x in cases.GPU_KERNEL_CASES}
    if part == "fuse":
        sizes = {fuse.SMALL_SIZE: ()} if is_smoke_test else {fuse.LARGE_SIZE: frameworks, fuse.SMALL_SIZE: ()}
        return {
            f"{name}, {size:,}": partial(fuse.measure_case, name, size, seconds * (2 if peers else 1), peers)
            for size, peers in sizes.items()
            for name in fuse.CASES
        }
    if part == "heads":
        changes = {"sizes": (13, 13, 13), "round_count": 1} if is_smoke_test else {}
        return {
            name: partial(heads.measure_work, work._replace(**changes), options.frameworks_python)
            for name, work in heads.WORK.items()
        }
    if part == "checks":
        return {
            title + suffix: partial(domain_checks.measure_checks, title, gradients, seconds)
            for title in domain_checks.CHECKED_CALLS
            for gradients, suffix in (("logits", ""), ("none", ", value only"))
        }
    if part == "training":
        return {
            name: partial(
                training.measure_training, name, net.scale_down() if is_smoke_test else net, seconds, frameworks
            )
            for name, net in training.NETWORKS.items()
        }
    benchmarks = {
        "frameworks": cases.FRAMEWORK_ROWS if options.device == "CPU" else cases.GPU_ROWS,
        "losses": cases.LOSS_ROWS,
        "options": cases.OPTION_ROWS,
        "memory": cases.MEMORY_ROWS,
        "sweep": islice(sweep.generate_benchmarks(options.seed), options.sweep_size),
    }[part]
    measure = measurement.measure_memory if part == "memory" else partial(measurement.measure_times, seconds=seconds)
    measurements = {
        benchmark.name: partial(measure, benchmark.scale_down() if is_smoke_test else benchmark, frameworks=frameworks)
        for benchmark in benchmarks
    }
    for name in sweep.IRREGULAR_INPUTS if part == "sweep" else ():
        measurements[name] = partial(sweep.measure_irregular_inputs, name, 13 if is_smoke_test else 1001, seconds)
    return measurements


def run_part(part: str, options: argparse.Namespace, directory: Path) -> list[str]:
    """Measure and save the rows of `part`. Return the names of those that failed."""
    failures = []
    # Only the resident set of another framework is measured, which does not include device memory.
    has_frameworks = (
        options.frameworks_python and part in _PARTS_WITH_FRAMEWORKS and (options.device, part) != ("GPU", "memory")
    )
    with (
        start_frameworks(options.frameworks_python, options.device) if has_frameworks else nullcontext([]) as frameworks
    ):
        machine = describe_machine() | {each.name: each.send_request("get_version") for each in frameworks}
        machine |= {"gpu": gpu_kernels.get_gpu_name()} if options.device == "GPU" else {}
        rows = {row["name"]: row for row in load_part(directory, part)[1]} if options.filter else {}
        for name, measure in list_measurements(part, options, frameworks).items():
            if options.filter and not any(text in name for text in options.filter):
                continue
            start = time.monotonic()
            try:
                row = rows[name] = measure() | {"name": name}
            except Exception:
                traceback.print_exc()
                reset_autograd_state()
                failures.append(f"{part}: {name}")
                continue
            # Saved after each row, so that an interrupted run keeps what it measured.
            save_part(directory, part, machine, list(rows.values()))
            medians = "; ".join(f"{key} {timing['median'] * 1e3:.3g}" for key, timing in row.get("times", {}).items())
            print(f"[{time.monotonic() - start:.0f} s] {part}: {name}: {medians or row}", flush=True)
    return failures


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", action="append", choices={*PARTS, *GPU_PARTS}, help="repeatable; by default every part runs"
    )
    parser.add_argument(
        "--filter", action="append", help="repeatable; measure the rows whose name contains this, and keep the others"
    )
    parser.add_argument("--frameworks-python", type=Path, help="a Python with PyTorch and JAX; by default installed")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the sweep")
    parser.add_argument("--sweep-size", type=int, default=24, help="the number of sampled cases")
    parser.add_argument(
        "--smoke-test", action="store_true", help="use tiny inputs, a temporary output directory, and no install"
    )
    parser.add_argument("--device", choices=("CPU", "GPU"), default="CPU")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    is_cpu = options.device == "CPU"
    all_parts, results_directory = (PARTS, RESULTS_DIRECTORY) if is_cpu else (GPU_PARTS, RESULTS_DIRECTORY / "gpu")
    if not options.only and not options.smoke_test:
        # MindSpore's pool returns no memory, so each part gets its own process.
        commands = [[sys.executable, *sys.argv, "--only", part] for part in all_parts]
        statuses = [subprocess.run(command, env=dict(os.environ)).returncode for command in commands]
        raise SystemExit(1 if any(statuses) else 0)
    mindspore.set_device(options.device)
    results_directory.mkdir(exist_ok=True)
    parts, start = options.only or all_parts, time.monotonic()
    if options.frameworks_python is None and not options.smoke_test and set(parts) & set(_PARTS_WITH_FRAMEWORKS):
        options.frameworks_python = install_frameworks()
    with tempfile.TemporaryDirectory() if options.smoke_test else nullcontext(results_directory) as directory:
        failures = [name for part in parts for name in run_part(part, options, Path(directory))]
        report.write_results_page(Path(directory))
    if is_cpu and not options.smoke_test:
        report.update_speed_table()
    print(f"Finished in {time.monotonic() - start:.0f} s. Times are medians in milliseconds.")
    if failures:
        raise SystemExit("These rows failed:\n" + "\n".join(failures))


if __name__ == "__main__":
    main()
