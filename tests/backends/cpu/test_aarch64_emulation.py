"""The kernels and the runtime, cross-compiled for AArch64 and emulated by QEMU, against the float64 interpreter.

QEMU keeps the host's memory order, so the store ordering is checked in the assembly instead.
"""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from kernel_graphs import GRAPH_CASES, assert_matches_interpreter, create_case, generate_inputs

from mindspore_losses._backends.cpu import abi, machine_code
from mindspore_losses._backends.cpu.planning import create_plan
from mindspore_losses._backends.cpu.program import schedule_graph
from mindspore_losses._backends.llvm.compilation import Machine, compile_assembly, compile_object
from mindspore_losses._compiler import functions as F
from mindspore_losses._compiler.dtypes import PACKED_SIGN, get_storage_bytes
from mindspore_losses._compiler.ir import create_graph

MACHINE = Machine("aarch64-unknown-linux-gnu", "generic", "+neon")
COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
PLACEHOLDER = 0x5EED_C0DE << 32
THREAD_COUNT = 3


class Emulator:
    def __init__(self, graphs):
        width = machine_code.get_vector_width(MACHINE)
        self._plans = {x: create_plan(schedule_graph(x), len(x.inputs) + len(x.outputs), width) for x in graphs}
        steps = [step for plan in self._plans.values() for item in plan.passes for step in item.steps]
        self._specs = list(dict.fromkeys([None, *(step.kernel for step in steps)]))
        names = [f"function_{index}" for index in range(len(self._specs))]
        for name, spec in zip(names, self._specs, strict=True):
            Path(f"{name}.o").write_bytes(compile_object(str(machine_code.create_module(spec, MACHINE, name)), MACHINE))
        declarations = "".join(f"void {name}(void);\n" for name in names)
        Path("functions.c").write_text(f"{declarations}void *functions[] = {{{', '.join(names)}}};\n")
        sources = [Path(__file__).with_name("aarch64_runner.c"), "functions.c", *(f"{name}.o" for name in names)]
        options = ["-static", "-pthread", f"-DPLACEHOLDER={PLACEHOLDER}ul", "-lm", "-o", "runner"]
        subprocess.run([COMPILER, *sources, *options], check=True, timeout=300)

    def run_graph(self, graph, arrays):
        plan = self._plans[graph]
        record = abi.encode_record(plan, PLACEHOLDER, lambda spec: PLACEHOLDER + self._specs.index(spec), THREAD_COUNT)
        sizes = [*(get_storage_bytes(node.shape, node.dtype) for node in graph.outputs), plan.workspace_bytes + 1]
        contents = [record, *(array.tobytes() for array in arrays), *(b"\xff" * size for size in sizes)]
        paths = [Path(f"buffer_{index}") for index in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        result = subprocess.run([EMULATOR, "runner", *paths], capture_output=True, text=True, timeout=300)
        if result.returncode:
            raise ValueError(result.stderr)
        return [
            np.fromfile(path, np.uint8)
            if node.dtype == PACKED_SIGN
            else np.fromfile(path, node.dtype).reshape(node.shape)
            for node, path in zip(graph.outputs, paths[1 + len(arrays) : -1], strict=True)
        ]


@pytest.fixture
def create_emulator(set_tuning):
    if not os.environ.get("CI") and not all(map(shutil.which, (COMPILER, EMULATOR))):
        pytest.skip("requires Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross")
    set_tuning(
        THREAD_WAKE_COST=1, MIN_NONTEMPORAL_BYTES=100_000, MIN_NONTEMPORAL_RUN_LENGTH=256, MIN_PREFETCHED_BYTES=100_000
    )
    return Emulator


@pytest.mark.slow
def test_emulated_kernels_match_interpreter(create_emulator):
    graphs = [create_case(name) for name in GRAPH_CASES]
    emulator = create_emulator(graphs)
    for graph in graphs:
        arrays = generate_inputs(graph)
        assert_matches_interpreter(graph, arrays, emulator.run_graph(graph, arrays))


@pytest.mark.slow
def test_emulated_packed_signs_and_label_error(create_emulator):
    values = np.random.default_rng(0).integers(-1, 2, 40_003).astype(np.float32)
    forward = create_graph(F.cast(F.sign(F.create_input("x", values.shape, "float32")), PACKED_SIGN))
    backward = create_graph(F.cast(F.create_input("signs", values.shape, PACKED_SIGN), "float32"))
    softmax = create_case("softmax")
    emulator = create_emulator([forward, backward, softmax])
    np.testing.assert_array_equal(emulator.run_graph(backward, emulator.run_graph(forward, [values]))[0], values)
    arrays = [np.full_like(array, -7) for array in generate_inputs(softmax)]
    with pytest.raises(ValueError, match="the label -7 is out of range"):
        emulator.run_graph(softmax, arrays)


def test_aarch64_runtime_orders_its_shared_accesses():
    assembly = compile_assembly(str(machine_code.create_module(None, MACHINE, "run")), MACHINE)
    instructions = {line.split()[0] for line in assembly.decode().splitlines() if line.startswith("\t")}
    assert instructions >= {"ldar", "ldaxr", "stlxr", "dmb"}
    assert instructions.isdisjoint({"ldxr", "stxr"})


@pytest.mark.parametrize(
    ("features", "expected"), [("+neon,+sve", 4), ("+avx,+avx2,-avx512bw", 8), ("+avx,+avx512bw", 16)]
)
def test_vector_width_follows_the_target(features, expected):
    assert machine_code.get_vector_width(MACHINE._replace(features=features)) == expected
