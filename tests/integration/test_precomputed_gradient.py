"""Under a constant output gradient, a generated forward kernel also writes the gradient."""

import mindspore as ms
import numpy as np
import pytest
from helpers import (
    FunctionCell,
    assert_close,
    assert_training_step_matches_reference,
    make_normal,
    parametrize_losses,
    skip_unsupported_dtype,
)
from mindspore import Tensor, nn, ops

from mindspore_losses import CrossEntropyLoss, L1Loss, MSELoss
from mindspore_losses._backends import generated
from mindspore_losses._backends.aot.launch import Handle
from mindspore_losses._backends.interface import LossCall
from mindspore_losses._backends.registry import BACKENDS
from mindspore_losses._backends.target import Target
from mindspore_losses._compat.probe import VERSION
from mindspore_losses._compiler import functions as F
from mindspore_losses._compiler.dtypes import PACKED_SIGN
from mindspore_losses._integration.graph_kernels import KernelBinder
from mindspore_losses._integration.graph_vjp import GradOutput
from mindspore_losses._testing import LOSSES, Case, SampleInput, accuracy, create_default_case, create_full_case
from mindspore_losses._testing.edge_cases import EDGE_CASES

in_graph_mode = pytest.mark.parametrize("mode", ["graph"], indirect=True)
SHAPE = (3, 50)


@pytest.fixture
def loaded_programs(monkeypatch):
    """The programs of the ops that remain in compiled graphs."""
    programs, load = [], Handle.load
    monkeypatch.setattr(Handle, "load", lambda handle, launch: programs.append(launch.program) or load(handle, launch))
    return programs


def create_inputs(shape=SHAPE):
    """Logits, labels and the gradient of their mean squared error."""
    x, y = make_normal(*shape), make_normal(*shape, seed=1)
    return x, y, 2 * (x.asnumpy().astype(np.float64) - y.asnumpy()) / np.prod(shape)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.slow_in_graph_mode
def test_training_step_matches_reference(name, mode):
    assert_training_step_matches_reference(create_default_case(name))


@in_graph_mode
@parametrize_losses()
def test_training_step_with_options_matches_reference(name, mode):
    assert_training_step_matches_reference(create_full_case(name, dtype="float16"))


@pytest.mark.parametrize(
    "case", [x for x in EDGE_CASES if x.gradient is not None], ids=lambda case: f"{case.loss}: {case.name}"
)
@pytest.mark.slow_in_graph_mode
def test_edge_case_has_exact_gradient(case, mode):
    for dtype in case.get_float_dtypes():
        skip_unsupported_dtype(dtype)
    assert accuracy.describe_failure(accuracy.compute_edge_errors(case, is_training_step=True)) is None


@in_graph_mode
@pytest.mark.cpu_backend
@pytest.mark.parametrize("name", ["l1", "mse", "cross_entropy"])
def test_training_step_is_one_pass(name, mode, loaded_programs):
    sample = SampleInput(Case(name, (300, 500)))
    _, gradient = accuracy.TrainingStep(sample.create_loss())(*sample.create_tensors())
    (program,) = loaded_programs
    assert program.graph.outputs[-1].shape == gradient.shape
    assert sum(part.stages[0].element_count >= gradient.size for part in program.schedule.passes) == 1


@in_graph_mode
@pytest.mark.cpu_backend
def test_value_alone_writes_no_residual(mode, loaded_programs):
    x, y, _ = create_inputs((300, 500))
    FunctionCell(L1Loss())(x, y)
    assert [[node.shape for node in program.graph.outputs] for program in loaded_programs] == [[()]]
    FunctionCell(ms.grad(L1Loss()))(x, y)
    assert PACKED_SIGN in [node.dtype for node in loaded_programs[-1].graph.outputs]


@in_graph_mode
@pytest.mark.parametrize("loss_class", [L1Loss, MSELoss])
def test_both_gradients_under_a_constant_factor(loss_class, mode):
    loss, (x, y, expected) = loss_class(), create_inputs((300, 500))
    expected = -0.25 * (np.sign(expected) / expected.size if loss_class is L1Loss else expected)

    def compute_loss(logits, labels):
        # MindSpore folds the gradient of a division into a constant, but not that of a product.
        return loss(logits, labels) / -4

    grad_logits, grad_labels = FunctionCell(ms.grad(compute_loss, (0, 1)))(x, y)
    assert_close(grad_logits, expected)
    assert_close(grad_labels, -expected)


@in_graph_mode
def test_one_forward_pass_serves_several_output_gradients(mode):
    loss, (x, y, expected) = FunctionCell(MSELoss()), create_inputs()
    two, five = Tensor(2.0), Tensor(5.0)

    def compute_gradients(logits, labels, variable):
        _, pull_back = ms.vjp(loss, logits, labels)
        return pull_back(two)[0], pull_back(variable)[0], pull_back(five)[0], pull_back(two)[0]

    for gradient, factor in zip(FunctionCell(compute_gradients)(x, y, Tensor(7.0)), (2, 7, 5, 2), strict=True):
        assert_close(gradient, factor * expected)


