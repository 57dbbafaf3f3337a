import pytest
from helpers import ROOT


@pytest.fixture
def handwritten_cases(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from fuse_losses import CASES

    return CASES
