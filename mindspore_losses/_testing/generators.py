"""Seeded required inputs, for `LossInfo.generate_inputs`."""

import numpy as np
from numpy.random import Generator

from .loss_info import Case
from .reference import Array, Shape


def generate_normal(shape: Shape, dtype: str, generator: Generator) -> Array:
    values = generator.standard_normal(shape, np.float64 if dtype == "float64" else np.float32)
    return np.asarray(values).astype(dtype, copy=False)


def generate_uniform(shape: Shape, dtype: str, generator: Generator) -> Array:
    """Values in [0, 1], or 0 and 1 for an integer or bool `dtype`."""
    values = generator.random(shape, np.float32) if "float" in dtype else generator.integers(0, 2, shape, np.uint8)
    return np.asarray(values).astype(dtype, copy=False)


def generate_regression_inputs(case: Case, generator: Generator) -> list[Array]:
    logits = generate_normal(case.shape, case.dtype, generator)
    dtype = case.label_dtype or case.dtype
    generate_labels = generate_normal if "float" in dtype else generate_uniform
    return [logits, generate_labels(case.shape if case.label_shape is None else case.label_shape, dtype, generator)]


def generate_binary_inputs(case: Case, generator: Generator) -> list[Array]:
    logits = generate_normal(case.shape, case.dtype, generator)
    return [logits, generate_uniform(case.shape, case.label_dtype or case.dtype, generator)]


def get_position_shape(case: Case, class_axis: int = 1) -> Shape:
    """`case.shape` without its class axis: the shape of class indices."""
    axis = case.get_class_axis(class_axis)
    return case.shape[:axis] + case.shape[axis + 1 :]


def generate_class_inputs(case: Case, generator: Generator, class_axis: int = 1) -> list[Array]:
    """Logits with class indices, or with class probabilities if `case.label_dtype` is a float dtype."""
    logits, axis = generate_normal(case.shape, case.dtype, generator), case.get_class_axis(class_axis)
    if case.has_float_labels:
        scores = generator.random(case.shape, np.float32)
        labels = scores / scores.sum(axis, keepdims=True)
    else:
        labels = np.asarray(generator.integers(0, case.shape[axis], get_position_shape(case, class_axis)))
    return [logits, labels.astype(case.label_dtype or "int32", copy=False)]
