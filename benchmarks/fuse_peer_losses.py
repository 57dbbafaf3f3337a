"""The losses of `fuse_losses.py` for JAX and PyTorch. `xp` is that of `peer_losses.py`."""

import math
from typing import Any


def ciou(xp: Any, boxes: Any, targets: Any, eps: float = 1e-7) -> Any:
    (left, top, right, bottom), (left2, top2, right2, bottom2) = ([x[:, i] for i in range(4)] for x in (boxes, targets))
    width, height, width2, height2 = right - left, bottom - top, right2 - left2, bottom2 - top2
    overlap_width = xp.relu(xp.minimum(right, right2) - xp.maximum(left, left2))
    intersection = overlap_width * xp.relu(xp.minimum(bottom, bottom2) - xp.maximum(top, top2))
    iou = intersection / (width * height + width2 * height2 - intersection + eps)
    hull_width = xp.maximum(right, right2) - xp.minimum(left, left2)
    diagonal = hull_width**2 + (xp.maximum(bottom, bottom2) - xp.minimum(top, top2)) ** 2
    offset = (left + right - left2 - right2) ** 2 + (top + bottom - top2 - bottom2) ** 2
    aspect = 4 / math.pi**2 * (xp.arctan(width2 / height2) - xp.arctan(width / height)) ** 2
    alpha = xp.stop_gradient(aspect / (1 + eps - iou + aspect))
    return (1 - iou + offset / (4 * diagonal + eps) + alpha * aspect).mean()


def varifocal(xp: Any, logits: Any, scores: Any) -> Any:
    weight = xp.where(scores > 0, scores, 0.75 * xp.sigmoid(logits) ** 2)
    return (xp.bce_with_logits(logits, scores) * weight).mean(1).sum()


def distribution_focal(xp: Any, logits: Any, distances: Any) -> Any:
    lower, log_probabilities = xp.to_indices(distances), xp.log_softmax(logits, -1)
    weight = distances - lower
    lower_term, upper_term = xp.gather(log_probabilities, lower), xp.gather(log_probabilities, lower + 1)
    return -(lower_term * (1 - weight) + upper_term * weight).mean()


def text_detection(xp: Any, binary: Any, threshold: Any, truth: Any, target: Any, mask: Any) -> Any:
    prediction, truth = binary[:, 0] * mask, truth * mask
    dice = 1 - 2 * (prediction * truth).sum() / (prediction.sum() + truth.sum() + 1e-6)
    return dice + 10 * (abs(threshold[:, 0] - target) * mask).sum() / (mask.sum() + 1e-6)


def silog(xp: Any, depth: Any, truth: Any) -> Any:
    is_valid = truth > 0.1
    difference, count = xp.where(is_valid, xp.log(depth) - xp.log(truth), 0.0), is_valid.sum()
    return 10 * xp.sqrt((difference**2).sum() / count - 0.85 * (difference.sum() / count) ** 2)


def berhu(xp: Any, depth: Any, truth: Any) -> Any:
    distance = abs(depth - truth)
    threshold = 0.2 * xp.stop_gradient(distance.max())
    return xp.where(distance <= threshold, distance, (distance**2 + threshold**2) / (2 * threshold)).mean()


def end_point_error(xp: Any, flow: Any, truth: Any) -> Any:
    return xp.sqrt(((flow - truth) ** 2).sum(1) + 1e-12).mean()


def hinge(xp: Any, real_scores: Any, fake_scores: Any) -> Any:
    return xp.relu(1 - real_scores).mean() + xp.relu(1 + fake_scores).mean()


def info_nce(xp: Any, queries: Any, keys: Any) -> Any:
    queries, keys = (x / xp.sqrt((x * x).sum(1))[:, None] for x in (queries, keys))
    return (xp.logsumexp(queries @ keys.T / 0.1, 1) - (queries * keys).sum(1) / 0.1).mean()


def angular_margin(xp: Any, cosines: Any, labels: Any) -> Any:
    shifted = cosines * math.cos(0.5) - xp.sqrt(xp.clip(1 - cosines**2, 1e-6, 1.0)) * math.sin(0.5)
    logits = 30 * xp.where(xp.arange(cosines.shape[1]) == labels[:, None], shifted, cosines)
    return -xp.gather(xp.log_softmax(logits, -1), xp.to_indices(labels)).mean()


def vae(xp: Any, logits: Any, mean: Any, log_variance: Any, images: Any) -> Any:
    divergence = -0.5 * (1 + log_variance - mean**2 - xp.exp(log_variance)).sum()
    return (xp.bce_with_logits(logits, images).sum() + 4 * divergence) / images.shape[0]


def learned_weights(xp: Any, log_variances: Any, prediction: Any, target: Any) -> Any:
    weights, error = xp.exp(-log_variances), prediction - target
    return weights[0] * abs(error).mean() + weights[1] * (error**2).mean() + log_variances.sum()
