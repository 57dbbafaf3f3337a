"""The losses of `mindspore.mint` that differ from their counterparts in `nn` and `ops`."""

from dataclasses import replace
from typing import Any

from .._compiler import functions as F
from .._compiler.dtypes import FLOAT_DTYPES
from .._compiler.ir import Node
from . import classification
from .spec import LossSpec


def _make_class_weight_constant(spec: LossSpec) -> LossSpec:
    """With class indices, mint's kernel passes no gradient to the class weights."""

    def compute_loss(logits: Node, labels: Node, weight: Node | None, *others: Node | None, **options: Any) -> Node:
        if weight is not None and labels.dtype not in FLOAT_DTYPES:
            weight = F.stop_gradient(weight)
        return spec.formula(logits, labels, weight, *others, **options)

    return replace(spec, inputs=classification.INPUTS, formula=compute_loss)


CROSS_ENTROPY = _make_class_weight_constant(classification.CROSS_ENTROPY)
NLL = _make_class_weight_constant(classification.NLL)
