"""Every loss against its float64 reference: the value, and all gradients under a random output gradient."""

import numpy as np
import pytest
from helpers import assert_matches_reference, parametrize_losses, select_losses, skip_unsupported_dtype

from mindspore_losses._testing import (
    LOSSES,
    Case,
    SampleInput,
    accuracy,
    create_default_case,
    create_full_case,
    devices,
)


@pytest.mark.parametrize("name", LOSSES)
def test_default_options_match_reference(name, all_modes_and_backends):
    assert_matches_reference(create_default_case(name))


@pytest.mark.cpu_backend
@pytest.mark.parametrize("name", LOSSES)
def test_every_loss_is_dispatched_to_generated_kernels(name, mode):
    for sample in (SampleInput(create_default_case(name)), SampleInput(create_full_case(name, dtype="float16"))):
        assert devices.describe_dispatch(sample.create_loss(), sample.create_tensors()) == ("cpu", {})


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
@pytest.mark.slow_on_fallback_backends
def test_dtypes_match_reference(name, dtype, backend):
    skip_unsupported_dtype(dtype)
    assert_matches_reference(create_default_case(name, dtype=dtype))


@parametrize_losses(is_sampled=False)
@pytest.mark.slow_on_fallback_backends
def test_reductions_match_reference(name, backend):
    info = LOSSES[name]
    for reduction in info.reductions or ["mean"]:
        assert_matches_reference(create_full_case(name, reduction=reduction))
    if "none" in info.reductions:
        assert_matches_reference(create_default_case(name, reduction="none", options=info.options))


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.slow_in_graph_mode
def test_function_form_matches_reference(name, mode):
    assert_matches_reference(create_full_case(name), "function")


@pytest.mark.parametrize("name", select_losses(lambda info: info.supports_axis))
@pytest.mark.slow_on_fallback_backends
def test_axis_matches_reference(name, backend):
    assert_matches_reference(create_full_case(name, axis=(0, -1)))


@pytest.mark.parametrize("name", select_losses(lambda info: info.extra_cases))
@pytest.mark.slow
@pytest.mark.one_fallback
def test_extra_cases_match_reference(name, all_modes_and_backends):
    for fields in LOSSES[name].extra_cases:
        assert_matches_reference(create_default_case(name, **fields))


@pytest.mark.parametrize("name", select_losses(lambda info: info.supports_axis and "none" in info.reductions))
@pytest.mark.slow_on_fallback_backends
def test_errors_of_every_magnitude_match_reference(name, backend, device):
    """Normal samples reach neither the series near 0 nor the linear tail of a formula."""
    magnitudes = np.geomspace(1e-6, 100, 200)
    for dtype in {"float32", "float64"} & set(devices.get_float_dtypes(device)):
        sample = SampleInput(Case(name, (2, 200), dtype, "none", options=LOSSES[name].options))
        sample.inputs = [np.zeros((2, 200), dtype), np.array([magnitudes, -magnitudes], dtype)]
        assert accuracy.describe_failure(accuracy.compute_errors(sample, sample.create_loss())) is None, dtype


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["graph"], indirect=True)
@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.one_fallback
def test_graphs_with_options_match_reference(name, mode, backend):
    reduction = "none" if "none" in LOSSES[name].reductions else "mean"
    assert_matches_reference(create_full_case(name, dtype="float16", reduction=reduction))


@pytest.mark.parametrize("name", select_losses(lambda info: not info.is_kernel_wrapper))
def test_reference_gradients_match_finite_differences(name):
    sample, step = SampleInput(create_full_case(name, dtype="float64")), 1e-7
    for index, gradient in enumerate(sample.compute_expected().gradients):
        # The dense labels of this loss are constants by definition.
        if gradient is None or (name, index) == ("softmax_cross_entropy", 1):
            continue
        original = sample.inputs[index]
        direction = np.random.default_rng(1).standard_normal(original.shape)
        values = []
        for sign in (1, -1):
            sample.inputs[index] = original + sign * step * direction
            values.append(sample.compute_expected().value)
        sample.inputs[index] = original
        assert (values[0] - values[1]) / (2 * step) == pytest.approx((gradient * direction).sum(), rel=1e-5)
