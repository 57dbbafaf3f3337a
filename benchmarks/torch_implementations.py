"""The benchmarked losses and training steps in PyTorch. Each call blocks, and returns the loss."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from fuse_peer_losses import create_torch_step as create_fuse_step  # noqa: F401
from ssim_formula import GAUSSIAN_TAPS, compute_ssim_loss
from torch import Tensor
from torch.nn import functional

VERSION = torch.__version__
_DEVICE = "cuda" if os.environ["BENCHMARK_DEVICE"] == "GPU" else "cpu"

_WINDOW = torch.tensor(GAUSSIAN_TAPS, device=_DEVICE)


def _filter_windows(images: Tensor) -> Tensor:
    """A separable Gaussian filter, as two depthwise convolutions."""
    channel_count = images.shape[1]
    rows = functional.conv2d(images, _WINDOW.expand(channel_count, 1, 1, -1), groups=channel_count)
    return functional.conv2d(rows, _WINDOW[:, None].expand(channel_count, 1, -1, 1), groups=channel_count)


LOSSES = {
    "ssim": partial(compute_ssim_loss, _filter_windows),
    "l1": functional.l1_loss,
    "mse": functional.mse_loss,
    "huber": functional.huber_loss,
    "masked_l1": lambda x, y, mask: ((x - y).abs() * mask).sum() / (mask.sum() * (x.numel() // mask.numel())),
    "cross_entropy": functional.cross_entropy,
}


def _convert_arrays(arrays: list[Any]) -> list[Tensor]:
    tensors = (torch.tensor(array, device=_DEVICE) for array in arrays)
    return [x.long() if x.dtype == torch.int32 else x for x in tensors]


def _create_calls(run_step: Callable[..., Tensor], function: Callable[..., Tensor]) -> dict[str, Callable[[], Tensor]]:
    torch.compiler.reset()
    return {
        "PyTorch": partial(run_step, function),
        "torch.compile": partial(run_step, torch.compile(function, dynamic=False)),
    }


def create_loss_calls(name: str, arrays: list[Any], with_gradient: bool) -> dict[str, Callable[[], Tensor]]:
    x, *others = _convert_arrays(arrays)
    x.requires_grad_(with_gradient)

    def run_step(loss: Callable[..., Tensor]) -> Tensor:
        value = loss(x, *others)
        if with_gradient:
            torch.autograd.grad(value, x)
        if _DEVICE == "cuda":
            torch.cuda.synchronize()
        return value.detach()

    return _create_calls(run_step, LOSSES[name])


def create_training_calls(loss: str, arrays: list[Any], learning_rate: float) -> dict[str, Callable[[], Tensor]]:
    x, y, *weights = _convert_arrays(arrays)
    layer = functional.linear if x.ndim == 2 else partial(functional.conv2d, padding=1)
    optimizer = torch.optim.SGD([weight.requires_grad_() for weight in weights], learning_rate)

    def run_step(forward: Callable[[], Tensor]) -> Tensor:
        optimizer.zero_grad()
        value = forward()
        value.backward()
        optimizer.step()
        return value.detach()

    return _create_calls(run_step, lambda: LOSSES[loss](layer(layer(x, weights[0]).relu(), weights[1]), y))
