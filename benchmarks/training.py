"""Whole SGD steps of three two-layer networks."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from measurement import time_implementations
from mindspore import Tensor, nn
from subprocess_runner import Framework, create_framework_timers, create_local_timer

from mindspore_losses._benchmarking.workload import synchronize_results
from mindspore_losses._testing import Case, SampleInput
from mindspore_losses._testing.devices import MODES, use_mode

LEARNING_RATE = 1e-3
Shape = tuple[int, ...]


class Network(NamedTuple):
    loss: str
    input_shape: Shape
    weight_shapes: tuple[Shape, Shape]
    output_shape: Shape

    def scale_down(self) -> "Network":
        """The same network on tiny inputs, for a smoke test."""
        shapes = (self.input_shape, *self.weight_shapes, self.output_shape)
        input_shape, first, second, output_shape = (tuple(min(size, 13) for size in shape) for shape in shapes)
        return Network(self.loss, input_shape, (first, second), output_shape)


NETWORKS = {
    "dense autoencoder": Network("l1", (1024, 3072), ((64, 3072), (3072, 64)), (1024, 3072)),
    "convolutional network": Network("l1", (16, 3, 32, 32), ((32, 3, 3, 3), (3, 32, 3, 3)), (16, 3, 32, 32)),
    "classifier": Network("cross_entropy", (512, 256), ((128, 256), (32000, 128)), (512, 32000)),
}


def _create_layer(weight: Any) -> nn.Cell:
    layer_class = nn.Dense if weight.ndim == 2 else partial(nn.Conv2d, kernel_size=3)
    return layer_class(weight.shape[1], weight.shape[0], weight_init=Tensor(weight), has_bias=False)


def _create_step(loss: nn.Cell, features: Any, labels: Any, *weights: Any) -> Callable[[], list[Tensor]]:
    model = nn.SequentialCell(_create_layer(weights[0]), nn.ReLU(), _create_layer(weights[1]))
    step = nn.TrainOneStepCell(nn.WithLossCell(model, loss), nn.SGD(model.trainable_params(), LEARNING_RATE))
    inputs = Tensor(features), Tensor(labels)
    return lambda: synchronize_results((step(*inputs), *step.weights))


def measure_training(name: str, network: Network, seconds: float, frameworks: Sequence[Framework]) -> dict[str, Any]:
    generator, sample = np.random.default_rng(1), SampleInput(Case(network.loss, network.output_shape))
    weights = [
        generator.standard_normal(shape, np.float32) * prod(shape[1:]) ** -0.5 for shape in network.weight_shapes
    ]
    arrays = [generator.standard_normal(network.input_shape, np.float32), sample.inputs[1], *weights]
    timers, values = {}, []
    for source, mode in product(("package", "baseline"), MODES):
        with use_mode(mode):
            step = _create_step(sample.create_loss() if source == "package" else sample.create_baseline()[1], *arrays)
            values.append(float(step()[0]))
        timers[f"{source}, {mode}"] = create_local_timer(step, partial(use_mode, mode))
    np.testing.assert_allclose(values, values[0], rtol=1e-4)
    for framework in frameworks:
        arguments = ("create_training_calls", network.loss, arrays, LEARNING_RATE, values[0])
        timers |= create_framework_timers(framework, *arguments)
    return {"name": name, "baseline": "built-in", "times": time_implementations(timers, seconds)}
