"""The cross-entropy of a linear layer. A case's shape is that of the hidden states."""

from functools import partial
from typing import Any

import numpy as np
from mindspore import Tensor, nn, ops
from numpy.random import Generator

from ... import functional, linear
from ..baselines import wrap_built_in
from ..generators import generate_normal
from ..loss_info import Case, ErrorInput, LossInfo
from ..reference import Array, Reference, TermSum
from .classification import compute_cross_entropy_reference
from .regression import create_option_errors


def compute_linear_cross_entropy_reference(
    hidden: Array, weight: Array, labels: Array, bias: Array, **options: Any
) -> Reference:
    reference = compute_cross_entropy_reference(hidden @ weight.T + bias, labels, class_axis=-1, **options)

    def compute_vjp(grad_output: Array) -> tuple[TermSum | None, ...]:
        grad_logits = TermSum.wrap(reference.vjp(grad_output)[0])
        rows, hidden_rows = grad_logits.apply(lambda x: x.reshape(-1, len(weight))), hidden.reshape(-1, weight.shape[1])
        grad_hidden = TermSum(grad_logits.value @ weight, grad_logits.magnitude @ np.abs(weight))
        grad_weight = TermSum(rows.value.T @ hidden_rows, rows.magnitude.T @ np.abs(hidden_rows))
        return grad_hidden, grad_weight, None, rows.apply(partial(np.sum, axis=0))

    return Reference(reference.value, compute_vjp)


def _generate_inputs(case: Case, generator: Generator) -> list[Array]:
    """Without a `class_count`, there are 8 classes per token, which is about the ratio in a language model."""
    hidden, hidden_size = generate_normal(case.shape, case.dtype, generator), case.shape[-1]
    class_count = case.class_count or max(8 * hidden.size // max(hidden_size, 1), 8)
    weight = generate_normal((class_count, hidden_size), "float32", generator) * max(hidden_size, 1) ** -0.5
    labels = np.asarray(generator.integers(0, class_count, case.shape[:-1])).astype(case.label_dtype or "int32")
    return [
        hidden,
        weight.astype(case.dtype, copy=False),
        labels,
        generate_normal((class_count,), case.dtype, generator),
    ]


class _DenseThenBuiltIn(nn.Cell):
    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.loss = wrap_built_in("CrossEntropyLoss")(**options)

    def construct(self, hidden: Tensor, weight: Tensor, labels: Tensor, bias: Tensor) -> Tensor:
        assert self.loss is not None
        result = self.loss(ops.dense(hidden.reshape(-1, hidden.shape[-1]), weight, bias), labels.reshape(-1))
        return result.reshape(labels.shape) if result.ndim else result


_HIDDEN, _WEIGHT, _LABELS = np.zeros((4, 3), np.float32), np.zeros((5, 3), np.float32), np.zeros(4, np.int32)

LOSSES = {
    "linear_cross_entropy": LossInfo(
        loss_class=linear.LinearCrossEntropyLoss,
        function=functional.linear_cross_entropy,
        reference=compute_linear_cross_entropy_reference,
        generate_inputs=_generate_inputs,
        benchmark_shape=(640, 128),
        options={"label_smoothing": 0.1, "ignore_index": 1},
        full_case={"class_count": 7},
        extra_cases=[{"shape": (19,), "label_dtype": "int64"}],
        error_inputs=[
            ErrorInput(ValueError, r"(?=.*\(4, 3\)).*\(3, 5\)", inputs=(_HIDDEN, _WEIGHT.T.copy(), _LABELS)),
            ErrorInput(ValueError, r"(?=.*\(4, 3\)).*\(2,\)", inputs=(_HIDDEN, _WEIGHT, _LABELS[:2])),
            ErrorInput(ValueError, r"bias.*\(3,\)", inputs=(_HIDDEN, _WEIGHT, _LABELS, _HIDDEN[0])),
            *create_option_errors("label_smoothing", 1.1),
        ],
        ranks=range(1, 10),
        class_axis=-1,
        supports_float_labels=False,
        has_half_precision_matmul=True,
        create_built_in=_DenseThenBuiltIn,
    ),
}
