"""Stand-ins for the Ascend kernels that the CPU lacks, written from the formulas in CANN's operator documentation.

Each computes in float64 and rounds to float32 where the kernel stores a result. They have no guards of their own:
0 · inf is NaN here, so a lowering that relies on an undocumented special case fails.
"""

import numpy as np
from mindspore import Tensor

REFERENCE_KERNELS = {}


def register_kernel(name):
    """Wrap a function of the primitive's attributes and then its inputs as a primitive class."""

    def register(function):
        class ReferenceKernel:
            def __init__(self, *attributes):
                self.name, self._attributes = name, attributes

            def __call__(self, *inputs):
                arrays = [x.asnumpy() if isinstance(x, Tensor) else x for x in inputs]
                dtype = next(x.dtype for x in arrays if isinstance(x, np.ndarray))
                widened = [x.astype(np.float64) if getattr(x, "dtype", None) == np.float32 else x for x in arrays]
                with np.errstate(all="ignore"):
                    return Tensor(np.array(function(*self._attributes, *widened), dtype, order="C"))

        REFERENCE_KERNELS[name] = ReferenceKernel
        return function

    return register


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


@register_kernel("L1LossBackwardExt")
def compute_l1_gradient(grad_output, x, y, reduction):
    # The documentation gives no formula. CANN's published kernel compares the inputs.
    return scale_gradient(grad_output, (x > y) * 1.0 - (x < y), reduction)


@register_kernel("MSELossExt")
def compute_mse(x, y, reduction):
    return reduce_terms(np.square(x - y), reduction)


@register_kernel("MSELossGradExt")
def compute_mse_gradient(grad_output, x, y, reduction):
    return scale_gradient(grad_output, 2 * (x - y), reduction)


@register_kernel("BCEWithLogitsLoss")
def compute_bce_with_logits(reduction, x, y, weight, pos_weight):
    terms = get_weight(pos_weight) * y * np.logaddexp(0, -x) + (1 - y) * np.logaddexp(0, x)
    return reduce_terms(get_weight(weight) * terms, reduction)


@register_kernel("BinaryCrossEntropyWithLogitsBackward")
def compute_bce_with_logits_gradient(grad_output, x, y, weight, pos_weight, reduction):
    positive_part = get_weight(pos_weight) * y
    derivative = (positive_part + 1 - y) / (1 + np.exp(-x)) - positive_part
    return scale_gradient(grad_output, get_weight(weight) * derivative, reduction)


@register_kernel("BinaryCrossEntropy")
def compute_bce(reduction, p, y, weight):
    # CANN declares this kernel and its gradient compatible with PyTorch's, which documents the bound.
    assert weight is None or weight.shape == p.shape
    terms = -y * np.maximum(np.log(p), -100) - (1 - y) * np.maximum(np.log1p(-p), -100)
    return reduce_terms(get_weight(weight) * terms, reduction)


@register_kernel("BinaryCrossEntropyGrad")
def compute_bce_gradient(reduction, p, y, grad_output, weight):
    return scale_gradient(grad_output, get_weight(weight) * (p - y) / np.maximum(p * (1 - p), 1e-12), reduction)


@register_kernel("KLDiv")
def compute_kl_divergence(x, y, reduction, log_target):
    return reduce_terms(np.exp(y) * (y - x) if log_target else np.where(y <= 0, np.nan, y * (np.log(y) - x)), reduction)


@register_kernel("CrossEntropyLossGrad")
def compute_cross_entropy_gradient(grad_output, log_probs, labels, weight, grad_z_loss, log_sum_exp, reduction):
    assert (weight, grad_z_loss, log_sum_exp, reduction) == (None, None, None, "none")
    assert labels.dtype == np.int64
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
    shifted = (x - x.max(axis, keepdims=True)).astype(np.float32).astype(np.float64)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@register_kernel("SoftmaxBackward")
def compute_softmax_gradient(grad_output, probabilities, axis):
    return probabilities * (grad_output - (grad_output * probabilities).sum(axis, keepdims=True))


@register_kernel("LinalgVectorNorm")
def compute_vector_norm(x, order, axes, keeps_axes, dtype):
    if order == np.inf:
        return np.abs(x).max(axes, keepdims=keeps_axes)
    assert order == 2
    return np.sqrt(reduce_terms(np.square(x), "none").sum(axes, keepdims=keeps_axes))


register_kernel("Clone")(np.copy)
register_kernel("Cosh")(np.cosh)
register_kernel("Dot")(np.dot)
register_kernel("IndexSelect")(lambda table, axis, indices: np.take(table, indices, axis))
register_kernel("MatMulExt")(np.matmul)
# The CPU has these kernels, but they lose digits that the documented formulas keep.
register_kernel("Expm1")(np.expm1)
register_kernel("Log1p")(np.log1p)
register_kernel("SoftplusExt")(lambda x: np.where(x > 20, x, np.logaddexp(0, x)))
register_kernel("Tanh")(np.tanh)
