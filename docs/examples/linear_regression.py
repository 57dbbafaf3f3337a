"""Fits scikit-learn's diabetes data by least squares, and then with robust losses once some targets are corrupted."""

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn
from numpy.typing import NDArray
from sklearn.datasets import load_diabetes

from mindspore_losses import HuberLoss, L1Loss, SquaredLoss

STEP_COUNT = 1500


def fit_linear_model(loss: nn.Cell, features: NDArray[np.float64], targets: NDArray[np.float64]) -> NDArray[np.float32]:
    """Return the fitted weights."""
    net = nn.Dense(features.shape[1], 1, weight_init="zeros", has_bias=False)
    optimizer = nn.Momentum(net.trainable_params(), nn.cosine_decay_lr(0.0, 0.3, STEP_COUNT, 1, STEP_COUNT), 0.95)
    step = nn.TrainOneStepCell(nn.WithLossCell(net, loss), optimizer)
    x, y = Tensor(features, ms.float32), Tensor(targets[:, None], ms.float32)
    for _ in range(STEP_COUNT):
        step(x, y)
    return net.weight.asnumpy()[0].copy()


def main() -> None:
    ms.set_context(mode=ms.GRAPH_MODE)
    measurements, progression = load_diabetes(return_X_y=True)
    features = np.column_stack([measurements / measurements.std(0), np.ones(len(measurements))])
    targets = progression / 100
    expected_weights = np.linalg.lstsq(features, targets, rcond=None)[0]
    max_error = np.abs(fit_linear_model(SquaredLoss("mean"), features, targets) - expected_weights).max()
    print(f"Largest difference from NumPy's least-squares weights: {max_error:.1e}")

    corrupted = targets + 20 * (np.random.default_rng(0).random(len(targets)) < 0.1)
    print("With a tenth of the targets corrupted, the mean absolute error on the original targets is")
    for loss in (SquaredLoss("mean"), HuberLoss(delta=0.5), L1Loss()):
        error = np.abs(features @ fit_linear_model(loss, features, corrupted) - targets).mean()
        print(f"  {type(loss).__name__}: {100 * error:.1f}")


if __name__ == "__main__":
    main()
