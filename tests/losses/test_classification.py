"""Label layouts, masks and padding of the losses over classes."""

import math

import mindspore as ms
import numpy as np
import pytest
from helpers import NAN, FunctionCell, assert_close, compute_gradient, make_normal, make_tensor
from mindspore import ops

from mindspore_losses import (
    BroadcastWarning,
    CrossEntropyLoss,
    NLLLoss,
    SoftmaxCrossEntropyWithLogits,
    SoftmaxFocalLoss,
    functional,
)
from mindspore_losses._backends.interface import LossCall
from mindspore_losses._backends.target import Target
from mindspore_losses._compiler.interpreter import create_evaluator

LOG_PROBS = [[-1, -2], [-3, -4]]


def make_labels(class_count, *shape):
    return make_tensor(np.random.default_rng(1).integers(0, class_count, shape), "int32")


@pytest.mark.parametrize(
    ("logits_shape", "labels_shape"),
    [((3,), (1,)), ((2, 3), (2, 1)), ((2, 3, 4), (2, 1, 4)), ((2, 3, 4, 5), (2, 1, 4, 5)), ((2, 3, 2, 2, 2), (2, 8))],
)
def test_label_layouts_match_the_built_in(logits_shape, labels_shape, mode):
    logits, labels = make_normal(*logits_shape), make_labels(3, *labels_shape)

    def compute_losses(logits, labels):
        nll = functional.nll_loss(logits, labels, reduction="none")
        return nll, functional.cross_entropy(logits, labels, reduction="none")

    nll, cross_entropy = FunctionCell(compute_losses)(logits, labels)
    assert_close(nll, ops.nll_loss(logits, labels, reduction="none"))
    assert_close(cross_entropy, ops.cross_entropy(logits, labels, reduction="none"))


def test_transposed_labels_raise_value_error():
    with pytest.raises(ValueError, match=r"CrossEntropyLoss.*\(2, 4, 5\).*\(2, 5, 4\)"):
        CrossEntropyLoss()(make_normal(2, 3, 4, 5), make_labels(3, 2, 5, 4))


def test_probabilities_broadcast_over_samples(all_modes_and_backends):
    logits, probabilities = make_tensor(LOG_PROBS), make_tensor([[0.3, 0.7]])
    assert_close(CrossEntropyLoss()(logits, probabilities), 1.0132617)
    assert_close(compute_gradient(CrossEntropyLoss(), logits, probabilities, position=1), [[0.3132617, 1.3132617]])


def test_float_class_indices_warn():
    with pytest.warns(BroadcastWarning, match=r"\(2,\) to \(2, 2\).*integer"):
        CrossEntropyLoss()(make_tensor(LOG_PROBS), make_tensor([0, 1]))


def test_ignore_index_none_ignores_no_label(all_modes_and_backends):
    assert_close(NLLLoss(ignore_index=None)(make_tensor(LOG_PROBS), make_tensor([0, 1], "int32")), 2.5)


@pytest.mark.parametrize("loss_class", [CrossEntropyLoss, NLLLoss, SoftmaxFocalLoss])
def test_masked_position_equals_ignored_position(loss_class, all_modes_and_backends):
    mask = np.array([[1, 1, 0], [1, 0, 0]], bool)
    logits, labels = make_normal(2, 3, 5).asnumpy(), make_labels(5, 2, 3).asnumpy()
    weight = make_tensor([1, 2, 3, 4, 5])
    flat_inputs = make_tensor(logits.reshape(6, 5)), make_tensor(np.where(mask, labels, -100).ravel(), "int32")
    expected_value, expected_gradient = FunctionCell(ms.value_and_grad(loss_class(weight), 0))(*flat_inputs)
    inputs = make_tensor(np.where(mask[..., None], logits, NAN)), make_tensor(np.where(mask, labels, 99), "int32")
    loss = loss_class(weight, class_axis=-1)
    value, gradient = FunctionCell(ms.value_and_grad(loss, 0))(*inputs, make_tensor(mask, "bool"))
    assert_close(value, expected_value)
    assert_close(gradient, expected_gradient.asnumpy().reshape(2, 3, 5), atol=1e-7)


