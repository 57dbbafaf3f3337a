"""The benchmarked losses and training steps in JAX. Each call blocks, and returns the loss."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import fuse_peer_losses
import jax
import peer_losses
from jax import Array
from jax import numpy as jnp
from peer_losses import GAUSSIAN_TAPS

VERSION = jax.__version__
jax.config.update("jax_default_device", jax.devices(os.environ["BENCHMARK_DEVICE"].lower())[0])


def _filter_windows(images: Array) -> Array:
    """A separable Gaussian filter, as sums of shifted slices, which XLA can fuse."""
    height, width = (size - len(GAUSSIAN_TAPS) + 1 for size in images.shape[2:])
    rows = sum(tap * images[..., offset : offset + width] for offset, tap in enumerate(GAUSSIAN_TAPS))
    return sum(tap * rows[..., offset : offset + height, :] for offset, tap in enumerate(GAUSSIAN_TAPS))


_NAMESPACE = peer_losses.create_namespace(
    jnp,
    jax.nn,
    softplus=jax.nn.softplus,
    stop_gradient=jax.lax.stop_gradient,
    bce_with_logits=lambda x, y: jax.nn.softplus(x) - x * y,
    to_indices=lambda x: x.astype("int32"),
    gather=lambda x, labels: jnp.take_along_axis(x, labels[:, None], 1)[:, 0],
    filter_windows=_filter_windows,
)


def _create_calls(
    formula: Callable[..., Array], arrays: list[Any], gradient_count: int
) -> dict[str, Callable[[], Array]]:
    inputs, loss = [jnp.array(array) for array in arrays], partial(formula, _NAMESPACE)
    step = jax.jit(jax.value_and_grad(loss, range(gradient_count)) if gradient_count else lambda *x: (loss(*x),))
    return {"JAX": lambda: jax.block_until_ready(step(*inputs))[0]}


def create_loss_calls(name: str, arrays: list[Any], gradient_count: int) -> dict[str, Callable[[], Array]]:
    # JAX has no CTC loss.
    return {} if name == "ctc" else _create_calls(getattr(peer_losses, name), arrays, gradient_count)


def create_fuse_calls(name: str, arrays: list[Any], gradient_count: int) -> dict[str, Callable[[], Array]]:
    return _create_calls(getattr(fuse_peer_losses, name), arrays, gradient_count)


def create_training_calls(loss: str, arrays: list[Any], learning_rate: float) -> dict[str, Callable[[], Array]]:
    x, y, *weights = map(jnp.array, arrays)

    def apply_layer(x: Array, weight: Array) -> Array:
        return x @ weight.T if x.ndim == 2 else jax.lax.conv(x, weight, (1, 1), "SAME")

    def compute_loss(weights: list[Array], x: Array, y: Array) -> Array:
        outputs = apply_layer(jax.nn.relu(apply_layer(x, weights[0])), weights[1])
        return getattr(peer_losses, loss)(_NAMESPACE, outputs, y)

    @jax.jit(donate_argnums=0)
    def update_weights(weights: list[Array], x: Array, y: Array) -> tuple[Array, list[Array]]:
        value, gradients = jax.value_and_grad(compute_loss)(weights, x, y)
        return value, [weight - learning_rate * gradient for weight, gradient in zip(weights, gradients, strict=True)]

    def run_step() -> Array:
        value, weights[:] = jax.block_until_ready(update_weights(weights, x, y))
        return value

    return {"JAX": run_step}
