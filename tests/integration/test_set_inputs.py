"""Graphs compiled with `set_inputs` for dynamic sizes or a dynamic rank."""

import mindspore as ms
import numpy as np
import pytest
from helpers import NAN, FunctionCell, assert_close, make_tensor, parametrize_losses
from mindspore import Tensor

from mindspore_losses import CharbonnierLoss, L1Loss, LogCoshLoss
from mindspore_losses._backends.interface import LossCall
from mindspore_losses._backends.target import Target
from mindspore_losses._integration.selection import select_backend
from mindspore_losses._testing import LOSSES, Case, SampleInput, create_default_case, create_full_case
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


in_graph_mode = pytest.mark.parametrize("mode", ["graph"], indirect=True)


def declare_dynamic_sizes(cell, tensors):
    cell.set_inputs(*[x if x is None or not x.ndim else Tensor(shape=[None] * x.ndim, dtype=x.dtype) for x in tensors])
    return cell


@in_graph_mode
@parametrize_losses()
def test_dynamic_sizes_with_all_options_match_reference(name, backend):
    sample = SampleInput(create_full_case(name))
    step = declare_dynamic_sizes(FunctionCell(ms.value_and_grad(sample.create_loss(), 0)), sample.create_tensors())
    assert describe_failure(compare_results(sample, sample.compute_reference(), step(*sample.create_tensors()))) is None


@in_graph_mode
@pytest.mark.parametrize("rows", [(4, 4, 4), (4, 1, 1), (1, 4, 1), (0, 0, 0)])
def test_gradients_of_sizes_that_broadcast_at_run_time(rows, backend):
    x, y, mask = (make_tensor(np.full((count, 3), value)) for count, value in zip(rows, (2, 0, 1), strict=True))
    step = declare_dynamic_sizes(FunctionCell(ms.value_and_grad(MaskedL1(), (0, 1))), (x, y, mask))
    value, gradients = step(x, y, mask)
    assert_close(value, 2 if rows[0] else 0)
    for gradient, tensor, sign in zip(gradients, (x, y), (1, -1), strict=True):
        assert_close(gradient, np.full(tensor.shape, sign / tensor.size if rows[0] else 0))


class MaskedL1(L1Loss):
    def construct(self, x, y, mask):
        return super().construct(x, y, None, mask)


@in_graph_mode
@pytest.mark.parametrize("name", ["l1", "mse", "huber", "cross_entropy", "bce", "soft_dice"])
@pytest.mark.parametrize("chip", ["ascend910b", ""], ids=["Ascend", "GPU"])
def test_dynamic_sizes_get_the_packages_gradients_on_accelerators(name, chip, mode):
    sample = SampleInput(create_default_case(name))
    config = sample.create_loss()._get_config()
    types = [((-1,) * x.ndim, x.dtype.name) for x in sample.inputs[:2]] + [None] * (len(config.variant.input_names) - 2)
    target = Target("Ascend" if chip else "GPU", mode, ("native",), chip=chip)
    selection = select_backend(LossCall(config, types, target))
    assert not selection.uses_mindspore_autodiff
    assert selection.backend.name == ("composed" if not chip and name in ("l1", "mse") else "native")


@pytest.mark.parametrize("loss_class", [CharbonnierLoss, LogCoshLoss])
@pytest.mark.parametrize("declared_shape", [[None], None])
def test_nan_reaches_the_gradient(loss_class, declared_shape, mode, backend):
    x, y = make_tensor([NAN, 1]), make_tensor([0, 0])
    step = FunctionCell(ms.grad(loss_class()))
    if mode == "graph":
        step.set_inputs(*[Tensor(shape=declared_shape, dtype=ms.float32)] * 2)
        gradient = step(x, y)
    else:
        gradient = ms.value_and_grad(lambda x: (step(x, y).sum(), step(x, y)), has_aux=True)(x)[0][1]
    assert np.isnan(gradient.asnumpy()).tolist() == [True, False]
