"""Which calls the native back end takes on each device, and why it declines the others."""

import pytest
from helpers import NATIVE_CPU_LOSSES

import mindspore_losses as losses
from mindspore_losses._backends.interface import LossCall
from mindspore_losses._backends.native import lower_composites
from mindspore_losses._backends.target import Target
from mindspore_losses._integration.dispatch import use_backends
from mindspore_losses._testing import LOSSES, SampleInput, create_default_case


def get_fallback_reason(loss, device, shape=(4, 3), dtype="float32", label_shape=None, chip="ascend910b"):
    config, target = loss._get_config(), Target(device, "graph", chip=chip if device == "Ascend" else "")
    input_types = [(shape, dtype), (label_shape or shape, dtype), None, None, None]
    call = LossCall(config, input_types[: len(config.variant.spec.inputs)], target)
    reasons = []
    lower_composites(call.composite_graph.outputs, target, reasons)
    return reasons[0] if reasons else "the loss has no composite op"


@pytest.mark.parametrize(
    ("loss_class", "expected_devices"),
    [
        (losses.L1Loss, {"Ascend"}),
        (losses.MSELoss, {"Ascend"}),
        (losses.BCELoss, {"Ascend", "CPU"}),
        (losses.KLDivLoss, {"Ascend", "CPU"}),
        (losses.RMSELoss, {"Ascend"}),
        (losses.HuberLoss, {"Ascend", "GPU"}),
        (losses.BCEWithLogitsLoss, {"Ascend", "GPU", "CPU"}),
        (losses.CrossEntropyLoss, {"Ascend", "GPU", "CPU"}),
        (losses.QuantileLoss, set()),
    ],
)
def test_lowering_is_chosen_by_device(loss_class, expected_devices):
    devices = {device for device in ("Ascend", "GPU", "CPU") if get_fallback_reason(loss_class(), device) is None}
    assert devices == expected_devices


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ({"dtype": "float64"}, "float32"),
        ({"dtype": "int32"}, "only floats"),
        ({"shape": ()}, "1 to 8 axes"),
        ({"shape": (1,) * 9}, "8 axes"),
        ({"label_shape": (3,)}, "one shape"),
    ],
)
def test_unsupported_inputs_are_declined(arguments, expected_text):
    assert expected_text in get_fallback_reason(losses.HuberLoss(), "Ascend", **arguments)


def test_extreme_option_is_declined():
    assert "option in [1e-15" in get_fallback_reason(losses.SmoothL1Loss(beta=1e-38), "Ascend")


def test_legacy_chip_declines_the_kernel_that_it_lacks():
    assert get_fallback_reason(losses.MSELoss(), "Ascend", chip="ascend910")
    assert get_fallback_reason(losses.L1Loss(), "Ascend", chip="ascend910") is None


@pytest.mark.cpu_only
def test_suite_lists_the_losses_that_native_takes_on_cpu():
    """The suite leaves out the other losses' native cases, so a new lowering must be added to the list."""
    samples = {name: SampleInput(create_default_case(name)) for name in LOSSES}
    with use_backends("native"):
        reports = {name: losses.explain(x.create_loss(), *x.create_tensors()) for name, x in samples.items()}
    assert {name for name, report in reports.items() if report.backend == "native"} == NATIVE_CPU_LOSSES
