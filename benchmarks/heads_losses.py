"""The losses of `heads.py` in MindSpore: on the package, and as a user would write them without it."""

from collections.abc import Callable
from typing import Any

import mindspore
from mindspore import Tensor, nn, ops

from mindspore_losses import functional


def compute_mean(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    return functional.linear_cross_entropy(hidden, weight, labels)


def compute_token_losses(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    return functional.linear_cross_entropy(hidden, weight, labels, reduction="none").mean()


def compute_capped_mean(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    return functional.linear_cross_entropy(hidden, weight, labels, softcap=30.0, z_loss=1e-4)


def compute_log_probs(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    return -functional.linear_token_log_probs(hidden, weight, labels)[0].mean()


def compute_log_probs_and_entropy(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    log_probs, entropy = functional.linear_token_log_probs(hidden, weight, labels)
    return -(log_probs + 0.01 * entropy).mean()


def compute_distillation(hidden: Tensor, weight: Tensor, teacher_hidden: Tensor, teacher_weight: Tensor) -> Tensor:
    return functional.linear_distillation_loss(hidden, weight, teacher_hidden, teacher_weight, temperature=2.0)


def compose_mean(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    return ops.cross_entropy(ops.dense(hidden, weight), labels)


def compose_distillation(hidden: Tensor, weight: Tensor, teacher_hidden: Tensor, teacher_weight: Tensor) -> Tensor:
    student = ops.log_softmax(ops.dense(hidden, weight) / 2)
    teacher = ops.stop_gradient(ops.log_softmax(ops.dense(teacher_hidden, teacher_weight) / 2))
    return 4 * (teacher.exp() * (teacher - student)).sum(-1).mean()


LOSSES: dict[str, Callable[..., Tensor]] = {
    "mean": compute_mean,
    "none": compute_token_losses,
    "softcap": compute_capped_mean,
    "log_probs": compute_log_probs,
    "entropy": compute_log_probs_and_entropy,
    "distillation": compute_distillation,
}
HAND_WRITTEN_LOSSES: dict[str, Callable[..., Tensor]] = {"mean": compose_mean, "distillation": compose_distillation}


class TrainingStep(nn.Cell):
    def __init__(self, loss: Callable[..., Tensor], positions: tuple[int, ...]) -> None:
        super().__init__()
        self.step = mindspore.value_and_grad(loss, positions)

    def construct(self, *inputs: Tensor) -> Any:
        return self.step(*inputs)
