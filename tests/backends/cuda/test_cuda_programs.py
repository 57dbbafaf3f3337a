"""What the CUDA back end generates, and how it reports failures. Nothing here needs a GPU."""

import re

import cuda_emulation
import numpy as np
import pytest
from cuda_graphs import GRAPHS, create_cross_entropy, create_kernel_graph, create_squared_error, generate_inputs
from ptx_assembly import get_local_memory_bytes

from mindspore_losses._backends import cuda
from mindspore_losses._backends.cuda import compile_program, driver, ptx, reductions
from mindspore_losses._backends.target import Target
from mindspore_losses._compiler import functions as F
from mindspore_losses._testing.cuda_runner import run_program

pytestmark = pytest.mark.cpu_only

TARGET = Target("GPU", "eager", is_cuda_enabled=True)
LARGE_GRAPHS = {
    "elementwise": lambda: create_squared_error((100_000_003,)),
    "softmax": lambda: create_cross_entropy((4096, 32000, 1)),
    "64-bit indices": lambda: create_cross_entropy((65536, 65536, 1), "bfloat16"),
}


def get_kernels(graph):
    return [launch.kernel for launch in compile_program(graph).launches]


@pytest.mark.parametrize("architecture", ["sm_70", "sm_90", "sm_120"])
@pytest.mark.slow
def test_kernels_assemble_without_spills(architecture):
    graphs = {**GRAPHS, **LARGE_GRAPHS}
    names = {kernel: name for name, create_graph in graphs.items() for kernel in get_kernels(create_graph())}
    spills = {name for kernel, name in names.items() if get_local_memory_bytes(ptx.compile_ptx(kernel), architecture)}
    assert spills == set()


def test_spill_check_detects_exhausted_registers():
    code = ptx.compile_ptx(get_kernels(GRAPHS["softmax, float64"]())[0])
    assert get_local_memory_bytes(code.replace(b".maxntid 256", b".maxnreg 16"), "sm_70") > 0


@pytest.mark.parametrize("name", ["elementwise", "softmax"])
def test_value_and_gradient_take_one_pass_of_vector_accesses(name):
    program = compile_program(LARGE_GRAPHS[name]())
    code = ptx.compile_ptx(program.launches[0].kernel).decode()
    assert len(program.describe_kernels()) == 1
    assert program.workspace_bytes < 100_000
    for instruction in (r"ld\.global\.nc\.v4", r"st\.global\.v4", r"shfl\.sync"):
        assert re.search(instruction, code)


def test_float32_loops_hold_no_float64():
    code = ptx.compile_ptx(get_kernels(LARGE_GRAPHS["elementwise"]())[0]).decode()
    blocks = re.split(r"\$L__BB\w+:", code)
    assert [block for block in blocks if "ld.global" in block]
    assert not [block for block in blocks if "ld.global" in block and ".f64" in block]


def test_kernels_do_not_depend_on_sizes():
    assert get_kernels(create_squared_error((70_001,))) == get_kernels(create_squared_error((300, 999_999)))


def test_too_many_constants_raise_value_error():
    x = F.create_input("x", (1000,), "float32")
    with pytest.raises(ValueError, match=r"needs 6\d\d operands and constants, but the limit is 512"):
        compile_program(create_kernel_graph(F.correlate(x, -1, (0.5,) * 600)))


def test_emulation_detects_a_missing_barrier(emulated_device, monkeypatch):
    graph = GRAPHS["one block"]()
    inputs = generate_inputs(graph)
    expected = run_program(emulated_device, compile_program(graph), inputs)[0]
    monkeypatch.setattr(reductions, "synchronize_block", lambda builder: None)
    ptx.load_kernel.cache_clear()
    assert run_program(emulated_device, compile_program(graph), inputs)[0] != expected


def test_emulation_detects_a_read_out_of_bounds(emulated_device):
    with pytest.raises(driver.DriverError, match="illegal address"):
        run_program(emulated_device, compile_program(create_squared_error((300,))), [np.zeros(292, np.float32)] * 2)


def test_launch_failure_returns_the_error_text_and_restores_the_context(emulated_device):
    graph = GRAPHS["one warp"]()
    program = compile_program(graph)
    program.launches[0] = program.launches[0]._replace(block_count=0)
    with pytest.raises(driver.DriverError, match="invalid argument"):
        run_program(emulated_device, program, generate_inputs(graph))
    assert np.isfinite(run_program(emulated_device, compile_program(graph), generate_inputs(graph))[0])


def test_rejected_module_raises_the_driver_error(emulated_device):
    with pytest.raises(driver.DriverError, match="cuModuleLoadData failed with CUDA error 1: invalid argument"):
        emulated_device.load_function(b"not PTX", "kernel")


def test_gpu_before_sm_70_is_declined(emulated_driver):
    with cuda_emulation.emulate_device(emulated_driver, device_id=1):
        assert "compute capability 7.0 or higher, but the GPU has 6.0" in cuda.get_unavailable_reason(TARGET)


def test_missing_driver_is_declined(monkeypatch, tmp_path):
    monkeypatch.setattr(driver, "get_device", lambda device_id: driver.Device(device_id, str(tmp_path / "missing.so")))
    assert "the CUDA driver cannot be loaded" in cuda.get_unavailable_reason(TARGET)


def test_backend_is_off_by_default(emulated_device):
    assert cuda.get_unavailable_reason(TARGET) is None
    assert "MINDSPORE_LOSSES_CUDA=1" in cuda.get_unavailable_reason(Target("GPU", "eager"))
