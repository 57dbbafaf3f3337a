"""The form of run-time sizes for GE, run on the CPU."""

import mindspore as ms
import numpy as np
import pytest
from helpers import assert_close

from mindspore_losses import L1Loss
from mindspore_losses._backends.composed import shape_tensors
from mindspore_losses._integration import dispatch
from mindspore_losses._testing import devices


@pytest.mark.cpu_only
def test_mean_and_its_gradient_follow_the_batch_size(monkeypatch):
    create_target, compute_factor, operations = dispatch.create_target, shape_tensors._compute_factor, set()
    monkeypatch.setattr(dispatch, "create_target", lambda *x: create_target(*x)._replace(may_use_graph_engine=True))
    monkeypatch.setattr(shape_tensors, "_compute_factor", lambda *x: (operations.add(x[0]), compute_factor(*x))[1])

    class ValueAndGradient(ms.nn.Cell):
        def __init__(self):
            super().__init__()
            self.compute = ms.value_and_grad(L1Loss(), 0)

        def construct(self, logits, labels):
            return self.compute(logits, labels)

    with devices.use_mode("graph"), dispatch.use_backends():
        cell = ValueAndGradient()
        cell.set_inputs(*[ms.Tensor(shape=(None, 3), dtype=ms.float32)] * 2)
        for row_count, label_row_count in ((2, 2), (5, 5), (4, 1)):
            logits = np.arange(3 * row_count, dtype=np.float32).reshape(-1, 3) - 2
            value, gradient = cell(ms.Tensor(logits), ms.Tensor(np.zeros((label_row_count, 3), np.float32)))
            assert_close(value, np.abs(logits).mean())
            assert_close(gradient, np.sign(logits) / logits.size)
    assert operations == {"dimension", "broadcast"}
