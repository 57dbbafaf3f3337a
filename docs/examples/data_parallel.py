"""Fits a linear model on several workers, each with a different fraction of valid targets. Start it with msrun."""

import mindspore as ms
import numpy as np
from mindspore import Tensor, communication, nn

from mindspore_losses import L1Loss


class MaskedRegression(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Dense(3, 1, weight_init="zeros", has_bias=False)
        self.loss = L1Loss(across_ranks=True)

    def construct(self, features: Tensor, targets: Tensor, valid_mask: Tensor) -> Tensor:
        return self.loss(self.net(features), targets, mask=valid_mask)


def main() -> None:
    ms.set_context(mode=ms.GRAPH_MODE)
    communication.init()
    ms.set_auto_parallel_context(parallel_mode="data_parallel", gradients_mean=True)
    rank = communication.get_rank()
    rng = np.random.default_rng(rank)
    features = rng.standard_normal((256, 3), np.float32)
    valid_mask = rng.random((256, 1)) < 0.9 / (1 + 3 * rank)
    targets = np.where(valid_mask, features @ np.array([[1], [-2], [3]], np.float32), np.float32("nan"))

    model = MaskedRegression()
    step = nn.TrainOneStepCell(model, nn.SGD(model.trainable_params(), nn.cosine_decay_lr(0.0, 0.3, 100, 1, 100)))
    for _ in range(100):
        step(Tensor(features), Tensor(targets), Tensor(valid_mask))
    print(f"rank {rank}: weights {model.net.weight.asnumpy()[0].round(2)}")


if __name__ == "__main__":
    main()
