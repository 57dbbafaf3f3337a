"""Twelve losses as projects write them, in varied spellings, and their inputs."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, mint, nn, ops


def ciou_loss(boxes: Tensor, targets: Tensor, eps: float = 1e-7) -> Tensor:
    left, top, right, bottom = ops.split(boxes, 1, axis=-1)
    target_left, target_top, target_right, target_bottom = ops.split(targets, 1, axis=-1)
    width, height = right - left, bottom - top
    target_width, target_height = target_right - target_left, target_bottom - target_top
    overlap = (ops.minimum(boxes[:, 2:], targets[:, 2:]) - ops.maximum(boxes[:, :2], targets[:, :2])).clip(0.0, None)
    intersection = overlap[:, :1] * overlap[:, 1:]
    iou = intersection / (width * height + target_width * target_height - intersection + eps)
    hull = ops.maximum(boxes[:, 2:], targets[:, 2:]) - ops.minimum(boxes[:, :2], targets[:, :2])
    offset = (left + right - target_left - target_right) ** 2 + (top + bottom - target_top - target_bottom) ** 2
    aspect = 4 / math.pi**2 * ops.pow(ops.atan(target_width / target_height) - ops.atan(width / height), 2)
    alpha = ops.stop_gradient(aspect / (1 + eps - iou + aspect))
    return (1 - iou + offset / (4 * (hull**2).sum(-1, keepdims=True) + eps) + alpha * aspect).mean()


class VarifocalLoss(nn.Cell):
    def __init__(self, alpha: float = 0.75, gamma: float = 2.0) -> None:
        super().__init__()
        self.alpha, self.gamma = alpha, gamma
        self.bce = nn.BCEWithLogitsLoss(reduction="none")

    def construct(self, logits: Tensor, scores: Tensor) -> Tensor:
        is_positive = (scores > 0).astype(logits.dtype)
        weight = self.alpha * logits.sigmoid().pow(self.gamma) * (1 - is_positive) + scores * is_positive
        return (self.bce(logits, scores) * weight).mean(1).sum()


def distribution_focal_loss(logits: Tensor, distances: Tensor) -> Tensor:
    lower = ops.cast(distances, ms.int32)
    upper_weight = distances - lower.astype(distances.dtype)
    lower_loss = ops.cross_entropy(logits, lower, reduction="none")
    upper_loss = ops.cross_entropy(logits, lower + 1, reduction="none")
    return ops.mean(lower_loss * (1 - upper_weight) + upper_loss * upper_weight)


class MaskedDiceLoss(nn.LossBase):
    def construct(self, prediction: Tensor, truth: Tensor, mask: Tensor) -> Tensor:
        prediction, truth = prediction.squeeze(axis=1) * mask, truth * mask
        return 1 - 2 * (prediction * truth).sum() / (prediction.sum() + truth.sum() + 1e-6)


class TextDetectionLoss(nn.LossBase):
    """DBNet's Dice loss on the binary map, plus a masked L1 loss on the threshold map."""

    def __init__(self, l1_scale: int = 10) -> None:
        super().__init__()
        self.dice, self.l1_scale = MaskedDiceLoss(), l1_scale

    def construct(self, binary: Tensor, threshold: Tensor, truth: Tensor, target: Tensor, mask: Tensor) -> Tensor:
        distance = (threshold.squeeze(axis=1) - target).abs()
        return self.dice(binary, truth, mask) + self.l1_scale * (distance * mask).sum() / (mask.sum() + 1e-6)


def silog_loss(depth: Tensor, truth: Tensor, variance_focus: float = 0.85) -> Tensor:
    is_valid = truth > 0.1
    difference = ops.log(ops.masked_select(depth, is_valid)) - ops.log(ops.masked_select(truth, is_valid))
    return 10 * ops.sqrt((difference**2).mean() - variance_focus * difference.mean() ** 2)


def berhu_loss(depth: Tensor, truth: Tensor) -> Tensor:
    distance = mint.abs(depth - truth)
    threshold = 0.2 * ops.stop_gradient(distance.max())
    return mint.mean(mint.where(distance <= threshold, distance, (distance**2 + threshold**2) / (2 * threshold)))


