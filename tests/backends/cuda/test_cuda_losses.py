"""Every loss through dispatch, the 'aot' op and the emulated kernels, against the float64 references."""

import cuda_emulation
import mindspore as ms
import numpy as np
import pytest
from domain_cases import REJECTED_CASES
from helpers import assert_matches_reference, assert_training_step_matches_reference, make_tensor, parametrize_losses
from mindspore import get_context
from ptx_assembly import get_local_memory_bytes

from mindspore_losses import SSIMLoss, explain
from mindspore_losses._backends.cuda.ptx import compile_ptx
from mindspore_losses._backends.target import Target
from mindspore_losses._integration import environment
from mindspore_losses._testing import LOSSES, SampleInput, accuracy, create_default_case, create_full_case, devices
from mindspore_losses._testing.edge_cases import EDGE_CASES
from mindspore_losses._testing.samples import get_unsupported_reason

pytestmark = pytest.mark.cpu_backend


@pytest.fixture(autouse=True)
def emulated_target(emulated_device, monkeypatch, cleared_compile_cache):
    """Dispatch sees a GPU, while MindSpore keeps its tensors in host memory."""
    monkeypatch.setattr(
        environment,
        "Target",
        lambda *fields, **named: Target(*fields, **named)._replace(device="GPU", is_cuda_enabled=True),
    )
    monkeypatch.setattr(accuracy, "get_context", lambda name: "GPU" if name == "device_target" else get_context(name))
    cuda_emulation.compiled_kernels.clear()


def assert_cuda_matches_reference(mode, case):
    sample = SampleInput(case)
    with devices.use_mode(mode):
        assert explain(sample.create_loss(), *sample.create_tensors()).backend == "cuda"
        assert_matches_reference(case)


@parametrize_losses()
def test_loss_with_every_option_matches_reference(name):
    assert_cuda_matches_reference("eager", create_full_case(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", LOSSES)
def test_loss_matches_reference_and_assembles_without_spills(name, pytestconfig):
    cases = [("graph", create_full_case(name)), ("graph", create_default_case(name, dtype="float16"))]
    cases += [("eager", create_default_case(name, dtype=dtype)) for dtype in ("bfloat16", "float64")]
    for mode, case in cases if pytestconfig.getoption("exhaustive") else [cases[list(LOSSES).index(name) % len(cases)]]:
        assert_cuda_matches_reference(mode, case)
    with devices.use_mode("graph"):
        assert_training_step_matches_reference(create_default_case(name, dtype="float16"))
    assert cuda_emulation.compiled_kernels
    for kernel in cuda_emulation.compiled_kernels:
        assert get_local_memory_bytes(compile_ptx(kernel), "sm_70") == 0, kernel


@pytest.mark.parametrize(
    "name", ["dice_255", "dice_logits", "focal_signed", "softmax_focal", "bce_above", "kl_log_labels"]
)
def test_input_outside_its_domain_gives_nan_loss_and_gradient(name):
    loss, inputs = REJECTED_CASES[name].create_loss(), REJECTED_CASES[name].create_tensors()
    with devices.use_mode("eager"):
        assert explain(loss, *inputs).backend == "cuda"
        assert all(np.isnan(result.asnumpy()).any() for result in ms.value_and_grad(loss, 0)(*inputs))


def test_loss_with_too_many_constants_is_declined():
    image = make_tensor(np.zeros((1, 1, 501, 501)))
    assert "more than 128 constants" in explain(SSIMLoss(window_size=501), image, image).declined["cuda"]
    assert explain(SSIMLoss(window_size=101), image, image).backend == "cuda"


@pytest.mark.slow
def test_edge_values_are_exact():
    with devices.use_mode("eager"):
        failures = {case.name: accuracy.describe_failure(accuracy.compute_edge_errors(case)) for case in EDGE_CASES}
    assert {name: failure for name, failure in failures.items() if failure} == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cross_entropy", "softmax_focal", "relative_l2"])
def test_large_blocks_assemble_without_spills(name):
    """A block of 1024 threads has the fewest registers per thread."""
    for label_dtype in (None, "float32"):
        case = create_default_case(name, shape=(2, 16388), label_dtype=label_dtype, options=LOSSES[name].options)
        if get_unsupported_reason(case) is None:
            assert_cuda_matches_reference("eager", case)
    kernels = [kernel for kernel in cuda_emulation.compiled_kernels if kernel.block_size == 1024]
    assert kernels
    assert [get_local_memory_bytes(compile_ptx(kernel), "sm_70") for kernel in kernels] == [0] * len(kernels)
