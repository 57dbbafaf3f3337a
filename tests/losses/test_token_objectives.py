"""Sample and class weights, both results of the log-probabilities, and confident predictions."""

import mindspore as ms
import numpy as np
import pytest
from helpers import NAN, FunctionCell, assert_close, make_tensor
from mindspore import Tensor, nn

from mindspore_losses import CrossEntropyLoss, LinearCrossEntropyLoss, functional
from mindspore_losses._testing import Case, SampleInput
from mindspore_losses._testing.catalog.classification import compute_cross_entropy_reference
from mindspore_losses._testing.catalog.distillation import LOG_PROB_OPTIONS, compute_log_prob_references
from mindspore_losses._testing.catalog.linear import apply_linear_layer

pytestmark = [pytest.mark.slow_on_fallback_backends, pytest.mark.one_fallback]
CROSS_ENTROPY_OPTIONS = {"ignore_index": 1, "label_smoothing": 0.1, "softcap": 2.0, "z_loss": 0.05}


def create_layer():
    hidden, weight, labels, bias = SampleInput(Case("linear_cross_entropy", (2, 5, 4), class_count=6)).inputs
    return hidden.astype(np.float64), weight.astype(np.float64), labels, bias.astype(np.float64)


class WeightedCrossEntropy(nn.Cell):
    def __init__(self, is_linear, reduction):
        super().__init__()
        self.is_linear, self.options = is_linear, {"reduction": reduction, **CROSS_ENTROPY_OPTIONS}

    def construct(self, hidden, sample_weight, class_weight, weight, bias, labels):
        if self.is_linear:
            return functional.linear_cross_entropy(
                hidden, weight, labels, bias, sample_weight=sample_weight, class_weight=class_weight, **self.options
            ).sum()
        logits = ms.ops.matmul(hidden, weight.T) + bias
        return functional.cross_entropy(
            logits, labels, class_weight, sample_weight=sample_weight, class_axis=-1, **self.options
        ).sum()


@pytest.mark.slow_in_graph_mode
@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("is_linear", [False, True])
def test_weights_match_reference_and_are_differentiable(is_linear, reduction, all_modes_and_backends):
    hidden, weight, labels, bias = create_layer()
    generator = np.random.default_rng(1)
    sources = [hidden, generator.uniform(0.5, 2, labels.shape), generator.uniform(0.5, 2, len(weight))]

    def compute_expected(hidden, sample_weight, class_weight):
        options = {"class_axis": -1, "sample_weight": sample_weight, "reduction": reduction, **CROSS_ENTROPY_OPTIONS}
        return compute_cross_entropy_reference(
            hidden @ weight.T + bias, labels, class_weight, **options
        ).value.value.sum()

    # The weight of an ignored position has no effect.
    inputs = [hidden, np.where(labels == 1, NAN, sources[1]), sources[2], weight, bias]
    step = FunctionCell(ms.value_and_grad(WeightedCrossEntropy(is_linear, reduction), (0, 1, 2)))
    value, gradients = step(*map(make_tensor, inputs), Tensor(labels))
    assert (labels == 1).any()
    assert_close(value, compute_expected(*sources))
    for index, gradient in enumerate(gradients):
        direction = generator.standard_normal(gradient.shape)
        above, below = (
            compute_expected(*(x + h * direction if i == index else x for i, x in enumerate(sources)))
            for h in (1e-6, -1e-6)
        )
        assert (gradient.asnumpy() * direction).sum() == pytest.approx((above - below) / 2e-6, rel=1e-4)


def test_classes_take_sample_weights():
    logits, labels, weights = make_tensor([[0, 0], [0, np.log(3)]]), make_tensor([0, 0], "int32"), make_tensor([3, 1])
    expected = (3 * np.log(2) + np.log(4)) / 4
    assert_close(CrossEntropyLoss()(logits, labels, sample_weight=weights), expected)
    assert_close(LinearCrossEntropyLoss()(logits, make_tensor(np.eye(2)), labels, sample_weight=weights), expected)


class WeightedLogProbs(nn.Cell):
    def __init__(self, is_linear, used_indices):
        super().__init__()
        self.is_linear, self.used_indices = is_linear, used_indices

    def construct(self, hidden, weight, labels, bias, grad_outputs):
        if self.is_linear:
            results = functional.linear_token_log_probs(hidden, weight, labels, bias, **LOG_PROB_OPTIONS)
        else:
            results = functional.token_log_probs(ms.ops.matmul(hidden, weight.T) + bias, labels, **LOG_PROB_OPTIONS)
        total = 0
        for index in self.used_indices:
            total += (results[index] * grad_outputs[index]).sum()
        return total, results[0], results[1]


@pytest.mark.slow_in_graph_mode
@pytest.mark.parametrize("used_indices", [(0,), (1,), (0, 1)])
@pytest.mark.parametrize("is_linear", [False, True])
def test_log_probs_and_entropy_match_reference(is_linear, used_indices, all_modes_and_backends):
    hidden, weight, labels, bias = create_layer()
    grad_outputs = np.random.default_rng(1).standard_normal((2, *labels.shape))
    references = compute_log_prob_references(hidden @ weight.T + bias, labels, **LOG_PROB_OPTIONS)
    step = FunctionCell(ms.value_and_grad(WeightedLogProbs(is_linear, used_indices), (0, 1), has_aux=True))
    inputs = make_tensor(hidden), make_tensor(weight), Tensor(labels), make_tensor(bias), make_tensor(grad_outputs)
    (_, *results), gradients = step(*inputs)
    for result, reference in zip(results, references, strict=True):
        assert_close(result, reference.value.value, dtype="float32")
        assert not result.asnumpy()[labels == 1].any()
    expected = [apply_linear_layer(references[i], hidden, weight).vjp(grad_outputs[i]) for i in used_indices]
    for position, gradient in enumerate(gradients):
        assert_close(gradient, sum(parts[position].value for parts in expected), atol=1e-5)


def negate_log_probs(logits, labels):
    return -functional.token_log_probs(logits, labels)[0].sum()


def apply_identity_layer(logits, labels):
    return functional.linear_cross_entropy(logits, ms.ops.eye(logits.shape[1]), labels)


@pytest.mark.cpu_backend
@pytest.mark.parametrize("loss", [CrossEntropyLoss(), negate_log_probs, apply_identity_layer])
@pytest.mark.parametrize("class_count", [2, pytest.param(300, marks=pytest.mark.slow)])
def test_confident_prediction_keeps_its_loss_and_gradient(loss, class_count, mode):
    logits = np.zeros((1, class_count))
    logits[0, 0], other_sum = 17, (class_count - 1) * np.exp(-17)
    inputs = make_tensor(logits), make_tensor([0], "int32")
    value, gradient = FunctionCell(ms.value_and_grad(loss, 0))(*inputs)
    for result in (value, FunctionCell(loss)(*inputs)):
        assert_close(result, np.log1p(other_sum), rtol=1e-5)
    assert_close(gradient, np.where(logits, -other_sum, np.exp(-17)) / (1 + other_sum), rtol=1e-5)
