"""What works with the built-in losses and must keep working."""

import copy
import inspect
import pickle
from dataclasses import replace

import mindspore as ms
import numpy as np
import pytest
from helpers import (
    INF,
    NAN,
    FunctionCell,
    assert_close,
    assert_matches_reference,
    compute_gradient,
    get_python_output,
    make_normal,
    make_tensor,
    parametrize_losses,
    select_losses,
)
from mindspore import Parameter, nn, ops

import mindspore_losses as losses
from mindspore_losses import L1Loss, functional
from mindspore_losses._testing import LOSSES, Case, SampleInput, create_default_case, create_full_case

BUILTIN_LOSSES = select_losses(lambda info: hasattr(nn, info.loss_class.__name__))
BUILTIN_FUNCTIONS = [name for name in functional.__all__ if hasattr(ops, name)]
LOSS_CREATED_AT_IMPORT = L1Loss()


def get_positional_parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return [(item.name, item.default) for item in parameters if item.kind is item.POSITIONAL_OR_KEYWORD]


@pytest.mark.parametrize("name", BUILTIN_LOSSES)
def test_class_signature_matches_builtin(name):
    replacement = LOSSES[name].loss_class
    builtin = getattr(nn, replacement.__name__)
    assert issubclass(replacement, nn.LossBase)
    assert get_positional_parameters(replacement.__init__) == get_positional_parameters(builtin.__init__)
    inputs = get_positional_parameters(builtin.construct)
    assert get_positional_parameters(replacement.construct)[: len(inputs)] == inputs


@pytest.mark.parametrize("name", BUILTIN_FUNCTIONS)
def test_function_signature_matches_builtin(name):
    assert get_positional_parameters(getattr(functional, name)) == get_positional_parameters(getattr(ops, name))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["graph"], indirect=True)
@pytest.mark.parametrize("name", BUILTIN_LOSSES)
def test_graph_mode_matches_builtin(name, mode, device):
    if name in ("soft_margin", "triplet_margin") and device == "CPU":
        pytest.skip("the built-in has no CPU kernel")
    sample = SampleInput(create_default_case(name, shape=(9, 6) if 2 in LOSSES[name].ranks else (9, 4, 6)))
    builtin = getattr(nn, LOSSES[name].loss_class.__name__)(**sample.create_options())
    inputs = sample.create_tensors()
    results = [FunctionCell(ms.value_and_grad(loss, 0))(*inputs) for loss in (sample.create_loss(), builtin)]
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected, atol=2e-6, dtype="float32")


def test_documented_values(all_modes_and_backends):
    assert_close(LOSS_CREATED_AT_IMPORT(make_tensor([1, 2, 3]), make_tensor([1, 2, 2])), np.float32(0.33333334), rtol=0)
    assert_close(L1Loss("sum")(make_tensor([1, 2, 3]), make_tensor([1, 2, 2])), 1)
    assert_close(L1Loss("none")(make_tensor([1, 2, 3]), make_tensor([[1, 1, 1], [1, 2, 2]])), [[0, 1, 2], [0, 0, 1]])


def test_invalid_calls_raise(all_modes_and_backends):
    with pytest.raises(ValueError, match="'median'"):
        L1Loss("median")
    with pytest.raises(ValueError, match=r"\(2,\) and \(3,\)"):
        L1Loss()(make_normal(2), make_normal(3))
    for bad in (1.0, [1.0, 2.0], None):
        with pytest.raises(TypeError, match="'labels' must be a Tensor"):
            L1Loss()(make_normal(2), bad)
    with pytest.raises(TypeError):
        L1Loss()(np.ones(2, np.float32), make_normal(2))


def test_gradients_keep_each_inputs_shape_and_dtype(all_modes_and_backends):
    logits_gradient, labels_gradient = compute_gradient(
        L1Loss("sum"), make_tensor([1, 5], "float16"), make_tensor([[2, 2], [3, 3]]), position=(0, 1)
    )
    assert_close(logits_gradient, [-2, 2], dtype="float16")
    assert_close(labels_gradient, [[1, -1], [1, -1]], dtype="float32")


