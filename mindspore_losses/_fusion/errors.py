"""The error that ends a trace, and the attribution of a problem to a line of the user's code."""

from collections.abc import Iterable
from pathlib import Path
from types import FrameType

import mindspore

_LIBRARY_DIRECTORIES = (f"{Path(__file__).parent.parent}/", f"{Path(mindspore.__file__).parent}/")


class TraceError(Exception):
    """The code does something that a trace cannot represent. The message completes a sentence about that code."""

    # The file and line, for an error that is found before the line runs.
    location: tuple[str, int] | None = None


def describe_problem(
    text: str, frames: Iterable[tuple[FrameType, int]], location: tuple[str, int] | None = None
) -> str:
    """`text` with the innermost line of the user's code among `frames`, which start with the outermost one."""
    lines = [(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in frames]
    user_indices = [index for index, line in enumerate(lines) if not line[0].startswith(_LIBRARY_DIRECTORIES)]
    if location is None and lines:
        index = user_indices[-1] if user_indices else len(lines) - 1
        location = lines[index][:2]
        text += f", through {lines[index + 1][2]}" if index + 1 < len(lines) else ""
    return f"{location[0]}, line {location[1]} {text}" if location else f"the code {text}"
