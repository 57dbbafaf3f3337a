"""A traced formula gives what the same Python gives on tensors, or it is not traced."""

import math
from collections import deque
from enum import Enum, IntEnum
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import assert_close, make_tensor
from mindspore import Tensor, mint, ops

from mindspore_losses import RegressionLoss
from mindspore_losses._fusion.formulas import trace_formula


def try_trace_formula(formula):
    return trace_formula(formula).formula


class Norm(Enum):
    L1 = "l1"
    L2 = "l2"


class Order(IntEnum):
    FIRST = 1


def compute_absolute(x):
    return abs(x)


L1, POWERS, SENTINEL = Norm.L1, [1], object()


class BranchingLoss(RegressionLoss):
    """|d| if `condition(self)` holds, and d² otherwise."""

    def __init__(self, condition):
        super().__init__()
        self.condition = condition
        self.norm, self.order, self.powers, self.pair, self.sentinel = L1, Order.FIRST, POWERS, (1, L1), SENTINEL
        self.function, self.builtin, self.op, self.scalar_function = compute_absolute, abs, ops.abs, math.exp
        self.table, self.settings, self.queue = {L1: 1}, SimpleNamespace(norm=L1), deque([1])
        self.flag = Tensor(True)

    def formula(self, error, logits, labels):
        return abs(error) if self.condition(self) else ops.square(error)


TRACEABLE_CONDITIONS = {
    "enum is": lambda self: self.norm is L1,
    "enum is attribute": lambda self: self.norm is Norm.L1,
    "enum is other": lambda self: self.norm is Norm.L2,
    "enum !=": lambda self: self.norm != Norm.L1,
    "enum == value": lambda self: self.norm == "l1",
    "enum value": lambda self: self.norm.value == "l1",
    "enum in set": lambda self: self.norm in {Norm.L1, Norm.L2},
    "int enum": lambda self: self.order == 1,
    "list ==": lambda self: self.powers == [1],
    "list == tuple": lambda self: self.powers == (1,),
    "list is": lambda self: self.powers is POWERS,
    "tuple ==": lambda self: self.pair == (1, Norm.L1),
    "dict lookup": lambda self: self.table[Norm.L1] == 1,
    "function is": lambda self: self.function is compute_absolute,
    "function ==": lambda self: self.function == compute_absolute,
    "builtin is": lambda self: self.builtin is abs,
    "op is": lambda self: self.op is ops.abs,
    "op is other": lambda self: self.op is ops.square,
    "math is": lambda self: self.scalar_function is math.exp,
    "method ==": lambda self: self.formula == self.formula,
    "sentinel is": lambda self: self.sentinel is SENTINEL,
    "nested attribute": lambda self: self.settings.norm is L1,
    "class name": lambda self: self.__class__.__name__ == "BranchingLoss",
    "scalar functions": lambda self: math.isclose(np.sqrt(4.0), 2),
    "isinstance": lambda self: isinstance(self.norm, Norm),
    "type": lambda self: type(self.powers) is list,
    "hasattr": lambda self: hasattr(self, "norm"),
    "list truth": lambda self: bool(self.powers),
}
OTHER_CONDITIONS = {
    "format": lambda self: f"{self.norm}" == "Norm.L1",
    "object ==": lambda self: self.settings == self.settings,
    "object truth": lambda self: bool(self.queue),
    "tensor truth": lambda self: bool(self.flag),
}


@pytest.mark.parametrize("name", [*TRACEABLE_CONDITIONS, *OTHER_CONDITIONS])
def test_python_condition_selects_the_same_branch(name):
    condition = {**TRACEABLE_CONDITIONS, **OTHER_CONDITIONS}[name]
    loss = BranchingLoss(condition)
    assert_close(loss(make_tensor([3]), make_tensor([0])), 3 if condition(loss) else 9)
    assert name in OTHER_CONDITIONS or try_trace_formula(loss.formula) is not None


HISTORY = []


def catch_exception(error, logits, labels):
    try:
        return ops.cos(error)
    except:  # noqa: E722
        return error


def append_to_list(error, logits, labels):
    HISTORY.append(1)
    return error


def read_alias_after_assignment(error, logits, labels):
    total = error
    total += 1
    return total * error


def match_sequence(error, logits, labels, queue=deque([1])):  # noqa: B006
    match queue:
        case [_]:
            return error
    return -error


@ops.constexpr
def square(x):
    return x


UNTRACEABLE_FORMULAS = {
    "try": catch_exception,
    "side effect": append_to_list,
    "alias": read_alias_after_assignment,
    "match": match_sequence,
    "boolean sum": lambda error, logits, labels: (error > 0) + (labels > 0),
    "float condition": lambda error, logits, labels: ops.where(error, logits, labels),
    "branch on values": lambda error, logits, labels: max(error, 0),
    "mint.select": lambda error, logits, labels: mint.select(error > 0, 0, 1),
    "keyword": lambda error, logits, labels: ops.div(error, 2, rounding_mode="floor"),
    "reduction": lambda error, logits, labels: error - error.mean(),
    "constexpr with an op's name": lambda error, logits, labels: square(error),
}


@pytest.mark.parametrize("name", UNTRACEABLE_FORMULAS)
def test_formula_that_could_differ_is_not_traced(name):
    assert try_trace_formula(UNTRACEABLE_FORMULAS[name]) is None
    assert not HISTORY


def test_traces_are_equal_only_for_equal_constants():
    def trace_with_constant(value):
        return try_trace_formula(lambda error, logits, labels: value / error)

    assert trace_with_constant(math.nan) == trace_with_constant(float("nan")) is not None
    assert trace_with_constant(0.0) != trace_with_constant(-0.0)
    # The constant 1 is not the value with index 1.
    assert trace_with_constant(1) != try_trace_formula(lambda error, logits, labels: logits / error)