@pytest.mark.parametrize("repeat_count", [1, 40_000])
def test_l1_gradient_at_special_values(repeat_count, all_modes_and_backends):
    errors, gradients = [0, NAN, INF, -INF, *[1] * 30], [0, 0, 1, -1, *[1] * 30]
    assert_close(
        compute_gradient(L1Loss("sum"), make_tensor(errors * repeat_count), make_tensor(0)), gradients * repeat_count
    )


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        ("float16", "float32", "float32"),
        ("float32", "float64", "float64"),
        ("float16", "int32", "float16"),
        ("int64", "float32", "float32"),
        ("bool", "float16", "float16"),
        ("float16", "bfloat16", "float32"),
        ("bool", "bool", "float32"),
    ],
)
def test_result_dtype(first, second, result, all_modes_and_backends):
    assert_close(L1Loss()(make_tensor([1, 0], first), make_tensor([0, 0], second)), 0.5, dtype=result)


@pytest.mark.slow
@pytest.mark.cpu_only
def test_mean_of_fifty_million_elements_is_accurate(all_modes_and_backends):
    values = np.random.default_rng(0).random(50_000_000, np.float32)
    assert_close(L1Loss()(ms.Tensor.from_numpy(values), make_tensor(0)), values.mean(dtype=np.float64), rtol=2e-7)


@pytest.mark.parametrize("shape", [(), (1,), (2, 1, 2, 1, 2, 3, 1, 2)])
def test_input_ranks_match_reference(shape, all_modes_and_backends):
    assert_matches_reference(Case("l1", shape))


def test_views_and_parameters_are_accepted(all_modes_and_backends):
    x, y = make_normal(6, 8), make_normal(8, 6, seed=1)
    for first, second in [(x.T, y), (x[2:], x[:4]), (x[:, ::2], x[:, 1::2]), (x.reshape(8, 6), Parameter(y, "y"))]:
        assert_close(L1Loss("none")(first, second), np.abs(first.asnumpy() - second.asnumpy()))


def test_uninitialized_parameter_is_accepted(all_modes_and_backends):
    lazy = Parameter(ms.common.initializer.initializer("ones", (4, 3)), "lazy")
    assert_close(L1Loss()(lazy, make_tensor(3)), 2)


def test_one_instance_on_changing_shapes(all_modes_and_backends):
    loss = L1Loss()
    for size in (4, 2, 100, 4):
        assert_close(
            compute_gradient(loss, make_tensor(np.ones(size)), make_tensor(np.zeros(size))), np.full(size, 1 / size)
        )


class CreatesLossPerCall(nn.Cell):
    def construct(self, x, y):
        return L1Loss("sum")(x, y)


def test_instance_built_per_call(all_modes_and_backends):
    assert_close(CreatesLossPerCall()(make_tensor([1, 2]), make_tensor([0, 0])), 3)


def test_reassigned_reduction(all_modes_and_backends):
    loss = L1Loss()
    loss.reduction = "sum"
    assert_close(loss(make_tensor([1, 2]), make_tensor([0, 0])), 3)


def test_reassigned_options_take_effect_after_a_call():
    loss, inputs = losses.HuberLoss("none"), (make_tensor([[4, 4]]), make_tensor(0))
    assert_close(loss(*inputs), [[3.5, 3.5]])
    loss.delta = 2
    assert_close(loss(*inputs), [[6, 6]])
    loss.reduction, loss.axis, loss.dtype = "sum", 1, ms.float16
    assert_close(loss(*inputs), [12], dtype="float16")


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("delta", -1, ValueError),
        ("reduction", "median", ValueError),
        ("axis", 1.5, TypeError),
        ("dtype", ms.int32, TypeError),
    ],
)
def test_invalid_reassignment_raises_and_keeps_the_option(name, value, error):
    loss = losses.HuberLoss()
    with pytest.raises(error, match=f"For HuberLoss, '{name}'"):
        setattr(loss, name, value)
    assert_close(loss(make_tensor([4]), make_tensor([0])), 3.5, dtype="float32")


def test_errors_name_the_function_and_its_parameter():
    x, labels = make_normal(2, 3), make_tensor([0, 1], "int32")
    with pytest.raises(ValueError, match="For nll_loss, 'label_smoothing'"):
        functional.nll_loss(x, labels, label_smoothing=2)
    with pytest.raises(TypeError, match="For nll_loss, 'inputs'"):
        functional.nll_loss([1.0], labels)
    with pytest.raises(TypeError, match="For mse_loss, 'target'"):
        functional.mse_loss(x, 1.0)
    with pytest.raises(TypeError, match="For MAELoss, 'label'"):
        losses.MAELoss()(x, 1.0)
    with pytest.raises(TypeError, match="For CrossEntropyLoss, 'weight'"):
        losses.CrossEntropyLoss([1.0, 2.0])


