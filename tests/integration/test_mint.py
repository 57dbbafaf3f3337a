"""The mirrors of `mindspore.mint.nn` and its `functional`."""

import inspect

import mindspore as ms
import numpy as np
import pytest
from helpers import FunctionCell, assert_close, make_tensor

import mindspore_losses as losses
from mindspore_losses.mint import nn

X, Y = np.array([[0.2, 0.7], [0.9, 0.4]]), np.array([[0.5, 0.5], [0.1, 0.9]])
LABELS, WEIGHT = np.array([1, 0]), np.array([1.0, 3.0])
LOG_SOFTMAX, SIGMOID = X - np.log(np.exp(X).sum(1, keepdims=True)), 1 / (1 + np.exp(-X))
SMOOTHED_LABELS = 0.8 * np.eye(2)[LABELS] + 0.1
# For each class: its function, the target, every option in positional order, and the expected value.
CASES = {
    "L1Loss": ("l1_loss", Y, ["sum"], abs(X - Y).sum()),
    "MSELoss": ("mse_loss", Y, ["none"], (X - Y) ** 2),
    "SmoothL1Loss": ("smooth_l1_loss", Y, ["mean", 2.0], ((X - Y) ** 2 / 4).mean()),
    "CrossEntropyLoss": (
        "cross_entropy",
        LABELS,
        [WEIGHT, 0, "none", 0.2],
        -(WEIGHT * SMOOTHED_LABELS * LOG_SOFTMAX).sum(1) * [1, 0],
    ),
    "NLLLoss": ("nll_loss", LABELS, [WEIGHT, 0, "sum"], -3 * X[0, 1]),
    "BCELoss": ("binary_cross_entropy", Y, [WEIGHT, "none"], -WEIGHT * (Y * np.log(X) + (1 - Y) * np.log(1 - X))),
    "BCEWithLogitsLoss": (
        "binary_cross_entropy_with_logits",
        Y,
        [WEIGHT, "none", WEIGHT + 1],
        -WEIGHT * ((WEIGHT + 1) * Y * np.log(SIGMOID) + (1 - Y) * np.log(1 - SIGMOID)),
    ),
    "KLDivLoss": ("kl_div", Y, ["batchmean", True], (np.exp(Y) * (Y - X)).sum() / 2),
}


def convert_argument(value):
    if not isinstance(value, np.ndarray):
        return value
    return make_tensor(value, "float32" if value.dtype.kind == "f" else "int64")


def get_parameters(function):
    return [(item.name, item.kind, item.default) for item in inspect.signature(function).parameters.values()]


def test_every_mirror_has_a_case():
    assert set(nn.__all__) == {*CASES, "CosineEmbeddingLoss", "SoftMarginLoss", "functional"}
    assert set(nn.functional.__all__) == {"cosine_embedding_loss", "soft_margin_loss", *(x[0] for x in CASES.values())}


@pytest.mark.parametrize("name", CASES)
def test_signatures_match_mint(name):
    function_name = CASES[name][0]
    mirror, builtin = getattr(nn, name), getattr(ms.mint.nn, name)
    assert get_parameters(mirror.__init__) == get_parameters(builtin.__init__)
    assert get_parameters(mirror.construct) == get_parameters(builtin.construct)
    functions = [getattr(module.functional, function_name) for module in (nn, ms.mint.nn)]
    assert get_parameters(functions[0]) == get_parameters(functions[1])


@pytest.mark.parametrize("name", CASES)
def test_patched_mint_computes_expected_value(name, mode):
    function_name, target, options, expected = CASES[name]
    options = tuple(map(convert_argument, options))
    with losses.patch():
        loss, function = getattr(ms.mint.nn, name)(*options), getattr(ms.mint.nn.functional, function_name)
        assert (type(loss), function) == (getattr(nn, name), getattr(nn.functional, function_name))

        def compute_both(x, y):
            return loss(x, y), function(x, y, *options)

        for result in FunctionCell(compute_both)(make_tensor(X), convert_argument(target)):
            assert_close(result, expected, dtype="float32")


def test_soft_margin_loss_is_one_object_in_mint_and_nn_as_in_mindspore():
    with losses.patch():
        assert ms.mint.nn.SoftMarginLoss is ms.nn.SoftMarginLoss is losses.SoftMarginLoss
        assert ms.mint.nn.functional.soft_margin_loss is ms.ops.soft_margin_loss is losses.functional.soft_margin_loss


def test_patched_mint_computes_cosine_embedding_loss(mode):
    inputs = {"input1": make_tensor([[3, 4]]), "input2": make_tensor([[1, 0]]), "target": make_tensor([-1])}
    with losses.patch():
        assert_close(ms.mint.nn.CosineEmbeddingLoss(0.5, "none")(**inputs), [0.1])
        assert_close(ms.mint.nn.functional.cosine_embedding_loss(**inputs, margin=0.5), 0.1)


def call_mint_losses(x, y):
    return ms.mint.nn.MSELoss()(x, y) + ms.mint.nn.functional.l1_loss(x, y)


def test_patched_names_resolve_inside_construct(mode):
    with losses.patch():
        assert_close(FunctionCell(call_mint_losses)(make_tensor([1, 3]), make_tensor([0, 0])), 7)


def test_errors_name_mint_parameters():
    with pytest.raises(TypeError, match=r"For mint\.nn\.functional\.kl_div, 'target'"):
        nn.functional.kl_div(make_tensor(X), None)
    with pytest.raises(TypeError, match="For MSELoss, 'input'"):
        nn.MSELoss()(None, make_tensor(Y))
