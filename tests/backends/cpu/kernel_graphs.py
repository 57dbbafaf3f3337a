"""IR graphs that reach every loop structure of the CPU kernels, and their comparison with the interpreter."""

from math import prod

import numpy as np

from mindspore_losses._backends import cpu
from mindspore_losses._compiler import functions as F
from mindspore_losses._compiler.autodiff import compute_vjp
from mindspore_losses._compiler.interpreter import create_evaluator
from mindspore_losses._compiler.ir import create_graph
from mindspore_losses._compiler.ops import VALUE_DECOMPOSITIONS, decompose_nodes

CLASS_AXES = (-2,)
IGNORE_INDEX = -100
LABEL_ERROR = "the label %lld is out of range."
TOLERANCES = {"float64": 1e-12, "float32": 3e-6, "float16": 1e-3, "bfloat16": 8e-3}


def create_inputs(shape, dtype="float32", label_shape=None):
    return F.create_input("x", shape, dtype), F.create_input("y", label_shape or shape, dtype)


def create_value_graph(*outputs):
    return create_graph(*decompose_nodes(outputs, cpu.SUPPORTED_OPS, VALUE_DECOMPOSITIONS))


def create_training_graph(value, *sources):
    """The value, and its gradients for an output gradient of ones."""
    return create_value_graph(value, *compute_vjp({value: F.create_constant(1, value.dtype, value.shape)}, sources))


def create_mse(shape, dtype="float32", axes=None, label_shape=None):
    x, y = create_inputs(shape, dtype, label_shape)
    compute_dtype = "float64" if dtype == "float64" else "float32"
    error = F.cast(x, compute_dtype) - F.cast(y, compute_dtype)
    return create_training_graph(F.cast(F.reduce_mean(F.square(error), axes), dtype), x, y)


def create_masked_l1(shape, mask_shape):
    (x, y), mask = create_inputs(shape), F.create_input("mask", mask_shape, "bool")
    total = F.reduce_sum(F.select(mask, abs(x - y), 0), None)
    return create_training_graph(total / F.reduce_sum(F.cast(mask, "float32"), None), x)


def create_softplus_loss(shape, dtype="float32"):
    x, y = create_inputs(shape, dtype)
    return create_training_graph(F.reduce_sum(F.softplus(x) + F.log1p(F.square(y)), None), x, y)


def create_cross_entropy(shape, dtype="float32", label_dtype="int64"):
    logits = F.create_input("x", shape, dtype)
    sample_count, class_count, position_count = *shape[:2], prod(shape[2:])
    x = F.reshape(logits, (sample_count, class_count, position_count))
    x = F.cast(x, "float64" if dtype == "float64" else "float32")
    labels = F.create_input(f"labels_{class_count}", (sample_count, *shape[2:]), label_dtype)
    labels = F.reshape(labels, (sample_count, 1, position_count))
    is_valid = F.not_equal(labels, IGNORE_INDEX)
    max_logit = F.reduce_max(F.stop_gradient(x), CLASS_AXES)
    label_logit = F.gather(x, F.select(is_valid, labels, 0), LABEL_ERROR)
    terms = F.log(F.reduce_sum(F.exp(x - max_logit), CLASS_AXES)) - (label_logit - max_logit)
    mean = F.reduce_sum(F.select(is_valid, terms, 0), None) / F.reduce_sum(F.cast(is_valid, x.dtype), None)
    return create_training_graph(F.cast(F.reshape(mean, ()), dtype), logits)


def create_relative_norm(shape, label_shape=None):
    x, y = create_inputs(shape, label_shape=label_shape)
    axes = tuple(range(1 - len(shape), 0))
    ratios = F.reshape(F.reduce_norm(x - y, axes) / F.reduce_norm(y, axes), shape[:1])
    return create_training_graph(F.reduce_mean(ratios, None), x)


def create_filtered_loss(shape, padding=0):
    x, y = create_inputs(shape)
    taps = (0.1, 0.4, 0.3, 0.15, 0.05)

    def apply_filter(image):
        return F.correlate(F.correlate(image, -1, taps, padding), -2, taps, padding)

    terms = F.square(apply_filter(x) + 2) / (apply_filter(x * x + y * y) + 1)
    return create_training_graph(F.reduce_mean(terms, None), x)


def create_total_variation(shape):
    x, _ = create_inputs(shape)
    differences = (F.slice_axis(x, n, 1, shape[n] - 1) - F.slice_axis(x, n, 0, shape[n] - 1) for n in (-2, -1))
    return create_training_graph(sum(F.reduce_mean(abs(difference), None) for difference in differences), x)