SCALAR_BETA = ms.Tensor(2.0)


def call_with_rare_arguments(x, labels):
    return (
        functional.smooth_l1_loss(x, ops.zeros_like(x), SCALAR_BETA, "sum"),
        functional.huber_loss(x, ops.zeros_like(x), "sum", INF, axis=[0, 1]),
        functional.nll_loss(x, labels, ignore_index=None),
    )


def test_rare_arguments_match_builtin(mode):
    x, labels = make_tensor([[-1, -2], [-3, -4]]), make_tensor([0, 1], "int32")
    for actual, expected in zip(FunctionCell(call_with_rare_arguments)(x, labels), (6.25, 15, 2.5), strict=True):
        assert_close(actual, expected)
    assert_close(losses.SmoothL1Loss(SCALAR_BETA, "sum")(x, ops.zeros_like(x)), 6.25)


def test_tensor_option_is_read_at_every_call():
    beta = make_tensor([2])
    assert_close(functional.smooth_l1_loss(make_tensor([3]), make_tensor([0]), beta), [2])
    beta[0] = 4
    assert_close(functional.smooth_l1_loss(make_tensor([3]), make_tensor([0]), beta), [1.125])


@pytest.mark.parametrize("interface", ["class", "function"])
@pytest.mark.parametrize("name", LOSSES)
def test_dtype_option_sets_the_result_dtype(name, interface):
    sample = SampleInput(create_default_case(name, dtype="float16"))
    expected = sample.compute_expected().value
    sample.case = replace(sample.case, options={**sample.case.options, "dtype": ms.float32})
    result = sample.create_loss(interface)(*sample.create_tensors())
    # A result that was rounded to float16 on the way would miss this tolerance.
    assert_close(result, expected, rtol=1e-4, dtype="float32")


def call_with_dtype(x, y):
    return functional.l1_loss(x, y, "sum", dtype=ms.float32), L1Loss("sum", dtype=ms.float32)(x, y)


def test_float16_sum_does_not_overflow_with_dtype(mode):
    for result in FunctionCell(call_with_dtype)(make_tensor([60000, 60000], "float16"), make_tensor(0, "float16")):
        assert_close(result, 120000, dtype="float32")


class DoubledL1Loss(L1Loss):
    def construct(self, logits, labels):
        return self.get_loss(ops.abs(logits - labels)) + super().construct(logits, labels)


@pytest.mark.parametrize("copy_loss", [copy.deepcopy, lambda loss: pickle.loads(pickle.dumps(loss))])
def test_copied_subclass_keeps_get_loss(copy_loss, mode):
    loss = DoubledL1Loss("sum")
    assert_close(loss(make_tensor([1, 2]), make_tensor([0, 0])), 6)
    assert_close(copy_loss(loss)(make_tensor([1, 3]), make_tensor([0, 0])), 8)


@parametrize_losses()
def test_unpickled_loss_has_no_parameter_and_does_not_write_to_inputs(name, backend):
    sample = SampleInput(create_full_case(name))
    original, inputs = sample.create_loss(), sample.create_tensors()
    expected = original(*inputs)
    loss = pickle.loads(pickle.dumps(original))
    assert_close(ms.value_and_grad(loss, 0)(*inputs)[0], expected)
    assert not loss.parameters_dict()
    for actual, array in zip(inputs, sample.inputs, strict=False):
        assert_close(actual, array, rtol=0)


def test_import_has_no_side_effects():
    script = """
import sys, threading, mindspore, psutil
before = psutil.Process().num_threads(), mindspore.get_context("mode"), mindspore.get_context("device_target")
import mindspore_losses
loss = mindspore_losses.CrossEntropyLoss()
assert before == (psutil.Process().num_threads(), mindspore.get_context("mode"), mindspore.get_context("device_target"))
assert "llvmlite" not in sys.modules
mindspore.set_device("CPU")
print(loss(mindspore.Tensor([[0.0, 0.0]]), mindspore.Tensor([1])))
"""
    assert get_python_output("-c", script).startswith("0.693")


def test_every_public_loss_has_a_loss_info():
    public = {getattr(losses, name) for name in losses.__all__ if name.endswith(("Loss", "Logits"))}
    assert public - {losses.RegressionLoss} == {info.loss_class for info in LOSSES.values() if info.has_public_class}
    assert set(functional.__all__) == {info.function.__name__ for info in LOSSES.values()}
