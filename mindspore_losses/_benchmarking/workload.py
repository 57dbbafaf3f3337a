"""What is measured: one loss call with or without gradients, which returns when the device has finished."""

from dataclasses import dataclass
from typing import Any

import mindspore
from mindspore import Tensor, nn

from .._compat.tensors import synchronize_tensor
from .._testing import Case

# The positions of the inputs whose gradients each choice computes.
GRADIENT_POSITIONS = {"none": (), "logits": (0,), "both": (0, 1)}


@dataclass(frozen=True)
class Workload:
    case: Case
    mode: str
    gradients: str = "logits"
    interface: str = "class"


class _GraphStep(nn.Cell):
    def __init__(self, loss: nn.Cell, positions: tuple[int, ...]) -> None:
        super().__init__()
        self.step = mindspore.value_and_grad(loss, positions) if positions else loss

    def construct(self, *inputs: Tensor | None) -> Any:
        return self.step(*inputs)


def synchronize_results(results: Any) -> list[Tensor]:
    """Flatten nested tuples of tensors, and wait until the device has computed them."""
    if isinstance(results, tuple):
        return [tensor for result in results for tensor in synchronize_results(result)]
    synchronize_tensor(results)
    return [results]


class Step:
    """Returns the value and then the gradients. It must be called in the workload's mode."""

    def __init__(self, workload: Workload, loss: nn.Cell, inputs: tuple[Tensor | None, ...]) -> None:
        positions = GRADIENT_POSITIONS[workload.gradients]
        self.inputs = inputs
        if workload.mode == "graph":
            self.function = _GraphStep(loss, positions)
        else:
            self.function = mindspore.value_and_grad(loss, positions) if positions else loss

    def __call__(self) -> list[Tensor]:
        return synchronize_results(self.function(*self.inputs))
