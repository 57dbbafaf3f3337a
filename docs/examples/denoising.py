"""Trains a denoising CNN with L1 + SSIM + total variation, and reports its PSNR on a photo outside the training set."""

import argparse

import matplotlib.pyplot as plt
import mindspore as ms
import numpy as np
from mindspore import Tensor, nn
from numpy.typing import NDArray
from skimage import data
from skimage.metrics import peak_signal_noise_ratio
from sklearn.feature_extraction.image import extract_patches_2d

from mindspore_losses import L1Loss, SSIMLoss, TotalVariationLoss

PATCH_SIZE, BATCH_SIZE, CHANNEL_COUNT, NOISE_STD = 32, 8, 16, 0.1


class Denoiser(nn.Cell):
    """Predicts the noise and subtracts it."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.SequentialCell(
            nn.Conv2d(3, CHANNEL_COUNT, 3, has_bias=True),
            nn.ReLU(),
            nn.Conv2d(CHANNEL_COUNT, CHANNEL_COUNT, 3, has_bias=True),
            nn.ReLU(),
            nn.Conv2d(CHANNEL_COUNT, 3, 3, weight_init="zeros"),
        )

    def construct(self, noisy: Tensor) -> Tensor:
        return noisy - self.layers(noisy - 0.5)


class RestorationLoss(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.l1, self.ssim, self.total_variation = L1Loss(), SSIMLoss(data_range=1.0), TotalVariationLoss()

    def construct(self, restored: Tensor, clean: Tensor) -> Tensor:
        return self.l1(restored, clean) + 0.2 * self.ssim(restored, clean) + 0.05 * self.total_variation(restored)


def convert_to_nchw(images: NDArray[np.uint8]) -> NDArray[np.float32]:
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32) / 255


def add_noise(images: NDArray[np.float32], rng: np.random.Generator) -> NDArray[np.float32]:
    return (images + NOISE_STD * rng.standard_normal(images.shape, np.float32)).clip(0, 1)


def train_denoiser(step_count: int, rng: np.random.Generator) -> Denoiser:
    photos = (data.astronaut(), data.coffee(), data.rocket())
    patches = [extract_patches_2d(x, (PATCH_SIZE, PATCH_SIZE), max_patches=500, random_state=0) for x in photos]
    training_set = convert_to_nchw(np.concatenate(patches))
    net = Denoiser()
    optimizer = nn.Adam(net.trainable_params(), nn.cosine_decay_lr(0.0, 1e-2, step_count, 1, step_count))
    train_step = nn.TrainOneStepCell(nn.WithLossCell(net, RestorationLoss()), optimizer)
    for _ in range(step_count):
        clean = rng.choice(training_set, BATCH_SIZE)
        train_step(Tensor(add_noise(clean, rng)), Tensor(clean))
    return net


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--output", default="denoising.png")
    arguments = parser.parse_args()
    ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_seed(0)
    rng = np.random.default_rng(0)
    net = train_denoiser(arguments.steps, rng)

    clean = convert_to_nchw(data.chelsea()[None, 40:280, 110:370])
    noisy = add_noise(clean, rng)
    images = {"original": clean, "noisy": noisy, "denoised": net(Tensor(noisy)).asnumpy().clip(0, 1)}
    figure, panels = plt.subplots(1, 3, figsize=(10, 3.5), layout="constrained")
    for axes, (title, image) in zip(panels, images.items(), strict=True):
        if image is not clean:
            psnr = peak_signal_noise_ratio(clean, image, data_range=1)
            print(f"PSNR in dB, {title}: {psnr:.2f}")
            title = f"{title}, {psnr:.1f} dB"
        axes.imshow(image[0].transpose(1, 2, 0))
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(arguments.output)


if __name__ == "__main__":
    main()
