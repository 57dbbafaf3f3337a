"""Plots each elementwise regression loss and its derivative, as the package computes them."""

import argparse

import matplotlib.pyplot as plt
import mindspore as ms
import numpy as np

import mindspore_losses as losses

LOSSES_BY_TITLE = {
    "L1Loss, MAELoss": losses.L1Loss("none"),
    "MSELoss": losses.MSELoss("none"),
    "SquaredLoss": losses.SquaredLoss("none"),
    "SmoothL1Loss(beta=2)": losses.SmoothL1Loss(2.0, "none"),
    "HuberLoss(delta=1.5)": losses.HuberLoss("none", 1.5),
    "CharbonnierLoss(eps=0.5)": losses.CharbonnierLoss("none", eps=0.5),
    "LogCoshLoss": losses.LogCoshLoss("none"),
    "QuantileLoss(quantile=0.8)": losses.QuantileLoss("none", quantile=0.8),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    arguments = parser.parse_args()
    errors = np.linspace(-3, 3, 600, dtype=np.float32)
    figure, panels = plt.subplots(2, 4, figsize=(11, 5.5), sharex=True, sharey=True, layout="constrained")
    for axes, (title, loss) in zip(panels.flat, LOSSES_BY_TITLE.items(), strict=True):
        value, derivative = ms.value_and_grad(loss, 0)(ms.Tensor(errors), ms.Tensor(np.zeros_like(errors)))
        axes.plot(errors, value.asnumpy(), label="loss")
        axes.plot(errors, derivative.asnumpy(), "--", label="derivative")
        axes.set(title=title, ylim=(-2.5, 3.5))
        axes.grid(alpha=0.3)
    panels[0, 0].legend(loc="lower right")
    figure.supxlabel("d = logits − labels")
    figure.savefig(arguments.output)


if __name__ == "__main__":
    main()