def test_mask_may_keep_the_class_axis():
    logits, labels, mask = make_normal(2, 3, 4), make_labels(3, 2, 4), make_labels(2, 2, 4)
    assert_close(CrossEntropyLoss()(logits, labels, mask[:, None]), CrossEntropyLoss()(logits, labels, mask))


def test_class_axis_out_of_range_raises_value_error():
    with pytest.raises(ValueError, match=r"NLLLoss.*class_axis=2.*\(2, 2\)"):
        NLLLoss(class_axis=2)(make_tensor(LOG_PROBS), make_labels(2, 2))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["graph"], indirect=True)
@pytest.mark.parametrize(("class_axis", "declared_shape"), [(1, (None,) * 4), (2, (None,) * 4), (-1, None)])
def test_label_smoothing_with_a_dynamic_class_count(class_axis, declared_shape, mode, backend):
    logits = make_normal(2, 3, 4, 5)
    position_shape = tuple(np.delete(logits.shape, class_axis))
    inputs = logits, make_labels(3, *position_shape), make_labels(2, *position_shape)
    static, dynamic = (CrossEntropyLoss(reduction="none", label_smoothing=0.3, class_axis=class_axis) for _ in range(2))
    positions = ms.Tensor(shape=declared_shape and declared_shape[1:], dtype=ms.int32)
    dynamic.set_inputs(ms.Tensor(shape=declared_shape, dtype=ms.float32), positions, positions)
    assert_close(dynamic(*inputs), static(*inputs))


def test_class_weight_gets_its_gradient(all_modes_and_backends):
    def compute_loss(weight, logits, labels):
        return functional.cross_entropy(logits, labels, weight, reduction="sum", label_smoothing=0.5)

    gradient = compute_gradient(
        compute_loss, make_tensor([1, 3]), make_tensor(LOG_PROBS), make_tensor([0, -100], "int32")
    )
    assert_close(gradient, [0.75 * 0.3132617, 0.25 * 1.3132617])


def test_dtype_keeps_a_float16_sum_finite(all_modes_and_backends):
    logits, labels = make_tensor(np.zeros((100000, 2)), "float16"), make_labels(2, 100000)
    loss = CrossEntropyLoss(reduction="sum", dtype=ms.float32)
    assert_close(loss(logits, labels), 100000 * math.log(2), dtype="float32")


@pytest.mark.cpu_only
def test_sparse_mean_rejects_padding_labels(backend):
    loss = SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    with pytest.raises((ValueError, RuntimeError), match=r"(?s)(?=.*\b2\b).*255"):
        loss(make_tensor(LOG_PROBS), make_tensor([0, 255], "int32")).asnumpy()


def test_sparse_mean_definition_for_ascend_counts_padding_labels():
    config = SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")._get_config()
    graph = LossCall(config, [((2, 3), "float32"), ((2,), "int32")], Target("Ascend", "graph")).graph
    (value,) = create_evaluator(graph.outputs)(dict(zip(graph.inputs, ([[1, 2, 3]] * 2, [0, 255]), strict=True)))
    assert value == pytest.approx(2.40760596 / 2)


def test_softmax_focal_with_zero_gamma_equals_cross_entropy(all_modes_and_backends):
    inputs, weight = (make_normal(4, 3, 5), make_labels(3, 4, 5)), make_tensor([1, 2, 3])
    focal, cross_entropy = SoftmaxFocalLoss(weight, 1, gamma=0), CrossEntropyLoss(weight, 1)
    assert_close(focal(*inputs), cross_entropy(*inputs), rtol=1e-6)


@pytest.mark.parametrize("gamma", [0, 0.5])
def test_softmax_focal_gradient_is_near_zero_for_a_confident_prediction(gamma, all_modes_and_backends):
    gradient = compute_gradient(SoftmaxFocalLoss(gamma=gamma), make_tensor([[20, 0]]), make_tensor([0], "int32"))
    assert_close(gradient, [[0, 0]], atol=1e-8)
