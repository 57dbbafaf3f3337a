"""A gradient is that of the values at the call, whatever happens later to the inputs or to the output's gradient."""

import gc
import weakref

import mindspore as ms
import numpy as np
import pytest
from helpers import FunctionCell, assert_close, compute_gradient, make_normal, make_tensor, parametrize_losses
from mindspore import Parameter, Tensor, nn, ops

from mindspore_losses import CrossEntropyLoss, L1Loss, MSELoss, RegressionLoss
from mindspore_losses._compat.autograd import reset_autograd_state
from mindspore_losses._compat.probe import VERSION
from mindspore_losses._integration import eager, environment
from mindspore_losses._testing import Case, SampleInput, create_default_case, create_full_case


class Holder(nn.Cell):
    def __init__(self):
        super().__init__()
        self.array = np.zeros(2, np.float32)
        self.shared, self.tensor = Tensor.from_numpy(self.array), make_tensor([0, 0])
        self.parameter = Parameter(make_tensor([0, 0]), "target")

    def write_by_index(self, value):
        self.tensor[:] = value
        return self.tensor

    def write_by_assign(self, value):
        ops.assign(self.parameter, make_tensor([value, value]))
        return self.parameter

    def write_by_set_data(self, value):
        return self.parameter.set_data(make_tensor([value, value]))

    def write_by_attribute(self, value):
        self.parameter = make_tensor([value, value])
        return self.parameter

    def write_through_numpy(self, value):
        self.array[:] = value
        return self.shared


WRITERS = ["write_by_index", "write_by_assign", "write_by_set_data", "write_by_attribute"]


@pytest.mark.parametrize("is_jit", [False, True])
@pytest.mark.parametrize("writer", [*WRITERS, pytest.param("write_through_numpy", marks=pytest.mark.cpu_only)])
def test_reused_label_buffer(writer, is_jit, backend):
    write, loss = getattr(Holder(), writer), MSELoss("sum")

    def compute_term(x, y):
        return loss(x, y)

    compute = ms.jit(compute_term) if is_jit else compute_term

    def compute_total(x):
        first = compute(x, write(1.0))
        # NumPy does not wait for MindSpore's pending ops.
        first.asnumpy()
        return first + compute(x, write(3.0))

    assert_close(ms.grad(compute_total)(make_tensor([1, 2])), [-4, 0])


def assert_gradients_ignore_overwrites(case, is_jit=False):
    sample = SampleInput(case)
    loss = FunctionCell(sample.create_loss())
    compute = ms.jit(loss.construct) if is_jit else loss
    positions = tuple(index for index, x in enumerate(sample.inputs) if x is not None and x.dtype.kind == "f")

    def compute_gradients(overwrites):
        arrays = [None if x is None else x.copy() for x in sample.inputs]

        def compute_loss(*inputs):
            value = compute(*inputs)
            value.asnumpy()
            for array in arrays if overwrites else ():
                if array is not None:
                    array[...] = 0
            return value

        return ms.grad(compute_loss, positions)(*(x if x is None else Tensor.from_numpy(x) for x in arrays))

    expected = compute_gradients(False)
    assert expected[0].asnumpy().any()
    for actual, unchanged in zip(compute_gradients(True), expected, strict=True):
        # The last bits of MindSpore's kernels depend on the alignment of their buffers.
        assert_close(actual, unchanged, atol=1e-8)


@pytest.mark.cpu_only
@parametrize_losses()
def test_every_input_may_be_overwritten(name, backend):
    assert_gradients_ignore_overwrites(create_default_case(name))
    assert_gradients_ignore_overwrites(create_full_case(name))
    if name != "rmse":
        assert_gradients_ignore_overwrites(create_default_case(name, reduction="none"))


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "case",
    [
        Case("l1", (400, 401)),
        Case("mse", (9, 7), reduction="none"),
        Case("cross_entropy", (9, 7), "float16"),
        pytest.param(
            Case("linear_cross_entropy", (9, 7), reduction="none"), marks=pytest.mark.slow_on_fallback_backends
        ),
    ],
)
@pytest.mark.parametrize("is_jit", [False, True])
def test_every_residual_form_is_owned(case, is_jit, backend):
    assert_gradients_ignore_overwrites(case, is_jit)


class CosineProduct(RegressionLoss):
    def formula(self, error, logits, labels):
        # A formula that reads a shape is not traced.
        return ops.cos(logits.reshape(logits.shape)) * labels


def test_unfused_formula_ignores_overwrites():
    labels = make_tensor([2])

    def compute_loss(x):
        value = CosineProduct()(x, labels)
        labels[:] = 0
        return value

    assert_close(ms.grad(compute_loss)(make_tensor([1])), [-2 * np.sin(1)])


