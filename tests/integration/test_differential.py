"""Seeded random calls: whatever a built-in computes, its replacement computes.

A call that the built-in rejects is not compared. The generators stay clear of the differences that docs/migration.md
lists, such as integer wrap-around and labels out of range.
"""

import warnings
from typing import NamedTuple

import mindspore as ms
import numpy as np
import pytest
from helpers import assert_close
from mindspore import Tensor, nn, ops

import mindspore_losses as losses
from mindspore_losses import functional

# The dtype and shape generators repeat their common values, so that the built-ins accept most calls.
FLOAT_DTYPES = ("float32", "float32", "float32", "float16", "float64")
REDUCTIONS = ("mean", "sum", "none")


class Call(NamedTuple):
    inputs: tuple
    options: dict
    # False where docs/migration.md lists the built-in's gradient as different.
    compares_gradient: bool = True


class Generator:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.dtype = self.choose(*FLOAT_DTYPES)

    def choose(self, *values):
        return values[self.random.integers(len(values))]

    def create_shape(self, min_rank=0, max_rank=4):
        return tuple(int(size) for size in self.random.integers(1, 5, self.random.integers(min_rank, max_rank + 1)))

    def create_broadcastable_shape(self, shape):
        suffix = shape[self.random.integers(len(shape) + 1) :]
        return self.choose(shape, shape, tuple(self.choose(size, size, 1) for size in suffix))

    def create_tensor(self, shape, low=-2.0, high=2.0, dtype=None):
        return Tensor(np.asarray(self.random.uniform(low, high, shape)).astype(dtype or self.dtype))

    def create_optional_weight(self, shape):
        return self.choose(None, self.create_tensor(shape, 0.5, 2.0))

    def create_indices(self, shape, class_count, padding=None):
        indices = np.asarray(self.random.integers(class_count, size=shape))
        if padding is not None and indices.size > 1:
            indices.flat[self.random.integers(1, indices.size)] = padding
        return Tensor(indices.astype(self.choose("int32", "int32", "int64")))


def generate_regression_call(generator, name):
    # The built-in Huber loss gives float32 for 0-d float16 inputs.
    shape = generator.create_shape(min_rank=int(name in ("HuberLoss", "huber_loss")))
    label_dtype = generator.choose(*[generator.dtype] * 4, "float32", "int32", "bool")
    inputs = (
        generator.create_tensor(shape),
        generator.create_tensor(generator.create_broadcastable_shape(shape), dtype=label_dtype),
    )
    options = {} if name == "RMSELoss" else {"reduction": generator.choose(*REDUCTIONS)}
    if name in ("HuberLoss", "huber_loss"):
        options["delta"] = generator.choose(0.5, 2, float("inf"))
    if name in ("SmoothL1Loss", "smooth_l1_loss"):
        options["beta"] = generator.choose(0.5, 2, float("inf"), np.float32(1.5), Tensor(0.7))
    return Call(generator.choose(inputs, inputs[::-1]), options)


def generate_class_call(generator, name):
    shape = generator.create_shape(1, 5)
    class_axis = min(1, len(shape) - 1)
    class_count = shape[class_axis]
    ignore_index = generator.choose(-100, -100, 255, -1, None)
    options = {
        "weight": generator.create_optional_weight((class_count,)),
        "ignore_index": ignore_index,
        "reduction": generator.choose(*REDUCTIONS),
    }
    if name != "NLLLoss":
        options["label_smoothing"] = generator.choose(0.0, 0.0, 0.1, 1.0, 0)
    leading, trailing = shape[:class_axis], shape[class_axis + 1 :]
    flattened = (*leading, int(np.prod(trailing))) if len(shape) in (3, 5) else leading + trailing
    index_shape = generator.choose(leading + trailing, leading + trailing, (*leading, 1, *trailing), flattened)
    labels = generator.create_indices(index_shape, class_count, generator.choose(None, ignore_index))
    if name in ("CrossEntropyLoss", "cross_entropy") and generator.choose(False, False, True):
        labels = generator.create_tensor(generator.create_broadcastable_shape(shape), 0.0, 1.0)
    return Call((generator.create_tensor(shape), labels), options)


