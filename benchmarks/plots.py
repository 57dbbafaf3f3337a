"""The plot of the results page."""

from math import prod
from pathlib import Path

import matplotlib.pyplot as plt
from storage import Row

_LINE_STYLES = {
    "package, graph": ("tab:blue", "o-"),
    "package, eager": ("tab:blue", "o--"),
    "baseline, graph": ("tab:red", "o-"),
    "baseline, eager": ("tab:red", "o--"),
    "torch.compile": ("tab:orange", "o-"),
    "PyTorch": ("tab:orange", "o--"),
    "JAX": ("tab:green", "o-"),
}


def plot_scaling(rows: list[Row], path: Path) -> None:
    figure, panels = plt.subplots(1, 2, figsize=(11, 4.5), sharey=True, layout="constrained")
    for axes, loss in zip(panels, ("l1", "cross_entropy"), strict=True):
        series = [row for row in rows if (row["loss"], row["gradients"]) == (loss, "logits")]
        series.sort(key=lambda row: prod(row["shape"]))
        for name, (color, style) in _LINE_STYLES.items():
            measured = [row for row in series if name in row["times"]]
            milliseconds = [1e3 * row["times"][name]["median"] for row in measured]
            axes.loglog([prod(row["shape"]) for row in measured], milliseconds, style, color=color, label=name, ms=3)
        axes.set(title=f"{loss}: value and gradient", xlabel="elements")
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("milliseconds")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=7, frameon=False)
    figure.savefig(path)
