"""Inside a graph, `grad` and `vmap` require one argument for each parameter that MindSpore counts."""

import inspect

import mindspore as ms
import pytest
from helpers import assert_close, make_normal, make_tensor
from mindspore import ops

import mindspore_losses as losses
from mindspore_losses import functional
from mindspore_losses.functional import cross_entropy, mse_loss


def test_grad_and_vmap_of_a_function_take_the_builtins_arguments():
    @ms.jit
    def compute_gradients(x, y, labels):
        return ms.grad(mse_loss)(x, y, "sum"), ms.grad(cross_entropy)(x, labels, None, 1, "sum", 0.1)

    @ms.jit
    def map_loss(x, y):
        return ms.vmap(mse_loss, (0, 0, None))(x, y, "sum")

    x, y, labels = make_normal(3, 19), make_normal(3, 19, seed=1), make_tensor([0, 1, 2], "int32")
    gradient, class_gradient = compute_gradients(x, y, labels)
    assert_close(gradient, 2 * (x - y))
    assert_close(map_loss(x, y), ((x - y) ** 2).sum(1))
    assert_close(class_gradient, ms.grad(ops.cross_entropy)(x, labels, None, 1, "sum", 0.1), atol=1e-6)


@pytest.mark.parametrize("name", [name for name in functional.__all__ if hasattr(ops, name)])
def test_function_has_the_builtins_parameter_count(name):
    code = getattr(functional, name).__code__
    variadic_count = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    expected = len(inspect.signature(getattr(ops, name)).parameters)
    assert code.co_argcount + code.co_kwonlyargcount + variadic_count == expected


def test_inputs_are_accepted_by_keyword():
    @ms.jit
    def compute_losses(x, labels):
        return cross_entropy(target=labels, input=x, reduction="sum"), cross_entropy(x, target=labels, reduction="sum")

    inputs = make_normal(3, 19), make_tensor([0, 1, 2], "int32")
    for value in compute_losses(*inputs):
        assert_close(value, ops.cross_entropy(*inputs, reduction="sum"))


def test_grad_of_a_loss_object_takes_its_required_inputs():
    loss = losses.LinearCrossEntropyLoss()

    @ms.jit
    def compute_gradient(hidden, weight, labels):
        return ms.grad(loss)(hidden, weight, labels)

    inputs = make_normal(3, 4), make_normal(5, 4, seed=1), make_tensor([0, 1, 4], "int32")
    assert_close(compute_gradient(*inputs), ms.grad(loss)(*inputs), atol=1e-6)


def test_documented_ways_to_pass_an_optional_input():
    loss = losses.MSELoss("sum")

    def call_loss(x, y, weight):
        return loss(x, y, weight)

    @ms.jit
    def compute_gradients(x, y, weight):
        return ms.grad(call_loss)(x, y, weight), ops.GradOperation()(loss)(x, y, weight)

    x, y, weight = (make_normal(19, seed=seed) for seed in range(3))
    for gradient in compute_gradients(x, y, weight):
        assert_close(gradient, 2 * weight * (x - y))
