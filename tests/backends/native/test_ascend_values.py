"""The graphs that dispatch builds for an Ascend, run on the CPU against the float64 references.

A kernel that the CPU has runs as it is, and `ascend_reference_kernels` stands in for the others. This tests the
lowerings, their guards and the constraints. It is not a run of Ascend's kernels.
"""

import mindspore as ms
import numpy as np
import pytest
from ascend_reference_kernels import create_kernel_classes
from domain_cases import REJECTED_CASES
from helpers import INF, NAN, assert_close, assert_matches_reference, compute_gradient, make_normal, make_tensor

import mindspore_losses as losses
from mindspore_losses._backends import constraints
from mindspore_losses._backends.native import binary
from mindspore_losses._compat import kernels
from mindspore_losses._integration import dispatch
from mindspore_losses._testing import LOSSES, SampleInput, accuracy, create_default_case, create_full_case, devices
from mindspore_losses._testing.edge_cases import EDGE_CASES

pytestmark = pytest.mark.cpu_only

# Besides the 910B without GE: the chip, and whether the kernels are those for GE.
PLATFORMS = [("ascend910b", True), ("ascend910", False), ("ascend310p", True), ("ascend950", False)]
NATIVE_LOSSES = sorted(set(LOSSES) - {"nll", "quantile", "squared", "total_variation"})


@pytest.fixture(autouse=True)
def select_chip(monkeypatch, cleared_compile_cache):
    """Makes dispatch see an Ascend 910B, or the chip that a test selects, with its choice of kernels for GE or not."""
    create_target = dispatch.create_target

    def select_chip(chip, uses_graph_engine=False):
        fields = {"device": "Ascend", "chip": chip, "may_use_graph_engine": uses_graph_engine}
        monkeypatch.setattr(dispatch, "create_target", lambda *arguments: create_target(*arguments)._replace(**fields))
        for name, kernel_class in create_kernel_classes(chip).items():
            monkeypatch.setitem(kernels.KERNEL_CLASSES, name, kernel_class)

    select_chip("ascend910b")
    with devices.use_mode("eager"):
        yield select_chip


