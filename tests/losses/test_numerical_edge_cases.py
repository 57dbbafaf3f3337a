"""Inputs on which the built-in losses are wrong or fail."""

from itertools import product

import mindspore as ms
import numpy as np
import pytest
from helpers import (
    NAN,
    FunctionCell,
    assert_close,
    assert_matches_reference,
    compute_gradient,
    make_normal,
    make_tensor,
    run_python,
    select_losses,
    skip_unsupported_dtype,
)

from mindspore_losses import BCEWithLogitsLoss, CrossEntropyLoss, L1Loss, MSELoss, NLLLoss, RMSELoss, SmoothL1Loss
from mindspore_losses._testing import LOSSES, Case, SampleInput, accuracy, create_default_case
from mindspore_losses._testing.edge_cases import EDGE_CASES


@pytest.mark.parametrize("case", EDGE_CASES, ids=lambda case: f"{case.loss}: {case.name}")
@pytest.mark.slow_in_graph_mode
def test_edge_case_has_exact_result(case, all_modes_and_backends):
    for dtype in case.get_float_dtypes():
        skip_unsupported_dtype(dtype)
    errors = accuracy.compute_edge_errors(case)
    assert errors
    assert accuracy.describe_failure(errors) is None


@pytest.mark.parametrize("name", select_losses(lambda info: "sum" in info.reductions and not info.is_kernel_wrapper))
def test_empty_batch_has_zero_sum_and_nan_mean(name, backend):
    for reduction, expected in [("sum", 0), ("mean", LOSSES[name].empty_mean)]:
        sample = SampleInput(create_default_case(name, shape=(0, *LOSSES[name].sample_shape[1:]), reduction=reduction))
        assert_close(sample.create_loss()(*sample.create_tensors()), expected)


def test_gradient_of_empty_batch_is_empty(all_modes_and_backends):
    assert compute_gradient(L1Loss("sum"), make_normal(0, 3), make_normal(0, 3)).shape == (0, 3)


def test_rank_nine_matches_reference(all_modes_and_backends):
    assert_matches_reference(Case("l1", (2,) * 9))
    assert_matches_reference(Case("l1", (2,) * 9, label_shape=(2, 1, 1), mask_shape=(2, 2)))


@pytest.mark.cpu_only
def test_only_l1_accepts_complex_inputs(all_modes_and_backends):
    logits, labels = make_tensor([3 + 4j], "complex64"), make_tensor([0], "complex64")
    assert_close(L1Loss()(logits, labels), 5)
    with pytest.raises(TypeError, match="complex64"):
        MSELoss()(logits, labels)


@pytest.mark.parametrize("name", LOSSES)
def test_nan_propagates(name, backend):
    sample = SampleInput(create_default_case(name))
    sample.inputs[0][0] = NAN
    assert np.isnan(sample.create_loss()(*sample.create_tensors()).asnumpy())


def test_rmse_second_derivative(all_modes_and_backends):
    compute_first_derivative = ms.grad(RMSELoss(), 0)

    def sum_gradient(logits, labels):
        return compute_first_derivative(logits, labels).sum()

    assert_close(compute_gradient(sum_gradient, make_tensor([3, 4]), make_tensor([0, 0])), [0.0226274, -0.0169706])


def test_smooth_l1_mean_under_vmap_counts_one_sample(all_modes_and_backends):
    compute_gradients = FunctionCell(ms.vmap(ms.grad(SmoothL1Loss(reduction="mean"), 0)))
    assert_close(compute_gradients(make_tensor([[2], [2]]), make_tensor([[0], [0]])), [[1], [1]])


def test_bce_gradient_follows_the_batch_size(all_modes_and_backends):
    loss = BCEWithLogitsLoss()
    for size, expected in [(4, 0.125), (2, 0.25), (100, 0.005)]:
        zeros = make_tensor(np.zeros(size))
        assert_close(compute_gradient(loss, zeros, zeros + 0), np.full(size, expected))


def test_out_of_range_label_raises_in_eager_mode(backend, device):
    for loss, label in product([CrossEntropyLoss(), NLLLoss()], [-1, 3, 2**32]):
        logits, labels = make_normal(2, 3), make_tensor([0, label], "int64")
        if device == "CPU":
            with pytest.raises((ValueError, RuntimeError), match=rf"(?s)(?=.*\b3\b).*{label}"):
                loss(logits, labels).asnumpy()
        else:
            assert_close(loss(logits, labels), NAN)
    assert_close(NLLLoss()(make_tensor([[-1, -2]]), make_tensor([1], "int32")), 2)


OUT_OF_RANGE_SCRIPT = """
import sys
import mindspore as ms
from mindspore_losses import CrossEntropyLoss
from mindspore_losses._integration.dispatch import use_backends
from mindspore_losses._testing import devices
devices.select_device(sys.argv[1])
ms.set_context(mode=ms.GRAPH_MODE)
with use_backends(*{sys.argv[2]} - {"composed"}):
    print(CrossEntropyLoss()(ms.Tensor([[1.0, 2.0], [3.0, 4.0]]), ms.Tensor([0, 1])), flush=True)
    print(CrossEntropyLoss()(ms.Tensor([[1.0, 2.0], [3.0, 4.0]]), ms.Tensor([0, -77])))
"""


@pytest.mark.slow
def test_out_of_range_label_raises_in_graph_mode(backend, device):
    # After a kernel has failed, MindSpore runs no other graph in that process.
    result = run_python("-c", OUT_OF_RANGE_SCRIPT, device, backend)
    assert result.stdout.startswith("0.8132")
    if result.returncode:
        assert "range" in result.stderr or "-77" in result.stderr
    else:
        assert device != "CPU"
        assert "nan" in result.stdout
