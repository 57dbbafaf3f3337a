"""The values that an input may hold. Each back end derives its check from the CHECK_RANGE node that a domain adds."""

from math import inf
from typing import NamedTuple

from .._compiler import functions as F
from .._compiler.ir import Node
from .class_layout import get_input_name

# One unit in the last place of bfloat16 at 1. It holds for every dtype, since amp casts to float32 before a loss.
ROUNDING_TOLERANCE = 2.0**-7


class Domain(NamedTuple):
    low: float
    high: float
    # The sentence of the error message that says how to correct the call.
    remedy: str
    tolerance: float = ROUNDING_TOLERANCE

    def check_values(self, x: Node, source: Node) -> Node:
        """`x`, which is the input `source` in the compute dtype, and 0 where it is masked or ignored."""
        if source.dtype == "bool":
            return x
        requirement = f"at least {self.low}" if self.high == inf else f"in [{self.low}, {self.high}]"
        error_text = f"'{get_input_name(source)}' must be {requirement}, but got %.8g. {self.remedy}"
        low = -inf if source.dtype.startswith("uint") else self.low - self.tolerance
        return x if (low, self.high) == (-inf, inf) else F.check_range(x, low, self.high + self.tolerance, error_text)


DENSE_LABELS = Domain(
    0,
    1,
    "Divide labels of 0 and 255 by 255, map labels of -1 and 1 to 0 and 1, or exclude unlabeled elements with 'mask'.",
)
