"""Segments images of scikit-learn's handwritten digits with cross-entropy + Dice.

A pixel's class is the digit that it belongs to, or the background. Faint pixels at the edge of a stroke have the
label 255, which both losses ignore.
"""

import argparse

import matplotlib.pyplot as plt
import mindspore as ms
import numpy as np
from mindspore import Tensor, nn
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from mindspore_losses import CrossEntropyLoss, SoftDiceLoss

BACKGROUND, CLASS_COUNT, IGNORE_INDEX = 10, 11, 255
DIGIT_SIZE, CELL_SIZE, BATCH_SIZE = 8, 12, 8

Batch = tuple[NDArray[np.float32], NDArray[np.int32]]


class SegmentationLoss(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.cross_entropy = CrossEntropyLoss(ignore_index=IGNORE_INDEX)
        # Most classes are absent from any one image, so the overlap is summed over the batch.
        self.dice = SoftDiceLoss(ignore_index=IGNORE_INDEX, per_sample=False)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.cross_entropy(logits, labels) + self.dice(logits, labels)


def create_batch(digits: Batch, image_count: int, rng: np.random.Generator) -> Batch:
    """Return (N, 1, H, W) images with a digit at a random offset in each quadrant, and their (N, H, W) labels."""
    images = np.zeros((image_count, 2 * CELL_SIZE, 2 * CELL_SIZE), np.float32)
    labels = np.full(images.shape, BACKGROUND, np.int32)
    for image_index, row, column in np.ndindex(image_count, 2, 2):
        digit_index = rng.integers(len(digits[0]))
        top, left = CELL_SIZE * np.array([row, column]) + rng.integers(CELL_SIZE - DIGIT_SIZE + 1, size=2)
        region = np.s_[image_index, top : top + DIGIT_SIZE, left : left + DIGIT_SIZE]
        images[region], labels[region] = digits[0][digit_index], digits[1][digit_index]
    labels[images < 0.3] = IGNORE_INDEX
    labels[images == 0] = BACKGROUND
    return images[:, None], labels


def create_network() -> nn.Cell:
    layers = []
    for input_size, dilation in ((1, 1), (32, 1), (32, 2), (32, 2)):
        layers += [nn.Conv2d(input_size, 32, 3, dilation=dilation), nn.BatchNorm2d(32), nn.ReLU()]
    return nn.SequentialCell(*layers, nn.Conv2d(32, CLASS_COUNT, 1, has_bias=True))


def compute_mean_iou(predictions: NDArray[np.int64], labels: NDArray[np.int32]) -> float:
    valid_mask = labels != IGNORE_INDEX
    predicted, expected = (x[valid_mask, None] == np.arange(CLASS_COUNT) for x in (predictions, labels))
    return float(np.mean((predicted & expected).sum(0) / (predicted | expected).sum(0)))


def save_figure(batch: Batch, predictions: NDArray[np.int64], output_path: str) -> None:
    images, labels = batch
    figure, panels = plt.subplots(3, 1, figsize=(9, 4.5), layout="constrained")
    panels[0].imshow(np.hstack(list(images[:8, 0])), cmap="gray_r")
    for axes, classes in zip(panels[1:], (labels, predictions), strict=True):
        visible = np.where(labels == IGNORE_INDEX, np.nan, classes)
        axes.imshow(np.hstack(list(visible[:8])), cmap="Paired", vmin=0, vmax=CLASS_COUNT)
    for axes, title in zip(panels, ("images", "labels (white: ignored)", "predictions"), strict=True):
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(output_path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--output", default="segmentation.png")
    arguments = parser.parse_args()
    ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_seed(0)
    rng = np.random.default_rng(0)
    dataset = load_digits()
    splits = train_test_split(dataset.images / 16, dataset.target, random_state=0)
    training_digits, test_digits = (splits[0], splits[2]), (splits[1], splits[3])

    net = create_network()
    optimizer = nn.Adam(net.trainable_params(), nn.cosine_decay_lr(0.0, 1e-2, arguments.steps, 1, arguments.steps))
    train_step = nn.TrainOneStepCell(nn.WithLossCell(net, SegmentationLoss()), optimizer).set_train()
    for _ in range(arguments.steps):
        train_step(*map(Tensor, create_batch(training_digits, BATCH_SIZE, rng)))

    images, labels = create_batch(test_digits, 64, rng)
    predictions = net.set_train(False)(Tensor(images)).asnumpy().argmax(1)
    print(f"Fraction of ignored pixels: {np.mean(labels == IGNORE_INDEX):.3f}")
    print(f"Test mean IoU: {compute_mean_iou(predictions, labels):.3f}")
    save_figure((images, labels), predictions, arguments.output)


if __name__ == "__main__":
    main()
