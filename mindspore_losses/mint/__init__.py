"""Mirrors the losses of `mindspore.mint`, with its parameter names, order and defaults."""

from . import nn

__all__ = ["nn"]
