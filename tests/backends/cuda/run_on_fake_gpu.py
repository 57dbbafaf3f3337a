"""Runs one task on MindSpore's GPU plugin with the libraries of `fake_cuda.py`, and prints its results as JSON."""

import ctypes
import json
import os
import sys
from itertools import product
from unittest import mock

import cuda_emulation
import fake_cuda
import mindspore as ms
import pytest
from helpers import FunctionCell
from mindspore import nn, ops

from mindspore_losses._integration.dispatch import use_backends
from mindspore_losses._testing import LOSSES, SampleInput, accuracy, create_default_case, create_full_case, devices


class Step(nn.Cell):
    def __init__(self, loss):
        super().__init__()
        self.step = ms.value_and_grad(loss, 0)

    def construct(self, *inputs):
        return self.step(*inputs)


def compile_graph(cell, inputs):
    try:
        cell.compile(*inputs)
    except (RuntimeError, TypeError) as error:
        return f"refused: {error}"
    return "generated kernels" if b"Custom" in cell.get_func_graph_proto() else "MindSpore kernels"


def compile_case(case, has_dynamic_shapes=False):
    sample = SampleInput(case)
    step, inputs = Step(sample.create_loss()), sample.create_tensors()
    if has_dynamic_shapes:
        inputs = [ms.Tensor(shape=[None] * x.ndim, dtype=x.dtype) for x in inputs]
        step.set_inputs(*inputs)
    return compile_graph(step, inputs)


def cast_to_bfloat16(x):
    return ops.abs(x.astype(ms.bfloat16))


def select_kernels(backend):
    """Compiles every loss with fall-back to the CPU turned off. MindSpore has no GPU kernel for the control."""
    devices.select_device("GPU")
    cases = {f"{name}, all options": create_full_case(name) for name in LOSSES}
    cases |= {f"{name}, float16": create_default_case(name, dtype="float16") for name in LOSSES}
    cases["rank 9"] = create_default_case("l1", shape=(2,) * 9, label_shape=(2, 1, 1), mask_shape=(2, 2))
    with devices.use_mode("graph"), use_backends(backend):
        outcomes = {name: compile_case(case) for name, case in cases.items()}
        return outcomes, compile_graph(FunctionCell(cast_to_bfloat16), [ms.Tensor([1.0])])


def compile_dynamic_shapes(backend):
    # MindSpore computes shapes on the CPU, so falling back to it stays allowed.
    ms.set_device("GPU")
    with devices.use_mode("graph"), use_backends(backend):
        return {name: compile_case(create_default_case(name), has_dynamic_shapes=True) for name in LOSSES}


def count_host_waits(sample):
    """How often the host waits for the device in one eager step and in five, each followed by reading one result."""
    wait_count = ctypes.c_uint.in_dll(ctypes.CDLL(fake_cuda.RUNTIME_NAME), "wait_count")
    step, inputs = accuracy.ValueAndGradients(sample.create_loss()), (ms.Tensor(2.0), *sample.create_tensors())
    with devices.use_mode("eager"):
        step(*inputs)[0].asnumpy()
        wait_count.value = 0
        step(*inputs)[0].asnumpy()
        one_step_count, wait_count.value = wait_count.value, 0
        [step(*inputs) for _ in range(5)][-1][0].asnumpy()
    return one_step_count, wait_count.value


def launch_kernels():
    """MindSpore's own kernels cannot run here, so right results come from generated kernels on the right buffers."""
    devices.select_device("GPU")
    last_stream = ctypes.c_void_p.in_dll(ctypes.CDLL(fake_cuda.DRIVER_NAME), "last_stream")
    cases = [create_full_case("cross_entropy"), create_full_case("huber", dtype="bfloat16", reduction="none")]
    results = {}
    with mock.patch.dict(os.environ, MINDSPORE_LOSSES_CUDA="1"):
        for mode, case in product(devices.MODES, cases):
            sample, last_stream.value = SampleInput(case), None
            with devices.use_mode(mode):
                failure = accuracy.describe_failure(accuracy.compute_errors(sample, sample.create_loss()))
            stream_tag = last_stream.value and ctypes.c_long.from_address(last_stream.value).value
            results[f"{case.loss}, {mode}"] = [failure, stream_tag]
        return results, count_host_waits(SampleInput(create_default_case("huber")))


def reduce_bfloat16_in_a_graph():
    """The error for the default result dtype, and the dtype of the result with the option that the error names."""
    devices.select_device("GPU")
    sample = SampleInput(create_default_case("huber", dtype="bfloat16"))
    with mock.patch.dict(os.environ, MINDSPORE_LOSSES_CUDA="1"), devices.use_mode("graph"):
        value, _ = accuracy.TrainingStep(sample.info.loss_class(dtype=ms.float32))(*sample.create_tensors())
        with pytest.raises(TypeError) as error:
            sample.create_loss()(*sample.create_tensors())
    return str(error.value), value.asnumpy().dtype.name


if __name__ == "__main__":
    with cuda_emulation.emulate_device(fake_cuda.DRIVER_NAME):
        print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)
    # There is no device to shut down.
    os._exit(0)
