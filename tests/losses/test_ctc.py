"""The guards around MindSpore's CTC kernel, and the reference against an enumeration of all alignments."""

import itertools

import mindspore as ms
import numpy as np
import pytest
from helpers import INF, FunctionCell, assert_close, make_normal, make_tensor
from mindspore import nn, ops

from mindspore_losses import CTCLoss, functional
from mindspore_losses._testing.catalog.sequence import compute_ctc_reference


def make_indices(*values):
    return [make_tensor(value, "int32") for value in values]


def test_reference_matches_an_enumeration_of_alignments():
    log_probs = ops.log_softmax(make_normal(5, 1, 3), -1).asnumpy().astype(np.float64)
    total, posterior = 0, np.zeros((5, 3))
    for path in itertools.product(range(3), repeat=5):
        if [label for label, _ in itertools.groupby(path) if label] == [1, 1, 2]:
            probability = np.exp(log_probs[range(5), 0, path].sum())
            total += probability
            posterior[range(5), path] += probability
    reference = compute_ctc_reference(log_probs, np.array([[1, 1, 2]]), np.array([5]), np.array([3]), "sum")
    assert reference.value.value == pytest.approx(-np.log(total))
    assert reference.vjp(np.ones(()))[0].value[:, 0] == pytest.approx(np.exp(log_probs[:, 0]) - posterior / total)


@pytest.mark.slow_in_graph_mode
def test_zero_infinity_drops_targets_without_an_alignment(all_modes_and_backends):
    # In two steps, the first target has no room for a blank, and the second is too long.
    inputs = make_tensor(np.log(np.full((2, 3, 2), 0.5))), *make_indices(np.ones((3, 3)), [2, 2, 2], [2, 3, 1])
    assert_close(CTCLoss(reduction="none")(*inputs), [INF, INF, -np.log(0.75)])
    value, gradient = FunctionCell(ms.value_and_grad(CTCLoss(0, "none", True), 0))(*inputs)
    assert_close(value, [0, 0, -np.log(0.75)])
    assert_close(gradient, [[[0, 0], [0, 0], [1 / 6, -1 / 6]]] * 2)


@pytest.mark.parametrize(
    ("indices", "pattern"),
    [
        (([[1, 3]], [4], [2]), "'targets'.* got 3"),
        (([[-1, 1]], [4], [2]), "'targets'.* got -1"),
        (([[1, 1]], [5], [2]), "'input_lengths'.* got 5"),
        (([[1, 1]], [4], [3]), "'target_lengths'.* got 3"),
    ],
)
def test_index_that_would_leave_a_buffer_is_rejected(indices, pattern, backend, device):
    inputs = make_normal(4, 1, 3), *make_indices(*indices)
    if device == "CPU":
        with pytest.raises(ValueError, match=pattern):
            CTCLoss()(*inputs).asnumpy()
    else:
        assert np.isnan(CTCLoss()(*inputs).asnumpy())


def call_with_tuples(log_probs, targets):
    return CTCLoss()(log_probs, targets, (5, 4), (2, 1)), functional.ctc_loss(log_probs, targets, (5, 4), (2, 1))


def test_padding_and_tuples_of_lengths_give_the_built_in_results(mode):
    log_probs, (targets, *lengths) = make_normal(5, 2, 3), make_indices([[1, 2], [1, -100]], [5, 4], [2, 1])
    expected_loss, expected_alpha = ops.ctc_loss(log_probs, targets, *lengths)
    class_loss, (loss, log_alpha) = FunctionCell(call_with_tuples)(log_probs, targets)
    assert_close(class_loss, expected_loss)
    assert_close(loss, expected_loss)
    assert_close(log_alpha, expected_alpha)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_one_sample_gives_the_built_in_result(reduction, backend):
    inputs = make_normal(5, 3), *make_indices([1, 2], [5], [2])
    assert_close(CTCLoss(reduction=reduction)(*inputs), nn.CTCLoss(reduction=reduction)(*inputs))
