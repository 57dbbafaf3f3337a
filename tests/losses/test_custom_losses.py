"""Losses that users write on `RegressionLoss`."""

import mindspore as ms
import numpy as np
import pytest
from helpers import NAN, FunctionCell, assert_close, compute_gradient, make_normal, make_tensor
from mindspore import Parameter, mint, nn, ops

import mindspore_losses as losses
from mindspore_losses import RegressionLoss
from mindspore_losses._fusion.formulas import trace_formula


class ScaledLoss(RegressionLoss):
    def __init__(self, scale):
        super().__init__("sum")
        self.scale = scale

    def formula(self, error, logits, labels):
        return self.scale * abs(error)


class CosineLoss(RegressionLoss):
    def formula(self, error, logits, labels):
        # A formula that reads a shape runs on tensors.
        return 1 - ops.cos(error.reshape(error.shape))


class AllFunctionsLoss(RegressionLoss):
    def formula(self, error, logits, labels):
        magnitude = error.abs() + 0.5
        smooth = (
            ops.log1p(magnitude) + ops.expm1(-magnitude) + ops.tanh(error) + ops.sigmoid(logits) * ops.exp(-(labels**2))
        )
        powers = (
            magnitude**1.5 + magnitude**-2 + error**3 + ops.sqrt(magnitude) / ops.log(magnitude + 1) + 2 / magnitude
        )
        pieces = ops.maximum(logits, labels) - ops.minimum(error, 0.3) + ops.clamp(error, min=-0.2) + ops.relu(error)
        powers += (
            magnitude**0.3 + 2**error + mint.pow(magnitude, labels) + ops.softplus(error, 2) + ops.Softplus()(error)
        )
        return smooth + powers + pieces + ops.where(error >= 0.1, ops.square(error), ops.sign(error) * logits)


class FormulaOnTensors(nn.Cell):
    def __init__(self, loss):
        super().__init__()
        self.loss = loss

    def construct(self, x, y):
        return self.loss.formula(x - y, x, y)


@pytest.mark.slow_on_fallback_backends
def test_traced_formula_matches_tensor_ops(all_modes_and_backends):
    x, y, loss = make_normal(50), make_normal(50, seed=1), AllFunctionsLoss("none")
    assert trace_formula(loss.formula).formula is not None
    assert_close(loss(x, y), FormulaOnTensors(loss)(x, y), atol=2e-5)
    for position in (0, 1):
        expected = compute_gradient(FormulaOnTensors(loss), x, y, position=position)
        assert_close(compute_gradient(loss, x, y, position=position), expected, atol=1e-4)


class PiecewiseLoss(RegressionLoss):
    def formula(self, error, logits, labels):
        extremes = 2 * ops.maximum(logits, labels) + 4 * ops.minimum(error, 1.0)
        return ops.clamp(error, 0.0, 1.0) + extremes + 8 * ops.relu(error) + 16 * ops.abs(error)


def test_gradients_at_breakpoints_match_tensor_ops(all_modes_and_backends):
    x, y, loss = make_tensor([0, 1]), make_tensor([0, 0]), PiecewiseLoss("none")
    assert trace_formula(loss.formula).formula is not None
    assert_close(compute_gradient(loss, x, y), compute_gradient(FormulaOnTensors(loss), x, y))


def test_untraceable_formula_runs_on_tensors(all_modes_and_backends):
    assert trace_formula(CosineLoss().formula).formula is None
    inputs = (
        make_tensor([1, NAN, 2], "float16"),
        make_tensor(0, "uint8"),
        make_tensor([1, 1, 3]),
        make_tensor([1, 0, 1]),
    )
    assert_close(CosineLoss()(*inputs), (1 - np.cos(1) + 3 - 3 * np.cos(2)) / 4, rtol=1e-3, dtype="float16")
    assert_close(compute_gradient(CosineLoss(), *inputs), [np.sin(1) / 4, 0, 3 * np.sin(2) / 4], rtol=1e-3)


def test_trainable_parameter_in_a_formula(all_modes_and_backends):
    loss = ScaledLoss(Parameter(make_tensor(2), "scale"))
    value, (scale_gradient,) = ms.value_and_grad(loss, None, loss.trainable_params())(
        make_tensor([1, -2]), make_tensor(0)
    )
    assert_close(value, 6)
    assert_close(scale_gradient, 3)


def test_changed_attribute_takes_effect(backend):
    loss = ScaledLoss(2.0)
    for loss.scale in (2.0, 3.0, 0.0, 1):
        assert_close(loss(make_tensor([1, -2]), make_tensor(0)), 3 * loss.scale)


OFFSET = 0.0


def get_offset():
    return OFFSET


class ShiftedLoss(RegressionLoss):
    def formula(self, error, logits, labels):
        return abs(error + get_offset())


