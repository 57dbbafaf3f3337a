"""Usage: fusion_worker.py O0|eager NAME... Prints the costs of each hand-written loss, as written and fused."""

import json
import os
import sys
from pathlib import Path

import mindspore as ms
from ascend_costs import measure_eager, measure_graph
from mindspore import nn

from mindspore_losses import fuse

sys.path.append(str(Path(__file__).parents[3] / "benchmarks"))


class Step(nn.Cell):
    def __init__(self, loss):
        super().__init__()
        self.loss = loss

    def compute_loss(self, first, others):
        return self.loss(first, *others)

    def construct(self, *inputs):
        return ms.value_and_grad(self.compute_loss, 0)(inputs[0], inputs[1:])


def main(mode, *names):
    from fuse_losses import CASES

    ms.set_device("Ascend")
    ms.runtime.dispatch_threads_num(1)
    if mode == "O0":
        ms.set_context(mode=ms.GRAPH_MODE, jit_config={"jit_level": mode})
    measure = measure_eager if mode == "eager" else measure_graph
    for name in names:
        loss, inputs = CASES[name].create_loss(), list(map(ms.Tensor, CASES[name].create_inputs(20_000)))
        costs = {"written": measure(Step(loss), inputs), "fused": measure(Step(fuse(loss)), inputs)}
        print("\n" + json.dumps({"name": name, **costs}), flush=True)
    # The stubs' threads never return.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
