"""Each private part of MindSpore that the package uses still behaves as `_compat` expects."""

import ctypes

import mindspore as ms
import numpy as np
import pytest
from helpers import assert_close, make_normal, make_tensor, run_in_new_thread
from mindspore import nn, ops

from mindspore_losses._compat import amp, autograd, context, probe, tensors


def test_no_private_name_is_missing():
    assert probe.MISSING_NAMES == []


def test_missing_name_is_recorded(monkeypatch):
    monkeypatch.setattr(probe, "MISSING_NAMES", [])
    assert probe.find_private_name("mindspore.nn", "Cell._absent", 7) == 7
    assert probe.MISSING_NAMES == ["mindspore.nn.Cell._absent"]


class Triple(autograd.EagerFunction):
    @staticmethod
    def forward(context, x):
        return x + 0

    @staticmethod
    def backward(context, grad_output):
        return 3 * grad_output


def test_eager_function_overrides_the_gradient():
    assert_close(ms.grad(lambda x: Triple.apply(x))(make_tensor([1])), [3])


@pytest.mark.parametrize("grad", [ms.grad, ops.GradOperation()])
def test_gradient_state_and_nesting(grad):
    states = []

    def record_state(x):
        states.append((autograd.is_grad_enabled(), context.inspect_call_stack()[1]))
        return x * x

    record_state(make_normal(2))
    grad(record_state)(make_normal(2))
    grad(lambda x: grad(record_state)(x))(make_normal(2))
    assert states == [(False, 0), (True, 1), (True, 2)]


def test_requires_grad_holds_for_every_result_of_an_input():
    states = []

    def record_states(x):
        results = [x, ops.exp(x @ x), x.T[1:], ms.jit(ops.abs)(x), x.astype(ms.float16)]
        states.extend(map(autograd.requires_grad, results))
        return x.sum()

    ms.grad(record_states)(make_normal(3, 3))
    assert states == [True] * 5


@pytest.mark.skipif(probe.VERSION != (2, 10), reason="other versions report no argument")
@pytest.mark.parametrize(
    ("differentiate", "expected"),
    [
        (lambda f, weights: ms.grad(f), "bc"),
        (lambda f, weights: ms.value_and_grad(f, (1, 2)), "a"),
        (lambda f, weights: ms.value_and_grad(f, None, weights), "abc"),
        (lambda f, weights: ms.value_and_grad(f, 1, weights), "ac"),
        (lambda f, weights: ops.GradOperation(get_by_list=True)(f, weights), "abc"),
        (lambda f, weights: ops.GradOperation(get_all=True, get_by_list=True)(f, weights), ""),
        (lambda f, weights: ops.GradOperation()(f), ""),
    ],
)
def test_unrequested_arguments(differentiate, expected):
    arguments = {name: make_normal(2) for name in "abc"}
    weights, found = ms.ParameterTuple([ms.Parameter(make_normal(2), "weight")]), []

    def record_arguments(a, b, c):
        found.extend(map(id, context.find_unrequested_arguments()))
        return a * b * c * weights[0]

    differentiate(record_arguments, weights)(*arguments.values())
    assert found == [id(arguments[name]) for name in expected]


export_states = []


@ops.constexpr(reuse_result=False)
def record_export_state():
    export_states.append(context.is_exporting())


class ExportProbe(nn.Cell):
    def construct(self, x):
        record_export_state()
        return ops.abs(x)


@pytest.mark.parametrize("file_format", ["MINDIR", "ONNX"])
def test_is_exporting(file_format):
    export_states.clear()
    ExportProbe().compile(make_normal(2))
    ms.export(ExportProbe(), make_normal(2), file_name="probe", file_format=file_format)
    assert (export_states[0], export_states[-1]) == (False, True)


def test_is_tracing():
    states = [context.is_tracing()]

    @ms.jit(capture_mode="trace")
    def record_state(x):
        states.append(context.is_tracing())
        return ops.abs(x)

    run_in_new_thread(record_state, make_normal(2))
    assert states == [False, True]


def test_communication_is_not_initialized_by_default():
    assert not context.is_communication_initialized()


class AutocastProbe(nn.Cell):
    def construct(self, x):
        with amp.suspend_autocast():
            suspended = ops.exp(x)
        return context.inspect_call_stack()[0], amp.has_amp_strategy(), suspended.dtype, ops.exp(x).dtype


def test_autocast_is_detected_and_suspended():
    single, half = make_tensor([1]), make_tensor([1], "float16")
    assert AutocastProbe()(single) == (None, False, ms.float32, ms.float32)
    assert ms.amp.auto_mixed_precision(AutocastProbe(), "auto")(half) == (None, True, ms.float16, ms.float32)


class ToFloatProbe(nn.Cell):
    def construct(self, x):
        with amp.suspend_autocast():
            suspended = ops.abs(make_tensor([1]))
        return context.inspect_call_stack()[0], suspended.dtype, ops.abs(make_tensor([1])).dtype


def test_to_float_is_detected_and_suspended():
    assert ToFloatProbe().to_float(ms.float16)(make_normal(2)) == ("float16", ms.float32, ms.float16)


@pytest.mark.cpu_only
def test_host_memory_waits_for_pending_ops_and_follows_views():
    values = np.arange(3_000_000, dtype=np.float32).reshape(1000, 3000)
    for select in (lambda x: x, lambda x: x[3:], lambda x: x.T, lambda x: x[2::3, 5::2], lambda x: x.reshape(-1)):
        address, owner = tensors.get_host_memory(select(ms.Tensor(values) * 2))
        expected = select(values * 2)
        assert ctypes.string_at(address, expected.nbytes) == expected.tobytes()
        del owner
