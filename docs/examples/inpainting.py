"""Inpaints a photo. The missing pixels are NaN, and the mask excludes them from the L1 loss."""

import argparse

import matplotlib.pyplot as plt
import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn
from sklearn.datasets import load_sample_image

from mindspore_losses import CharbonnierLoss, L1Loss


class InpaintingModel(nn.Cell):
    """A trainable image with a data term on the valid pixels and a smoothness penalty."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.image = Parameter(Tensor(np.full(shape, 0.5, np.float32)))
        self.data_loss, self.smoothness_loss = L1Loss(), CharbonnierLoss(eps=0.05)

    def construct(self, corrupted: Tensor, valid_mask: Tensor) -> Tensor:
        x = self.image
        penalty = self.smoothness_loss(x[1:], x[:-1]) + self.smoothness_loss(x[:, 1:], x[:, :-1])
        return self.data_loss(x, corrupted, mask=valid_mask) + 0.3 * penalty


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--output", default="inpainting.png")
    arguments = parser.parse_args()
    ms.set_context(mode=ms.GRAPH_MODE)
    photo = load_sample_image("flower.jpg")[80:380, 160:480].astype(np.float32) / 255
    valid_mask = np.random.default_rng(0).random((*photo.shape[:2], 1)) < 0.3
    corrupted = np.where(valid_mask, photo, np.float32("nan"))

    model = InpaintingModel(photo.shape)
    learning_rates = nn.cosine_decay_lr(0.0, 0.05, arguments.steps, 1, arguments.steps)
    step = nn.TrainOneStepCell(model, nn.Adam(model.trainable_params(), learning_rates, eps=1e-12))
    for _ in range(arguments.steps):
        step(Tensor(corrupted), Tensor(valid_mask))
    restored = model.image.asnumpy().clip(0, 1)

    missing_mask = ~valid_mask[..., 0]
    for method, estimate in (("filled with the mean", np.nanmean(corrupted)), ("restored", restored)):
        print(f"Mean error of the missing pixels, {method}: {np.abs(estimate - photo)[missing_mask].mean():.3f}")
    figure, panels = plt.subplots(1, 3, figsize=(10, 3.5), layout="constrained")
    images = {"original": photo, "70% missing": np.nan_to_num(corrupted), "restored": restored}
    for axes, (title, image) in zip(panels, images.items(), strict=True):
        axes.imshow(image)
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(arguments.output)


if __name__ == "__main__":
    main()
