"""What `fuse` accepts and returns, when it traces again, and when the code runs as written."""

import copy
import inspect
import pickle

import mindspore as ms
import numpy as np
import pytest
from fusion_checks import (
    assert_matches_code,
    assert_same_results,
    compute_value_and_gradients,
    define_source,
    describe_error,
    run_in_mode,
)
from helpers import FunctionCell, HessianVectorProduct, VmapSum, assert_close, make_normal, make_tensor
from mindspore import Parameter, Tensor, nn, ops

from mindspore_losses import RegressionLoss, explain, fuse
from mindspore_losses._fusion import trace
from mindspore_losses._integration.dispatch import use_backends

pytestmark = pytest.mark.cpu_backend

OFFSET = 0.0


class ScaledDistance(nn.LossBase):
    def __init__(self):
        super().__init__()
        self.scale, self.powers = 2.0, [1, 2]
        self.log_weight = Parameter(Tensor([0.5]), "log_weight")
        self.bias, self.activation = Tensor([1.0]), nn.Tanh()

    @property
    def weight(self):
        return ops.exp(self.log_weight)

    def construct(self, x, y, mask=None):
        distance = self.activation(abs(x - y)) + self.bias + OFFSET
        total = 0
        for power in self.powers:
            total += distance**power
        if self.training:
            total = total * self.scale
        return self.get_loss(total * self.weight if mask is None else total * mask)


@pytest.fixture
def traces(monkeypatch):
    """Gains an item for each trace."""
    items, run = [], trace.Trace.run
    monkeypatch.setattr(trace.Trace, "run", lambda *arguments: items.append(None) or run(*arguments))
    return items


def create_pair():
    return make_normal(7, 3), make_normal(7, 3, seed=1)


def test_cell_matches_with_parameter_gradients(mode):
    assert_matches_code(ScaledDistance(), *create_pair())


def test_cell_keeps_its_signature_parameter_names_and_attributes(tmp_path):
    networks = FunctionCell(ScaledDistance()), FunctionCell(fuse(ScaledDistance()))
    plain, fused = (network.function for network in networks)
    assert isinstance(fused, nn.LossBase)
    assert inspect.signature(fused.construct) == inspect.signature(plain.construct)
    assert [list(network.parameters_dict()) for network in networks] == [["function.log_weight"]] * 2
    for source, destination in (networks, networks[::-1]):
        source.function.log_weight.set_data(source.function.log_weight + 1)
        ms.save_checkpoint(source, str(tmp_path / "loss.ckpt"))
        assert ms.load_param_into_net(destination, ms.load_checkpoint(str(tmp_path / "loss.ckpt"))) == ([], [])
    assert_close(plain.log_weight, [2.5])
    plain.scale = fused.scale = 5.0
    for loss in (plain, fused, copy.deepcopy(fused)):
        assert_close(loss.set_train()(*create_pair()), plain(*create_pair()))


def test_eager_call_traces_again_only_after_a_change(traces, monkeypatch):
    loss, (x, y) = ScaledDistance(), create_pair()
    fused = fuse(loss)
    changes = [
        (lambda: None, 1),
        (lambda: loss.log_weight.set_data(Tensor([1.5])), 0),
        (lambda: loss.bias.__setitem__(0, 3.0), 0),
        (lambda: setattr(loss, "scale", 3.0), 0),
        (fused.set_train, 1),
        (lambda: setattr(loss, "scale", 4.0), 1),
        (lambda: loss.powers.append(3), 1),
        (lambda: monkeypatch.setitem(globals(), "OFFSET", 1.0), 1),
        (lambda: setattr(loss, "bias", Tensor([2.0])), 1),
        (lambda: setattr(loss, "activation", nn.Sigmoid()), 1),
        (lambda: setattr(loss, "average", False), 1),
        (lambda: loss.activation.register_forward_hook(lambda cell, inputs, output: 2 * output), 1),
    ]
    for apply_change, trace_count in changes:
        apply_change()
        traces.clear()
        for _ in range(2):
            assert_close(fused(x, y), loss(x, y))
        assert len(traces) == trace_count


def test_value_that_changes_at_every_call_stops_being_traced(traces):
    fused, x = fuse(lambda x, scale: x if scale < 0 else x.tolist() and x * scale), make_tensor([1])
    assert [float(fused(x, scale)) for scale in range(100)] == list(range(100))
    assert len(traces) == 32


