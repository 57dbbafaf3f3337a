"""The linear losses in several chunks, and what their loops cost. The shared tests use inputs that fit in one chunk."""

from dataclasses import replace

import mindspore as ms
import numpy as np
import pytest
from helpers import NAN, FunctionCell, HessianVectorProduct, assert_close, assert_matches_reference, make_tensor
from mindspore import Parameter, Tensor, amp, nn, ops

from mindspore_losses import LinearCrossEntropyLoss, LinearDistillationLoss, functional
from mindspore_losses._backends.chunking import sizes
from mindspore_losses._backends.composed import chunk_loops
from mindspore_losses._backends.cpu import blas
from mindspore_losses._backends.interface import LossCall
from mindspore_losses._backends.registry import COMPOSED
from mindspore_losses._backends.target import Target
from mindspore_losses._compat.probe import VERSION
from mindspore_losses._compiler.chunked_map import RowFunction
from mindspore_losses._compiler.gradient_plan import ResidualPolicy, plan_gradients
from mindspore_losses._compiler.ir import Graph, Op, sort_topologically
from mindspore_losses._testing import LOSSES, Case, SampleInput, accuracy

NAMES = ["linear_cross_entropy", "linear_token_log_probs", "linear_distillation"]
TOKEN_COUNT, HIDDEN_SIZE, CLASS_COUNT = 7, 6, 19
in_graph_mode = pytest.mark.parametrize("mode", ["graph"], indirect=True)


@pytest.fixture
def small_chunks(monkeypatch, cleared_compile_cache):
    monkeypatch.setattr(sizes, "select_chunk_size", lambda *_: 3)
    monkeypatch.setattr(blas, "MAX_BLOCK_ROWS", 8)


def create_case(name="linear_cross_entropy", **fields):
    fields = {"class_count": CLASS_COUNT, "options": LOSSES[name].options, **fields}
    return Case(name, (1, TOKEN_COUNT, HIDDEN_SIZE), **fields)


CASES = [create_case(name, reduction=x) for name in NAMES for x in LOSSES[name].reductions or ["mean"] if x != "sum"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.loss}, {case.reduction}")
@pytest.mark.slow_on_fallback_backends
@pytest.mark.slow_in_graph_mode
@pytest.mark.one_fallback
def test_chunks_match_reference(case, small_chunks, all_modes_and_backends):
    assert_matches_reference(case)


@pytest.mark.slow_on_fallback_backends
def test_chunks_match_reference_in_each_dtype(dtype, small_chunks, backend):
    assert_matches_reference(create_case(dtype=dtype, reduction="sum"), "function")


@in_graph_mode
@pytest.mark.parametrize("backend", ["native"], indirect=True)
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_while_loop_matches_reference(reduction, small_chunks, mode, backend, monkeypatch):
    monkeypatch.setattr(chunk_loops, "MAX_UNROLLED_CHUNKS", 1)
    case = create_case(reduction=reduction)
    assert_matches_reference(case)
    if reduction == "mean":
        # The loop of the weight's gradient is then unused.
        sample = SampleInput(case)
        assert accuracy.describe_failure(accuracy.compute_training_errors(sample, sample.create_loss())) is None


@pytest.mark.slow
@pytest.mark.one_fallback
def test_gradients_do_not_depend_on_the_training_flag(small_chunks, all_modes_and_backends):
    sample = SampleInput(create_case())
    assert accuracy.describe_failure(accuracy.compute_errors(sample, sample.create_loss().set_train(False))) is None


@pytest.mark.slow_on_fallback_backends
@pytest.mark.slow_in_graph_mode
@pytest.mark.one_fallback
def test_nan_in_an_ignored_token_has_no_effect(small_chunks, all_modes_and_backends):
    hidden, weight, labels, _ = SampleInput(create_case()).inputs
    labels[0, 3:] = -100
    compute = FunctionCell(ms.value_and_grad(LinearCrossEntropyLoss(softcap=2.0, z_loss=0.1), (0, 1)))
    others = make_tensor(weight), make_tensor(labels, "int32")
    expected_value, expected_gradients = compute(make_tensor(hidden), *others)
    value, gradients = compute(make_tensor(np.where(labels[..., None] < 0, NAN, hidden)), *others)
    assert_close(value, expected_value)
    for gradient, expected in zip(gradients, expected_gradients, strict=True):
        assert np.isfinite(expected.asnumpy()).all()
        assert_close(gradient, expected)


@pytest.mark.cpu_only
@pytest.mark.slow_on_fallback_backends
def test_label_out_of_range_names_the_loss(backend):
    with pytest.raises(ValueError, match=r"For LinearCrossEntropyLoss, 'labels' must be in \[0, 5\).* got 5"):
        LinearCrossEntropyLoss()(ops.ones((2, 3)), ops.ones((5, 3)), make_tensor([0, 5], "int32"))


@pytest.mark.parametrize("loss_class", [LinearCrossEntropyLoss, LinearDistillationLoss])
def test_no_tokens_give_a_sum_of_zero(loss_class):
    hidden, weight = ops.ones((0, 3)), ops.ones((5, 3))
    others = (make_tensor([], "int32"),) if loss_class is LinearCrossEntropyLoss else (hidden, weight)
    assert_close(loss_class(reduction="sum")(hidden, weight, *others), 0)


