"""`bench` and `check`."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
from helpers import assert_close, run_python
from mindspore import nn, ops
from typer.testing import CliRunner

import mindspore_losses as losses
from mindspore_losses._compat.autograd import is_grad_enabled
from mindspore_losses._testing import LOSSES, Case, SampleInput, create_default_case, devices, machine
from mindspore_losses._testing.edge_cases import EDGE_CASES
from mindspore_losses.cli import app

pytestmark = pytest.mark.cpu_only
QUICK_BENCH = "bench --seconds 0 --shape 6,5"


@pytest.fixture
def run_command(monkeypatch):
    # The device of this process is already set.
    monkeypatch.setattr(devices, "select_device", lambda device: None)
    return lambda line: CliRunner().invoke(app, line, catch_exceptions=False)


def read_results():
    return json.loads(Path("out.json").read_text())["results"]


@pytest.mark.slow
def test_bench_in_a_new_process():
    arguments = ["--seconds", "0", "--shape", "1000,1001", "--gradients", "logits", "--json", "out.json"]
    result = run_python("-m", "mindspore_losses", "bench", *arguments)
    assert (result.returncode, result.stderr) == (0, "")
    assert f"mindspore {ms.__version__}" in result.stdout
    assert "95th percentile" in result.stdout
    rows = read_results()
    assert [(row["loss"], row["shape"], row["mode"]) for row in rows] == [
        ("l1", [1000, 1001], mode) for mode in devices.MODES
    ]
    for row in rows:
        assert row["speedup"] == row["baseline"]["median"] / row["candidate"]["median"]
        assert row["candidate"]["p95"] >= row["candidate"]["median"]
        if sys.platform == "linux":
            # The gradient alone takes 4 MB.
            assert min(row["peak_bytes"], row["baseline_peak_bytes"]) > 3e6


@pytest.mark.parametrize("backend", ["cpu", "composed"], indirect=True)
def test_bench_and_check_print_the_backend(run_command, backend):
    for line in (f"{QUICK_BENCH} --gradients none", "check --loss mae --dtype float32"):
        output = run_command(f"{line} --mode eager --json out.json").output
        assert f" {backend} " in output
        assert ("the cpu back end declined" in output) == (backend != "cpu")
        assert {row["backend"] for row in read_results()} == {backend}


@pytest.mark.slow
def test_bench_covers_every_loss(run_command):
    for name, info in LOSSES.items():
        shape = ",".join(map(str, info.sample_shape))
        result = run_command(f"bench --seconds 0 --loss {name} --shape {shape} --mode eager --gradients logits")
        assert result.exit_code == 0, result.output
        assert f"loss {name}," in result.output


def test_bench_passes_options_to_the_case(run_command):
    options = "--mask-shape 6,1 --weight-shape 5 --axis -1 --label-shape 5 --label-dtype uint8 --dtype bfloat16"
    options += " --interface function --gradients both --json out.json"
    result = run_command(f"{QUICK_BENCH} --loss huber --loss nll {options}")
    assert "Skipped: nll does not accept an axis" in result.output
    assert [(row["baseline_label"], row["dtype"], *row["axis"]) for row in read_results()] == [
        ("plain ops", "bfloat16", -1)
    ] * 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bench --shape 3x4", "'3x4'"),
        ("bench --shape [red]3", "[red]3"),
        ("bench --shape 0,4", "at least 1"),
        ("bench --shape 1000000,1000000", "GB of memory"),
        ("bench --shape 4,4 --mask-shape 3", "(3,)"),
        ("bench --shape 4,4 --axis 2", "(2,)"),
        ("bench --loss l3", "l3"),
        ("bench --json missing/out.json", "missing/out.json"),
        ("bench --device Ascend", "Ascend"),
        ("check --device GPU", "GPU"),
    ],
)
def test_invalid_options_exit_with_status_2(run_command, line, message, monkeypatch):
    monkeypatch.setattr(devices, "is_available", lambda device: device == "CPU")
    result = run_command(line)
    assert result.exit_code == 2
    assert message in result.output


@pytest.mark.parametrize("name", LOSSES)
def test_baseline_computes_the_same_loss(name):
    info, case = LOSSES[name], create_default_case(name)
    cases = [case]
    if info.supports_mask and info.create_plain_ops:
        cases.append(replace(case, mask_shape=info.full_case["mask_shape"], options=info.options))
    for sample in map(SampleInput, cases):
        baseline = sample.create_baseline()[1]
        assert_close(baseline(*sample.create_tensors()), sample.compute_expected().value, rtol=1e-4)


def test_baseline_is_the_original_built_in_while_patched():
    built_in_class = nn.L1Loss
    with losses.patch():
        assert type(SampleInput(Case("l1", (2,))).create_baseline()[1]) is built_in_class


def test_check_runs_sample_inputs_and_edge_values(run_command):
    result = run_command("check --loss mse --loss nll --dtype float32 --mode graph --json out.json")
    edge_names = [
        case.name for case in EDGE_CASES if case.loss in ("mse", "nll") and case.get_float_dtypes() <= {"float32"}
    ]
    assert result.exit_code == 0
    assert f"{4 + len(edge_names)} of {4 + len(edge_names)} checks passed" in result.output
    assert len(edge_names) >= 3
    assert {row["case"] for row in read_results()} == {"default options", "all options", *edge_names}


def compute_wrong_value(error):
    return 1.001 * ops.square(error)


def compute_wrong_gradient(error):
    return error * ops.stop_gradient(error)


def compute_nan(error):
    return error * np.nan


def raise_runtime_error(error):
    raise RuntimeError("no [bold]kernel")


def replace_mse_formula(monkeypatch, compute_terms):
    class WrongLoss(losses.RegressionLoss):
        def formula(self, error, logits, labels):
            return compute_terms(error)

    monkeypatch.setitem(LOSSES, "mse", replace(LOSSES["mse"], loss_class=WrongLoss))


@pytest.mark.parametrize(
    ("compute_terms", "message"),
    [
        (compute_wrong_value, "the value has relative error 1.0e-03"),
        (compute_wrong_gradient, "the gradient of input 0 has relative error"),
        (compute_nan, "relative error inf"),
        (raise_runtime_error, "no [bold]kernel"),
    ],
)
def test_check_detects_a_wrong_loss(run_command, compute_terms, message, monkeypatch):
    replace_mse_formula(monkeypatch, compute_terms)
    result = run_command("check --loss mse --loss mae --dtype float32 --mode eager --json out.json")
    assert result.exit_code == 1
    assert message in result.output
    failed_losses = [row["loss"] for row in read_results() if row["failure"]]
    assert failed_losses[:2] == ["mse", "mse"]
    assert "mae" not in failed_losses
    assert not is_grad_enabled()


def test_bench_reports_a_baseline_that_cannot_run(run_command):
    options = "--shape 2,3,4 --shape 2,4 --reduction none --mode graph --gradients none --seconds 0 --json out.json"
    result = run_command(f"bench --loss softmax_cross_entropy {options}")
    assert result.exit_code == 1
    assert "The baseline of softmax_cross_entropy rejects" in result.output
    assert [row["shape"] for row in read_results()] == [[2, 4]]


def test_bench_does_not_time_a_wrong_loss(run_command, monkeypatch):
    replace_mse_formula(monkeypatch, compute_wrong_value)
    result = run_command(f"{QUICK_BENCH} --loss mse --mode eager")
    assert result.exit_code == 1
    assert "float64 reference" in result.output
    assert "speed-up" not in result.output


def test_report_names_the_imported_version(tmp_path, monkeypatch):
    shadowed = tmp_path / "numpy-0.0.1.dist-info"
    shadowed.mkdir()
    (shadowed / "METADATA").write_text("Name: numpy\nVersion: 0.0.1\n")
    monkeypatch.setattr("sys.path", [*sys.path, str(tmp_path)])
    assert machine.get_versions()["numpy"] == np.__version__
