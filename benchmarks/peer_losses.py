"""The catalog's losses at their default options, for JAX and PyTorch. `xp` has what the two spell differently.

A function has the name of its row in `LOSSES`. `torch_implementations.py` prefers PyTorch's own losses to these.
"""

import math
from types import SimpleNamespace
from typing import Any

_GAUSSIAN = [math.exp(-0.5 * (offset / 1.5) ** 2) for offset in range(-5, 6)]
GAUSSIAN_TAPS = [tap / sum(_GAUSSIAN) for tap in _GAUSSIAN]
_C1, _C2 = 0.01**2, 0.03**2
_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
_COMMON_FUNCTIONS = ("minimum", "maximum", "arctan", "where", "log", "exp", "sqrt", "clip", "arange", "concatenate")


def create_namespace(module: Any, activations: Any, **functions: Any) -> Any:
    """`xp` from a framework's array module, the module of its activations, and the functions that it spells its way."""
    common = {name: getattr(module, name) for name in _COMMON_FUNCTIONS}
    common |= {name: getattr(activations, name) for name in ("relu", "sigmoid", "log_softmax", "logsumexp", "softmax")}
    return SimpleNamespace(**common, **functions)


def l1(xp: Any, x: Any, y: Any) -> Any:
    return abs(x - y).mean()


