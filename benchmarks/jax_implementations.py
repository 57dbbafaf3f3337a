"""The benchmarked losses and training steps in JAX. Each call blocks, and returns the loss."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from fuse_peer_losses import create_jax_step as create_fuse_step  # noqa: F401
from jax import Array
from jax import numpy as jnp
from ssim_formula import GAUSSIAN_TAPS, compute_ssim_loss

VERSION = jax.__version__
jax.config.update("jax_default_device", jax.devices(os.environ["BENCHMARK_DEVICE"].lower())[0])


def _compute_huber(x: Array, y: Array) -> Array:
    distance = jnp.abs(x - y)
    return jnp.where(distance < 1, 0.5 * distance**2, distance - 0.5).mean()


def _filter_windows(images: Array) -> Array:
    """A separable Gaussian filter, as sums of shifted slices, which XLA can fuse."""
    height, width = (size - len(GAUSSIAN_TAPS) + 1 for size in images.shape[2:])
    rows = sum(tap * images[..., offset : offset + width] for offset, tap in enumerate(GAUSSIAN_TAPS))
    return sum(tap * rows[..., offset : offset + height, :] for offset, tap in enumerate(GAUSSIAN_TAPS))


LOSSES = {
    "ssim": partial(compute_ssim_loss, _filter_windows),
    "l1": lambda x, y: jnp.abs(x - y).mean(),
    "mse": lambda x, y: jnp.square(x - y).mean(),
    "huber": _compute_huber,
    "masked_l1": lambda x, y, mask: (jnp.abs(x - y) * mask).sum() / (mask.sum() * (x.size // mask.size)),
    "cross_entropy": lambda x, y: (jax.nn.logsumexp(x, 1) - jnp.take_along_axis(x, y[:, None], 1)[:, 0]).mean(),
}


def create_loss_calls(name: str, arrays: list[Any], with_gradient: bool) -> dict[str, Callable[[], Array]]:
    inputs = [jnp.array(array) for array in arrays]
    step = jax.jit(jax.value_and_grad(LOSSES[name]) if with_gradient else lambda *inputs: (LOSSES[name](*inputs),))
    return {"JAX": lambda: jax.block_until_ready(step(*inputs))[0]}


def create_training_calls(loss: str, arrays: list[Any], learning_rate: float) -> dict[str, Callable[[], Array]]:
    x, y, *weights = map(jnp.array, arrays)

    def apply_layer(x: Array, weight: Array) -> Array:
        return x @ weight.T if x.ndim == 2 else jax.lax.conv(x, weight, (1, 1), "SAME")

    def compute_loss(weights: list[Array], x: Array, y: Array) -> Array:
        return LOSSES[loss](apply_layer(jax.nn.relu(apply_layer(x, weights[0])), weights[1]), y)

    @jax.jit(donate_argnums=0)
    def update_weights(weights: list[Array], x: Array, y: Array) -> tuple[Array, list[Array]]:
        value, gradients = jax.value_and_grad(compute_loss)(weights, x, y)
        return value, [weight - learning_rate * gradient for weight, gradient in zip(weights, gradients, strict=True)]

    def run_step() -> Array:
        value, weights[:] = jax.block_until_ready(update_weights(weights, x, y))
        return value

    return {"JAX": run_step}
