"""Where each vendor kernel may run. A lowering that is refused a kernel emits the portable ops of `composed`.

The rows follow the kernels' sources in CANN 8.1, CANN's open repositories and MindSpore 2.10. A chip is left out of a
row if it lacks the kernel, gets another result from it, or runs the portable ops faster. An unknown chip is in none.
"""

from functools import lru_cache
from math import inf, nan
from typing import NamedTuple

from .._compiler.functions import Operand
from .._compiler.ir import Node, Op
from .._compiler.shapes import DYNAMIC_RANK, is_known
from .target import Target

Interval = tuple[float, float]

# CANN's kernels take no more axes, nor do BroadcastTo and the GPU's Select.
MAX_RANK = 8
# An option's square, and its quotients with ordinary errors, are then far from the limits of float32.
MODERATE_RANGE = (1e-15, 1e12)

_910A, _310P, _950 = ("ascend910",), ("ascend310p",), ("ascend950",)
_910B = ("ascend910b", "ascend910_93")
_FROM_910B = (*_910B, *_950)
_ASCEND = (*_910A, *_310P, *_FROM_910B)
_NO_GE = ("eager", "graph")


class KernelConstraint(NamedTuple):
    """The limits apply to the kernel's main operand."""

    # Separated by spaces.
    kernels: str
    # `Target.chip`, "CPU" or "GPU".
    chips: tuple[str, ...]
    # Values of `Target.executor`. "GE" needs a converter that keeps every attribute, and "eager" an aclnn kernel.
    executors: tuple[str, ...] = ("eager", "graph", "GE")
    # None for any dtype. The losses compute 16-bit inputs in float32.
    dtypes: tuple[str, ...] | None = ("float32",)
    ranks: range = range(1, MAX_RANK + 1)
    max_row_count: float = inf
    max_size: float = inf
    # The scalar option must lie in one of these.
    option_ranges: tuple[Interval, ...] = ()


_ANY_RANK = range(MAX_RANK + 1)

CONSTRAINTS = (
    KernelConstraint("L1LossExt MSELossExt Dot", _ASCEND, _NO_GE),
    # On the 910B the slope at NaN is -1. The 910A and 310P have no NaN.
    KernelConstraint("L1LossBackwardExt", (*_910A, *_310P, *_950), _NO_GE),
    KernelConstraint("MSELossGradExt", (*_310P, *_FROM_910B), _NO_GE),
    KernelConstraint("SmoothL1Loss", (*_ASCEND, "GPU"), option_ranges=(MODERATE_RANGE,)),
    KernelConstraint("SmoothL1LossGrad", ("GPU",), option_ranges=(MODERATE_RANGE,)),
    # It divides by beta + 1e-6. With beta 0 it only compares, and gives L1's slope, with 0 at a tie and at NaN.
    KernelConstraint("SmoothL1LossGrad", _910B, option_ranges=((0, 0), (0.1, MODERATE_RANGE[1]))),
    KernelConstraint("SmoothL1LossGrad", (*_910A, *_310P, *_950), option_ranges=((0.1, MODERATE_RANGE[1]),)),
    KernelConstraint("BCEWithLogitsLoss LogSoftmax Softmax", (*_ASCEND, "CPU", "GPU")),
    KernelConstraint("Sigmoid", (*_ASCEND, "CPU", "GPU"), ranks=_ANY_RANK),
    KernelConstraint("BinaryCrossEntropyWithLogitsBackward LogSoftmaxGrad SoftmaxBackward", _ASCEND),
    # The kernel object keeps the transposition of an earlier call, and eager mode shares it with the user's calls.
    KernelConstraint("LogSoftmaxGrad", ("GPU",), ("graph",), ranks=range(2, 3)),
    # The 910A and 310P clamp the probability at 1e-12, and not its logarithm at -100.
    KernelConstraint("BinaryCrossEntropy BinaryCrossEntropyGrad NanToNum", _FROM_910B),
    # It bounds the denominator by 1e-12, as the definition does.
    KernelConstraint("BinaryCrossEntropyGrad", ("CPU",)),
    # GE drops `reduction` and `log_target`. The NaN for a negative target would set a 910A's overflow flag.
    KernelConstraint("KLDiv", _FROM_910B, _NO_GE),
    KernelConstraint("KLDivLoss ReluGrad", (*_910A, *_910B), ("graph", "GE")),
    # It keeps 21 bytes for each row in on-chip memory, without a check.
    KernelConstraint("CrossEntropyLossGrad", _FROM_910B, _NO_GE, ranks=range(2, 3), max_row_count=200_000),
    KernelConstraint("LinalgVectorNorm", (*_910A, *_FROM_910B, "ascend310b"), _NO_GE),
    # Filters need all 24 bits. The 910A and 310P multiply in float16, and convolutions on accelerators in 11 bits.
    KernelConstraint("MatMulExt", _FROM_910B, ranks=range(2, MAX_RANK + 1)),
    KernelConstraint("Conv2D", ("CPU",), ranks=range(2, MAX_RANK + 1)),
    # They start from a row's first element, and compare with < or >. So only a leading NaN is kept.
    KernelConstraint("ArgMaxWithValue ArgMinWithValue", ("CPU",)),
    # Elsewhere it cancels near 0.
    KernelConstraint("Tanh", _FROM_910B, ranks=_ANY_RANK),
    # Its relative error reaches 3.6e-4 on the 910B, and it cancels near 0 on older chips.
    KernelConstraint("Expm1", ()),
    KernelConstraint("ClampTensor Cosh Log1p", _ASCEND, ranks=_ANY_RANK),
    KernelConstraint("SoftplusExt", _ASCEND, _NO_GE, ranks=_ANY_RANK),
    KernelConstraint("ClampScalar GatherD", _FROM_910B, dtypes=None),
    KernelConstraint("IndexSelect", _FROM_910B, _NO_GE, dtypes=None),
    KernelConstraint("Clone ConstantPadND Div MeanExt Sub SumExt", _ASCEND, _NO_GE, None, _ANY_RANK),
    # It holds its tolerance in float16.
    KernelConstraint("IsClose", _FROM_910B, _NO_GE),
    # With operands that broadcast.
    KernelConstraint("Select", _ASCEND, dtypes=None, ranks=_ANY_RANK),
    # The GPU's kernel indexes with `int`. On Ascend a comparison and a Select take fewer passes.
    KernelConstraint("UnsortedSegmentSum", ("GPU",), dtypes=None, max_size=2**31 - 1),
    KernelConstraint("UnsortedSegmentSum", ("CPU",), dtypes=None),
)
# Under GE these need known shapes: MindSpore rewrites them as other ops, or compares their operands' shapes.
_STATIC_UNDER_GE = """
    BinaryCrossEntropyWithLogitsBackward ClampScalar ClampTensor KLDivLoss MatMulExt Select SoftmaxBackward
"""
# The portable graph has no other product, so no chip is left out.
ASCEND_MATMUL_DTYPES = ("float16", "bfloat16", "float32")

