"""Checks each undocumented behaviour of MindSpore that the fast paths rely on. `_compat/versions.py` runs it."""

import tempfile
from pathlib import Path
from typing import Any

import mindspore
import numpy as np
from mindspore import Tensor, nn

from .._compat import versions
from ..regression import MSELoss
from .devices import MODES, use_mode


class _Loss(nn.Cell):
    """Σ (x² - y)², whose gradient is 4x (x² - y)."""

    def __init__(self) -> None:
        super().__init__()
        self.loss = MSELoss("sum")

    def construct(self, x: Tensor, y: Tensor) -> Tensor:
        return self.loss(x * x, y)


class _SummedGradient(nn.Cell):
    def __init__(self, function: nn.Cell) -> None:
        super().__init__()
        self.function = function

    def construct(self, x: Tensor, y: Tensor) -> Tensor:
        return mindspore.grad(self.function)(x, y).sum()


def _assert_close(behaviour: str, actual: Tensor, expected: Any) -> None:
    if not np.allclose(actual.asnumpy(), expected, 1e-5):
        raise SystemExit(f"{behaviour} gave {actual} instead of {expected}")


def check_behaviours() -> None:
    x, y = Tensor([1.0, 2.0]), Tensor([0.0, 1.0])
    for mode in MODES:
        with use_mode(mode):
            _assert_close(f"the {mode} value", _Loss()(x, y), 10)
            _assert_close(f"the {mode} gradient", _SummedGradient(_Loss())(x, y), 28)
            _assert_close(f"the {mode} second derivative", _SummedGradient(_SummedGradient(_Loss()))(x, y), 56)
    with use_mode("graph"), tempfile.TemporaryDirectory() as directory:
        net, path = _Loss(), Path(directory) / "loss.mindir"
        net(x, y)
        mindspore.export(net, x, y, file_name=str(path), file_format="MINDIR")
        if b"run_loss" in path.read_bytes():
            raise SystemExit("an export held a generated kernel")


if __name__ == "__main__":
    versions.TESTED_VERSIONS.append(mindspore.__version__)
    mindspore.set_device("CPU")
    check_behaviours()
