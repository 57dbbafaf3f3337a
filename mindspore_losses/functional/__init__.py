"""The losses as functions. Those that `mindspore.ops` has keep its parameters and defaults."""

from . import (
    classification,
    detection,
    distillation,
    focal,
    image,
    linear,
    log_probs,
    margin,
    probability,
    regression,
    segmentation,
    sequence,
)
from .classification import *  # noqa: F403
from .detection import *  # noqa: F403
from .distillation import *  # noqa: F403
from .focal import *  # noqa: F403
from .image import *  # noqa: F403
from .linear import *  # noqa: F403
from .log_probs import *  # noqa: F403
from .margin import *  # noqa: F403
from .probability import *  # noqa: F403
from .regression import *  # noqa: F403
from .segmentation import *  # noqa: F403
from .sequence import *  # noqa: F403

__all__: list[str] = []
__all__ += regression.__all__
__all__ += classification.__all__
__all__ += probability.__all__
__all__ += focal.__all__
__all__ += segmentation.__all__
__all__ += image.__all__
__all__ += linear.__all__
__all__ += log_probs.__all__
__all__ += distillation.__all__
__all__ += margin.__all__
__all__ += detection.__all__
__all__ += sequence.__all__