@pytest.mark.slow
def test_second_derivative_of_chunks_matches_finite_differences(small_chunks, mode):
    sample = SampleInput(create_case())
    tensors, hidden = sample.create_tensors(), sample.inputs[0].astype(np.float64)
    vector = np.random.default_rng(0).standard_normal(hidden.shape)
    product = HessianVectorProduct(sample.create_loss())(*tensors, make_tensor(vector))
    gradients = []
    for step in (1e-5, -1e-5):
        sample.inputs[0] = hidden + step * vector
        gradients.append(sample.compute_expected().gradients[0])
    assert_close(product, (gradients[0] - gradients[1]) / 2e-5, atol=1e-6)


@in_graph_mode
@pytest.mark.cpu_only
@pytest.mark.one_fallback
@pytest.mark.parametrize(
    ("name", "reduction"),
    [
        ("linear_cross_entropy", "mean"),
        pytest.param("linear_token_log_probs", "mean", marks=pytest.mark.slow),
        pytest.param("linear_distillation", "none", marks=pytest.mark.slow),
    ],
)
def test_dynamic_token_count_is_chunked(name, reduction, small_chunks, mode, backend, monkeypatch):
    row_counts, trace_chunk = set(), RowFunction.trace_chunk

    def record_chunk(function, inputs, row_count=None, *others):
        row_counts.add(row_count)
        return trace_chunk(function, inputs, row_count, *others)

    monkeypatch.setattr(RowFunction, "trace_chunk", record_chunk)
    case = create_case(name, reduction=reduction)
    samples = [SampleInput(replace(case, shape=(*shape, HIDDEN_SIZE))) for shape in [(2, 4), (1, 1), (3, 3)]]
    step = FunctionCell(ms.value_and_grad(samples[0].create_loss(), (0, 1)))
    # Only the weights and the bias are static.
    tensors = enumerate(samples[0].create_tensors())
    step.set_inputs(*[x if index % 2 else Tensor(shape=[None] * x.ndim, dtype=x.dtype) for index, x in tensors])
    for sample in samples:
        value, gradients = step(*sample.create_tensors())
        errors = accuracy.compare_results(sample, sample.compute_reference(), [value, *gradients])
        assert accuracy.describe_failure(errors) is None
    assert 3 in row_counts
    assert None not in row_counts
    empty = SampleInput(replace(case, shape=(0, 2, HIDDEN_SIZE)))
    assert not step(*empty.create_tensors())[1][1].asnumpy().any()


@pytest.fixture
def blas_products(mode, monkeypatch):
    """The multiplications of each matrix product, as a multiple of those of the logits."""
    if mode == "eager" and VERSION < (2, 10):
        pytest.skip("before 2.10, eager MindSpore does not tell which inputs need a gradient")
    multiply, counts = blas.multiply_matrices, []

    def record_product(first, second, output, *options):
        counts.append(first.size * output.shape[1] / (TOKEN_COUNT * HIDDEN_SIZE * CLASS_COUNT))
        multiply(first, second, output, *options)

    monkeypatch.setattr(blas, "multiply_matrices", record_product)
    return counts


def sum_token_losses(hidden, weight, labels):
    return functional.linear_cross_entropy(hidden, weight, labels, reduction="none").sum()


def sum_log_probs_and_entropy(hidden, weight, labels):
    log_probs, entropy = functional.linear_token_log_probs(hidden, weight, labels)
    return (log_probs + entropy).sum()


@pytest.mark.cpu_backend
@pytest.mark.parametrize(
    ("loss", "positions", "expected_count"),
    [
        (LinearCrossEntropyLoss(), (), 1),
        (LinearCrossEntropyLoss(), (0,), 2),
        (LinearCrossEntropyLoss(), (1,), 2),
        (LinearCrossEntropyLoss(), (0, 1), 3),
        (sum_token_losses, (0,), 2),
        (sum_token_losses, (0, 1), 4),
        (sum_log_probs_and_entropy, (0,), 3),
    ],
)
def test_only_requested_gradients_cost_a_product(loss, positions, expected_count, small_chunks, mode, blas_products):
    inputs = SampleInput(create_case()).create_tensors()[:3]
    results = FunctionCell(ms.value_and_grad(loss, positions) if positions else loss)(*inputs)
    assert np.isfinite((results[0] if positions else results).asnumpy())
    assert sum(blas_products) == pytest.approx(expected_count)


class FrozenHead(nn.Cell):
    def __init__(self, weight):
        super().__init__()
        self.weight = Parameter(weight, requires_grad=False)

    def construct(self, hidden, labels):
        return 0.5 * functional.linear_cross_entropy(hidden, self.weight, labels)


@pytest.mark.cpu_backend
def test_frozen_parameter_costs_no_product(small_chunks, mode, blas_products):
    hidden, weight, labels, _ = SampleInput(create_case()).create_tensors()
    assert FunctionCell(ms.grad(FrozenHead(weight), 0))(hidden, labels).asnumpy().any()
    assert sum(blas_products) == pytest.approx(2)


