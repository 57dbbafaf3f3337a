"""Generated kernels in a graph with dynamic shapes."""

import mindspore as ms
import numpy as np
import pytest
from helpers import FunctionCell, HessianVectorProduct, assert_close, make_normal, make_tensor, run_python
from mindspore import Tensor

from mindspore_losses import CrossEntropyLoss, L1Loss, MSELoss, explain
from mindspore_losses._compat.probe import VERSION

pytestmark = [
    pytest.mark.skipif(VERSION < (2, 10), reason="needs several outputs with inferred shapes"),
    pytest.mark.parametrize("mode", ["graph"], indirect=True),
]


@pytest.fixture(autouse=True)
def require_generated_backend(device):
    if device == "Ascend":
        pytest.skip("no back end generates kernels for Ascend")


def create_dynamic_tensor(*shape, dtype=ms.float32):
    return Tensor(shape=list(shape), dtype=dtype)


def test_dynamic_batch_is_fused_for_any_size(mode):
    dynamic = [create_dynamic_tensor(None, 400)] * 2
    assert explain(L1Loss(), *dynamic).backend in ("cpu", "cuda")
    step = FunctionCell(ms.value_and_grad(L1Loss("sum"), (0, 1)))
    step.set_inputs(*dynamic)
    for row_count, label_row_count in [(3, 3), (401, 401), (1, 1), (0, 0), (3, 1), (3, 3)]:
        x, y = make_normal(row_count, 400), make_normal(label_row_count, 400, seed=1)
        error = x.asnumpy().astype(np.float64) - y.asnumpy()
        value, (grad_logits, grad_labels) = step(x, y)
        assert_close(value, np.abs(error).sum())
        assert_close(grad_logits, np.sign(error))
        assert_close(grad_labels, -np.sign(error).sum(0, keepdims=True) if label_row_count == 1 else -np.sign(error))


def test_second_derivative_with_dynamic_shapes(mode):
    product = HessianVectorProduct(CrossEntropyLoss(reduction="sum"))
    logits = create_dynamic_tensor(None, 2)
    product.set_inputs(logits, create_dynamic_tensor(None, dtype=ms.int32), logits)
    for row_count in (1, 3):
        x, labels = make_tensor(np.zeros((row_count, 2))), make_tensor([0] * row_count, "int32")
        assert_close(product(x, labels, make_tensor([[1, 0]] * row_count)), [[0.25, -0.25]] * row_count)


def test_unreduced_result_has_the_runtime_shape(mode):
    loss = FunctionCell(MSELoss("none"))
    loss.set_inputs(create_dynamic_tensor(None, None), create_dynamic_tensor(None))
    for shape in [(2, 3), (5, 1)]:
        assert_close(loss(make_tensor(np.full(shape, 3)), make_tensor(np.ones(shape[1]))), np.full(shape, 4))


MISMATCH_SCRIPT = """
import mindspore as ms, numpy as np
from mindspore_losses import L1Loss
ms.set_context(mode=ms.GRAPH_MODE)
loss = L1Loss()
loss.set_inputs(*[ms.Tensor(shape=[None], dtype=ms.float32)] * 2)
loss(ms.Tensor(np.ones(1000, np.float32)), ms.Tensor(np.ones(7, np.float32))).asnumpy()
"""


@pytest.mark.slow
@pytest.mark.cpu_backend
def test_mismatched_runtime_shapes_raise_before_a_kernel_runs(mode):
    result = run_python("-c", MISMATCH_SCRIPT)
    assert result.returncode == 1
    assert "For L1Loss, the shapes (1000,) and (7,) do not broadcast" in result.stderr
