"""Graphs compiled with `set_inputs` for dynamic sizes or a dynamic rank."""

import mindspore as ms
import numpy as np
import pytest
from helpers import FunctionCell, assert_close, make_tensor, parametrize_losses
from mindspore import Tensor

from mindspore_losses import L1Loss
from mindspore_losses._testing import LOSSES, Case, SampleInput, create_default_case
from mindspore_losses._testing.accuracy import compare_results, describe_failure


@pytest.fixture(autouse=True)
def skip_without_host_shape_ops(device, mode):
    if device != "CPU" and mode == "graph":
        pytest.skip("MindSpore computes dynamic shapes on the CPU, and the tests disable the fall-back to it")


def assert_dynamic_graph_matches_reference(name, get_declared_shape):
    sample_shape, options = LOSSES[name].sample_shape, LOSSES[name].options
    samples = [
        SampleInput(create_default_case(name, shape=(batch_size, *sample_shape[1:]), options=options))
        for batch_size in (sample_shape[0], 1, 70)
    ]
    step = FunctionCell(ms.value_and_grad(samples[0].create_loss(), 0))
    step.set_inputs(*[Tensor(shape=get_declared_shape(x.shape), dtype=x.dtype) for x in samples[0].create_tensors()])
    for sample in samples:
        errors = compare_results(sample, sample.compute_reference(), step(*sample.create_tensors()))
        assert describe_failure(errors) is None, sample.case


@pytest.mark.parametrize("mode", ["graph"], indirect=True)
@parametrize_losses()
def test_dynamic_sizes_match_reference(name, backend):
    assert_dynamic_graph_matches_reference(name, lambda shape: [None] * len(shape))


@pytest.mark.parametrize("mode", ["graph"], indirect=True)
@pytest.mark.parametrize("name", ["cross_entropy", "total_variation"])
def test_dynamic_batch_size_matches_reference(name, backend):
    assert_dynamic_graph_matches_reference(name, lambda shape: [None, *shape[1:]])


@pytest.mark.parametrize("mode", ["graph"], indirect=True)
@parametrize_losses()
def test_dynamic_rank_matches_reference(name):
    assert_dynamic_graph_matches_reference(name, lambda shape: None)


def test_set_inputs_on_the_loss_itself(backend):
    loss = L1Loss("sum")
    loss.set_inputs(*[Tensor(shape=[None, 2], dtype=ms.float32)] * 2)
    for row_count in (3, 0, 5):
        assert_close(loss(make_tensor(np.ones((row_count, 2))), make_tensor(np.zeros((row_count, 2)))), 2 * row_count)


def test_dynamic_sizes_that_broadcast_at_run_time(backend):
    sample = SampleInput(Case("l1", (4, 3, 5), weight_shape=(3, 1), mask_shape=(4, 1, 5), axis=(1, 2)))
    loss = FunctionCell(sample.create_loss())
    loss.set_inputs(*[Tensor(shape=[None] * x.ndim, dtype=x.dtype) for x in sample.create_tensors()])
    assert_close(loss(*sample.create_tensors()), sample.compute_expected().value)
