"""Losses that versions 0.1.0 and 0.2.0 pickled still load and compute."""

import pickle
from pathlib import Path

import pytest
from fixtures import pickled_losses
from helpers import assert_close
from mindspore import Tensor

RECORDS = pickle.loads(Path(pickled_losses.__file__).with_name("losses-0.1.0.pickle").read_bytes())
RECORDS_0_2 = pickle.loads(Path(pickled_losses.__file__).with_name("losses-0.2.0.pickle").read_bytes())


@pytest.mark.parametrize("name", RECORDS)
def test_released_pickle_computes_stored_value(name, mode):
    data, expected = RECORDS[name]
    loss = pickle.loads(data)
    assert_close(loss(*pickled_losses.create_inputs(loss)), expected, dtype="float32")


def test_released_pickle_accepts_new_option_values():
    loss = pickle.loads(RECORDS["huber"][0])
    loss.reduction, loss.delta = "none", 0.5
    expected = type(loss)("none", 0.5)
    inputs = pickled_losses.create_inputs(loss)
    assert_close(pickle.loads(pickle.dumps(loss))(*inputs), expected(*inputs))


@pytest.mark.slow_in_graph_mode
@pytest.mark.parametrize("name", RECORDS_0_2)
def test_pickle_of_version_0_2_computes_stored_result(name, mode):
    data, arrays, expected = RECORDS_0_2[name]
    loss = pickle.loads(data)
    for candidate in (loss, pickle.loads(pickle.dumps(loss))) if mode == "eager" else (loss,):
        assert_close(candidate(*map(Tensor, arrays)), expected, atol=1e-7, dtype=expected.dtype.name)
