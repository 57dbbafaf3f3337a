"""The CUDA device of the kernel tests: the real one with `--device GPU`, and otherwise the host emulation."""

import shutil
import sys

import pytest

if sys.platform == "linux":
    import cuda_emulation
    import fake_cuda

    from mindspore_losses._backends.cuda.driver import get_current_device
else:
    collect_ignore_glob = ["*"]


@pytest.fixture(scope="session")
def emulated_driver(tmp_path_factory):
    if shutil.which("cc") is None:
        pytest.skip("the CUDA emulation requires a C compiler")
    return fake_cuda.compile_library(tmp_path_factory.mktemp("driver") / "driver.so", fake_cuda.DRIVER_SOURCE)


@pytest.fixture
def emulated_device(emulated_driver):
    with cuda_emulation.emulate_device(emulated_driver) as cuda_device:
        yield cuda_device


@pytest.fixture
def cuda_device(request):
    return get_current_device() if request.config.device == "GPU" else request.getfixturevalue("emulated_device")
