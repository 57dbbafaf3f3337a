"""Generated programs: whatever runs with a built-in loss runs with its replacement, and gives the same results."""

import contextlib
import sys

import pytest
from host_programs.loss_forms import LOSS_FORMS
from host_programs.programs import Program, generate_source
from host_programs.runner import Worker, compare_program
from host_programs.sampling import generate_pairwise_programs, list_all_pairs, list_pairs

PAIRWISE_PROGRAMS = generate_pairwise_programs()
# Each found a fault that the pairwise programs may miss after a feature is added.
REGRESSION_PROGRAMS = [
    Program("l1_loss", mode="jit", amp="O1"),
    Program("HuberLoss", "reassigned", mode="bytecode"),
    Program("BCEWithLogitsLoss", "inline", mode="bytecode", transform="input_gradient", shapes="dynamic_size"),
    Program("SmoothL1Loss", mode="bytecode", transform="vjp", control_flow="while"),
    Program("L1Loss", mode="graph", transform="training", side_effect="counter"),
    Program("RMSELoss", mode="jit", transform="vmap", shapes="dynamic_size"),
    Program("SparseSoftmax", mode="jit", transform="vmap", shapes="dynamic_size"),
    Program("L1Loss", mode="bytecode_network", amp="to_float"),
    Program("kl_div", mode="bytecode", transform="recompute"),
]


@pytest.fixture
def worker(tmp_path):
    with contextlib.closing(Worker(tmp_path)) as worker:
        yield worker


def test_programs_cover_all_pairs_of_features():
    assert {pair for program in PAIRWISE_PROGRAMS for pair in list_pairs(program)} == set(list_all_pairs())


@pytest.mark.slow
@pytest.mark.cpu_only
@pytest.mark.parametrize("loss", LOSS_FORMS)
def test_replacement_matches_builtin(loss, worker):
    results = {program: compare_program(worker, program) for program in PAIRWISE_PROGRAMS if program.loss == loss}
    differences = [f"{program}: {detail}" for program, (verdict, detail) in results.items() if verdict == "different"]
    assert not differences, "\n".join(differences)
    assert any(verdict == "equal" for verdict, _ in results.values())


@pytest.mark.slow
@pytest.mark.cpu_only
def test_earlier_faults_stay_fixed(worker):
    # MindSpore has no bytecode capture for Python 3.12.
    for program in (x for x in REGRESSION_PROGRAMS if "bytecode" not in x.mode or sys.version_info < (3, 12)):
        # What one program has captured can hide a fault in the next.
        worker.close()
        assert compare_program(worker, program) == ("equal", None), program


@pytest.mark.slow
@pytest.mark.cpu_only
def test_wrong_result_and_crash_are_reported(worker, monkeypatch):
    """The definitions run in both programs, and `nn.L1Loss` tells them apart."""
    is_patched = "nn.L1Loss.__module__.startswith('mindspore_losses')"
    forms = {
        "wrong": LOSS_FORMS["l1_loss"]._replace(wrapper=f"ops.mse_loss if {is_patched} else {{}}"),
        "crash": LOSS_FORMS["l1_loss"]._replace(definitions=f"import os\nif {is_patched}:\n    os._exit(134)"),
    }
    for name, expected in {"wrong": "result 0 differs", "crash": "Crash with exit code 134"}.items():
        monkeypatch.setitem(LOSS_FORMS, name, forms[name])
        verdict, detail = compare_program(worker, Program(name))
        assert verdict == "different"
        assert detail.startswith(expected)
    assert worker.run_source(generate_source(Program("l1_loss")), True).error is None
