"""The choice of a back end, its diagnostics, mixed precision, and the checks on inputs."""

import logging
import warnings

import mindspore as ms
import numpy as np
import pytest
from helpers import NAN, FunctionCell, assert_close, get_python_output, make_normal, make_tensor
from mindspore import Parameter, Tensor, amp, nn, ops

import mindspore_losses as losses
from mindspore_losses import BroadcastWarning, HuberLoss, L1Loss, RegressionLoss, explain, functional
from mindspore_losses._backends.aot.custom_op import create_program_op
from mindspore_losses._backends.registry import BACKENDS
from mindspore_losses._compiler import functions as F
from mindspore_losses._compiler.ir import Graph
from mindspore_losses._integration import dispatch


@pytest.mark.cpu_backend
def test_explain_names_the_backend_the_reasons_and_the_kernels(mode):
    report = explain(L1Loss(), make_normal(4, 5), make_normal(4, 5))
    assert (report.backend, report.mode, len(report.kernels)) == ("cpu", mode, 1)
    assert report.declined == {"cuda": "the device is not the GPU"}
    assert str(report).startswith("L1Loss(logits: float32[4, 5], labels: float32[4, 5]) runs on the cpu back end")


def test_fused_off_runs_abs_and_reduce_mean(mode, monkeypatch):
    monkeypatch.setenv("MINDSPORE_LOSSES_FUSED", "0")
    report = explain(functional.l1_loss, make_normal(4), make_normal(4), reduction="mean")
    assert report.backend == "composed"
    assert all("MINDSPORE_LOSSES_FUSED=0" in reason for reason in report.declined.values())
    assert {"Abs", "ReduceMean"} <= set(report.kernels)


def test_explain_rejects_other_losses():
    with pytest.raises(TypeError, match="must be a loss of mindspore_losses"):
        explain(nn.L1Loss(), make_normal(2), make_normal(2))


def test_logger_records_the_explanation(mode, caplog, cleared_compile_cache):
    inputs = make_normal(3), make_normal(3)
    with caplog.at_level(logging.INFO, "mindspore_losses"):
        L1Loss()(*inputs)
    assert str(explain(L1Loss(), *inputs)) in caplog.messages


def test_changed_delta_does_not_compile_again(backend, cleared_compile_cache):
    loss, x, y = HuberLoss("sum"), make_tensor([10]), make_tensor([0])
    for loss.delta in (1.0, 2.0, 0.5):
        value, gradient = ms.value_and_grad(loss)(x, y)
        assert_close(value, loss.delta * (10 - loss.delta / 2))
        assert_close(gradient, [loss.delta])
    assert dispatch._compile_for_eager.cache_info().misses == 1


@pytest.mark.cpu_backend
@pytest.mark.parametrize("arguments", [[(5,)], [(4,), (4,)], [(4,), "float16"]])
def test_kernel_rejects_other_buffers_than_it_was_planned_for(arguments, mode):
    x = F.create_input("x", (4,), "float32")
    graph = Graph((x,), (-x,))
    op = create_program_op(graph, next(x for x in BACKENDS if x.name == "cpu").compile_program(graph), mode)
    op = FunctionCell(op)
    assert_close(op(make_tensor([1, 2, 3, 4]))[0], [-1, -2, -3, -4])
    tensors = [make_tensor(np.ones(4), "float16")] if "float16" in arguments else [make_normal(*s) for s in arguments]
    with pytest.raises((ValueError, RuntimeError), match="expects inputs of the types"):
        op(*tensors)[0].asnumpy()


DEGRADED_SCRIPT = """
import logging, sys
import mindspore as ms
logging.basicConfig(stream=sys.stdout)
{breakage}
from mindspore_losses import CrossEntropyLoss, explain
for mode in (ms.PYNATIVE_MODE, ms.GRAPH_MODE):
    ms.set_context(mode=mode)
    inputs = ms.Tensor([[0.0, 0.0]]), ms.Tensor([0])
    assert ms.grad(CrossEntropyLoss())(*inputs).asnumpy().round(4).tolist() == [[-0.5, 0.5]]
    assert explain(CrossEntropyLoss(), *inputs).backend in ("native", "composed")
"""


@pytest.mark.slow
@pytest.mark.cpu_backend
@pytest.mark.parametrize(
    ("breakage", "message"),
    [
        ("sys.modules['llvmlite'] = None", "llvmlite"),
        ("import llvmlite.binding as b; b.create_mcjit_compiler = b.create_lljit_compiler = None", "llvmlite"),
        ("del ms.common._Function", "mindspore.common._Function"),
    ],
)
def test_missing_dependency_falls_back_with_a_log_line(breakage, message, tmp_path):
    (tmp_path / "script.py").write_text(DEGRADED_SCRIPT.format(breakage=breakage))
    lines = [
        line for line in get_python_output("script.py").splitlines() if line.startswith("WARNING:mindspore_losses")
    ]
    assert len(lines) == 1
    assert message in lines[0]