def trace_loop_bodies(monkeypatch, loss, target, token_count, gradient_count):
    """The lowered graph of each distinct chunk of a training step with 32,000 classes, and the number of chunks."""
    bodies, spans, lower, split_rows = [], [], COMPOSED.lower, sizes.split_rows
    monkeypatch.setattr(sizes, "split_rows", lambda *counts: spans.extend(split_rows(*counts)) or split_rows(*counts))
    types = [((token_count, 512), "float32"), ((32000, 512), "float32"), ((token_count,), "int32"), *[None] * 4]
    call = LossCall(loss._get_config(), types, target)
    plan = plan_gradients(call.graph, call.inputs[:gradient_count], ResidualPolicy(False, False))
    with monkeypatch.context() as patch:
        patch.setattr(COMPOSED, "lower", lambda graph, target: bodies.append(graph) or lower(graph, target))
        lower(Graph(call.inputs, plan.forward.outputs), target)
    return bodies, len(spans)


def count_products(graph):
    return sum(node.op is Op.MATMUL for node in sort_topologically(graph.outputs))


@pytest.mark.parametrize("device", ["CPU", "GPU", "Ascend"])
def test_graph_and_chunks_do_not_grow_with_the_token_count(device, monkeypatch):
    shapes = []
    for token_count in (40960, 409600):
        bodies, unrolled_count = trace_loop_bodies(
            monkeypatch, LinearCrossEntropyLoss(), Target(device, "graph"), token_count, 1
        )
        assert unrolled_count == 0
        shapes.append([max(node.size for node in sort_topologically(body.outputs)) for body in bodies])
    assert shapes[0] == shapes[1]
    assert max(shapes[0]) <= 1024 * 32000


def test_graph_engine_gets_no_while_loop(monkeypatch):
    target = Target("Ascend", "graph", may_use_graph_engine=True)
    assert trace_loop_bodies(monkeypatch, LinearCrossEntropyLoss(), target, 409600, 1)[1] == 32


@pytest.mark.parametrize(
    ("requires_grad", "is_training", "expected_counts"), [(True, True, {3}), (False, True, {2}), (True, False, {1, 3})]
)
def test_gradient_that_may_be_unused_gets_its_own_loop(requires_grad, is_training, expected_counts, monkeypatch):
    weight = Parameter(ms.common.initializer.initializer("zeros", (32000, 512)), requires_grad=requires_grad)
    loss = LinearCrossEntropyLoss().set_train(is_training)
    bodies, _ = trace_loop_bodies(monkeypatch, loss, Target("GPU", "graph"), 4096, 2)
    weight.requires_grad = False
    assert set(map(count_products, bodies)) == expected_counts


class ScaledHead(nn.Cell):
    def __init__(self, loss_scale):
        super().__init__()
        self.loss, self.loss_scale = LinearCrossEntropyLoss(), loss_scale

    def construct(self, hidden, weight, labels):
        return self.loss(hidden, weight, labels) * self.loss_scale


@in_graph_mode
@pytest.mark.one_fallback
@pytest.mark.parametrize("outlier", [1, 300])
def test_rare_classes_keep_their_gradient_under_amp(outlier, mode, backend):
    """A rare class's gradient of 1 / (tokens · classes) is below float16's range until the loss scale is applied."""
    sample = SampleInput(Case("linear_cross_entropy", (2048, 4), class_count=32768 if backend != "cpu" else 4096))
    hidden, weight, labels, bias = sample.inputs
    hidden[:, 0], weight[:, 0], bias[:] = outlier, 0, 0
    labels[::2] = 0
    network = amp.auto_mixed_precision(ScaledHead(65536.0), "auto")
    gradient = FunctionCell(ms.grad(network, 1))(*sample.create_tensors()[:3]).asnumpy() / 65536
    logits = hidden @ weight.T
    probabilities = np.exp(logits, out=logits)
    expected = probabilities.T @ (hidden / probabilities.sum(1, keepdims=True)) / len(hidden)
    is_rare = np.bincount(labels, minlength=len(weight)) == 0
    errors = np.linalg.norm((gradient - expected)[is_rare], axis=0) / np.linalg.norm(expected[is_rare], axis=0)
    assert np.isfinite(gradient).all()
    assert errors.max() < 1e-3


@pytest.mark.slow
@pytest.mark.cpu_backend
@pytest.mark.parametrize("mode", ["graph"], indirect=True)
def test_dynamic_token_count_with_a_constant_output_gradient(mode):
    step = FunctionCell(ms.value_and_grad(LinearCrossEntropyLoss(), 0))
    weight = make_tensor([[1, -1], [0, 0]])
    step.set_inputs(ms.Tensor(shape=[None, 2], dtype=ms.float32), weight, ms.Tensor(shape=[None], dtype=ms.int32))
    for row_count in (2, 5):
        value, gradient = step(make_tensor(np.ones((row_count, 2))), weight, make_tensor(np.zeros(row_count), "int32"))
        assert_close(value, np.log(2))
        assert_close(gradient, np.tile([-0.5, 0.5], (row_count, 1)) / row_count)