class ScaledError(RegressionLoss):
    scale = 2.0

    def formula(self, error, logits, labels):
        return ops.clip_by_value(error.astype(ms.float32), -1.0, self.scale)


def test_formula_is_traced_once_for_each_state(traces):
    loss, inputs = ScaledError(), (make_tensor([5]), make_tensor([0]))
    assert [float(loss(*inputs)) for loss.scale in (2.0, 2.0, 3.0, 3.0)] == [2, 2, 3, 3]
    # Once for each of float32 and float64.
    assert len(traces) == 4
    assert explain(loss, *inputs).backend == "cpu"
    assert_close(pickle.loads(pickle.dumps(loss))(*inputs), 3)


def compute_with_structures(predictions, target, *extras, scale=2.0, name="total"):
    first, second = predictions["maps"]
    total = ((first - target) ** 2).mean() * scale + second.sum() + extras[0].mean()
    return {name: total, "parts": (first * 2, [second > 0, 3])}


def test_arguments_and_results_may_be_nested(mode):
    fused, (x, y) = fuse(compute_with_structures), create_pair()
    assert inspect.signature(fused) == inspect.signature(compute_with_structures)
    assert explain(fused, {"maps": (x, y)}, y, x).backend == "cpu"
    statement = "return function({'maps': (x, y)}, y, x, scale=3.0)"
    actual, expected = (
        run_in_mode(define_source("x, y", statement, function=f), x, y) for f in (fused, compute_with_structures)
    )
    assert list(actual) == ["total", "parts"]
    assert_same_results(actual, expected)


def test_identical_arguments_stay_identical():
    fused, (x, y) = fuse(lambda a, b: a * (2 if a is b else 3)), create_pair()
    assert_close(fused(x, x), 2 * x)
    assert_close(fused(x, y), 3 * x)


class DecoratedMethod(ScaledDistance):
    @fuse
    def construct(self, x, y):
        return 2 * super().construct(x, y)


@fuse
class DecoratedClass(ScaledDistance):
    pass


@pytest.mark.slow_in_graph_mode
def test_decorator_takes_a_method_and_a_class(mode):
    expected = ScaledDistance()(*create_pair())
    for loss, factor in ((DecoratedMethod(), 2), (DecoratedClass(), 1)):
        assert explain(loss, *create_pair()).backend == "cpu"
        assert_close(loss(*create_pair()), factor * expected)
    with pytest.raises(TypeError, match="Pass an instance"):
        fuse(nn.L1Loss)
    with pytest.raises(TypeError, match="must be a function or a Cell, but got int"):
        fuse(1)


class AccumulatingNetwork(FunctionCell):
    def construct(self, x, y):
        # Above about 4, the CPU's Tanh loses the digits that its gradient needs.
        features = x.T.T * 0.5
        features += y
        total = self.function(features, y)
        total += features.mean()
        return total


class ScaledSum(ScaledDistance):
    def construct(self, x, y):
        return (x[:, 1:] * y[:, :1] * self.log_weight).sum()


@pytest.mark.slow
@pytest.mark.parametrize("loss_class", [ScaledDistance, ScaledSum])
def test_parameter_is_read_in_a_network_with_views_and_assignments(mode, loss_class):
    networks = AccumulatingNetwork(fuse(loss_class())), AccumulatingNetwork(loss_class())
    assert_close(*(network(*create_pair()) for network in networks))
    assert_same_results(*(compute_value_and_gradients(x, create_pair(), x.trainable_params()) for x in networks))


def branch_on_value(x, y):
    if x.sum() > 0:
        return x.mean()
    return y.mean()


def modify_argument(x, y):
    x = x.reshape(-1)
    x *= 2
    return x.sum()


def read_alias(x, y):
    total = first = x * y
    total += 1
    return total * first


def select_rows(x, y):
    return x[y[:, 0] > 0].sum()


@pytest.mark.parametrize(
    ("function", "line_offset", "text"),
    [
        (branch_on_value, 1, "needs the value of a tensor"),
        (modify_argument, 2, "in place"),
        (read_alias, 3, "alias"),
        (select_rows, 1, "a mask of another shape"),
    ],
)
def test_code_that_cannot_be_traced_runs_as_written(function, line_offset, text):
    assert_matches_code(function, *create_pair(), unfused_count=None)
    (reason,) = explain(fuse(function), *create_pair()).unfused
    assert reason.startswith(f"{__file__}, line {function.__code__.co_firstlineno + line_offset} ")
    assert text in reason


