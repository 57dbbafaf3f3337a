"""`LinearCrossEntropyLoss` in several chunks. The shared tests use inputs that fit in one."""

from itertools import pairwise

import mindspore as ms
import numpy as np
import pytest
from helpers import NAN, FunctionCell, HessianVectorProduct, assert_close, assert_matches_reference, make_tensor

from mindspore_losses import LinearCrossEntropyLoss
from mindspore_losses._backends.interface import LossCall
from mindspore_losses._backends.target import Target
from mindspore_losses._compiler.gradient_plan import ResidualPolicy, plan_gradients
from mindspore_losses._compiler.ir import Op, sort_topologically
from mindspore_losses._definitions import linear
from mindspore_losses._testing import Case, SampleInput, accuracy

OPTIONS = {"ignore_index": 1, "label_smoothing": 0.1}


@pytest.fixture
def small_chunks(monkeypatch, cleared_compile_cache):
    """Splits 7 tokens of hidden size 6 into chunks of 1 to 4 tokens, depending on the target."""
    monkeypatch.setattr(linear, "MIN_CHUNK_LOGITS", 1)


def create_case(**fields):
    return Case("linear_cross_entropy", (1, 7, 6), **{"class_count": 19, "options": OPTIONS, **fields})


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.slow_on_fallback_backends
def test_chunks_match_reference(reduction, small_chunks, all_modes_and_backends):
    assert_matches_reference(create_case(reduction=reduction))


@pytest.mark.slow_on_fallback_backends
def test_chunks_match_reference_in_each_dtype(dtype, small_chunks, backend):
    assert_matches_reference(create_case(dtype=dtype), "function")


def test_gradients_do_not_depend_on_the_training_flag(small_chunks, mode):
    sample = SampleInput(create_case())
    assert accuracy.describe_failure(accuracy.compute_errors(sample, sample.create_loss().set_train(False))) is None


@pytest.mark.slow_on_fallback_backends
def test_nan_in_an_ignored_token_has_no_effect(small_chunks, all_modes_and_backends):
    hidden, weight, labels, _ = SampleInput(create_case()).inputs
    labels[0, 3:] = -100
    compute = FunctionCell(ms.value_and_grad(LinearCrossEntropyLoss(), (0, 1)))
    others = make_tensor(weight), make_tensor(labels, "int32")
    expected_value, expected_gradients = compute(make_tensor(hidden), *others)
    value, gradients = compute(make_tensor(np.where(labels[..., None] < 0, NAN, hidden)), *others)
    assert_close(value, expected_value)
    for gradient, expected in zip(gradients, expected_gradients, strict=True):
        assert_close(gradient, expected)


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


@pytest.mark.parametrize(
    ("reduction", "is_training", "forward_count", "backward_count"),
    [("mean", None, 24, 0), ("sum", True, 24, 0), ("mean", False, 8, 24), ("none", True, 8, 24)],
)
def test_logits_are_recomputed_only_if_the_forward_pass_has_no_gradients(
    reduction, is_training, forward_count, backward_count
):
    loss = LinearCrossEntropyLoss(reduction=reduction)
    if is_training is not None:
        loss.set_train(is_training)
    input_types = [((4096, 512), "float32"), ((32000, 512), "float32"), ((4096,), "int32"), None]
    call = LossCall(loss._get_config(), input_types, Target("GPU", "graph"))
    split = plan_gradients(call.graph, call.inputs[:2], ResidualPolicy(is_fused=True, owns_residuals=False))
    forward, backward = sort_topologically(split.forward.outputs), sort_topologically(split.gradients)
    assert [sum(node.op is Op.MATMUL for node in nodes) for nodes in (forward, backward)] == [
        forward_count,
        backward_count,
    ]
    assert max(node.size for node in forward + backward) == 32000 * 512


@pytest.mark.parametrize("mode", ["eager", "graph"])
@pytest.mark.parametrize("device", ["CPU", "GPU", "Ascend"])
def test_logits_exist_one_chunk_at_a_time(device, mode):
    token_count, class_count = 4096, 32000
    input_types = [((token_count, 512), "float32"), ((class_count, 512), "float32"), ((token_count,), "int32"), None]
    target = Target(device, mode, eager_grad_order=int(mode == "eager"))
    nodes = sort_topologically(LossCall(LinearCrossEntropyLoss()._get_config(), input_types, target).graph.outputs)
    chunks = [node for node in nodes if node.op is Op.MATMUL and node.shape[0] > 1 and node.shape[1] == class_count]
    assert sum(chunk.shape[0] for chunk in chunks) == token_count
    assert max(node.size for node in nodes) <= token_count * class_count / 8
    for previous, chunk in pairwise(chunks):
        assert previous in sort_topologically([chunk])
