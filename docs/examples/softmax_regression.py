"""Classifies scikit-learn's digits with one linear layer, with the built-in cross-entropy and with this package's."""

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import mindspore_losses

STEP_COUNT = 300


def train_classifier(loss: nn.Cell, images: Tensor, digits: Tensor) -> tuple[nn.Cell, list[float]]:
    net = nn.Dense(64, 10, weight_init="zeros", bias_init="zeros")
    step = nn.TrainOneStepCell(nn.WithLossCell(net, loss), nn.Momentum(net.trainable_params(), 0.5, 0.9))
    return net, [float(step(images, digits)) for _ in range(STEP_COUNT)]


def main() -> None:
    ms.set_context(mode=ms.GRAPH_MODE)
    pixels, labels = load_digits(return_X_y=True)
    splits = train_test_split(pixels.astype(np.float32) / 16, labels.astype(np.int32), random_state=0, stratify=labels)
    images, test_images, digits, test_digits = map(Tensor, splits)

    _, baseline = train_classifier(nn.CrossEntropyLoss(), images, digits)
    net, candidate = train_classifier(mindspore_losses.CrossEntropyLoss(), images, digits)

    print(f"{'step':>8} {'built-in':>10} {'library':>10}")
    for step in range(0, STEP_COUNT, 30):
        print(f"{step + 1:8} {baseline[step]:10.5f} {candidate[step]:10.5f}")
    accuracy = np.mean(net(test_images).asnumpy().argmax(1) == test_digits.asnumpy())
    print(f"Test accuracy: {accuracy:.3f}")


if __name__ == "__main__":
    main()
