"""Compares a fused function with the code as written, in the current mode."""

import math
from contextlib import suppress

import mindspore as ms
import numpy as np
from mindspore import Tensor, mint, nn, ops
from mindspore.common.api import _pynative_executor

import mindspore_losses as losses
from mindspore_losses import explain, fuse
from mindspore_losses._backends.codegen import define_function

TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-6}
_SCOPE = {"ms": ms, "ops": ops, "mint": mint, "nn": nn, "np": np, "math": math, "Tensor": Tensor, "losses": losses}


def define_source(parameters, *statements, **scope):
    """A function whose source MindSpore's graph compiler can read."""
    return define_function([parameters], list(statements), {**_SCOPE, "F": mint.nn.functional, **scope})


def run_in_mode(function, *inputs):
    return (ms.jit(function) if ms.get_context("mode") == ms.GRAPH_MODE else function)(*inputs)


def flatten_arrays(results):
    if isinstance(results, (tuple, list, dict)):
        items = results.values() if isinstance(results, dict) else results
        return [array for item in items for array in flatten_arrays(item)]
    return [results.asnumpy() if isinstance(results, Tensor) else np.asarray(results)]


def discard_pending_errors():
    """MindSpore's dispatch threads may report an eager op's error a second time, in a later op."""
    for _ in range(3):
        with suppress(TypeError, ValueError, RuntimeError):
            _pynative_executor.sync()


def describe_error(function, *inputs):
    """The type and the first line of the call's error, or None."""
    try:
        flatten_arrays(run_in_mode(function, *inputs))
    except (TypeError, ValueError, RuntimeError) as error:
        discard_pending_errors()
        return type(error), str(error).splitlines()[0]
    return None


def assert_same_results(actual, expected, tolerance=None):
    actual, expected = flatten_arrays(actual), flatten_arrays(expected)
    assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected]
    for index, (first, second) in enumerate(zip(actual, expected, strict=True)):
        rtol = max(tolerance or 0, TOLERANCES[second.dtype.name]) if second.dtype.kind == "f" else 0
        first, second = first.astype("float64"), second.astype("float64")
        magnitudes = np.abs(second[np.isfinite(second)])
        atol = rtol * (np.median(magnitudes) + 0.01 if magnitudes.size else 0)
        np.testing.assert_allclose(first, second, rtol, atol, err_msg=f"result {index}")


def compute_value_and_gradients(function, inputs, parameters=None, constant_count=0):
    """The results, and the gradients of a weighted sum of them for the float inputs and for `parameters`.

    The last `constant_count` inputs get no gradient.
    """
    names = ", ".join(f"input_{index}" for index in range(len(inputs)))
    weighted = define_source(
        names,
        f"results = function({names})",
        "total = 0",
        "for x in results if isinstance(results, (tuple, list)) else (results,):",
        "    total = total + (x.astype(ms.float64).reshape(-1) * weights[: x.size]).sum()",
        "return total, results",
        function=function,
        weights=Tensor(np.random.default_rng(1).uniform(0.5, 1.5, 200_000)),
    )
    positions = tuple(
        index for index, x in enumerate(inputs[: len(inputs) - constant_count]) if "float" in x.asnumpy().dtype.name
    )
    if not positions:
        return run_in_mode(define_source(names, f"return function({names})", function=function), *inputs)
    step = ms.value_and_grad(weighted, positions, parameters or None, has_aux=True)
    (_, results), gradients = run_in_mode(define_source(names, f"return step({names})", step=step), *inputs)
    return results, gradients


def assert_matches_code(code, *inputs, unfused_count=0, tolerance=None, constant_count=0):
    """`unfused_count` is the number of ops that run between the fused parts, or None for code that runs as written."""
    fused, parameters = fuse(code), code.trainable_params() if isinstance(code, nn.Cell) else None
    report = explain(fused, *inputs)
    if unfused_count is None:
        assert report.backend == "none", report
    else:
        assert (report.backend != "none", len(report.unfused)) == (True, unfused_count), report
    expected = compute_value_and_gradients(code, inputs, parameters, constant_count)
    assert_same_results(compute_value_and_gradients(fused, inputs, parameters, constant_count), expected, tolerance)
