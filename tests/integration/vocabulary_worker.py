"""One of two workers that share a vocabulary. It saves each linear loss and its gradients."""

import mindspore as ms
import numpy as np
from mindspore import Tensor, communication, nn
from vocabulary_cases import CALLS, create_sample

from mindspore_losses._backends.chunking import sizes
from mindspore_losses._backends.composed import collectives, lowering
from mindspore_losses._compiler.ir import Op
from mindspore_losses._integration.dispatch import use_backends
from mindspore_losses._testing import devices


class Step(nn.Cell):
    def __init__(self, loss, positions):
        super().__init__()
        self.step = ms.value_and_grad(loss, positions)

    def construct(self, *inputs):
        return self.step(*inputs)


def record_all_reduce(node, target):
    message_sizes.append(node.size)
    return collectives.lower_all_reduce(node, target)


def run_call(name, class_count=None):
    sample = create_sample(name, class_count)
    extra_options = {"across_ranks": True} if name == "across_ranks" else {}
    loss = sample.info.loss_class(**sample.create_options(), **extra_options, vocab_group=group)
    # The weight, and the bias or the teacher's weight, are split.
    inputs = [Tensor(np.split(x, 2)[rank] if index in (1, 3) else x) for index, x in enumerate(sample.inputs)]
    value, gradients = Step(loss, (0, 1, 3))(*inputs)
    return [x.asnumpy() for x in (value, *gradients)]


ms.set_device("CPU")
communication.init()
rank, group, results, message_sizes = communication.get_rank(), communication.GlobalComm.WORLD_COMM_GROUP, {}, []
sizes.select_chunk_size = lambda *_: 4
lowering._LOWERINGS[Op.ALL_REDUCE] = record_all_reduce
for name, mode, backend in CALLS:
    with use_backends(*{backend} - {"composed"}), devices.use_mode(mode):
        results |= {f"{name} {mode} {backend} {index}": x for index, x in enumerate(run_call(name))}
for class_count in (12, 120):
    message_sizes.clear()
    run_call("plain", class_count)
    results[f"message sizes {class_count}"] = list(message_sizes)
try:
    sample = create_sample("plain")
    loss = sample.info.loss_class(vocab_group=group)
    ms.grad(lambda *inputs: ms.grad(loss, 0)(*inputs).sum(), 0)(*sample.create_tensors())
except NotImplementedError as error:
    results["second derivative"] = str(error)
np.savez(f"rank{rank}.npz", **results)
