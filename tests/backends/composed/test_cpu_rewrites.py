"""The replacements for slow CPU ops give what the ops that they replace give."""

from itertools import product

import mindspore as ms
import numpy as np
import pytest
from helpers import (
    INF,
    NAN,
    FunctionCell,
    HessianVectorProduct,
    VmapSum,
    assert_close,
    assert_matches_reference,
    make_tensor,
)

from mindspore_losses import L1Loss, explain
from mindspore_losses._backends.composed import cpu_rewrites
from mindspore_losses._integration.dispatch import clear_compile_cache, use_backends
from mindspore_losses._testing import LOSSES, SampleInput, create_default_case, create_full_case
from mindspore_losses._testing.devices import use_mode

pytestmark = pytest.mark.cpu_only

DYNAMIC_BATCH_LOSSES = """
    bce binary_cross_entropy cosine_embedding cross_entropy distillation kl_div l1 multi_label_soft_margin nll
    relative_l2 soft_margin softmax_cross_entropy softmax_focal triplet_margin
""".split()  # noqa: SIM905
EDGE_VALUES = [NAN, INF, -INF, 0, 1, -1, 0.25, -30, 1e30]


@pytest.fixture
def assert_rewrites_agree(monkeypatch, mode, cleared_compile_cache):
    def run_function(function, min_element_count):
        monkeypatch.setattr(cpu_rewrites, "_MIN_ELEMENT_COUNT", min_element_count)
        clear_compile_cache()
        with use_backends("native"):
            return function()

    def compare_results(function):
        for actual, expected in zip(run_function(function, 1), run_function(function, INF), strict=True):
            assert_close(actual, expected, rtol=1e-5, atol=1e-7)

    return compare_results


@pytest.mark.parametrize("name", ["l1", "charbonnier", "log_cosh", "quantile", "bce", "kl_div", "sigmoid_focal"])
def test_edge_values_and_gradients_agree(name, assert_rewrites_agree):
    logits, labels, mask = map(make_tensor, zip(*product(EDGE_VALUES, [0, 1], [0, 1]), strict=True))
    loss = LOSSES[name].loss_class(reduction="none")

    def compute_masked_loss(logits):
        return loss(logits, labels, mask=mask)

    assert_rewrites_agree(lambda: FunctionCell(ms.value_and_grad(compute_masked_loss, 0))(logits))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["l1", "huber", "bce"])
def test_second_derivative_and_vmap_agree(name, assert_rewrites_agree):
    x, y = (make_tensor(np.random.default_rng(seed).uniform(0, 2, (2, 3, 7))) for seed in range(2))
    loss_class = LOSSES[name].loss_class

    def compute_derivatives():
        return HessianVectorProduct(loss_class())(x, y, y), FunctionCell(ms.grad(VmapSum(loss_class()), 0))(x, y)

    assert_rewrites_agree(compute_derivatives)


@pytest.mark.parametrize(
    "name", ["cross_entropy", "relative_l2", "total_variation", "kl_div", "soft_dice", "soft_margin"]
)
@pytest.mark.slow_in_graph_mode
def test_layout_rewrites_match_reference(name, mode, monkeypatch, cleared_compile_cache):
    monkeypatch.setattr(cpu_rewrites, "_MIN_ELEMENT_COUNT", 1)
    with use_backends("native"):
        assert_matches_reference(create_default_case(name))
        assert_matches_reference(create_full_case(name))


def test_l1_runs_as_abs_and_reduce_mean():
    inputs = [make_tensor(np.ones(1 << 17))] * 2
    with use_backends():
        kernels = explain(L1Loss(), *inputs).kernels
    assert [name for name in kernels if name != "Squeeze"] == ["Sub", "Abs", "ReduceMean"]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["graph"], indirect=True)
@pytest.mark.parametrize("name", DYNAMIC_BATCH_LOSSES)
def test_rewrites_hold_for_every_run_time_batch_size(name, mode):
    """With 128 columns, the estimated size of a dynamic batch selects the rewrites."""
    sample = SampleInput(create_default_case(name, shape=(5, 128), reduction="sum"))
    arrays = [x for x in sample.get_arrays() if x is not None]
    loss = sample.create_loss()
    step = FunctionCell(ms.value_and_grad(loss, 0))
    step.set_inputs(*(ms.Tensor(shape=[None, *x.shape[1:]], dtype=ms.Tensor(x).dtype) for x in arrays))
    for row_count in (5, 1, 0):
        inputs = [
            ms.Tensor(x[:row_count]) if row_count else ms.ops.zeros((0, *x.shape[1:]), ms.Tensor(x).dtype)
            for x in arrays
        ]
        with use_backends("native"):
            value, gradient = step(*inputs)
        with use_mode("eager"):
            expected = ms.value_and_grad(loss, 0)(*inputs)
        assert_close(value, expected[0])
        assert_close(gradient, expected[1], atol=1e-6)
