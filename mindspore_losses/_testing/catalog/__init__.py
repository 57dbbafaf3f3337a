"""One `LossInfo` per loss. Each module holds the references, the baselines and the rows of its losses."""

from ..loss_info import LossInfo
from . import classification, distillation, focal, image, linear, probability, regression, segmentation

LOSSES: dict[str, LossInfo] = {
    **regression.LOSSES,
    **classification.LOSSES,
    **probability.LOSSES,
    **focal.LOSSES,
    **segmentation.LOSSES,
    **image.LOSSES,
    **distillation.LOSSES,
    **linear.LOSSES,
}
