"""The meaning of each elementwise op, in NumPy. Constant folding, host scalars and the interpreter use it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .ir import Op

ELEMENTWISE_FUNCTIONS: dict[Op, Callable[..., Any]] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: np.divide,
    Op.NEG: np.negative,
    Op.ABS: np.abs,
    Op.SIGN: lambda x: np.where(np.isnan(x), np.zeros_like(x), np.sign(x)),
    Op.SQUARE: np.square,
    Op.SQRT: np.sqrt,
    Op.EXP: np.exp,
    Op.LOG: np.log,
    Op.SIN: np.sin,
    Op.COS: np.cos,
    Op.ATAN: np.arctan,
    Op.FLOOR: np.floor,
    Op.MAXIMUM: lambda a, b: np.where(a > b, a, b),
    Op.MINIMUM: lambda a, b: np.where(a < b, a, b),
    Op.LESS: np.less,
    Op.LESS_EQUAL: np.less_equal,
    Op.EQUAL: np.equal,
    Op.NOT_EQUAL: np.not_equal,
    Op.LOGICAL_AND: np.logical_and,
    Op.LOGICAL_OR: np.logical_or,
    Op.SELECT: np.where,
    Op.LOG1P: np.log1p,
    Op.EXPM1: np.expm1,
    Op.TANH: np.tanh,
    Op.SIGMOID: lambda x: np.exp(-np.logaddexp(0, -x)),
    Op.SOFTPLUS: lambda x: np.logaddexp(0, x),
    Op.POW: np.power,
    Op.CLAMP: lambda x, low, high: np.minimum(np.maximum(x, low), high),
    Op.RELU: lambda x: np.maximum(x, 0),
    Op.MULTIPLY_NO_NAN: lambda factor, x: factor * np.where((factor == 0) & np.isinf(x), 0, x),
    Op.SAFE_SQRT: np.sqrt,
}
