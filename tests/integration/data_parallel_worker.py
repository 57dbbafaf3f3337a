"""One of two data-parallel workers. It saves the loss and the gradient of its half of each batch."""

from itertools import product

import mindspore as ms
import numpy as np
from mindspore import Tensor, communication, nn

from mindspore_losses import CrossEntropyLoss, L1Loss, RMSELoss
from mindspore_losses._integration.dispatch import use_backends
from mindspore_losses._testing import devices


class Step(nn.Cell):
    def __init__(self, loss):
        super().__init__()
        self.step = ms.value_and_grad(loss, 0)

    def construct(self, *inputs):
        return self.step(*inputs)


ms.set_device("CPU")
communication.init()
rank = communication.get_rank()
ms.set_auto_parallel_context(parallel_mode="data_parallel", gradients_mean=True)
shard = {name: Tensor(np.split(array, 2)[rank]) for name, array in np.load("batch.npz").items()}
results = {}
for backend, mode, split in product(
    devices.BACKENDS["CPU"], devices.MODES, ("unequal", "one rank empty", "one element")
):
    logits, labels, mask = shard["logits"], shard["labels"], shard[f"mask {split}"]
    calls = {
        # Under `mindspore-losses run`, this is the package's class too.
        "l1": (nn.L1Loss(across_ranks=True), logits, labels, None, mask),
        "l1 float64": (L1Loss(across_ranks=True), logits.astype(ms.float64), labels, None, mask),
        "rmse": (RMSELoss(across_ranks=True), logits, labels, None, mask),
        "cross_entropy": (CrossEntropyLoss(across_ranks=True), logits, shard[f"classes {split}"]),
    }
    with use_backends(*{backend} - {"composed"}), devices.use_mode(mode):
        for name, (loss, *inputs) in calls.items():
            value, gradient = Step(loss)(*inputs)
            results[f"{name} {split} {mode} {backend} value"] = value.asnumpy()
            results[f"{name} {split} {mode} {backend} gradient"] = gradient.asnumpy()
np.savez(f"rank{rank}.npz", **results)
