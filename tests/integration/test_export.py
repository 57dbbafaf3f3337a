"""MindIR and ONNX files, exported after the loss has run, work without this package."""

import mindspore as ms
import numpy as np
import onnxruntime
import pytest
from helpers import FAST_TIER_LOSSES, get_python_output, parametrize_losses
from mindspore import Tensor

from mindspore_losses._testing import LOSSES, SampleInput, create_default_case, create_full_case, devices
from mindspore_losses._testing.accuracy import compare_results, describe_failure

LOAD_WITHOUT_PACKAGE_SCRIPT = """
import sys
sys.modules["mindspore_losses"] = None
import mindspore as ms, numpy as np
ms.set_context(mode=ms.GRAPH_MODE)
for name in sys.argv[1:]:
    inputs = [ms.Tensor(array) for array in np.load(name + ".npz").values()]
    print(ms.nn.GraphCell(ms.load(name + ".mindir"))(*inputs))
"""


def run_and_export(sample, file_format):
    loss, inputs = sample.create_loss(), sample.create_tensors()
    loss(*inputs)
    ms.export(loss, *inputs, file_name=sample.case.loss, file_format=file_format)


@pytest.mark.parametrize(
    ("mode", "names"),
    [("eager", FAST_TIER_LOSSES), pytest.param("graph", LOSSES, marks=pytest.mark.slow)],
    indirect=["mode"],
)
def test_mindir_runs_without_the_package(names, mode):
    expected = []
    for name in names:
        sample = SampleInput(create_default_case(name, options=LOSSES[name].options))
        run_and_export(sample, "MINDIR")
        np.savez(name, *sample.inputs)
        expected.append(float(sample.compute_expected().value))
    values = get_python_output("-c", LOAD_WITHOUT_PACKAGE_SCRIPT, *names).split()
    assert list(map(float, values)) == pytest.approx(expected, rel=3e-5)


@parametrize_losses(lambda info: not info.is_kernel_wrapper, is_sampled=False)
def test_onnx_matches_reference(name):
    reduction = "none" if "none" in LOSSES[name].reductions else "mean"
    for mode, case in [("graph", create_default_case(name)), ("eager", create_full_case(name, reduction=reduction))]:
        sample = SampleInput(case)
        with devices.use_mode(mode):
            run_and_export(sample, "ONNX")
        session = onnxruntime.InferenceSession(f"{name}.onnx")
        arrays = [array for array in sample.get_arrays() if array is not None]
        (value,) = session.run(None, {port.name: x for port, x in zip(session.get_inputs(), arrays, strict=True)})
        assert describe_failure(compare_results(sample, sample.compute_reference(), [Tensor(value)])) is None, case
