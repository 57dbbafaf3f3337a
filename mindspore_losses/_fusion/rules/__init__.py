"""The meaning of MindSpore's operators and Tensor methods on IR nodes, with their gradients at ties and at NaN."""

from . import elementwise, indexing, layout, losses, reductions
from .registry import RULES, Kind, Rule, Unsupported

__all__ = ["RULES", "Kind", "Rule", "Unsupported", "elementwise", "indexing", "layout", "losses", "reductions"]
