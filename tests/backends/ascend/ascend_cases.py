"""The calls that the simulated Ascend compiles or launches, by name.

A name is "<implementation>/<row>/<variant>". A row is a loss with the options that select its kernels.
"""

import dataclasses

import mindspore as ms
import numpy as np
from ascend_simulation import MINT_CLASSES

from mindspore_losses import mint
from mindspore_losses._testing import LOSSES, SampleInput, create_default_case, create_full_case

# With 1000 classes, work on per-row values adds less than 0.1 passes.
TABLE_SHAPE, IMAGE_SHAPE = (256, 1000), (2, 3, 256, 256)
_FIELDS = {
    **{name: {"shape": IMAGE_SHAPE} for name in ("ssim", "total_variation")},
    **{name: {"shape": (256, 64), "class_count": 1000} for name in LOSSES if name.startswith("linear_")},
    "soft_dice": {"shape": (2, 21, 96, 96)},
    "box_iou": {"shape": (4096, 4)},
}
# These cost what L1, the built-in's kernels, and SSIM at each scale do.
_OMITTED_LOSSES = ("mae", "ctc", "multi_scale_ssim")
# The `Case` fields of each row of the cost table.
ROWS = {
    **{
        name: {"loss": name, "shape": TABLE_SHAPE, **_FIELDS.get(name, {})}
        for name in LOSSES
        if name not in _OMITTED_LOSSES
    },
    "dense_softmax_cross_entropy": {"loss": "softmax_cross_entropy", "shape": TABLE_SHAPE, "label_dtype": "float32"},
    "masked_l1": {"loss": "l1", "shape": TABLE_SHAPE, "mask_shape": TABLE_SHAPE},
}


class ValueAndGradient(ms.nn.Cell):
    def __init__(self, loss):
        super().__init__()
        self.compute = ms.value_and_grad(loss, 0)

    def construct(self, *inputs):
        return self.compute(*inputs)


class VmapOfGradient(ms.nn.Cell):
    def __init__(self, loss):
        super().__init__()
        self.compute = ms.vmap(ms.grad(loss, 0))

    def construct(self, logits, labels):
        return self.compute(logits.unsqueeze(0), labels.unsqueeze(0))


class SecondDerivative(ms.nn.Cell):
    """Its gradient is the derivative of the summed squares of the loss's gradient."""

    def __init__(self, loss):
        super().__init__()
        self.compute = ms.grad(loss, 0)

    def construct(self, logits, labels):
        return self.compute(logits, labels).square().sum()


TRANSFORMS = {"vmap": VmapOfGradient, "second_order": lambda loss: ValueAndGradient(SecondDerivative(loss))}


class UnsupportedLoss(ms.nn.Cell):
    """The negative control: Ascend has no kernel for this op."""

    def construct(self, logits, labels):
        return ms.ops.bessel_k1(logits) * labels


class LegacyLoss(ms.nn.Cell):
    """The control for the launch log: in eager mode this op has no aclnn kernel."""

    def construct(self, logits, labels):
        return ms.ops.RealDiv()(logits, labels)


CONTROLS = {"control": UnsupportedLoss, "legacy": LegacyLoss}


def list_limit_fields(info):
    """The `Case` fields that take a loss past each limit of the constraints table that can concern it."""
    limits = {}
    if info.class_axis is not None and 2 in info.ranks:
        limits["rows"] = {"shape": (200_001, 2), "class_count": 2}
    if 9 in info.ranks:
        limits["rank"] = {"shape": (2, 3, 1, 1, 1, 1, 1, 2, 2)}
    if 2 not in info.ranks and 4 in info.ranks:
        limits["width"] = {"shape": (*info.sample_shape[:-1], 2049)}
    for fields in limits.values() if info.fit_shape else ():
        fields["shape"] = info.fit_shape(fields["shape"])
    if small_options := {name: 1e-3 for name in ("beta", "delta") if name in info.options}:
        limits["option"] = {"options": small_options}
    return limits


def create_case(row, variant):
    """A variant is one of:

    - a dtype, for the row of the cost table;
    - "<dtype>,<reduction>", for a call with every option;
    - "default", or a key of `list_limit_fields`.
    """
    dtype, _, reduction = variant.partition(",")
    if reduction:
        reduction = reduction if reduction in LOSSES[row].reductions else "mean"
        return create_full_case(row, dtype=dtype, reduction=reduction)
    if "float" not in dtype:
        return create_default_case(row, **({} if variant == "default" else list_limit_fields(LOSSES[row])[variant]))
    fields = dict(ROWS[row])
    case = create_default_case(fields.pop("loss"), dtype=dtype, **fields)
    return dataclasses.replace(case, label_dtype=dtype) if case.has_float_labels else case


def create_call(name):
    """The Cell that computes the value and the first input's gradient, and its inputs."""
    implementation, row, variant = name.split("/")
    sample = SampleInput(create_case(row, variant))
    if implementation in ("mint", "mint_mirror"):
        sample.inputs = [x.astype(np.int64) if x.dtype.kind == "i" else x for x in sample.inputs]
        loss = getattr(ms.mint.nn if implementation == "mint" else mint.nn, MINT_CLASSES[row])()
    elif implementation.endswith("baseline"):
        loss = sample.create_baseline()[1]
    else:
        loss = CONTROLS[implementation]() if implementation in CONTROLS else sample.create_loss()
    cell, inputs = TRANSFORMS.get(implementation, ValueAndGradient)(loss), sample.create_tensors()
    if implementation.startswith("dynamic"):
        is_batched = [x.shape[:1] == inputs[0].shape[:1] for x in inputs]
        inputs = [
            ms.Tensor(shape=(None, *x.shape[1:]), dtype=x.dtype) if flag else x
            for x, flag in zip(inputs, is_batched, strict=True)
        ]
    return cell, inputs
