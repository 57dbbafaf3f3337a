"""One `LossInfo` per loss. Each module holds the references, the baselines and the rows of its losses."""

from ..loss_info import LossInfo
from . import (
    classification,
    detection,
    distillation,
    focal,
    image,
    linear,
    margin,
    probability,
    regression,
    segmentation,
    sequence,
)

LOSSES: dict[str, LossInfo] = {
    **regression.LOSSES,
    **classification.LOSSES,
    **probability.LOSSES,
    **focal.LOSSES,
    **segmentation.LOSSES,
    **image.LOSSES,
    **margin.LOSSES,
    **detection.LOSSES,
    **sequence.LOSSES,
    **distillation.LOSSES,
    **linear.LOSSES,
}
