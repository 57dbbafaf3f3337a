"""Graphs that together reach every loop structure of the CUDA back end, and their seeded inputs."""

import math

import numpy as np

from mindspore_losses._backends.cuda import SUPPORTED_OPS
from mindspore_losses._compiler import functions as F
from mindspore_losses._compiler.autodiff import compute_vjp
from mindspore_losses._compiler.ir import create_graph
from mindspore_losses._compiler.ops import decompose_nodes


def create_kernel_graph(*outputs):
    return create_graph(*decompose_nodes(outputs, SUPPORTED_OPS))


def create_training_graph(value, x):
    gradients = compute_vjp({value: F.create_constant(1, value.dtype, value.shape)}, [x])
    return create_kernel_graph(F.cast(value, x.dtype), *gradients)


def create_float_input(name, shape, dtype):
    x = F.create_input(name, shape, dtype)
    return x, F.cast(x, "float64" if dtype == "float64" else "float32")


def create_squared_error(shape, dtype="float32", axes=None, label_shape=None):
    x, logits = create_float_input("x", shape, dtype)
    _, labels = create_float_input("y", label_shape or shape, dtype)
    return create_training_graph(F.reduce_mean(F.square(logits - labels), axes), x)


def create_root_mean_square(shape, dtype="float32", axes=None):
    x, logits = create_float_input("x", shape, dtype)
    return create_training_graph(F.reduce_sum(F.sqrt(F.reduce_mean(F.square(logits), axes)), None), x)


def create_cross_entropy(shape, dtype="float32", label_dtype="int32"):
    """`shape` is (samples, classes, positions)."""
    x, logits = create_float_input("x", shape, dtype)
    labels = F.create_input("labels", (shape[0], 1, shape[2]), label_dtype)
    max_logit = F.reduce_max(F.stop_gradient(logits), (-2,))
    log_total = F.log(F.reduce_sum(F.exp(logits - max_logit), (-2,)))
    return create_training_graph(F.reduce_mean(log_total - (F.gather(logits, labels, "%lld") - max_logit), None), x)


def create_softplus(shape, dtype="float32"):
    x, logits = create_float_input("x", shape, dtype)
    return create_training_graph(F.reduce_sum(F.softplus(logits), None), x)


def create_window_filter(shape, dtype="float32"):
    x, image = create_float_input("x", shape, dtype)
    taps = (0.1, 0.5, 0.25, 0.15)
    return create_training_graph(
        F.reduce_mean(F.square(F.correlate(F.correlate(image, -1, taps), -2, taps, 1)), None), x
    )


def create_differences(shape, dtype="float32"):
    x, image = create_float_input("x", shape, dtype)
    difference = F.slice_axis(image, -2, 1, shape[-2] - 1) - F.slice_axis(image, -2, 0, shape[-2] - 1)
    return create_training_graph(F.reduce_sum(F.square(F.pad_axis(difference, -1, 1, 2)), None), x)


def create_integer_reductions(shape, dtype):
    x = F.create_input("x", shape, dtype)
    is_odd = F.not_equal(x, 1)
    return create_kernel_graph(F.reduce_max(x, (-1,)), F.reduce_sum(F.cast(is_odd, "int64"), (-1,)), is_odd)


def create_copies(shape):
    x = F.create_input("x", shape, "float32")
    return create_kernel_graph(x, F.reshape(x, (math.prod(shape),)), F.create_constant(3, "float16", (5, 7)))


GRAPHS = {
    "scalar": lambda: create_squared_error((1,)),
    "tail only": lambda: create_squared_error((3,)),
    "one warp": lambda: create_squared_error((301,)),
    "one block": lambda: create_squared_error((9001,)),
    "several blocks": lambda: create_squared_error((70003,)),
    "float16": lambda: create_squared_error((70005,), "float16"),
    "bfloat16": lambda: create_squared_error((1027,), "bfloat16"),
    "float64": lambda: create_squared_error((40001,), "float64"),
    "short rows": lambda: create_squared_error((301, 7), axes=(-1,)),
    "rows of two warps": lambda: create_squared_error((7, 1000), axes=(-1,)),
    "split rows": lambda: create_squared_error((3, 20004), axes=(-1,)),
    "outer reduction": lambda: create_squared_error((61, 77), axes=(-2,)),
    "split outer reduction": lambda: create_squared_error((9001, 3), axes=(-2,)),
    "separated axes": lambda: create_squared_error((5, 3, 44), axes=(-3, -1)),
    "broadcast labels": lambda: create_squared_error((5, 3, 7, 12), label_shape=(5, 1, 7, 1)),
    "two passes": lambda: create_root_mean_square((30001,)),
    "two passes per row": lambda: create_root_mean_square((9, 300), axes=(-1,)),
    "two passes over long rows": lambda: create_root_mean_square((2, 300000), axes=(-1,)),
    "softmax, short rows": lambda: create_cross_entropy((300, 10, 1)),
    "softmax, one row": lambda: create_cross_entropy((1, 37, 1)),
    "softmax, odd rows": lambda: create_cross_entropy((5, 1001, 1), label_dtype="int64"),
    "softmax, long rows": lambda: create_cross_entropy((3, 16388, 1)),
    "softmax, long float16 rows": lambda: create_cross_entropy((2, 16392, 1), "float16"),
    "softmax, float64": lambda: create_cross_entropy((6, 500, 1), "float64"),
    "softmax, positions": lambda: create_cross_entropy((3, 21, 50)),
    "softplus": lambda: create_softplus((5003,)),
    "window filter": lambda: create_window_filter((2, 19, 23)),
    "slices and padding": lambda: create_differences((3, 9, 1028)),
    "int8": lambda: create_integer_reductions((3, 1000), "int8"),
    "int64": lambda: create_integer_reductions((3, 30001), "int64"),
    "copies": lambda: create_copies((3, 50)),
}


def generate_inputs(graph):
    generator = np.random.default_rng(0)
    class_count = max(node.shape[-2] if len(node.shape) > 1 else 1 for node in graph.inputs)
    return [
        generator.standard_normal(node.shape).astype(node.dtype)
        if "float" in node.dtype
        else generator.integers(0, class_count, node.shape, node.dtype)
        for node in graph.inputs
    ]
