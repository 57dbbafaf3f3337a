"""On the simulated Ascend, `fuse` adds no kernel, launch or pass to the code as written."""

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.cpu_only]


@pytest.mark.parametrize("level", ["O0", "eager"])
def test_fused_loss_costs_what_the_code_as_written_costs(simulation, level):
    names = ("varifocal", "learned_weights")
    records, failure = simulation.run_worker("910B", level, "fusion_worker.py", level, *names)
    assert len(records) == len(names), failure
    for record in records:
        assert record["fused"]["kernels"]
        assert record["fused"] == record["written"]
