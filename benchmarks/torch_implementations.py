"""The benchmarked losses and training steps in PyTorch. Each call blocks, and returns the loss."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import fuse_peer_losses
import peer_losses
import torch
from peer_losses import GAUSSIAN_TAPS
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


_NAMESPACE = peer_losses.create_namespace(
    torch,
    torch,
    softplus=functional.softplus,
    stop_gradient=lambda x: x.detach(),
    bce_with_logits=partial(functional.binary_cross_entropy_with_logits, reduction="none"),
    to_indices=lambda x: x.long(),
    gather=lambda x, labels: x.gather(1, labels[:, None])[:, 0],
    filter_windows=_filter_windows,
)
_OWN_LOSSES = {
    **dict.fromkeys(("l1", "mae"), functional.l1_loss),
    **dict.fromkeys(("cross_entropy", "softmax_cross_entropy", "dense_cross_entropy"), functional.cross_entropy),
    **{name: getattr(functional, f"{name}_loss") for name in ("mse", "huber", "smooth_l1", "nll", "ctc")},
    **{name: getattr(functional, f"{name}_loss") for name in ("soft_margin", "triplet_margin", "cosine_embedding")},
    "multi_label_soft_margin": functional.multilabel_soft_margin_loss,
    "bce": functional.binary_cross_entropy_with_logits,
    "binary_cross_entropy": functional.binary_cross_entropy,
    "kl_div": functional.kl_div,
}


def _get_loss(name: str) -> Callable[..., Tensor]:
    return _OWN_LOSSES.get(name) or partial(getattr(peer_losses, name), _NAMESPACE)


def _convert_arrays(arrays: list[Any]) -> list[Tensor]:
    tensors = (torch.tensor(array, device=_DEVICE) for array in arrays)
    return [x.long() if x.dtype == torch.int32 else x for x in tensors]


def _create_calls(run_step: Callable[..., Tensor], function: Callable[..., Tensor]) -> dict[str, Callable[[], Tensor]]:
    torch.compiler.reset()
    return {
        "PyTorch": partial(run_step, function),
        "torch.compile": partial(run_step, torch.compile(function, dynamic=False)),
    }


def _create_gradient_calls(
    function: Callable[..., Tensor], arrays: list[Any], gradient_count: int
) -> dict[str, Callable[[], Tensor]]:
    inputs = [x.requires_grad_(index < gradient_count) for index, x in enumerate(_convert_arrays(arrays))]

    def run_step(loss: Callable[..., Tensor]) -> Tensor:
        value = loss(*inputs)
        if gradient_count:
            torch.autograd.grad(value, inputs[:gradient_count])
        if _DEVICE == "cuda":
            torch.cuda.synchronize()
        return value.detach()

    return _create_calls(run_step, function)


def create_loss_calls(name: str, arrays: list[Any], gradient_count: int) -> dict[str, Callable[[], Tensor]]:
    return _create_gradient_calls(_get_loss(name), arrays, gradient_count)


def create_fuse_calls(name: str, arrays: list[Any], gradient_count: int) -> dict[str, Callable[[], Tensor]]:
    return _create_gradient_calls(partial(getattr(fuse_peer_losses, name), _NAMESPACE), arrays, gradient_count)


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

    compute_loss = _get_loss(loss)
    return _create_calls(run_step, lambda: compute_loss(layer(layer(x, weights[0]).relu(), weights[1]), y))