def masked_l1(xp: Any, x: Any, y: Any, mask: Any) -> Any:
    return (abs(x - y) * mask).sum() / (mask.sum() * (math.prod(x.shape) // math.prod(mask.shape)))


def mse(xp: Any, x: Any, y: Any) -> Any:
    return ((x - y) ** 2).mean()


def rmse(xp: Any, x: Any, y: Any) -> Any:
    return xp.sqrt(mse(xp, x, y))


def squared(xp: Any, x: Any, y: Any) -> Any:
    return 0.5 * mse(xp, x, y)


def huber(xp: Any, x: Any, y: Any) -> Any:
    distance = abs(x - y)
    return xp.where(distance < 1, 0.5 * distance**2, distance - 0.5).mean()


def charbonnier(xp: Any, x: Any, y: Any) -> Any:
    return xp.sqrt((x - y) ** 2 + 1e-6).mean()


def log_cosh(xp: Any, x: Any, y: Any) -> Any:
    return (x - y + xp.softplus(-2 * (x - y)) - math.log(2)).mean()


def quantile(xp: Any, x: Any, y: Any) -> Any:
    return xp.maximum(-0.5 * (x - y), 0.5 * (x - y)).mean()


def relative_l2(xp: Any, x: Any, y: Any) -> Any:
    return (xp.sqrt(((x - y) ** 2).sum(1)) / xp.sqrt((y * y).sum(1))).mean()


def cross_entropy(xp: Any, x: Any, labels: Any) -> Any:
    return (xp.logsumexp(x, 1) - xp.gather(x, labels)).mean()


def dense_cross_entropy(xp: Any, x: Any, y: Any) -> Any:
    return -(y * xp.log_softmax(x, 1)).sum(1).mean()


def nll(xp: Any, x: Any, labels: Any) -> Any:
    return -xp.gather(x, labels).mean()


def bce(xp: Any, x: Any, y: Any) -> Any:
    return xp.bce_with_logits(x, y).mean()


def binary_cross_entropy(xp: Any, x: Any, y: Any) -> Any:
    return -(y * xp.clip(xp.log(x), -100, None) + (1 - y) * xp.clip(xp.log(1 - x), -100, None)).mean()


def kl_div(xp: Any, x: Any, y: Any) -> Any:
    return xp.where(y > 0, y * (xp.log(y) - x), 0.0).mean()


def sigmoid_focal(xp: Any, x: Any, y: Any) -> Any:
    p = xp.sigmoid(x)
    return ((0.25 * y + 0.75 * (1 - y)) * (y * (1 - p) + (1 - y) * p) ** 2 * xp.bce_with_logits(x, y)).mean()


def softmax_focal(xp: Any, x: Any, labels: Any) -> Any:
    entropy = xp.logsumexp(x, 1) - xp.gather(x, labels)
    return ((1 - xp.exp(-entropy)) ** 2 * entropy).mean()


def soft_dice(xp: Any, x: Any, labels: Any) -> Any:
    p, t = xp.softmax(x, 1), labels[:, None] == xp.arange(x.shape[1])[:, None, None]
    return (1 - (2 * (p * t).sum((2, 3)) + 1e-5) / ((p + t).sum((2, 3)) + 1e-5)).mean()


def _compare_windows(xp: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """The luminance and the structure factor of each window."""
    mean_x, mean_y = xp.filter_windows(x), xp.filter_windows(y)
    product, squares = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
    covariance, variances = xp.filter_windows(x * y) - product, xp.filter_windows(x * x + y * y) - squares
    return (2 * product + _C1) / (squares + _C1), (2 * covariance + _C2) / (variances + _C2)


def ssim(xp: Any, x: Any, y: Any) -> Any:
    luminance, structure = _compare_windows(xp, x, y)
    return 1 - (luminance * structure).mean()


def _downsample_images(xp: Any, images: Any) -> Any:
    images = xp.concatenate((images, images[:, :, -1:]), 2) if images.shape[2] % 2 else images
    images = xp.concatenate((images, images[..., -1:]), 3) if images.shape[3] % 2 else images
    return images.reshape(*images.shape[:2], images.shape[2] // 2, 2, -1, 2).mean((3, 5))


def multi_scale_ssim(xp: Any, x: Any, y: Any) -> Any:
    similarity = 1.0
    for weight in _SCALE_WEIGHTS[:-1]:
        similarity = similarity * xp.relu(_compare_windows(xp, x, y)[1].mean((2, 3))) ** weight
        x, y = _downsample_images(xp, x), _downsample_images(xp, y)
    luminance, structure = _compare_windows(xp, x, y)
    return 1 - (similarity * xp.relu((luminance * structure).mean((2, 3))) ** _SCALE_WEIGHTS[-1]).mean()


def total_variation(xp: Any, x: Any) -> Any:
    return abs(x[..., 1:, :] - x[..., :-1, :]).mean() + abs(x[..., 1:] - x[..., :-1]).mean()


def soft_margin(xp: Any, x: Any, y: Any) -> Any:
    return xp.softplus(-x * y).mean()


def triplet_margin(xp: Any, anchor: Any, positive: Any, negative: Any) -> Any:
    near, far = (xp.sqrt(((anchor - other + 1e-6) ** 2).sum(1)) for other in (positive, negative))
    return xp.relu(near - far + 1).mean()


def cosine_embedding(xp: Any, x: Any, y: Any, labels: Any) -> Any:
    cosine = (x * y).sum(1) / xp.sqrt(((x * x).sum(1) + 1e-12) * ((y * y).sum(1) + 1e-12))
    return xp.where(labels == 1, 1 - cosine, xp.relu(cosine)).mean()


def box_iou(xp: Any, boxes: Any, targets: Any) -> Any:
    overlap = xp.relu(xp.minimum(boxes[:, 2:], targets[:, 2:]) - xp.maximum(boxes[:, :2], targets[:, :2]))
    intersection = overlap[:, 0] * overlap[:, 1]
    area, target_area = ((x[:, 2] - x[:, 0]) * (x[:, 3] - x[:, 1]) for x in (boxes, targets))
    return (1 - intersection / (area + target_area - intersection + 1e-7)).mean()


def distillation(xp: Any, x: Any, teacher_logits: Any) -> Any:
    teacher = xp.log_softmax(teacher_logits, 1)
    return (xp.exp(teacher) * (teacher - xp.log_softmax(x, 1))).sum(1).mean()


def token_log_probs(xp: Any, x: Any, labels: Any) -> Any:
    log_probs = xp.log_softmax(x, 1)
    return (-0.5 * (xp.exp(log_probs) * log_probs).sum(1) - xp.gather(log_probs, labels)).sum()


def linear_cross_entropy(xp: Any, hidden: Any, weight: Any, labels: Any, bias: Any) -> Any:
    return cross_entropy(xp, hidden @ weight.T + bias, labels)


def linear_token_log_probs(xp: Any, hidden: Any, weight: Any, labels: Any, bias: Any) -> Any:
    return token_log_probs(xp, hidden @ weight.T + bias, labels)


def linear_distillation(xp: Any, hidden: Any, weight: Any, teacher_hidden: Any, teacher_weight: Any) -> Any:
    return distillation(xp, hidden @ weight.T, teacher_hidden @ teacher_weight.T)


# At their default options, these losses are the same function.
mae, smooth_l1, softmax_cross_entropy, multi_label_soft_margin = l1, huber, cross_entropy, bce