_ROWS = {(name, chip): row for row in CONSTRAINTS for name in row.kernels.split() for chip in row.chips}
_OPTION_LIMITS = {0, inf, *(limit for row in CONSTRAINTS for interval in row.option_ranges for limit in interval)}


@lru_cache(maxsize=256)
def round_option_bounds(values: tuple[float, ...]) -> Interval:
    """The smallest interval between limits of the table that holds `values`, for `Target.option_bounds`."""
    low, high = min(values, default=0), max(values, default=inf)
    return max((x for x in _OPTION_LIMITS if x <= low), default=-inf), min(x for x in _OPTION_LIMITS if x >= high)


def is_option_in_range(option: Operand, interval: Interval, target: Target) -> bool:
    if not isinstance(option, Node):
        low = high = option
    else:
        bounds = {Op.CONSTANT: (option.attributes,) * 2, Op.OPTION: target.option_bounds}
        low, high = bounds.get(option.op, (-inf, inf))
    return bool(interval[0] <= low and high <= interval[1])


def _find_kernel_violation(name: str, x: Node, target: Target, option: Operand) -> str | None:
    chip = target.chip or target.device
    row = _ROWS.get((name, chip))
    if row is None:
        return f"is not used on {'an unknown chip' if chip == 'Ascend' else f'the {chip}'}"
    if target.executor not in row.executors:
        return "has no faithful form for GE" if target.executor == "GE" else f"is not used in {target.mode} mode"
    if target.executor == "GE" and name in _STATIC_UNDER_GE.split() and not is_known(x.shape):
        return "has no form for GE with dynamic shapes"
    if row.dtypes is not None and x.dtype not in row.dtypes:
        return f"computes in {' or '.join(row.dtypes)}"
    if x.shape == DYNAMIC_RANK or len(x.shape) not in row.ranks or 0 in x.shape:
        return f"needs an input that is not empty, with {row.ranks[0]} to {row.ranks[-1]} axes"
    # An unknown size exceeds any limit.
    if (x.shape[0] if x.shape and is_known(x.shape[:1]) else inf) > row.max_row_count:
        return f"takes at most {row.max_row_count} rows"
    if (x.size if is_known(x.shape) else inf) > row.max_size:
        return f"takes at most {row.max_size} elements"
    if row.option_ranges and not any(is_option_in_range(option, interval, target) for interval in row.option_ranges):
        return f"is accurate only for an option in {' or '.join(str(list(r)) for r in row.option_ranges)}"
    return None


def find_violation(kernels: str, x: Node, target: Target, option: Operand = nan) -> str | None:
    """Why one of the space-separated `kernels` may not run on the operand `x`, or None if all may."""
    violations = ((name, _find_kernel_violation(name, x, target, option)) for name in kernels.split())
    return next((f"{name} {text}" for name, text in violations if text), None)


def supports_kernels(kernels: str, x: Node, target: Target, option: Operand = nan) -> bool:
    return find_violation(kernels, x, target, option) is None
