"""Processes in which the cpu back end meets a cache, a fork, a setting or a platform that could break it."""

import os
import platform
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import assert_matches_reference, get_python_output, make_normal

import mindspore_losses
from mindspore_losses import L1Loss, explain
from mindspore_losses._backends.cpu import machine_code
from mindspore_losses._backends.registry import BACKENDS
from mindspore_losses._testing import Case

pytestmark = pytest.mark.cpu_backend

LOSS_SCRIPT = """
import sys
import mindspore as ms, numpy as np
from mindspore_losses import L1Loss, explain
from mindspore_losses._backends.llvm import compilation

compiled, compile_object = [], compilation.compile_object
compilation.compile_object = lambda *arguments: compiled.append(1) or compile_object(*arguments)
ms.set_context(mode=ms.GRAPH_MODE if sys.argv[1] == "graph" else ms.PYNATIVE_MODE)
inputs = [ms.Tensor(np.full(500_000, value, np.float32)) for value in (3, 1)]
assert float(L1Loss()(*inputs)) == 2
print(explain(L1Loss(), *inputs).declined.get("cpu") or ("compiled" if compiled else "loaded"))
"""

DATASET_SCRIPT = """
import os, sys
import mindspore as ms, numpy as np
from mindspore_losses import L1Loss

ms.set_context(mode=ms.GRAPH_MODE if sys.argv[1] == "graph" else ms.PYNATIVE_MODE)
loss, ones, parent_id = L1Loss(), ms.Tensor(np.ones(500_000, np.float32)), os.getpid()

class Source:
    def __len__(self):
        return 8
    def __getitem__(self, index):
        return np.full(500_000, index + 1, np.float32), os.getpid()

total = float(loss(ones, ones))
for epoch in range(2):
    data = ms.dataset.GeneratorDataset(Source(), ["x", "id"], num_parallel_workers=2, python_multiprocessing=True)
    for x, process_id in data.create_tuple_iterator(num_epochs=1):
        assert int(process_id) != parent_id
        total += float(loss(x, ones))
print(total)
"""

# Forks while another thread keeps the pool busy. Each child must start helpers of its own.
FORK_SCRIPT = """
import os, signal, threading
import numpy as np
from mindspore_losses._backends import cpu
from mindspore_losses._backends.cpu import threads
from mindspore_losses._compiler import functions as F
from mindspore_losses._compiler.ir import create_graph

threads.get_thread_limit = lambda: 3
x = np.ones(2_000_000, np.float32)
program = cpu.compile_program(create_graph(F.reduce_sum(F.create_input("x", x.shape, "float32"), None)))

def is_correct():
    return program.run([x.ctypes.data])[0] == x.size

def run_forever():
    while is_correct():
        pass
    os._exit(1)

assert is_correct()
threading.Thread(target=run_forever, daemon=True).start()
exit_statuses = set()
for _ in range(10):
    if not (child_id := os.fork()):
        signal.alarm(60)
        succeeded = all(is_correct() for _ in range(5))
        names = [open(f"/proc/self/task/{task}/comm").read() for task in os.listdir("/proc/self/task")]
        os._exit(0 if succeeded and names.count("loss-kernels\\n") == 2 else 1)
    exit_statuses.add(os.waitpid(child_id, 0)[1])
print(exit_statuses, flush=True)
os._exit(0)
"""


@pytest.fixture
def run_loss_script(temporary_working_directory):
    """Gives "compiled", "loaded" if the cache had all code, or the reason why the cpu back end declined."""
    Path("script.py").write_text(LOSS_SCRIPT)

    def run_script(mode="eager", **environment):
        return get_python_output("script.py", mode, env=os.environ | environment).splitlines()[-1]

    return run_script


def get_fallback_reason():
    return explain(L1Loss(), make_normal(3), make_normal(3)).declined.get("cpu")


@pytest.mark.slow
def test_kernel_cache_is_shared_and_recompiles_corrupt_entries(run_loss_script, tmp_path):
    cache = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    with ThreadPoolExecutor(2) as executor:
        assert "compiled" in list(executor.map(lambda _: run_loss_script(**cache), range(2)))
    assert run_loss_script(**cache) == "loaded"
    for path in (tmp_path / "cache" / "mindspore-losses").iterdir():
        path.write_bytes(path.read_bytes()[:-100])
    assert run_loss_script(**cache) == "compiled"


@pytest.mark.slow
def test_read_only_installation_without_trampoline(run_loss_script, tmp_path):
    package = tmp_path / "mindspore_losses"
    shutil.copytree(Path(mindspore_losses.__file__).parent, package, ignore=shutil.ignore_patterns("*.so", "*.pyc"))
    files = set(package.rglob("*"))
    # Not even root can create a directory inside a file.
    environment = {"XDG_CACHE_HOME": str(tmp_path / "script.py"), "PYTHONDONTWRITEBYTECODE": "1"}
    assert run_loss_script("eager", **environment) == "compiled"
    assert "without a C compiler" in run_loss_script("graph", **environment)
    assert set(package.rglob("*")) == files


@pytest.mark.slow
def test_mindspore_compile_cache_is_read_by_a_later_process(run_loss_script, tmp_path):
    environment = {"MS_COMPILER_CACHE_ENABLE": "1", "MS_COMPILER_CACHE_PATH": str(tmp_path / "graphs")}
    assert "compile cache" in run_loss_script("graph", **environment)
    assert list((tmp_path / "graphs").rglob("*.mindir"))
    assert "compile cache" in run_loss_script("graph", **environment)


@pytest.mark.slow
def test_custom_op_white_list_is_honoured(run_loss_script, tmp_path):
    assert "WHITE_LIST" in run_loss_script("graph", MS_CUSTOM_AOT_WHITE_LIST=str(tmp_path))
    package_directory = str(Path(mindspore_losses.__file__).parent)
    assert run_loss_script("graph", MS_CUSTOM_AOT_WHITE_LIST=package_directory) in ("compiled", "loaded")


@pytest.mark.slow
def test_dataset_workers_fork_after_threads_have_run(mode):
    Path("script.py").write_text(DATASET_SCRIPT)
    assert get_python_output("script.py", mode).split()[-1] == "56.0"


@pytest.mark.slow
def test_forked_child_gets_its_own_thread_pool():
    Path("script.py").write_text(FORK_SCRIPT)
    assert get_python_output("script.py").split()[-1] == "{0}"


def test_other_operating_system_falls_back(mode, monkeypatch, cleared_compile_cache):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    assert "Linux" in get_fallback_reason()
    assert_matches_reference(Case("l1", (30, 71)))


def test_failing_llvmlite_falls_back_with_a_log_line(monkeypatch, cleared_compile_cache, caplog):
    def raise_error(spec):
        raise RuntimeError("cannot allocate executable memory")

    monkeypatch.setattr(machine_code, "load_function", raise_error)
    backend = next(backend for backend in BACKENDS if backend.name == "cpu")
    monkeypatch.setattr(backend, "_has_compiled", False)
    monkeypatch.setattr(backend, "_toolchain_error", None)
    assert "executable memory" in get_fallback_reason()
    assert "executable memory" in caplog.text
    assert_matches_reference(Case("l1", (30, 71)))
