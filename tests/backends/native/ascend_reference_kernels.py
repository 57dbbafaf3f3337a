"""Stand-ins for Ascend's kernels, with the arithmetic of their sources in CANN 8.1 and CANN's open repositories.

They compute in float32, apart from sums, and keep each chip's inaccuracies and special cases. So a lowering fails if it
calls a kernel outside its constraints. The saturating arithmetic of the 910A and 310P is not reproduced.
"""

import numpy as np
from mindspore import Tensor

_FUNCTIONS = {}
LEGACY_CHIPS = ("ascend910", "ascend310p")


def register_kernel(name, takes_chip=False):
    """Register a function of the chip if it asks for that, the primitive's attributes, and then its inputs."""

    def register(function):
        _FUNCTIONS[name] = (function, takes_chip)
        return function

    return register


def create_kernel_class(name, chip):
    function, takes_chip = _FUNCTIONS[name]

    class ReferenceKernel:
        def __init__(self, *attributes):
            self.name, self._arguments = name, (chip, *attributes) if takes_chip else attributes

        def __call__(self, *inputs):
            arrays = [x.asnumpy() if isinstance(x, Tensor) else x for x in inputs]
            dtype = next(x.dtype for x in arrays if isinstance(x, np.ndarray))
            with np.errstate(all="ignore"):
                return Tensor(np.array(function(*self._arguments, *arrays), dtype, order="C"))

    return ReferenceKernel


def create_kernel_classes(chip):
    return {name: create_kernel_class(name, chip) for name in _FUNCTIONS}


def reduce_terms(terms, reduction):
    terms = terms.astype(np.float32).astype(np.float64)
    return {"none": terms, "sum": terms.sum(), "mean": terms.mean()}[reduction]


def scale_gradient(grad_output, derivative, reduction):
    assert grad_output.shape == (derivative.shape if reduction == "none" else ())
    return grad_output * derivative / (derivative.size if reduction == "mean" else 1)


def get_weight(weight):
    return 1 if weight is None else weight


@register_kernel("L1LossExt")
def compute_l1(x, y, reduction):
    return reduce_terms(np.abs(x - y), reduction)


@register_kernel("L1LossBackwardExt", takes_chip=True)
def compute_l1_gradient(chip, grad_output, x, y, reduction):
    is_negative = x < y if chip == "ascend950" else (x != y) & ~(x > y)
    return scale_gradient(grad_output, (x > y) * 1.0 - is_negative, reduction)


@register_kernel("SmoothL1Loss")
def compute_smooth_l1(beta, reduction, x, y):
    distance, beta = np.abs(x - y), np.float32(beta)
    return reduce_terms(np.where(distance < beta, distance / 2 * distance * (1 / beta), distance - beta / 2), reduction)


@register_kernel("SmoothL1LossGrad")
def compute_smooth_l1_gradient(beta, reduction, x, y, grad_output):
    # The comparisons see 0 in place of NaN, and the three regions are added.
    compared = np.where(np.isnan(x - y), 0, x - y)
    inner = np.where(np.abs(compared) < beta, (x - y) / np.float32(beta + 1e-6), 0)
    return scale_gradient(grad_output, inner + (compared >= beta) - (compared <= -beta), reduction)


@register_kernel("MSELossExt")
def compute_mse(x, y, reduction):
    return reduce_terms(np.square(x - y), reduction)


@register_kernel("MSELossGradExt")
def compute_mse_gradient(grad_output, x, y, reduction):
    return scale_gradient(grad_output, 2 * (x - y), reduction)


@register_kernel("BCEWithLogitsLoss")
def compute_bce_with_logits(reduction, x, y, weight, pos_weight):
    shift = np.maximum(-x, 0)
    softplus = np.log(np.exp(-shift) + np.exp(-shift - x)) + shift
    terms = (1 - y) * x + ((get_weight(pos_weight) - 1) * y + 1) * softplus
    return reduce_terms(get_weight(weight) * terms, reduction)


@register_kernel("BinaryCrossEntropyWithLogitsBackward")
def compute_bce_with_logits_gradient(grad_output, x, y, weight, pos_weight, reduction):
    positive_part = get_weight(pos_weight) * y
    derivative = (positive_part + 1 - y) / (1 + np.exp(-x)) - positive_part
    return scale_gradient(grad_output, get_weight(weight) * derivative, reduction)


