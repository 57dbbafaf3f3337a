"""Options that a graph knows only when it runs, and options that change between calls."""

import sys

import mindspore as ms
import numpy as np
import pytest
from helpers import FunctionCell, assert_close, make_normal, make_tensor
from mindspore import Parameter, Tensor, ops

import mindspore_losses as losses
from mindspore_losses import functional
from mindspore_losses._testing import LOSSES, devices
from mindspore_losses._testing.samples import SampleInput, create_full_case

in_graph_mode = pytest.mark.parametrize("mode", ["graph"], indirect=True)


def create_class_inputs(class_count=19):
    return make_normal(6, class_count), make_tensor([0, 5, class_count - 1, 2, 5, class_count - 1], "int32")


def assert_matches_eager_builtin(actual, logits, labels, **options):
    """`actual` is the value and the gradient of a cross-entropy."""
    with devices.use_mode("eager"):
        expected = ms.value_and_grad(lambda x: ops.cross_entropy(x, labels, **options))(logits)
    for result, expected_result in zip(actual, expected, strict=True):
        assert_close(result, expected_result, atol=1e-6)


def ignore_last_class(logits, labels):
    return functional.cross_entropy(logits, labels, ignore_index=logits.shape[1] - 1)


def ignore_largest_label(logits, labels):
    return functional.cross_entropy(logits, labels, ignore_index=labels.max())


@pytest.mark.parametrize("loss", [ignore_last_class, ignore_largest_label])
@pytest.mark.slow_on_fallback_backends
def test_ignore_index_follows_the_inputs(loss, backend):
    step = ms.jit(dynamic=1)(create_step(loss))
    for class_count in (19, 20, 21, 22):
        inputs = create_class_inputs(class_count)
        assert_matches_eager_builtin(step(*inputs), *inputs, ignore_index=class_count - 1)


def create_step(loss):
    def compute_step(logits, labels):
        return ms.value_and_grad(loss)(logits, labels)

    return compute_step


def test_mutable_options_reach_the_graph(all_modes_and_backends):
    def compute_loss(logits, labels, ignore_index, label_smoothing):
        return functional.cross_entropy(logits, labels, ignore_index=ignore_index, label_smoothing=label_smoothing)

    step, inputs = FunctionCell(ms.value_and_grad(compute_loss)), create_class_inputs()
    for ignore_index, label_smoothing in ((5, 0.1), (2, 0.0)):
        actual = step(*inputs, ms.mutable(ignore_index), ms.mutable(label_smoothing))
        assert_matches_eager_builtin(actual, *inputs, ignore_index=ignore_index, label_smoothing=label_smoothing)


@in_graph_mode
@pytest.mark.parametrize(
    ("name", "value"), [("axis", ms.mutable(0)), ("across_ranks", ms.mutable(True)), ("axis", ms.mutable((0, 1)))]
)
def test_structural_option_must_be_constant(name, value, mode):
    def compute_loss(x, option):
        return functional.l1_loss(x, x, **{name: option})

    with pytest.raises(TypeError, match=f"For l1_loss, '{name}' must be"):
        FunctionCell(compute_loss)(make_normal(2, 3), value)


def iterate_numeric_options():
    for name, info in LOSSES.items():
        for option in info.loss_class._spec.options if info.has_public_class else ():
            if (option.is_scalar or option.accepts_node) and option.name in info.loss_class._attribute_options:
                yield name, option


@pytest.mark.slow
@pytest.mark.one_fallback
@in_graph_mode
@pytest.mark.parametrize(("name", "option"), list(iterate_numeric_options()), ids=lambda x: getattr(x, "name", x))
def test_parameter_as_option_matches_the_constant(name, option, mode, backend):
    """The special values select other formulas when they are constants."""
    sample = SampleInput(create_full_case(name))
    values = [0.75, *(x for x in option.special_values if x is not None)] if option.is_scalar else [1, 2]
    inputs, loss = sample.create_tensors(), sample.create_loss()
    parameter = Parameter(Tensor(values[0], ms.float32 if option.is_scalar else ms.int32), requires_grad=False)
    setattr(loss, option.name, parameter)
    step = FunctionCell(ms.value_and_grad(FunctionCell(loss)))
    for value in values:
        parameter.set_data(Tensor(value, parameter.dtype))
        constant_loss = sample.create_loss()
        setattr(constant_loss, option.name, value)
        try:
            expected = FunctionCell(ms.value_and_grad(FunctionCell(constant_loss)))(*inputs)
        except ValueError:
            # The sample has labels that only its own `ignore_index` excludes.
            continue
        for actual, expected_result in zip(step(*inputs), expected, strict=True):
            assert_close(actual, expected_result, 1e-4, 1e-6)


ERROR, ZERO = Tensor(np.full(19, 3, np.float32)), Tensor(np.zeros(19, np.float32))
HUBER_VALUES = {0.1: 0.295, 0.5: 1.375, 2.0: 4.0}


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="MindSpore has no bytecode capture for Python 3.12")
@pytest.mark.slow_on_fallback_backends
def test_bytecode_capture_sees_a_reassigned_option(backend):
    loss = losses.HuberLoss()

    @ms.jit(capture_mode="bytecode")
    def compute_loss(x, y):
        return loss(x, y)

    for delta, expected in HUBER_VALUES.items():
        loss.delta = delta
        assert_close(compute_loss(ERROR, ZERO), expected)


def test_option_that_is_a_parameter_is_current(all_modes_and_backends):
    loss = losses.HuberLoss()
    loss.delta = Parameter(Tensor(1.0), requires_grad=False)
    for delta, expected in HUBER_VALUES.items():
        loss.delta.set_data(Tensor(delta))
        assert_close(loss(ERROR, ZERO), expected)


class ScheduledHuberLoss(losses.HuberLoss):
    schedule = (1.0,)
    delta = property(lambda self: self.schedule[-1], lambda self, value: None)


@pytest.mark.parametrize("mode", ["eager"], indirect=True)
def test_option_that_bypasses_setattr_is_current(mode, backend):
    scheduled_loss, loss = ScheduledHuberLoss(), losses.HuberLoss()
    for delta, expected in HUBER_VALUES.items():
        scheduled_loss.schedule += (delta,)
        vars(loss)["delta"] = delta
        assert_close(scheduled_loss(ERROR, ZERO), expected)
        assert_close(loss(ERROR, ZERO), expected)