def generate_softmax_call(generator, name):
    shape = generator.choose(generator.create_shape(2, 2), generator.create_shape(2, 2), generator.create_shape(1, 3))
    options = {"sparse": generator.choose(True, False), "reduction": generator.choose(*REDUCTIONS)}
    if options["sparse"]:
        # A padding label makes the built-in mean fail inside its kernel.
        padding = None if options["reduction"] == "mean" else generator.choose(None, 255, -1)
        labels = generator.create_indices(shape[:-1], shape[-1], padding)
        return Call((generator.create_tensor(shape), labels), options, compares_gradient=padding is None)
    label_shape = generator.choose(shape[:-1], shape[:-1], (1,) * (len(shape) - 1))
    labels = Tensor(generator.random.dirichlet(np.ones(shape[-1]), label_shape).astype(generator.dtype))
    return Call((generator.create_tensor(shape), labels), options)


def generate_bce_with_logits_call(generator, name):
    shape = generator.create_shape()
    options = {"reduction": generator.choose(*REDUCTIONS)}
    for option in ("weight", "pos_weight"):
        options[option] = generator.create_optional_weight(generator.create_broadcastable_shape(shape))
    label_dtype = generator.choose(generator.dtype, generator.dtype, "float32")
    inputs = generator.create_tensor(shape), generator.create_tensor(shape, 0.0, 1.0, label_dtype)
    return Call(inputs, options, compares_gradient=options["reduction"] != "mean")


def generate_bce_call(generator, name):
    # The built-in counts a single element twice, and reads a weight of another shape out of bounds.
    shape = (2, *generator.create_shape(0, 3))
    options = {"reduction": generator.choose(*REDUCTIONS), "weight": generator.create_optional_weight(shape)}
    return Call((generator.create_tensor(shape, 0.1, 0.9), generator.create_tensor(shape, 0.0, 1.0)), options)


def generate_kl_call(generator, name):
    shape = generator.create_shape()
    inputs = generator.create_tensor(shape, -3.0, 0.0), generator.create_tensor(shape, 0.1, 1.0)
    return Call(inputs, {"reduction": generator.choose(*REDUCTIONS, "batchmean")})


def generate_multi_label_call(generator, name):
    shape = generator.create_shape(2, 2)
    options = {"reduction": generator.choose(*REDUCTIONS), "weight": generator.create_optional_weight(shape[-1:])}
    return Call((generator.create_tensor(shape), generator.create_tensor(shape, 0.0, 1.0).round()), options)


def generate_cosine_call(generator, name):
    shape = (generator.choose(1, 3), generator.choose(2, 5))
    labels = Tensor(generator.random.choice([-1, 1], shape[0]).astype(generator.choose("int32", generator.dtype)))
    options = {"reduction": generator.choose(*REDUCTIONS), "margin": generator.choose(0.0, 0.3)}
    return Call((generator.create_tensor(shape), generator.create_tensor(shape), labels), options)


def generate_ctc_call(generator, name):
    log_probs = ops.log_softmax(generator.create_tensor((6, 2, 4), dtype="float32"))
    integers = generator.random.integers(1, 4, (2, 2)), [6, 5], [2, generator.choose(1, 2)]
    inputs = (log_probs, *(Tensor(np.asarray(x, np.int32)) for x in integers))
    return Call(inputs, {"reduction": generator.choose(*REDUCTIONS)})