@register_kernel("BinaryCrossEntropy", takes_chip=True)
def compute_bce(chip, reduction, p, y, weight):
    assert weight is None or weight.shape == p.shape
    log_p, log_complement = (np.maximum(np.log(x), np.log(1e-12) if chip in LEGACY_CHIPS else -100) for x in (p, 1 - p))
    return reduce_terms(get_weight(weight) * -(y * log_p + (1 - y) * log_complement), reduction)


@register_kernel("BinaryCrossEntropyGrad")
def compute_bce_gradient(reduction, p, y, grad_output, weight):
    return scale_gradient(grad_output, get_weight(weight) * (p - y) / np.maximum(p * (1 - p), 1e-12), reduction)


@register_kernel("KLDiv")
def compute_kl_divergence(x, y, reduction, log_target):
    return reduce_terms(np.exp(y) * (y - x) if log_target else y * (np.log(np.where(y == 0, 1, y)) - x), reduction)


@register_kernel("KLDivLoss")
def compute_legacy_kl_divergence(reduction, x, y):
    assert reduction in ("none", "sum")
    tiny, positive = np.float32(1.18e-38), np.maximum(y, 0)
    return reduce_terms(positive / (positive + tiny) * (y * (np.log(np.maximum(y, tiny)) - x)), reduction)


@register_kernel("CrossEntropyLossGrad")
def compute_cross_entropy_gradient(grad_output, log_probs, labels, weight, grad_z_loss, log_sum_exp, reduction):
    assert (weight, grad_z_loss, log_sum_exp, reduction) == (None, None, None, "none")
    assert labels.dtype == np.int64
    assert len(labels) <= 200_000
    assert grad_output.shape == labels.shape
    assert ((labels >= 0) & (labels < log_probs.shape[1])).all()
    return grad_output[:, None] * np.exp(log_probs) - grad_output[:, None] * np.eye(log_probs.shape[1])[labels]


@register_kernel("ConstantPadND")
def pad_with_constant(x, widths, value):
    pairs = np.reshape(widths, (-1, 2))[::-1]
    return np.pad(x, [(0, 0)] * (x.ndim - len(pairs)) + pairs.tolist(), constant_values=value)


@register_kernel("ClampTensor")
def clamp_to_bounds(x, low, high):
    return np.minimum(np.maximum(x, low), high)


@register_kernel("LogSoftmax")
def compute_log_softmax(axis, x):
    # The CPU's kernel confines a NaN to its own class, unlike the formula.
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, np.float64, keepdims=True).astype(np.float32))


@register_kernel("SoftmaxBackward")
def compute_softmax_gradient(grad_output, probabilities, axis):
    return probabilities * (grad_output - (grad_output * probabilities).sum(axis, keepdims=True))


@register_kernel("LinalgVectorNorm")
def compute_vector_norm(x, order, axes, keeps_axes, dtype):
    if order == np.inf:
        return np.abs(x).max(axes, keepdims=keeps_axes)
    assert order == 2
    return np.sqrt(reduce_terms(np.square(x), "none").sum(axes, keepdims=keeps_axes))


@register_kernel("MatMulExt", takes_chip=True)
def multiply_matrices(chip, first, second):
    dtype = np.float16 if chip in LEGACY_CHIPS else np.float32
    return np.matmul(first.astype(dtype), second.astype(dtype), dtype=np.float64)


@register_kernel("Tanh", takes_chip=True)
def compute_tanh(chip, x):
    # From the 910B on, a polynomial serves |x| < 0.55.
    growth = np.exp(2 * np.minimum(x, 20))
    return np.where((chip not in LEGACY_CHIPS) & (np.abs(x) < 0.55), np.tanh(x), (growth - 1) / (growth + 1))


register_kernel("Clone")(np.copy)
register_kernel("Cosh")(np.cosh)
register_kernel("Dot")(lambda x, y: reduce_terms(x * y, "sum"))
register_kernel("IndexSelect")(lambda table, axis, indices: np.take(table, indices, axis))
# The CPU has these kernels, but they lose digits that Ascend's keep.
register_kernel("Log1p")(np.log1p)
register_kernel("SoftplusExt")(lambda x: np.where(x > 20, x, np.logaddexp(0, x)))