def test_argument_at_a_requested_and_an_unrequested_position(backend):
    def compute_loss(x, y):
        return MSELoss("sum")(3 * x, y)

    x = make_tensor([1, 2])
    expected = ms.grad(lambda x, y: nn.MSELoss("sum")(3 * x, y), 1)(x, x)
    assert_close(ms.grad(compute_loss, 1)(x, x), expected)


@pytest.mark.parametrize("write", [ops.assign, Tensor.copy_], ids=["assign", "copy_"])
def test_unrequested_argument_that_is_written_in_place(write, backend):
    """The labels' gradient is skipped. That is right only while MindSpore rejects or ignores such a write."""

    def compute_loss(loss, x, y):
        write(y, 3 * x)
        assert_close(y, [3, 6])
        return loss(x, y)

    def find_outcome(loss):
        try:
            return ms.grad(lambda x, y: compute_loss(loss, x, y))(make_tensor([1, 2]), make_tensor([0, 0])).tolist()
        except RuntimeError as error:
            reset_autograd_state()
            return str(error).splitlines()[0]

    assert find_outcome(MSELoss("sum")) == find_outcome(nn.MSELoss("sum"))


@pytest.mark.skipif(VERSION != (2, 10), reason="other versions report no argument")
def test_wrongly_excluded_argument_would_lose_its_gradient(monkeypatch):
    def compute_gradient_of_labels():
        return ms.grad(lambda x, y: MSELoss("sum")(x, y) + 0 * y.sum(), 1)(x + 0, labels)

    x, labels = make_tensor([1, 2]), make_tensor([0, 0])
    assert_close(compute_gradient_of_labels(), [-2, -4])
    arguments = []
    monkeypatch.setattr(eager, "requires_grad", lambda x: arguments.append(x) or True)
    monkeypatch.setattr(eager, "find_unrequested_arguments", lambda: arguments[1:])
    assert_close(compute_gradient_of_labels(), [0, 0])


def test_precomputed_gradient_is_not_changed_by_accumulation(backend):
    def compute_total(x, y):
        return (5 * x).sum() + MSELoss("sum")(x, y) + (7 * x).sum()

    grad_logits, grad_labels = ms.grad(compute_total, (0, 1))(make_tensor([1, 2]), make_tensor([0, 0]))
    assert_close(grad_logits, [14, 16])
    assert_close(grad_labels, [-2, -4])


@pytest.mark.cpu_backend
@pytest.mark.parametrize("loss", [MSELoss(), L1Loss()])
def test_kept_loss_does_not_keep_inputs_or_residuals(loss, monkeypatch):
    arrays, from_numpy = [], Tensor.from_numpy

    def track_array(array):
        if array.nbytes > 1000:
            arrays.append(weakref.ref(array))
        return from_numpy(array)

    monkeypatch.setattr(Tensor, "from_numpy", track_array)
    history = []

    def compute_loss(x, y):
        # Labels that are computed may need a gradient, which is then skipped.
        # Before 2.10 that holds for any labels, and a skipped op such as Neg keeps its own input.
        history.append(loss(x, -y if VERSION >= (2, 10) else y))
        return history[-1]

    for _ in range(5):
        x, y = (Tensor.from_numpy(np.full((500, 400), value, np.float32)) for value in (1, 0))
        history.append(ms.value_and_grad(compute_loss)(x, y)[0])
    del x, y
    # MindSpore holds the latest step until the next one starts.
    ms.grad(ops.abs)(make_tensor([1])).asnumpy()
    gc.collect()
    assert len(arrays) >= 15
    assert sum(array() is not None for array in arrays) == 0
    assert [float(value) for value in history] == [1] * 10


class WithGradOutput(nn.Cell):
    def __init__(self, loss):
        super().__init__()
        self.gradient = ops.GradOperation(sens_param=True)(loss)

    def construct(self, x, y, grad_output):
        return self.gradient(x, y, grad_output)


@pytest.mark.parametrize("mode", ["graph"], indirect=True)
@pytest.mark.parametrize("values", [8, [8], [8] * 10])
def test_grad_output_is_broadcast(values, mode, backend):
    x, y = make_tensor(np.ones((100, 10))), make_tensor(np.zeros((100, 10)))
    assert_close(WithGradOutput(MSELoss("none"))(x, y, make_tensor(values)), np.full((100, 10), 16))


def test_grad_output_of_another_dtype_is_rejected(mode):
    with pytest.raises(TypeError, match="Float16"):
        WithGradOutput(MSELoss("none"))(make_tensor([1, 1]), make_tensor([0, 0]), make_tensor([8, 8], "float16"))


class Vjp(nn.Cell):
    def __init__(self, loss):
        super().__init__()
        self.loss = FunctionCell(loss)

    def construct(self, x, y, cotangent):
        return ms.vjp(self.loss, x, y)[1](cotangent)[0]


