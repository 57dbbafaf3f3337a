"""The benchmark scripts run, and the generated tables match the stored results."""

import pytest
from helpers import ROOT, get_python_output

BENCHMARKS = ROOT / "benchmarks"


@pytest.fixture
def report(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    import report

    return report


def test_readme_speed_table_is_current(report):
    readme = (ROOT / "README.md").read_text()
    assert "| L1 | 3 M |" in readme
    assert report.insert_speed_table(readme) == readme, "Run `python benchmarks/report.py`."


def test_results_page_is_current(report):
    page = (BENCHMARKS / "results" / "README.md").read_text()
    assert report.create_results_page(BENCHMARKS / "results") == page, "Run `python benchmarks/report.py`."


@pytest.mark.slow
@pytest.mark.cpu_backend
def test_benchmark_script_measures_every_implementation():
    parts = [f"--only={part}" for part in ("losses", "fuse", "heads", "checks")]
    filters = [f"--filter={name}" for name in ("smooth_l1", "hinge", "z-loss", "KL divergence, value")]
    output = get_python_output(BENCHMARKS / "run.py", "--smoke-test", *parts, *filters)
    for name in ("package, eager", "baseline, dynamic", "no kernel, graph", "kernels", "one op, graph", "unchecked"):
        assert name in output
    assert "fuse: hinge" in output
    assert "heads: soft-capping" in output
