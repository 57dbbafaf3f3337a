"""Trains an autoencoder on patches of two photos, once with the built-in loss and once with this package's."""

import argparse
import statistics
import time
from typing import Any

import matplotlib.pyplot as plt
import mindspore as ms
import numpy as np
from mindspore import Tensor, nn
from numpy.typing import NDArray
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d

import mindspore_losses

LOSS_CLASS_NAMES = {"l1": "L1Loss", "mse": "MSELoss", "bce": "BCEWithLogitsLoss"}
PATCH_SIZE, BATCH_SIZE, LATENT_SIZE = 24, 1024, 48
FEATURE_COUNT = PATCH_SIZE * PATCH_SIZE * 3


def load_patches() -> NDArray[np.float32]:
    photos = load_sample_images().images
    patches = np.concatenate(
        [extract_patches_2d(x, (PATCH_SIZE, PATCH_SIZE), max_patches=2 * BATCH_SIZE, random_state=0) for x in photos]
    )
    return np.random.default_rng(0).permutation(patches).reshape(-1, FEATURE_COUNT).astype(np.float32) / 255


def create_dense_layer(input_size: int, output_size: int) -> nn.Dense:
    weight = np.random.default_rng(input_size).normal(0, 0.3 * input_size**-0.5, (output_size, input_size))
    return nn.Dense(input_size, output_size, weight_init=Tensor(weight, ms.float32), bias_init="zeros")


class LossHistory(ms.Callback):
    def __init__(self) -> None:
        self.losses: list[float] = []
        self.step_times: list[float] = []

    def on_train_step_begin(self, run_context: Any) -> None:
        self.start_time = time.perf_counter()

    def on_train_step_end(self, run_context: Any) -> None:
        self.losses.append(float(run_context.original_args().net_outputs))
        self.step_times.append(time.perf_counter() - self.start_time)


def train_autoencoder(loss: nn.Cell, patches: NDArray[np.float32], epochs: int) -> tuple[nn.Cell, LossHistory]:
    net = nn.SequentialCell(
        create_dense_layer(FEATURE_COUNT, LATENT_SIZE), create_dense_layer(LATENT_SIZE, FEATURE_COUNT)
    )
    batches = [(batch - 0.5, batch) for batch in patches.reshape(-1, BATCH_SIZE, FEATURE_COUNT)]
    data = ms.dataset.GeneratorDataset(batches, ["centred", "pixels"], shuffle=False)
    history = LossHistory()
    ms.Model(net, loss, nn.Adam(net.trainable_params(), 3e-3)).train(epochs, data, callbacks=history)
    return net, history


def save_figure(originals: NDArray[np.float32], reconstructions: NDArray[np.float32], output_path: str) -> None:
    figure, rows = plt.subplots(2, 1, figsize=(10, 2.6), layout="constrained")
    for axes, title, patches in zip(rows, ("originals", "reconstructions"), (originals, reconstructions), strict=True):
        axes.imshow(np.hstack(list(patches.reshape(-1, PATCH_SIZE, PATCH_SIZE, 3).clip(0, 1))))
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(output_path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loss", choices=LOSS_CLASS_NAMES, default="l1")
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--output", default="autoencoder.png")
    arguments = parser.parse_args()
    ms.set_context(mode=ms.GRAPH_MODE)
    patches = load_patches()

    _, baseline = train_autoencoder(getattr(nn, LOSS_CLASS_NAMES[arguments.loss])(), patches, arguments.epochs)
    net, candidate = train_autoencoder(
        getattr(mindspore_losses, LOSS_CLASS_NAMES[arguments.loss])(), patches, arguments.epochs
    )

    print(f"{'step':>8} {'built-in':>10} {'library':>10}")
    for step in np.unique(np.linspace(0, len(candidate.losses) - 1, 10, dtype=int)):
        print(f"{step + 1:8} {baseline.losses[step]:10.5f} {candidate.losses[step]:10.5f}")
    print(f"{'ms/step':>8}", *(f"{1e3 * statistics.median(run.step_times):10.1f}" for run in (baseline, candidate)))
    outputs = net(Tensor(patches[:12] - 0.5))
    save_figure(patches[:12], (outputs.sigmoid() if arguments.loss == "bce" else outputs).asnumpy(), arguments.output)
    print(f"Saved {arguments.output}")


if __name__ == "__main__":
    main()
