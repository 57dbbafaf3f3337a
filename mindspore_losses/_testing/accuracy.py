"""Compares a loss and its gradients with the reference, element by element."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from mindspore import GRAPH_MODE, Tensor, get_context, nn, ops, value_and_grad

from .catalog import LOSSES
from .edge_cases import EdgeCase
from .reference import Array, Reference, TermSum
from .samples import SampleInput, convert_arrays, convert_options, get_result_dtype

# One rounding for the 16-bit floats. The float32 bound is set by MindSpore's Exp on CPU.
TOLERANCES = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 3e-5, "float64": 1e-12}
# Smaller differences are underflow: float16 has subnormal results, and a device may flush those of the other dtypes.
_UNDERFLOW_LIMITS = {"float16": 2.0**-24, "bfloat16": 2.0**-126, "float32": 2.0**-126, "float64": 2.0**-1022}


class Error(NamedTuple):
    relative_error: float
    tolerance: float

    @property
    def is_acceptable(self) -> bool:
        return self.relative_error <= self.tolerance


def compute_relative_error(actual: Array, expected: Array | TermSum) -> float:
    """The largest error of an element, relative to that element. A wrong shape or an unexpected NaN gives inf.

    Where terms cancel, the error is relative to their magnitude. 16-bit floats are computed in float32, so that
    allowance shrinks by the ratio of the two tolerances.
    """
    expected, dtype = TermSum.wrap(expected), actual.dtype.name
    if actual.shape != expected.value.shape:
        return np.inf
    magnitude_factor = min(1.0, TOLERANCES["float32"] / TOLERANCES[dtype])
    with np.errstate(all="ignore"):
        actual_float64 = actual.astype(np.float64)
        difference = np.abs(actual_float64 - expected.value)
        rounded_expected = np.asarray(expected.value).astype(actual.dtype).astype(np.float64)
        is_equal = (actual_float64 == rounded_expected) | (np.isnan(actual_float64) & np.isnan(rounded_expected))
        is_equal |= difference <= _UNDERFLOW_LIMITS[dtype]
        # An infinite magnitude would accept any finite value.
        allowance = np.where(np.isfinite(expected.magnitude), magnitude_factor * expected.magnitude, 0)
        errors = np.where(is_equal, 0, difference / np.maximum(np.abs(expected.value), allowance))
    max_error = float(errors.max(initial=0))
    return np.inf if np.isnan(max_error) else max_error


def _compare_tensor(result: Tensor, expected: Array | TermSum, dtype: str, tolerance: float | None = None) -> Error:
    actual = result.asnumpy()
    relative_error = compute_relative_error(actual, expected) if actual.dtype.name == dtype else np.inf
    return Error(relative_error, TOLERANCES[dtype] if tolerance is None else tolerance)


def rounds_intermediate_values(sample: SampleInput) -> bool:
    if not sample.info.has_public_class and get_context("mode") == GRAPH_MODE:
        # In a graph without generated kernels, MindSpore adds the rounded gradients of the function's results.
        return True
    return sample.info.has_half_precision_matmul and get_context("device_target") != "CPU"


def compare_results(
    sample: SampleInput, reference: Reference, results: Sequence[Tensor], grad_output: Array | None = None
) -> dict[str, Error]:
    """Compare `results`, the value and then the gradients of the first inputs."""
    expected: list[Array | TermSum | None] = [reference.value]
    if len(results) > 1:
        shape = TermSum.wrap(reference.value).value.shape
        expected += reference.vjp(np.ones(shape) if grad_output is None else grad_output.astype(np.float64))
    dtypes = [sample.result_dtype, *(array.dtype.name for array in sample.inputs)]
    errors = {}
    for index, result in enumerate(results):
        expected_result, dtype = expected[index], dtypes[index]
        if expected_result is not None and dtype in TOLERANCES:
            tolerance = None
            if dtype in ("float16", "bfloat16") and rounds_intermediate_values(sample):
                # The terms themselves have 16 bits, and are rounded twice more than the result.
                terms, tolerance = TermSum.wrap(expected_result), 3 * TOLERANCES[dtype]
                expected_result = TermSum(terms.value, terms.magnitude * TOLERANCES[dtype] / TOLERANCES["float32"])
            name = f"gradient of input {index - 1}" if index else "value"
            errors[name] = _compare_tensor(result, expected_result, dtype, tolerance)
    return errors


class ValueAndGradients(nn.Cell):
    """Takes an output gradient and the inputs of `loss`. Returns the value and the gradients of all tensor inputs."""

    def __init__(self, loss: nn.Cell) -> None:
        super().__init__()
        self.loss = loss
        self.compute_gradients = ops.GradOperation(get_all=True, sens_param=True)(loss)

    def construct(self, grad_output: Tensor, *inputs: Tensor | None) -> tuple[Tensor, Any]:
        gradients = self.compute_gradients(*inputs, grad_output)
        return self.loss(*inputs), gradients


def compute_errors(sample: SampleInput, loss: nn.Cell) -> dict[str, Error]:
    """Run `loss` in the current mode under a random output gradient, and compare its value and gradients."""
    reference = sample.compute_reference()
    grad_output = sample.generate_grad_output(TermSum.wrap(reference.value).value.shape)
    value, gradients = ValueAndGradients(loss)(Tensor(grad_output), *sample.create_tensors())
    return compare_results(sample, reference, [value, *gradients[: len(sample.inputs)]], grad_output)


class TrainingStep(nn.Cell):
    """The value and one input's gradient. The output's gradient is the constant 1, for which kernels differ."""

    def __init__(self, loss: nn.Cell, position: int = 0) -> None:
        super().__init__()
        self.step = value_and_grad(loss, position)

    def construct(self, *inputs: Tensor | None) -> tuple[Tensor, Tensor]:
        return self.step(*inputs)


def compute_training_errors(sample: SampleInput, loss: nn.Cell) -> dict[str, Error]:
    """Run `value_and_grad` of `loss` in the current mode, and compare its results."""
    return compare_results(sample, sample.compute_reference(), TrainingStep(loss)(*sample.create_tensors()))


def create_edge_call(case: EdgeCase) -> tuple[nn.Cell, tuple[Tensor | None, ...]]:
    arrays = [None if array is None else array.copy() for array in case.get_arrays()]
    return LOSSES[case.loss].loss_class(**convert_options(case.options)), convert_arrays(arrays)


def compute_edge_errors(case: EdgeCase, is_training_step: bool = False) -> dict[str, Error]:
    """Run an edge case in the current mode, and compare its results with the exact ones."""
    arrays, (loss, inputs), errors = case.get_arrays(), create_edge_call(case), {}
    dtype = get_result_dtype(arrays[:2])
    value = loss(*inputs)
    if case.value is not None:
        errors["value"] = _compare_tensor(value, np.array(case.value, np.float64), dtype, case.tolerance)
    if case.gradient is not None:
        index = case.gradient_index
        if is_training_step:
            gradient = TrainingStep(loss, index)(*inputs)[1]
        else:
            gradient = ValueAndGradients(loss)(Tensor(np.ones(value.shape, dtype)), *inputs)[1][index]
        array = np.asarray(arrays[index])
        expected = np.broadcast_to(np.array(case.gradient, np.float64), array.shape)
        errors[f"gradient of input {index}"] = _compare_tensor(gradient, expected, array.dtype.name, case.tolerance)
    return errors


def describe_failure(errors: dict[str, Error]) -> str | None:
    for name, error in errors.items():
        if not error.is_acceptable:
            return f"the {name} has relative error {error.relative_error:.1e}, with tolerance {error.tolerance:.0e}"
    return None