class EndPointError(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.square, self.sqrt, self.sum, self.mean = ops.Square(), ops.Sqrt(), ops.ReduceSum(), ops.ReduceMean()

    def construct(self, flow: Tensor, truth: Tensor) -> Tensor:
        return self.mean(self.sqrt(self.sum(self.square(flow - truth), 1) + 1e-12))


def hinge_loss(real_scores: Tensor, fake_scores: Tensor) -> Tensor:
    return ops.relu(1.0 - real_scores).mean() + ops.relu(1.0 + fake_scores).mean()


class InfoNCELoss(nn.Cell):
    def __init__(self, temperature: float = 0.1) -> None:
        super().__init__()
        self.temperature, self.normalize = temperature, ops.L2Normalize(axis=1)

    def construct(self, queries: Tensor, keys: Tensor) -> Tensor:
        queries, keys = self.normalize(queries), self.normalize(keys)
        similarities = ops.matmul(queries, keys.T) / self.temperature
        return (ops.logsumexp(similarities, 1) - (queries * keys).sum(axis=1) / self.temperature).mean()


class AngularMarginLoss(nn.Cell):
    def __init__(self, margin: float = 0.5, scale: float = 30.0) -> None:
        super().__init__()
        self.margin, self.scale, self.one_hot = margin, scale, ops.OneHot()
        self.on_value, self.off_value = Tensor(1.0, ms.float32), Tensor(0.0, ms.float32)
        self.cross_entropy = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")

    def construct(self, cosines: Tensor, labels: Tensor) -> Tensor:
        sines = ops.sqrt(ops.clip_by_value(1.0 - ops.square(cosines), 1e-6, 1.0))
        shifted = cosines * math.cos(self.margin) - sines * math.sin(self.margin)
        is_label = self.one_hot(labels, cosines.shape[1], self.on_value, self.off_value)
        return self.cross_entropy(self.scale * (is_label * shifted + (1.0 - is_label) * cosines), labels)


def vae_loss(logits: Tensor, mean: Tensor, log_variance: Tensor, images: Tensor, beta: float = 4.0) -> Tensor:
    reconstruction = ops.binary_cross_entropy_with_logits(logits, images, reduction="sum")
    divergence = -0.5 * ops.sum(1 + log_variance - mean.square() - log_variance.exp())
    return (reconstruction + beta * divergence) / images.shape[0]


class LearnedWeightsLoss(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.losses = nn.CellList([nn.L1Loss(), nn.MSELoss()])
        self.log_variances = Parameter(Tensor([0.25, -0.5]), "log_variances")

    def construct(self, prediction: Tensor, target: Tensor) -> Tensor:
        total = 0
        for index, loss in enumerate(self.losses):
            total += ops.exp(-self.log_variances[index]) * loss(prediction, target) + self.log_variances[index]
        return total


class Case(NamedTuple):
    create_loss: Callable[[], Any]
    # Takes a generator and the approximate size of the largest tensor.
    create_arrays: Callable[[Any, int], list[Any]]
    # The number of leading inputs that get a gradient.
    gradient_count: int = 1
    has_matrix_product: bool = False

    def create_inputs(self, element_count: int) -> list[Any]:
        arrays = self.create_arrays(np.random.default_rng(0), element_count)
        return [x.astype("float32" if x.dtype.kind == "f" else "int32") for x in arrays]


def _create_boxes(random: Any, size: int) -> list[Any]:
    corners = random.uniform(0, 8, (2, size // 4, 2))
    return list(np.concatenate([corners, corners + random.uniform(2, 9, corners.shape)], -1))


def _create_scores(random: Any, size: int) -> list[Any]:
    shape = (size // 80, 80)
    return [random.normal(size=shape), random.random(shape) * (random.random(shape) < 0.05)]


def _get_image_shape(size: int, *leading: int) -> tuple[int, ...]:
    side = max(2, math.isqrt(size // math.prod(leading)))
    return (*leading, side, side)


def _create_text_maps(random: Any, size: int) -> list[Any]:
    binary, threshold, truth, target, mask = random.random(_get_image_shape(5 * size, 5, 8))
    return [binary[:, None], threshold[:, None], (truth < 0.3) * 1.0, target, (mask < 0.8) * 1.0]


def _create_depths(random: Any, size: int) -> list[Any]:
    depth, truth = random.uniform(0.5, 10, _get_image_shape(2 * size, 2, 8, 1))
    return [depth, truth * (random.random(truth.shape) < 0.8)]


def _create_pair(*leading: int) -> Callable[[Any, int], list[Any]]:
    return lambda random, size: list(random.normal(size=_get_image_shape(2 * size, 2, *leading)))


def _create_cosines(random: Any, size: int) -> list[Any]:
    class_count = min(1000, size // 8)
    return [
        random.uniform(-0.9, 0.9, (size // class_count, class_count)),
        random.integers(0, class_count, size // class_count),
    ]


def _create_vae_inputs(random: Any, size: int) -> list[Any]:
    pixel_count = min(784, size // 4)
    shape = (size // pixel_count, pixel_count)
    return [random.normal(size=shape), *random.normal(size=(2, shape[0], 32)), random.random(shape)]


CASES = {
    "ciou": Case(lambda: ciou_loss, _create_boxes),
    "varifocal": Case(VarifocalLoss, _create_scores),
    "distribution_focal": Case(
        lambda: distribution_focal_loss,
        lambda random, size: [random.normal(size=(size // 16, 16)), random.uniform(0, 14.99, size // 16)],
    ),
    "text_detection": Case(TextDetectionLoss, _create_text_maps, 2),
    "silog": Case(lambda: silog_loss, _create_depths),
    "berhu": Case(lambda: berhu_loss, _create_depths),
    "end_point_error": Case(EndPointError, _create_pair(8, 2)),
    "hinge": Case(lambda: hinge_loss, _create_pair(8, 1), 2),
    "info_nce": Case(InfoNCELoss, lambda random, size: list(random.normal(size=(2, math.isqrt(size), 32))), 2, True),
    "angular_margin": Case(AngularMarginLoss, _create_cosines),
    "vae": Case(lambda: vae_loss, _create_vae_inputs, 3),
    "learned_weights": Case(LearnedWeightsLoss, _create_pair(8, 3)),
}