def test_changed_global_takes_effect(backend, monkeypatch):
    loss = ShiftedLoss()
    assert_close(loss(make_tensor([1]), make_tensor(0)), 1)
    monkeypatch.setitem(globals(), "OFFSET", 4.0)
    assert_close(loss(make_tensor([1]), make_tensor(0)), 5)


def test_edited_formula_never_runs_the_old_kernel(all_modes_and_backends, tmp_path):
    for body, expected in [("error * error", 9), ("error + error", 6), ("error + 1", 4), ("error + 2", 5)]:
        file = tmp_path / "edited.py"
        file.write_text(f"class Edited(Base):\n    def formula(self, error, logits, labels):\n        return {body}\n")
        scope = {"Base": RegressionLoss, "__name__": __name__}
        exec(compile(file.read_text(), file, "exec"), scope)
        assert_close(scope["Edited"]()(make_tensor([3]), make_tensor([0])), expected)


class MissingAttributeLoss(RegressionLoss):
    def formula(self, error, logits, labels):
        return error * self.missing


def test_formula_errors_propagate(backend):
    with pytest.raises(NotImplementedError, match="must define formula"):
        RegressionLoss()(make_tensor([1]), make_tensor([0]))
    with pytest.raises(AttributeError, match="missing"):
        MissingAttributeLoss()(make_tensor([1]), make_tensor([0]))


ELEMENTWISE_LOSSES = [
    (losses.L1Loss, {}, [0.5, 3]),
    (losses.MSELoss, {}, [0.25, 9]),
    (losses.SquaredLoss, {}, [0.125, 4.5]),
    (losses.SmoothL1Loss, {"beta": 2.0}, [0.0625, 2]),
    (losses.SmoothL1Loss, {"beta": 0}, [0.5, 3]),
    (losses.HuberLoss, {"delta": 2.0}, [0.125, 4]),
    (losses.CharbonnierLoss, {"eps": 4.0}, [16.25**0.5, 5]),
    (losses.LogCoshLoss, {}, np.log(np.cosh([0.5, 3]))),
    (losses.QuantileLoss, {"quantile": 0.75}, [0.125, 2.25]),
]


@pytest.mark.parametrize(("base", "options", "terms"), ELEMENTWISE_LOSSES)
def test_subclass_extends_builtin_formula(base, options, terms):
    class DoubledLoss(base):
        def formula(self, error, logits, labels):
            return 2 * super().formula(error, logits, labels)

    x, y, loss = make_tensor([0.5, -3]), make_tensor([0, 0]), DoubledLoss(reduction="none", **options)
    assert trace_formula(loss.formula).formula is not None
    assert_close(loss(x, y), 2 * np.array(terms))
    assert_close(base(**options).formula(x - y, x, y), terms)


class CosineWeightedHuberLoss(losses.HuberLoss):
    def formula(self, error, logits, labels):
        return ops.cos(labels.reshape(labels.shape)) * super().formula(error, logits, labels)


def test_untraceable_formula_calls_builtin_formula_on_tensors(mode):
    x, y, loss = make_tensor([1, 4]), make_tensor([0, 1]), CosineWeightedHuberLoss("sum", 2.0)
    value, gradient = FunctionCell(ms.value_and_grad(loss, 0))(x, y)
    assert_close(value, 0.5 + 4 * np.cos(1))
    assert_close(gradient, [1, 2 * np.cos(1)])


def test_overridden_formula_keeps_root_and_label_reshape():
    class RootMeanAbsoluteLoss(losses.RMSELoss):
        def formula(self, error, logits, labels):
            return abs(error)

    class ReshapingL1Loss(losses.SquaredLoss):
        def formula(self, error, logits, labels):
            return losses.L1Loss.formula(self, error, logits, labels)

    assert_close(RootMeanAbsoluteLoss()(make_tensor([1, 7]), make_tensor(0)), 2)
    assert_close(ReshapingL1Loss()(make_tensor([[1], [5]]), make_tensor([0, 2])), [[1], [3]])


def test_builtin_formula_is_not_traced(monkeypatch):
    monkeypatch.setattr(losses.base, "get_formula_trace", lambda formula: pytest.fail("the formula was traced"))
    assert_close(losses.HuberLoss()(make_tensor([3]), make_tensor([0])), 2.5)


class ReversedBounds(RegressionLoss):
    def formula(self, error, logits, labels):
        return ops.clamp(error, 1.0, -1.0)


def test_clamp_with_reversed_bounds_is_constant(backend):
    assert_close(compute_gradient(ReversedBounds("sum"), make_tensor([-2, -1, 0]), make_tensor(0)), [0, 0, 0])


class PositivePart(RegressionLoss):
    def formula(self, error, logits, labels):
        return error.relu()


def test_every_documented_function_is_also_a_method(backend):
    assert_close(PositivePart("none")(make_tensor([-1, 2]), make_tensor(0)), [0, 2])
