"""Every loss of the catalogue compiles on each simulated chip and back end. Nothing here computes a value."""

import pytest
from ascend_matrix import CHIPS, MODES, find_failures

pytestmark = [pytest.mark.slow, pytest.mark.cpu_only]


@pytest.mark.parametrize("level", MODES)
@pytest.mark.parametrize("chip", CHIPS)
def test_every_loss_compiles(chip, level, simulation):
    assert find_failures(simulation, chip, level, is_pairwise=True) == {}


def test_graph_engine_rejects_the_control_and_converts_the_built_in(simulation):
    records = simulation.measure_calls("GE", ["mint/l1/default", "baseline/l1/default"])
    assert records["mint/l1/default"]["error"] == "GE cannot convert L1LossBackwardExt, L1LossExt"
    assert "error" not in records["baseline/l1/default"]


@pytest.mark.parametrize(
    ("chip", "expected_ge_routes"),
    [
        ("910B", {"jit, GE", "Cell, O2", "process, O2", "rank table", "HCCL table"}),
        ("910A", {"Cell", "jit", "jit, GE", "Cell, O2", "process, O2", "jit, process O0"}),
    ],
)
def test_back_end_is_detected_however_it_is_selected(chip, expected_ge_routes, simulation):
    records, failure = simulation.run_worker(chip, "GE", "ascend_routes_worker.py")
    assert records[-1:] == [{"route": "end"}], failure
    records = {record["route"]: record for record in records[:-1]}
    ge_routes = {route for route, record in records.items() if record["unconverted"] is not None}
    assert ge_routes >= expected_ge_routes
    assert all(records[route]["unconverted"] == [] for route in ge_routes)
    # Elsewhere the loss keeps its kernels.
    assert {route for route, record in records.items() if not record["has_native_kernel"]} == ge_routes
    assert "Cell, O0" not in ge_routes


def test_graph_engine_converts_elementwise_losses_with_a_dynamic_batch(simulation):
    names = ("l1", "mse", "rmse", "huber", "smooth_l1", "bce", "binary_cross_entropy", "kl_div")
    records = simulation.measure_calls("GE", [f"dynamic/{name}/default" for name in names])
    assert {name: record["error"] for name, record in records.items() if "error" in record} == {}
