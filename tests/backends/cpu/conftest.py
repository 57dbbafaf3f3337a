import pytest

from mindspore_losses._backends.cpu import tuning


@pytest.fixture
def set_tuning(monkeypatch):
    """Overrides performance parameters, so that small inputs take the paths of large ones."""

    def set_parameters(**parameters):
        for name, value in parameters.items():
            monkeypatch.setattr(tuning, name, value)

    return set_parameters