def generate_inputs(graph, seed=0):
    generator, arrays = np.random.default_rng(seed), []
    for node in graph.inputs:
        if node.attributes.startswith("labels_"):
            values = generator.integers(int(node.attributes.removeprefix("labels_")), size=node.shape)
            values.reshape(-1)[1::5] = IGNORE_INDEX
        elif node.dtype == "bool":
            values = generator.random(node.shape) < 0.7
        else:
            values = generator.standard_normal(node.shape)
        arrays.append(np.array(values).astype(node.dtype))
    return arrays


def run_program(program, arrays):
    return program.run([array.ctypes.data for array in arrays])


def assert_matches_interpreter(graph, arrays, outputs, tolerance_factor=1):
    expected_outputs = create_evaluator(graph.outputs)(dict(zip(graph.inputs, arrays, strict=True)))
    for node, actual, expected in zip(graph.outputs, outputs, expected_outputs, strict=True):
        assert (actual.shape, actual.dtype.name) == (node.shape, node.dtype)
        tolerance = TOLERANCES.get(node.dtype, 0)
        # An element that is a difference keeps the rounding error of its terms. float16 also has coarse subnormals.
        floor = min(tolerance, TOLERANCES["float32"]) * np.abs(expected).mean() + 6e-8 * (node.dtype == "float16")
        np.testing.assert_allclose(
            actual.astype("float64"), expected, tolerance * tolerance_factor, floor * tolerance_factor
        )


def assert_program_is_correct(graph, tolerance_factor=1):
    arrays = generate_inputs(graph)
    assert_matches_interpreter(graph, arrays, run_program(cpu.compile_program(graph), arrays), tolerance_factor)


# Each is a function and its arguments.
GRAPH_CASES = {
    "scalar": (create_mse, ()),
    "shorter_than_a_vector": (create_mse, (3,)),
    "flat": (create_mse, (100_003,)),
    "flat_with_short_remainder": (create_mse, (32_770,)),
    "flat_float16": (create_mse, (701, 93), "float16"),
    "flat_bfloat16": (create_mse, (701, 93), "bfloat16"),
    "flat_float64": (create_mse, (701, 93), "float64"),
    "long_rows": (create_mse, (3, 40_001), "float32", (-1,)),
    "columns": (create_mse, (131, 1100), "float32", (-2,)),
    "outer_and_inner_axes": (create_mse, (31, 7, 300), "float32", (-3, -1)),
    "three_columns_by_row": (create_mse, (20_001, 3), "float32", (-1,)),
    "three_columns_by_column": (create_mse, (20_001, 3), "float16", (-2,)),
    "broadcast_labels": (create_mse, (5, 3, 29, 131), "float32", None, (3, 1, 1)),
    "broadcast_two_columns": (create_mse, (9001, 2), "float64", None, (2,)),
    "strided_columns": (create_mse, (9001, 3, 2), "float32", None, (9001, 1, 2)),
    "channel_mask": (create_masked_l1, (5, 3, 59, 61), (5, 1, 59, 61)),
    "full_mask": (create_masked_l1, (50_001,), (50_001,)),
    "softplus": (create_softplus_loss, (40_003,)),
    "softplus_float64": (create_softplus_loss, (1003,), "float64"),
    "softmax": (create_cross_entropy, (67, 1001)),
    "softmax_one_row": (create_cross_entropy, (1, 40_001)),
    "softmax_long_rows": (create_cross_entropy, (3, 70_001), "float32", "int32"),
    "softmax_one_class": (create_cross_entropy, (50, 1)),
    "softmax_two_classes": (create_cross_entropy, (9001, 2)),
    "softmax_ten_classes": (create_cross_entropy, (9001, 10)),
    "softmax_ten_classes_float16": (create_cross_entropy, (901, 10), "float16"),
    "softmax_middle_axis": (create_cross_entropy, (3, 21, 27, 29)),
    "softmax_middle_axis_float64": (create_cross_entropy, (2, 50, 300), "float64"),
    "softmax_few_positions": (create_cross_entropy, (50, 100, 5)),
    "row_norms": (create_relative_norm, (37, 3, 100)),
    "row_norms_with_three_private_axes": (create_relative_norm, (4, 5, 6, 7), (4, 5, 1, 7)),
    "filter": (create_filtered_loss, (2, 3, 41, 53)),
    "filter_one_plane": (create_filtered_loss, (1, 1, 150, 131)),
    "filter_with_padding": (create_filtered_loss, (2, 7, 6), 2),
    "filter_one_window": (create_filtered_loss, (3, 5, 5)),
    "total_variation": (create_total_variation, (2, 3, 41, 53)),
    "total_variation_narrow": (create_total_variation, (3, 70, 6)),
    "total_variation_two_by_two": (create_total_variation, (40, 2, 2)),
}


def create_case(name):
    function, *arguments = GRAPH_CASES[name]
    return function(*arguments)
