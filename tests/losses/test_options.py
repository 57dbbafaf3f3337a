"""Weights, masks, axes, error inputs and the broadcast warning."""

from dataclasses import replace
from functools import partial

import mindspore as ms
import numpy as np
import pytest
from helpers import INF, NAN, FunctionCell, assert_close, compute_gradient, make_tensor, parametrize_losses

import mindspore_losses as losses
from mindspore_losses import BroadcastWarning, L1Loss, functional
from mindspore_losses._testing import LOSSES, SampleInput, create_default_case
from mindspore_losses._testing.samples import convert_arrays, convert_options


def test_reductions_with_weight_and_mask(all_modes_and_backends):
    inputs = make_tensor([[1, 2], [3, 4]]), make_tensor(0), make_tensor([1, 3]), make_tensor([[1, 1], [0, 7]], "uint8")
    assert_close(L1Loss("none")(*inputs), [[1, 6], [0, 12]])
    assert_close(L1Loss("sum")(*inputs), 19)
    assert_close(L1Loss()(*inputs), 19 / 7)
    assert_close(L1Loss(axis=-1)(*inputs), [7 / 4, 4])


def test_mask_is_counted_after_broadcasting(all_modes_and_backends):
    mask = make_tensor(np.eye(4).reshape(1, 1, 4, 4))
    assert_close(L1Loss()(make_tensor(np.full((2, 3, 4, 4), 2)), make_tensor(0), None, mask), 2)


def test_mask_keeps_nonzero_elements(dtype, backend):
    assert_close(
        L1Loss("none")(make_tensor([1, 2, 3]), make_tensor(0), None, make_tensor([0.25, 0, -1], dtype)), [1, 0, 3]
    )


def test_inputs_can_be_passed_by_keyword(mode):
    assert_close(L1Loss()(make_tensor([1, 3]), make_tensor(0), mask=make_tensor([0, 1])), 3)
    assert_close(L1Loss()(logits=make_tensor([1, 3]), labels=make_tensor(0), weight=make_tensor([3, 1])), 1.5)


def compute_results(sample):
    """The value, and the gradient of each float input."""
    positions = tuple(index for index, array in enumerate(sample.inputs) if array.dtype.kind == "f")
    value, gradients = FunctionCell(ms.value_and_grad(sample.create_loss(), positions))(*sample.create_tensors())
    return [x.asnumpy() for x in (value, *(gradients if isinstance(gradients, tuple) else [gradients]))]


@parametrize_losses(lambda info: info.supports_mask)
def test_masked_elements_have_no_effect(name, all_modes_and_backends):
    info = LOSSES[name]
    case = create_default_case(name, options=info.options)
    weight_shape = info.get_full_weight_shape(case) if "weight" in info.optional_inputs else None
    sample = SampleInput(replace(case, mask_shape=info.get_full_mask_shape(case), weight_shape=weight_shape))
    sample.mask[...] = True
    sample.mask[0], sample.mask[1, ..., :2] = False, False
    expected = compute_results(sample)
    assert all(np.isfinite(result).all() for result in expected)
    assert all(result.any() for result in expected[:2])
    missing_axis = -1 if info.class_axis is None else info.class_axis
    is_masked = ~sample.mask if sample.mask.ndim == len(case.shape) else ~np.expand_dims(sample.mask, missing_axis)
    for array in (*sample.inputs, sample.weight):
        if array is not None and array.shape == case.shape:
            np.copyto(array, np.resize(np.float32([NAN, INF, -INF, 1]), case.shape), where=is_masked)
    np.testing.assert_equal(compute_results(sample), expected)
    sample.mask[...] = False
    assert not any(result.any() for result in compute_results(sample))


def test_zero_total_weight_gives_zero(all_modes_and_backends):
    inputs = make_tensor([1, 2]), make_tensor([0, 0]), make_tensor([0, 0])
    assert_close(L1Loss()(*inputs), 0)
    assert_close(compute_gradient(L1Loss(), *inputs), [0, 0])


def test_weight_is_differentiable(all_modes_and_backends):
    assert_close(
        compute_gradient(L1Loss(), make_tensor([1, 3]), make_tensor([0, 0]), make_tensor([1, 1]), position=2),
        [-0.5, 0.5],
    )


@pytest.mark.parametrize("name", LOSSES)
def test_error_inputs_raise_and_name_the_class(name):
    loss_class = LOSSES[name].loss_class
    assert LOSSES[name].error_inputs
    for error, pattern, options, inputs in LOSSES[name].error_inputs:
        create_loss = partial(loss_class, **convert_options(options))
        with pytest.raises(error, match=pattern) as raised:
            create_loss()(*convert_arrays(inputs)) if inputs else create_loss()
        assert (loss_class if LOSSES[name].has_public_class else LOSSES[name].function).__name__ in str(raised.value)


@pytest.mark.parametrize("mode", ["graph"], indirect=True)
@parametrize_losses()
def test_error_inputs_raise_in_graph_mode(name, mode):
    for error, pattern, options, inputs in LOSSES[name].error_inputs:
        if inputs:
            with pytest.raises(error, match=pattern):
                LOSSES[name].loss_class(**convert_options(options))(*convert_arrays(inputs))


def test_squared_loss_reshapes_the_labels(all_modes_and_backends):
    assert_close(losses.SquaredLoss()(make_tensor([[1], [4]]), make_tensor([0, 2])), [[0.5], [2]])


def test_across_ranks_changes_nothing_in_one_process(all_modes_and_backends):
    assert_close(L1Loss(across_ranks=True)(make_tensor([1, 3, 9]), make_tensor(0), None, make_tensor([1, 1, 0])), 2)


@pytest.mark.parametrize("create_loss", [L1Loss, lambda: FunctionCell(functional.l1_loss)])
def test_column_against_vector_warns(create_loss, mode):
    with pytest.warns(BroadcastWarning, match=r"\(3, 1\).*\(3,\).*reshape\(\(3, 1\)\)"):
        assert_close(create_loss()(make_tensor([[0], [1], [2]]), make_tensor([0, 1, 2])), 8 / 9)


@pytest.mark.filterwarnings("error::mindspore_losses.BroadcastWarning")
@pytest.mark.parametrize("shapes", [[(3,), (2, 3)], [(3, 1), (1, 3)], [(1, 3), (3,)], [(1, 1), (1,)]])
def test_unambiguous_broadcasts_do_not_warn(shapes, mode):
    assert_close(L1Loss()(make_tensor(np.ones(shapes[0])), make_tensor(np.zeros(shapes[1]))), 1)