class WithLoss(nn.Cell):
    def __init__(self, loss):
        super().__init__()
        self.loss = loss

    def construct(self, x, y):
        return self.loss(x, y)


@pytest.mark.parametrize(
    "name", ["L1Loss", "MSELoss", "SmoothL1Loss", "BCEWithLogitsLoss", "CrossEntropyLoss", "NLLLoss"]
)
def test_amp_auto_gives_float32_where_the_built_in_does(name, all_modes_and_backends):
    x = make_tensor([[0.5, -1.0]], "float16")
    y = make_tensor([0], "int32") if name in ("CrossEntropyLoss", "NLLLoss") else make_tensor([[1, 0]], "float16")
    actual, expected = (
        amp.auto_mixed_precision(WithLoss(getattr(module, name)(reduction="sum")), "auto")(x, y)
        for module in (losses, nn)
    )
    assert_close(actual, expected, rtol=2e-3, dtype=expected.asnumpy().dtype.name)


@pytest.mark.slow
def test_amp_auto_keeps_a_large_sum_and_its_scaled_gradient_finite(mode):
    x, y = make_tensor(np.zeros((8192, 4096)), "float16"), make_tensor(np.zeros(8192), "int32")
    net = amp.auto_mixed_precision(WithLoss(losses.CrossEntropyLoss(reduction="sum")), "auto")

    def compute_scaled_loss(x, y):
        return net(x, y) * 65536

    value, gradient = FunctionCell(ms.value_and_grad(compute_scaled_loss))(x, y)
    assert_close(value / 65536, 68139, rtol=1e-5, dtype="float32")
    assert_close(gradient[0, 1], 16, rtol=1e-3)


def test_unsupported_dtype_raises_type_error():
    with pytest.raises(TypeError, match=r"For L1Loss, 'labels' has the unsupported dtype String"):
        L1Loss()(make_tensor([1]), Tensor(np.array(["a"])))


def test_broadcast_warning_points_at_the_caller(mode):
    with pytest.warns(BroadcastWarning) as records:
        L1Loss()(make_normal(3, 1), make_normal(3))
    assert {record.filename for record in records if record.category is BroadcastWarning} == {__file__}


@pytest.mark.parametrize("keyword", ["mask", "weight"])
def test_mask_that_fits_samples_and_channels_is_ambiguous(keyword, mode):
    x, mask = make_normal(3, 3, 4, 5), make_tensor(np.ones((3, 4, 5)))
    with pytest.warns(BroadcastWarning, match=rf"'{keyword}'.*\(1, 3, 4, 5\).*\(3, 1, 4, 5\)"):
        L1Loss()(x, x, **{keyword: mask})
    with warnings.catch_warnings():
        warnings.simplefilter("error", BroadcastWarning)
        L1Loss()(x[:2], x[:2], **{keyword: mask})


class RelativeError(RegressionLoss):
    def __init__(self):
        super().__init__("sum")
        self.scale = Parameter(make_tensor(2), "scale")

    def formula(self, error, logits, labels):
        return self.scale * ops.abs(error) / ops.abs(labels)


@pytest.mark.parametrize(("mask", "expected"), [([0, 1, 0], 0.5), ([0, 0, 0], 0)])
def test_masked_elements_do_not_reach_a_formulas_parameter(mask, expected, mode):
    loss = RelativeError()
    step = ms.value_and_grad(FunctionCell(loss), 0, loss.trainable_params())
    value, (grad_logits, (grad_scale,)) = step(
        make_tensor([1, 3, NAN]), make_tensor([0, 2, 1]), None, make_tensor(mask)
    )
    assert_close(value, 2 * expected)
    assert_close(grad_scale, expected)
    assert_close(grad_logits, [0, 2 * expected, 0])


@pytest.mark.parametrize("position", ["input", "mask"])
def test_true_bytes_of_255_count_as_one(position, all_modes_and_backends):
    flags = Tensor(np.array([255, 0, 255, 1], np.uint8).view(bool))
    if position == "input":
        assert_close(L1Loss("sum")(flags, make_tensor(0)), 3)
    else:
        assert_close(L1Loss()(make_tensor([1, 9, 2, 6]), make_tensor(0), None, flags), 3)
