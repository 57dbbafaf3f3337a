import cann_libraries
import pytest
from ascend_simulation import Simulation


@pytest.fixture(scope="session")
def simulation(tmp_path_factory):
    if reason := cann_libraries.get_unavailable_reason():
        pytest.skip(reason)
    return Simulation(tmp_path_factory.mktemp("simulation"))