class SortedError(RegressionLoss):
    def formula(self, error, logits, labels):
        return ops.erf(error)


def test_explain_names_the_op_and_the_line():
    def sort_products(x, y):
        return ops.sort(x * y)[0].sum()

    for loss, function, name in (
        (fuse(sort_products), sort_products, "Sort"),
        (SortedError(), SortedError.formula, "Erf"),
    ):
        report = str(explain(loss, *create_pair()))
        assert f"{__file__}, line {function.__code__.co_firstlineno + 1} uses {name}" in report


def test_side_effects_and_random_ops_happen_once_for_each_call():
    history, (x, y) = [], create_pair()

    @fuse
    def record(x, y):
        history.append(x)
        return (x * y).sum()

    noisy = fuse(lambda x: x + ops.rand(x.shape))
    for count in (1, 2):
        record(x, y)
        assert len(history) == count
    assert (noisy(x) != noisy(x)).all()


def test_errors_are_those_of_the_code_as_written(mode):
    x, y = create_pair()
    for statement in ("return x + y[:2]", "return x.reshape(5, -1)", "raise ValueError('the message')"):
        function = define_source("x, y", statement)
        assert describe_error(fuse(function), x, y) == describe_error(function, x, y) is not None


def test_label_out_of_range_raises_in_a_later_call(mode):
    fused = FunctionCell(fuse(define_source("x, labels", "return ops.gather_elements(x * 2, 1, labels).sum()")))
    assert_close(fused(make_tensor([[1, 2]]), Tensor([[-1]])), 4)
    with pytest.raises(RuntimeError, match="2"):
        fused(make_tensor([[1, 2]]), Tensor([[2]])).asnumpy()


def test_trace_past_the_size_limit_runs_as_written():
    @fuse
    def accumulate(x, count):
        for _ in range(count):
            x = x + 1
        return x

    assert explain(accumulate, make_tensor([0]), trace.MAX_OP_COUNT).backend == "cpu"
    assert "more than 1000 ops" in str(explain(accumulate, make_tensor([0]), 10**9))
    assert_close(accumulate(make_tensor([0]), trace.MAX_OP_COUNT + 1), [1001])


def compute_cubic(x, y):
    return ((x - y) ** 2 * x).var() + ops.maximum(x, y).mean()


def compute_cubic_with_means(x, y):
    """MindSpore cannot differentiate `var` twice in a graph."""
    terms = (x - y) ** 2 * x
    return ops.square(terms - terms.mean()).mean() + ops.maximum(x, y).mean()


@pytest.mark.slow
@pytest.mark.parametrize("transform", [HessianVectorProduct, VmapSum])
def test_transform_matches_the_code_as_written(mode, transform):
    inputs = (*create_pair(), make_normal(7, 3, seed=2))[: 2 + (transform is HessianVectorProduct)]
    assert_close(transform(fuse(compute_cubic))(*inputs), transform(compute_cubic_with_means)(*inputs), atol=1e-5)


def test_other_back_ends_and_to_float_run_the_code_as_written():
    with use_backends():
        assert "no back end that generates kernels" in str(explain(fuse(compute_cubic), *create_pair()))
    for dtype, backend in ((ms.float16, "none"), (ms.float32, "cpu")):
        fused, loss = fuse(ScaledDistance()).to_float(dtype), ScaledDistance().to_float(dtype)
        assert explain(fused, *create_pair()).backend == backend
        assert_same_results(fused(*create_pair()), loss(*create_pair()))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["graph"], indirect=True)
def test_dynamic_shapes_and_exports_run_the_code_as_written(mode, tmp_path):
    fused, loss, (x, y) = fuse(ScaledDistance()), ScaledDistance(), create_pair()
    ms.export(fused, x, y, file_name=str(tmp_path / "loss"), file_format="MINDIR")
    assert b"Custom" not in (tmp_path / "loss.mindir").read_bytes()
    network = FunctionCell(fused)
    network.set_inputs(*[Tensor(shape=(None, 3), dtype=ms.float32)] * 2)
    for row_count in (7, 2):
        arrays = [Tensor(np.array(z.asnumpy()[:row_count])) for z in (x, y)]
        assert_close(network(*arrays), loss(*arrays))
