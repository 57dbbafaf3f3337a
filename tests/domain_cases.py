"""Inputs that a loss must reject. Run as a script, it tries each in graph mode and prints the outcomes as JSON."""

import json
import multiprocessing
import sys
from collections.abc import Callable
from typing import NamedTuple

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

import mindspore_losses as losses
from mindspore_losses._integration.dispatch import use_backends
from mindspore_losses._testing import devices

# Each row is repeated, so that kernels run their vector loops.
REPEAT_COUNT = 67


class ScaleInvariantLoss(losses.RegressionLoss):
    def formula(self, error, logits, labels):
        return error**2 - 0.85 * error.mean() ** 2


class RejectedCase(NamedTuple):
    create_loss: Callable
    logits: list
    labels: list
    # The input that holds the invalid value, that value as the error prints it, and a word of the remedy.
    input_name: str
    value: str
    remedy: str
    label_dtype: str = "float32"

    def create_arrays(self):
        """Of the shape (1, C, M)."""
        return [
            np.tile(np.array(values, dtype, ndmin=3), REPEAT_COUNT)
            for values, dtype in ((self.logits, "float32"), (self.labels, self.label_dtype))
        ]

    def create_tensors(self):
        return tuple(map(Tensor, self.create_arrays()))

    def find_valid_positions(self):
        values = self.create_arrays()[self.input_name == "labels"]
        return ((values >= 0) & (values <= 1)).all(1, keepdims=True)


def create_sigmoid_dice(**options):
    return losses.SoftDiceLoss(activation="sigmoid", **options)


def create_probability_dice(**options):
    return losses.SoftDiceLoss(activation=None, **options)


LOGITS, TWO_CLASS_LOGITS = [4, 4, -4, -4], [[4, -4], [-4, 4]]
REJECTED_CASES = {
    "dice_255": RejectedCase(create_sigmoid_dice, LOGITS, [255, 255, 0, 0], "labels", "255", "ignore_index"),
    "dice_uint8": RejectedCase(create_sigmoid_dice, LOGITS, [255, 255, 0, 0], "labels", "255", "Divide", "uint8"),
    "dice_class_2": RejectedCase(create_sigmoid_dice, LOGITS, [2, 1, 0, 0], "labels", "2", "mask", "int64"),
    "dice_softmax": RejectedCase(losses.SoftDiceLoss, TWO_CLASS_LOGITS, [[255, 0], [0, 1]], "labels", "255", "Divide"),
    "dice_logits": RejectedCase(create_probability_dice, [-4, 1, 0, 0], [1, 1, 0, 0], "logits", "-4", "sigmoid"),
    "focal_255": RejectedCase(losses.SigmoidFocalLoss, [4, -4], [255, 0], "labels", "255", "Divide"),
    "focal_signed": RejectedCase(losses.SigmoidFocalLoss, [4, -4], [1, -1], "labels", "-1", "map labels", "int8"),
    "softmax_focal": RejectedCase(
        losses.SoftmaxFocalLoss, TWO_CLASS_LOGITS, [[255, 0], [0, 1]], "labels", "255", "Divide"
    ),
    "bce_above": RejectedCase(losses.BCELoss, [1.2, 0.5], [1, 0], "logits", "1.2", "BCEWithLogitsLoss"),
    "bce_below": RejectedCase(losses.BCELoss, [-(2**-20), 0.5], [1, 0], "logits", "e-07", "BCEWithLogitsLoss"),
    "kl_log_labels": RejectedCase(losses.KLDivLoss, [-1, -1], [-0.25, 0.5], "labels", "-0.25", "log_target"),
}


class GradientOnly(nn.Cell):
    """The value is dead code in this graph."""

    def __init__(self, loss):
        super().__init__()
        self.loss = loss

    def compute_loss(self, logits, labels):
        return self.loss(logits, labels)

    def construct(self, logits, labels):
        return ms.grad(self.compute_loss)(logits, labels)


class Batched(GradientOnly):
    def construct(self, logits, labels):
        return ms.vmap(self.compute_loss)(ops.stack((logits * 0, logits)), ops.stack((labels * 0, labels)))


def make_dynamic(loss, inputs):
    loss.set_inputs(*(Tensor(shape=[None, x.shape[1], None], dtype=x.dtype) for x in inputs))
    return loss


def load_export(loss, inputs):
    ms.export(loss, *(x * 0 for x in inputs), file_name="loss", file_format="MINDIR")
    return nn.GraphCell(ms.load("loss.mindir"))


TRANSFORMS = {
    "value": lambda loss, inputs: loss,
    "gradient": lambda loss, inputs: GradientOnly(loss),
    "vmap": lambda loss, inputs: Batched(loss),
    "dynamic": make_dynamic,
    "export": load_export,
}


def run_in_graph_mode(device, backend, name, transform):
    """The error's text, or "nan". The inputs times 0 are valid, and run first."""
    devices.select_device(device)
    ms.set_context(mode=ms.GRAPH_MODE)
    with use_backends(*{backend} - {"composed"}):
        if name == "formula":
            cell, inputs = ScaleInvariantLoss(), (Tensor([1.0, 2.0]), Tensor(0.0), None, Tensor([True, False]))
        else:
            inputs = REJECTED_CASES[name].create_tensors()
            cell = TRANSFORMS[transform](REJECTED_CASES[name].create_loss(), inputs)
            assert np.isfinite(cell(*(x * 0 for x in inputs)).asnumpy()).all()
        try:
            return "nan" if np.isnan(cell(*inputs).asnumpy()).any() else "accepted"
        except RuntimeError as error:
            return str(error)


if __name__ == "__main__":
    # After a kernel has failed, MindSpore runs no other graph in that process.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        calls = [(*sys.argv[1:3], *argument.split(":")) for argument in sys.argv[3:]]
        print(json.dumps(pool.starmap(run_in_graph_mode, calls, 1)))