# Their built-ins cannot run on a CPU.
UNAVAILABLE = {"SoftMarginLoss", "soft_margin_loss", "TripletMarginLoss", "triplet_margin_loss"}
GENERATORS = {
    **dict.fromkeys(["MultiLabelSoftMarginLoss", "multilabel_soft_margin_loss"], generate_multi_label_call),
    **dict.fromkeys(["CosineEmbeddingLoss", "cosine_embedding_loss"], generate_cosine_call),
    **dict.fromkeys(["CTCLoss", "ctc_loss"], generate_ctc_call),
    **dict.fromkeys(
        ["L1Loss", "MAELoss", "MSELoss", "RMSELoss", "SmoothL1Loss", "HuberLoss"], generate_regression_call
    ),
    **dict.fromkeys(["l1_loss", "mse_loss", "smooth_l1_loss", "huber_loss"], generate_regression_call),
    **dict.fromkeys(["CrossEntropyLoss", "NLLLoss", "cross_entropy", "nll_loss"], generate_class_call),
    "SoftmaxCrossEntropyWithLogits": generate_softmax_call,
    **dict.fromkeys(["BCEWithLogitsLoss", "binary_cross_entropy_with_logits"], generate_bce_with_logits_call),
    **dict.fromkeys(["BCELoss", "binary_cross_entropy"], generate_bce_call),
    **dict.fromkeys(["KLDivLoss", "kl_div"], generate_kl_call),
}


def compute_value_and_gradient(loss, call):
    """The gradient is that of the first input, or None if it is not compared."""

    def compute_value(*inputs):
        result = loss(**call.options)(*inputs) if isinstance(loss, type) else loss(*inputs, **call.options)
        return result[0] if isinstance(result, tuple) else result

    # Errors must surface before `grad` starts recording, since it does not recover from them.
    value = compute_value(*call.inputs)
    value.asnumpy()
    if not (call.compares_gradient and call.inputs[0].is_floating_point()):
        return value, None
    return value, ms.grad(compute_value, 0)(*call.inputs).asnumpy()


def find_differences(name, seeds):
    """The number of calls that the built-in accepted, and a description of each that differs."""
    builtin, replacement = (getattr(module, name) for module in ((ops, functional) if name.islower() else (nn, losses)))
    compared_count, differences = 0, []
    for seed in seeds:
        call = GENERATORS[name](Generator(seed), name)
        try:
            expected, expected_gradient = compute_value_and_gradient(builtin, call)
        except (TypeError, ValueError, RuntimeError, IndexError):
            continue
        compared_count += 1
        tolerance = 2e-2 if any(x.dtype == ms.float16 for x in call.inputs) else 2e-5
        try:
            actual, gradient = compute_value_and_gradient(replacement, call)
            assert actual.dtype == expected.dtype, f"{actual.dtype} for {expected.dtype}"
            assert_close(actual, expected, tolerance, tolerance)
            # The built-in Huber gradient is NaN with an infinite delta.
            if gradient is not None and np.isfinite(expected_gradient).all():
                np.testing.assert_allclose(gradient, expected_gradient, tolerance, tolerance)
        except (AssertionError, TypeError, ValueError) as error:
            inputs = [(x.shape, str(x.dtype)) for x in call.inputs]
            differences.append(f"seed {seed}: {inputs} {call.options}: {' '.join(str(error).split())}")
    return compared_count, differences


def test_every_replacement_has_a_generator():
    classes = {name for name in losses.__all__ if isinstance(getattr(nn, name, None), type)}
    assert set(GENERATORS) | UNAVAILABLE == classes | {name for name in functional.__all__ if hasattr(ops, name)}


@pytest.mark.cpu_only
@pytest.mark.parametrize("mode", ["eager"], indirect=True)
@pytest.mark.parametrize(
    "seeds",
    [
        range(3),
        pytest.param(range(3, 30), marks=pytest.mark.slow),
        pytest.param(range(30, 70), marks=[pytest.mark.slow, pytest.mark.exhaustive]),
    ],
    ids=["short", "medium", "long"],
)
@pytest.mark.parametrize("name", GENERATORS)
def test_replacement_matches_builtin(name, seeds, mode):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", losses.BroadcastWarning)
        compared_count, differences = find_differences(name, seeds)
    assert not differences, "\n".join(differences)
    assert compared_count >= len(seeds) // 10
