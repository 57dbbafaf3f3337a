"""Drop-in MindSpore losses that are numerically robust and fused."""

from . import (
    classification,
    detection,
    distillation,
    focal,
    functional,
    image,
    linear,
    margin,
    mint,
    probability,
    regression,
    segmentation,
    sequence,
)
from ._definitions.inputs import BroadcastWarning
from ._integration.explain import explain
from .base import RegressionLoss
from .classification import *  # noqa: F403
from .detection import *  # noqa: F403
from .distillation import *  # noqa: F403
from .focal import *  # noqa: F403
from .fusion import fuse
from .image import *  # noqa: F403
from .linear import *  # noqa: F403
from .margin import *  # noqa: F403
from .patching import patch, unpatch
from .probability import *  # noqa: F403
from .regression import *  # noqa: F403
from .segmentation import *  # noqa: F403
from .sequence import *  # noqa: F403

__all__ = ["BroadcastWarning", "RegressionLoss", "explain", "functional", "fuse", "mint", "patch", "unpatch"]
__all__ += regression.__all__
__all__ += classification.__all__
__all__ += probability.__all__
__all__ += focal.__all__
__all__ += segmentation.__all__
__all__ += image.__all__
__all__ += linear.__all__
__all__ += distillation.__all__
__all__ += margin.__all__
__all__ += detection.__all__
__all__ += sequence.__all__
