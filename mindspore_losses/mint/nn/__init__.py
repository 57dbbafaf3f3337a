"""The loss classes of `mindspore.mint.nn`."""

from . import functional, losses
from .losses import *  # noqa: F403

__all__ = ["functional"]
__all__ += losses.__all__
