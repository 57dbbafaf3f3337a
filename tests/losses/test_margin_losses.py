"""The losses with a margin, where the built-ins raise or give NaN, and as drop-in replacements."""

import os

import mindspore as ms
import numpy as np
import pytest
from helpers import FunctionCell, assert_close, compute_gradient, get_python_output, make_normal, make_tensor
from mindspore import nn, ops

import mindspore_losses as losses
from mindspore_losses import CosineEmbeddingLoss, MultiLabelSoftMarginLoss, SoftMarginLoss, TripletMarginLoss


@pytest.mark.slow_in_graph_mode
def test_large_logits_give_finite_losses_and_gradients(all_modes_and_backends):
    logits = make_tensor([[100, -100, 200, -200]])
    for loss, labels in ((SoftMarginLoss(), [[1, 1, -1, -1]]), (MultiLabelSoftMarginLoss(), [[1, 1, 0, 0]])):
        value, gradient = FunctionCell(ms.value_and_grad(loss, 0))(logits, make_tensor(labels))
        assert_close(value, 75)
        assert_close(gradient, [[0, -0.25, 0.25, 0]], atol=1e-30)


@pytest.mark.slow_in_graph_mode
def test_cosine_of_a_zero_row_has_a_finite_gradient(all_modes_and_backends):
    inputs = make_tensor([[0, 0], [3e30, 4e30]]), make_tensor([[3, 4], [1e30, 0]]), make_tensor([1, 1])
    value, gradient = FunctionCell(ms.value_and_grad(CosineEmbeddingLoss(reduction="none"), 0))(*inputs)
    assert_close(value, [1, 0.4])
    assert_close(gradient, [[-6e5, -8e5], [-1.28e-31, 0.96e-31]])


@pytest.mark.parametrize("p", [0.5, 1, 2, 3])
def test_triplet_gradient_is_finite_where_the_anchor_equals_the_positive(p, backend):
    anchor, negative = make_tensor([[1, 2]]), make_tensor([[1, 2.5]])
    assert_close(compute_gradient(TripletMarginLoss(p, eps=0.0), anchor, anchor + 0, negative), [[0, 1]])


def test_triplet_margin_of_the_call_applies_unless_the_constructor_has_one(mode):
    embeddings = make_tensor([[0, 0]]), make_tensor([[3, 4]]), make_tensor([[0, 2]])
    assert_close(TripletMarginLoss()(*embeddings, 2.0), 5)
    assert_close(TripletMarginLoss()(*embeddings, make_tensor(0.5)), 3.5)
    assert_close(TripletMarginLoss(margin=make_tensor(3))(*embeddings, 2.0), 6)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("cosine_embedding_loss", [(2, 3), (1, 3), (2,)]),
        ("cosine_embedding_loss", [(2, 3, 4), (2, 3, 4), (2, 4)]),
        ("multilabel_soft_margin_loss", [(2, 3, 4), (4,)]),
    ],
)
def test_broadcast_inputs_give_the_built_in_result(name, shapes):
    inputs = [make_normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    inputs[-1] = ops.sign(inputs[-1])
    assert_close(
        getattr(losses.functional, name)(*inputs, reduction="none"), getattr(ops, name)(*inputs, reduction="none")
    )


def test_column_of_cosine_labels_warns():
    with pytest.warns(losses.BroadcastWarning, match=r"\(2,\).*\(2, 1\)"):
        CosineEmbeddingLoss()(make_normal(2, 3), make_normal(2, 3), make_tensor([[1], [-1]]))


def test_cosine_subclass_reduces_with_its_own_get_loss(mode):
    class LargestCosineLoss(CosineEmbeddingLoss):
        def get_loss(self, x, weights=1.0):
            return x.max()

    inputs = make_tensor([[3, 4], [0, 1]]), make_tensor([[1, 0], [0, 1]]), make_tensor([1, 1])
    assert_close(LargestCosineLoss()(*inputs), 0.4)


def call_patched_losses(x, y):
    return nn.SoftMarginLoss()(x, y), ops.soft_margin_loss(x, y), ops.triplet_margin_loss(x, x, y, swap=True)


def test_patch_gives_the_cpu_the_losses_that_it_lacks(mode):
    with losses.patch():
        results = FunctionCell(call_patched_losses)(make_tensor([[0, 0]]), make_tensor([[0.5, 0]]))
    for result, expected in zip(results, (np.log(2), np.log(2), 0.5), strict=True):
        assert_close(result, expected)


@pytest.mark.slow
def test_constant_weight_and_output_gradient_compile():
    """In a process of its own, since MindSpore's optimizer would loop for ever on their product."""
    script = """
import mindspore as ms
from mindspore_losses import MultiLabelSoftMarginLoss
loss, zeros = MultiLabelSoftMarginLoss(ms.Tensor([3.0, 6.0, 9.0]), "none"), ms.ops.zeros((2, 3))
ms.set_context(mode=ms.GRAPH_MODE)
print(ms.grad(loss)(zeros, zeros).asnumpy().round(4).tolist())
"""
    output = get_python_output("-c", script, env=os.environ | {"MINDSPORE_LOSSES_FUSED": "0"}, timeout=120)
    assert output.strip() == str([[0.5, 1.0, 1.5]] * 2)
