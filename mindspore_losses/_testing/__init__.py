"""What `check`, `bench` and the tests share: one `LossInfo` per loss, sample inputs and float64 references."""

from .catalog import LOSSES
from .loss_info import Case, LossInfo
from .samples import SampleInput, create_default_case, create_full_case, get_unsupported_reason

__all__ = [
    "LOSSES",
    "Case",
    "LossInfo",
    "SampleInput",
    "create_default_case",
    "create_full_case",
    "get_unsupported_reason",
]