@pytest.mark.parametrize("mode", ["graph"], indirect=True)
@pytest.mark.parametrize("reduction", ["none", "sum"])
def test_vjp_with_a_one_element_cotangent(reduction, mode, backend):
    x, y = make_tensor(np.ones(1000)), make_tensor(np.zeros(1000))
    assert_close(Vjp(MSELoss(reduction))(x, y, make_tensor([8])), np.full(1000, 16))


def test_grad_output_that_does_not_broadcast_is_rejected(all_modes_and_backends):
    with pytest.raises((ValueError, RuntimeError), match=r"(?i)shape"):
        WithGradOutput(MSELoss("none"))(make_normal(1000), make_normal(1000), make_normal(7)).asnumpy()


@pytest.mark.parametrize("is_compiled_first", [False, True])
def test_eager_second_derivative_of_a_jit_function(is_compiled_first, backend):
    loss, labels = CrossEntropyLoss(), make_tensor([0], "int32")

    @ms.jit
    def compute_loss(x):
        return loss(x, labels)

    def compute_first_component(x):
        return (ms.grad(compute_loss)(x) * make_tensor([[1, 0]])).sum()

    if is_compiled_first:
        assert_close(ms.grad(compute_loss)(make_tensor([[0, 0]])), [[-0.5, 0.5]])
    assert_close(compute_gradient(compute_first_component, make_tensor([[0, 0]])), [[0.25, -0.25]])


class GradientPenalty(nn.Cell):
    def __init__(self, loss):
        super().__init__()
        self.loss, self.scale = loss, Parameter(make_tensor([1.5]), "scale")

    def compute_loss(self, x, y):
        return self.loss(x * self.scale, y)

    def construct(self, x, y):
        return (ms.grad(self.compute_loss)(x, y) ** 2).sum()


def test_gradient_penalty_in_a_training_cell(all_modes_and_backends):
    scales = []
    for loss in (MSELoss(), nn.MSELoss()):
        net = GradientPenalty(loss)
        nn.TrainOneStepCell(net, nn.SGD(net.trainable_params(), 0.01))(make_tensor([1, 2]), make_tensor([0, 0]))
        scales.append(net.scale)
    assert_close(scales[0], [0.825])
    assert_close(*scales)


@pytest.mark.parametrize("wrap", [FunctionCell, lambda loss: lambda x, y: loss(x, y)], ids=["cell", "function"])
def test_vjp_inside_an_eager_gradient(wrap, backend):
    loss, y = wrap(MSELoss()), make_tensor([0, 0])
    assert_close(ms.grad(lambda x: (ms.vjp(loss, x, y)[1](make_tensor(1))[0] ** 2).sum())(make_tensor([1, 2])), [2, 4])


def test_undetected_nesting_raises_instead_of_dropping_terms(monkeypatch):
    monkeypatch.setattr(environment, "_get_eager_grad_order", lambda grad_count: 1)
    with pytest.raises(RuntimeError, match="nested gradient"):
        ms.grad(GradientPenalty(MSELoss()))(make_tensor([1, 2]), make_tensor([0, 0]))


class MovingTarget(nn.Cell):
    def __init__(self, loss):
        super().__init__()
        self.loss, self.target = loss, Parameter(make_tensor([1, 1]), "target", requires_grad=False)

    def construct(self, x):
        before = self.loss(x, self.target)
        ops.assign(self.target, self.target * 3)
        after = self.loss(x, self.target)
        ops.assign(self.target, self.target * 5)
        return before + after


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("mode", ["graph"], indirect=True)
def test_parameter_is_read_at_the_call_in_a_graph(is_dynamic, mode, backend):
    step = FunctionCell(ms.value_and_grad(MovingTarget(MSELoss())))
    if is_dynamic:
        if ms.get_context("device_target") != "CPU":
            pytest.skip("MindSpore computes dynamic shapes on the CPU")
        step.set_inputs(Tensor(shape=[None], dtype=ms.float32))
    value, gradient = step(make_tensor([1, 2]))
    assert_close(value, 3)
    assert_close(gradient, [-2, 0])


class TwoParameters(nn.Cell):
    def __init__(self):
        super().__init__()
        self.loss = MSELoss()
        self.first, self.second = Parameter(make_tensor([1, 2]), "first"), Parameter(make_tensor([0, 0]), "second")

    def construct(self):
        return self.loss(self.first, self.second)


@pytest.mark.parametrize("mode", ["graph"], indirect=True)
def test_optimizer_updates_parameters_after_both_gradients(mode, backend):
    net = TwoParameters()
    step = nn.TrainOneStepCell(net, nn.SGD(net.trainable_params(), 0.25))
    for _ in range(20):
        net.first.set_data(make_tensor([1, 2]))
        net.second.set_data(make_tensor([0, 0]))
        step()
        assert_close(net.first, [0.75, 1.5])
        assert_close(net.second, [0.25, 0.5])