def create_binder():
    input_types = [(SHAPE, "float32")] * 2 + [None] * 2
    call = LossCall(MSELoss()._get_config(), input_types, Target("CPU", "graph"))
    binder = KernelBinder(call, next(backend for backend in BACKENDS if backend.name == "cpu"))
    binder.bind_loss()
    return binder


def request_gradient(binder, constant):
    return binder._request_precomputed_gradient([GradOutput(F.create_input("g", (), "float32"), constant)])


@pytest.mark.cpu_backend
def test_first_constant_keeps_the_precomputed_gradient():
    binder = create_binder()
    assert [request_gradient(binder, x) for x in (None, 2.0, 5.0, None, 2.0)] == [False, True, False, False, True]


@pytest.mark.cpu_backend
def test_gradient_is_not_precomputed_without_enough_workspace():
    binder = create_binder()
    binder._workspace_bytes = -1
    assert not request_gradient(binder, 2.0)


@in_graph_mode
def test_one_loss_object_under_several_factors(mode):
    loss, (x, y, expected) = MSELoss(), create_inputs()

    def compute_loss(first, second, labels):
        return loss(first, labels) / 2 + loss(second, labels) / 8

    first, second = FunctionCell(ms.grad(compute_loss, (0, 1)))(x, x + 0, y)
    assert_close(first, expected / 2)
    assert_close(second, expected / 8)


@in_graph_mode
def test_changed_loss_scale_takes_effect(mode):
    class ScaledStep(nn.Cell):
        def __init__(self):
            super().__init__()
            self.scale = ms.Parameter(Tensor(2.0), requires_grad=False)
            self.compute_gradient = ops.GradOperation(sens_param=True)(FunctionCell(MSELoss()))

        def construct(self, logits, labels):
            return self.compute_gradient(logits, labels, self.scale)

    step, (x, y, expected) = ScaledStep(), create_inputs()
    for scale in (2.0, 8.0):
        step.scale.set_data(Tensor(scale))
        assert_close(step(x, y), scale * expected)


@in_graph_mode
@pytest.mark.slow
def test_output_gradient_that_changes_within_a_loop(mode):
    loss, (x, y, expected) = MSELoss(), create_inputs()
    compute_gradient, one = ops.GradOperation(sens_param=True)(FunctionCell(loss)), Tensor(1.0)

    def sum_gradients(logits, labels, limit):
        total, scale = logits * 0, one
        while scale < limit:
            total, scale = total + compute_gradient(logits, labels, scale), scale + 1
        return total

    assert_close(FunctionCell(sum_gradients)(x, y, Tensor(4.0)), 6 * expected)


@in_graph_mode
@pytest.mark.skipif(VERSION < (2, 10), reason="needs several outputs with inferred shapes")
def test_dynamic_batch_under_a_constant_factor(mode):
    loss = CrossEntropyLoss(reduction="sum")

    def compute_loss(logits, labels):
        return loss(logits, labels) / 0.25

    step = FunctionCell(ms.grad(compute_loss, 0))
    step.set_inputs(Tensor(shape=[None, 2], dtype=ms.float32), Tensor(shape=[None], dtype=ms.int32))
    for row_count in (3, 1):
        gradient = step(Tensor(np.zeros((row_count, 2), np.float32)), Tensor(np.zeros(row_count, np.int32)))
        assert_close(gradient, [[-2, 2]] * row_count)


@pytest.mark.cpu_backend
@pytest.mark.parametrize("name", ["l1", "mse", "quantile", "cross_entropy", "softmax_focal", "total_variation"])
def test_eager_training_step_runs_one_program(name, monkeypatch):
    programs, run_op = [], generated.HostOp.__call__
    monkeypatch.setattr(generated.HostOp, "__call__", lambda op, *inputs: programs.append(op) or run_op(op, *inputs))
    assert_training_step_matches_reference(Case(name, (300, 500)))
    assert len(programs) == 1


@pytest.mark.cpu_backend
@pytest.mark.parametrize("loss_class", [L1Loss, MSELoss])
def test_eager_forward_pass_assumes_a_repeated_scale(loss_class, monkeypatch):
    programs, run_op = [], generated.HostOp.__call__
    monkeypatch.setattr(generated.HostOp, "__call__", lambda op, *inputs: programs.append(op) or run_op(op, *inputs))
    loss, (x, y, expected) = loss_class(), create_inputs((301, 500))
    expected = np.sign(expected) / expected.size if loss_class is L1Loss else expected
    program_counts = []
    for scale in [0.3] * 5 + [65536] * 4 + [0] * 4 + [1]:
        programs.clear()
        assert_close(ms.grad(lambda x, y, scale=scale: loss(x, y) * scale)(x, y), scale * expected)
        program_counts.append(len(programs))
    # A gradient that is scaled by 0 could not be rescaled.
    assert program_counts == [2, 2, 2, 1, 1, 2, 2, 2, 1, 2, 2, 2, 2, 1]