@pytest.mark.parametrize("name", LOSSES)
def test_default_and_full_calls_match_reference(name):
    assert_matches_reference(create_default_case(name))
    assert_matches_reference(create_full_case(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", NATIVE_LOSSES)
def test_reductions_dtypes_and_extra_cases_match_reference(name):
    info = LOSSES[name]
    # On an accelerator, the linear loss multiplies 16-bit matrices in their own dtype.
    narrow_dtype = "float32" if name == "linear_cross_entropy" else "float16"
    for reduction in set(info.reductions) - {"mean"}:
        assert_matches_reference(create_default_case(name, reduction=reduction, options=info.options))
        assert_matches_reference(create_full_case(name, reduction=reduction, dtype=narrow_dtype))
    for fields in [*info.extra_cases, *([{"axis": (0, -1)}] if info.supports_axis else [])]:
        assert_matches_reference(create_default_case(name, **fields))


@pytest.mark.parametrize("name", ["cross_entropy", "softmax_cross_entropy", "softmax_focal"])
def test_two_dimensional_logits_match_reference(name):
    assert_matches_reference(create_default_case(name, shape=(7, 5)))
    assert_matches_reference(create_default_case(name, shape=(7, 5), label_dtype="float32"))


@pytest.mark.parametrize("name", ["log_cosh", "rmse", "relative_l2"])
def test_errors_of_every_magnitude_match_reference(name):
    for magnitude in (0, 1e-15, 1e-4, 0.5, 19, 21, 1e30):
        sample = SampleInput(create_default_case(name, shape=(2, 3)))
        sample.inputs = [x * np.float32(magnitude) for x in sample.inputs] if magnitude else [sample.inputs[1]] * 2
        assert accuracy.describe_failure(accuracy.compute_errors(sample, sample.create_loss())) is None, magnitude


def test_weighted_rows_match_reference():
    assert_matches_reference(create_default_case("cross_entropy", shape=(7, 5), weight_shape=(5,), mask_shape=(7,)))
    assert_matches_reference(create_default_case("binary_cross_entropy", shape=(7, 5), weight_shape=(7, 5)))


@pytest.mark.slow
@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("platform", PLATFORMS, ids=str)
def test_other_platform_matches_reference(name, platform, select_chip):
    select_chip(*platform)
    assert_matches_reference(create_full_case(name))


def is_small_float32_case(case):
    return "float64" not in case.get_float_dtypes() and all(x is None or x.size < 1e5 for x in case.get_arrays())


@pytest.mark.parametrize(
    "case",
    [case for case in EDGE_CASES if case.loss in NATIVE_LOSSES and is_small_float32_case(case)],
    ids=lambda case: f"{case.loss}: {case.name}",
)
def test_edge_case_has_exact_result(case):
    assert accuracy.describe_failure(accuracy.compute_edge_errors(case)) is None


@pytest.mark.parametrize("name", NATIVE_LOSSES)
def test_nan_propagates(name):
    sample = SampleInput(create_default_case(name))
    sample.inputs[0][0] = NAN
    assert np.isnan(sample.create_loss()(*sample.create_tensors()).asnumpy())


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_reduced_bce_of_infinite_logits(reduction):
    loss, logits = losses.BCEWithLogitsLoss(reduction), make_tensor([-INF, INF, 0])
    assert_close(loss(logits, make_tensor([0, 1, 1])), np.log(2) / (3 if reduction == "mean" else 1))
    assert_close(loss(logits, make_tensor([1, 1, 1])), INF)
    assert_close(loss(make_tensor([3e38]), make_tensor([0])), 3e38)


def test_bce_without_its_guard_gives_nan(monkeypatch):
    monkeypatch.setattr(binary, "_replace_infinities", lambda x, target: x)
    assert_close(losses.BCEWithLogitsLoss()(make_tensor([-INF]), make_tensor([0])), NAN)


def test_one_hot_label_of_impossible_class_gives_inf():
    assert_close(losses.CrossEntropyLoss()(make_tensor([[0, -INF]]), make_tensor([[0, 1]])), INF)


@pytest.mark.parametrize("label", [-1, 3, 2**32])
def test_out_of_range_label_gives_nan_and_stays_in_bounds(label):
    logits, labels = make_normal(2, 3), make_tensor([0, label], "int64")
    for loss in (losses.CrossEntropyLoss(), losses.NLLLoss()):
        assert_close(loss(logits, labels), NAN)
        assert compute_gradient(loss, logits, labels).shape == (2, 3)


def test_out_of_range_label_gives_largest_loss_on_legacy_chip(select_chip):
    select_chip("ascend910")
    loss = losses.CrossEntropyLoss(reduction="sum")
    assert_close(loss(make_normal(2, 3), make_tensor([0, 3], "int32")), np.finfo(np.float32).max)


@pytest.mark.parametrize("uses_graph_engine", [False, True])
@pytest.mark.parametrize("name", REJECTED_CASES)
def test_input_outside_its_domain_gives_nan_loss_and_gradient(name, uses_graph_engine, select_chip):
    select_chip("ascend910b", uses_graph_engine)
    case = REJECTED_CASES[name]
    for reduction in ("mean", "none"):
        results = ms.value_and_grad(case.create_loss(reduction=reduction), 0)(*case.create_tensors())
        assert all(np.isnan(result.asnumpy()).any() for result in results)


@pytest.mark.parametrize("name", ["dice_255", "focal_signed", "kl_log_labels"])
def test_input_outside_its_domain_gives_largest_loss_on_legacy_chip(name, select_chip):
    select_chip("ascend910")
    case = REJECTED_CASES[name]
    value, gradient = ms.value_and_grad(case.create_loss(), 0)(*case.create_tensors())
    assert_close(value, np.finfo(np.float32).max)
    assert_close(gradient, np.zeros(gradient.shape))


def test_scheduled_delta_reaches_the_kernel():
    for delta, expected in [(1, 2.5), (2, 4), (1e30, 4.5), (0.5, 1.375)]:
        assert_close(losses.HuberLoss(delta=delta)(make_tensor([3]), make_tensor([0])), expected)


def test_extreme_beta_takes_the_composed_graph():
    # The kernel would square the error.
    assert_close(losses.SmoothL1Loss(beta=1e30)(make_tensor([1e25]), make_tensor([0])), [5e19])


def check_l1_slope_at_nan():
    gradient = compute_gradient(
        losses.L1Loss("sum"), make_tensor([NAN, 1, INF, -INF, 0]), make_tensor([0, 1, 0, 0, NAN])
    )
    assert_close(gradient, [0, 0, 1, -1, 0])


def check_small_beta():
    for beta in (1e-6, 1e-3, 0.1):
        logits, labels = make_tensor([beta / 2, -2 * beta]), make_tensor([0, 0])
        assert_close(compute_gradient(losses.SmoothL1Loss(beta, "mean"), logits, labels), [0.25, -0.5])
        assert_close(compute_gradient(losses.HuberLoss("sum", beta), logits, labels), [beta / 2, -beta])


def check_tiny_probability():
    assert_close(losses.BCELoss()(make_tensor([1e-20]), make_tensor([1])), 20 * np.log(10))


def check_small_log_cosh():
    assert_close(losses.LogCoshLoss()(make_tensor([1e-4]), make_tensor([0])), 5e-9)


def check_ssim():
    assert_matches_reference(create_default_case("ssim"))


def check_row_limit():
    assert_matches_reference(create_default_case("cross_entropy", shape=(200_001, 2)))


# Each check, with a kernel and a chip on which it fails without that kernel's constraints.
CONSTRAINT_CHECKS = {
    check_l1_slope_at_nan: ("L1LossBackwardExt", "ascend910b"),
    check_small_beta: ("SmoothL1LossGrad", "ascend910b"),
    check_tiny_probability: ("BinaryCrossEntropy BinaryCrossEntropyGrad", "ascend910"),
    check_small_log_cosh: ("Tanh", "ascend910"),
    check_ssim: ("MatMulExt", "ascend310p"),
    check_row_limit: ("CrossEntropyLossGrad", "ascend910b"),
}


@pytest.mark.parametrize("check", CONSTRAINT_CHECKS)
@pytest.mark.slow
def test_constraint_is_sufficient_and_necessary(check, select_chip, monkeypatch):
    names, chip = CONSTRAINT_CHECKS[check]
    select_chip(chip)
    check()
    for name in names.split():
        monkeypatch.setitem(constraints._ROWS, (name, chip), constraints.KernelConstraint(name, (chip,)))
    dispatch.clear_compile_cache()
    with pytest.raises(AssertionError):
        check()


@pytest.mark.parametrize("uses_graph_engine", [False, True])
@pytest.mark.parametrize("reduction", ["none", "sum"])
def test_kl_of_zero_targets_and_infinite_logits(uses_graph_engine, reduction, select_chip):
    select_chip("ascend910b", uses_graph_engine)
    loss, logits, labels = losses.KLDivLoss(reduction), make_tensor([-INF, NAN, -1, -2]), make_tensor([0, 0, -1e-12, 1])
    assert_close(loss(logits, labels).sum(), 2)
    np.testing.assert_allclose(compute_gradient(loss, logits, labels).asnumpy(), [0, 0, 0, -1], atol=2e-12)
    assert_close(loss(make_tensor([-INF, -1]), make_tensor([1e-9, 1])).sum(), INF)
    assert_close(loss(make_tensor([-1, -1]), make_tensor([NAN, 1])).sum(), NAN)


def test_float64_matrix_product_is_rejected():
    sample = SampleInput(create_default_case("linear_cross_entropy", dtype="float64"))
    with pytest.raises(TypeError, match="no matrix product in float64"):
        sample.create_loss()(*sample.create_tensors())
