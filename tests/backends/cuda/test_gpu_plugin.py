"""MindSpore's real GPU plugin, with the CUDA libraries of `fake_cuda.py`."""

import json
import re
import shutil
from pathlib import Path

import fake_cuda
import pytest
from helpers import ROOT, get_python_output

from mindspore_losses._testing import LOSSES

pytestmark = pytest.mark.cpu_backend


@pytest.fixture(scope="module")
def run_task(tmp_path_factory):
    if not fake_cuda.GPU_PLUGIN.exists() or not shutil.which("cc"):
        pytest.skip("requires a C compiler, and a build of MindSpore with a GPU plugin")
    environment = fake_cuda.build_cuda_home(tmp_path_factory.mktemp("cuda")) | {"PYTHONPATH": str(ROOT / "tests")}
    script = Path(__file__).with_name("run_on_fake_gpu.py")
    return lambda *arguments: json.loads(get_python_output(script, *arguments, env=environment).splitlines()[-1])


def test_launches_get_the_buffers_and_stream_and_never_wait(run_task):
    results, (one_step_waits, five_step_waits) = run_task("launch_kernels")
    assert five_step_waits == one_step_waits > 0
    assert len(results) == 4
    assert results == {name: [None, fake_cuda.STREAM_TAG] for name in results}


@pytest.mark.slow
@pytest.mark.parametrize("backend_name", ["native", pytest.param("composed", marks=pytest.mark.exhaustive)])
def test_every_op_has_a_gpu_kernel(run_task, backend_name):
    outcomes, control = run_task("select_kernels", backend_name)
    assert len(outcomes) > 2 * len(LOSSES)
    assert outcomes == dict.fromkeys(outcomes, "MindSpore kernels")
    assert re.match("refused.*GPU", control, re.DOTALL)


@pytest.mark.slow
def test_dynamic_shapes_compile_for_the_gpu(run_task):
    assert run_task("compile_dynamic_shapes", "composed") == dict.fromkeys(LOSSES, "MindSpore kernels")


@pytest.mark.slow
def test_bfloat16_scalar_in_a_graph_needs_another_result_dtype(run_task):
    message, dtype = run_task("reduce_bfloat16_in_a_graph")
    assert "Pass dtype=mindspore.float32" in message
    assert dtype == "float32"
