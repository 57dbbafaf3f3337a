"""The table from which `trampoline.c` calls a program."""

import os
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from ..._compiler.ir import Graph


class Program(Protocol):
    """Generated code for a graph with static shapes."""

    @property
    def graph(self) -> Graph: ...

    @property
    def workspace_bytes(self) -> int: ...

    @property
    def address(self) -> int:
        """A record that starts with `const char *run(void *record, void **buffers, void *stream)`.

        The buffers are the inputs, the outputs and the workspace. The result is NULL or an error text.
        """

    def describe_kernels(self) -> list[str]: ...


class BufferSlice(NamedTuple):
    """A position in one of an op's buffers, which are its inputs and then its outputs."""

    buffer_index: int
    offset: int = 0


class Launch:
    """Owns a `struct launch`, whose address stays the same when its program changes."""

    def __init__(self, program: Program | None, buffers: Sequence[BufferSlice]) -> None:
        self._words = np.zeros(2 + 2 * len(buffers), np.int64)
        self.set_program(program, buffers)

    def set_program(self, program: Program | None, buffers: Sequence[BufferSlice]) -> None:
        """There may be fewer `buffers` than at construction, but not more."""
        words = [0 if program is None else program.address, len(buffers), *chain(*buffers)]
        self.program, self._words[: len(words)] = program, words

    @property
    def handle_shape(self) -> tuple[int, int]:
        return 0, self._words.ctypes.data


@cache
def find_trampoline() -> str | None:
    """The path of the compiled `trampoline.c`, which an install without a C compiler lacks."""
    spec = find_spec(f"{__package__}._trampoline")
    return spec.origin if spec else None


def get_unavailable_reason() -> str | None:
    library = find_trampoline()
    if library is None:
        return "the package was installed without a C compiler"
    if ":" in library:
        return "MindSpore cannot load a library whose path has a colon"
    allowed = os.environ.get("MS_CUSTOM_AOT_WHITE_LIST")
    if allowed is not None and not Path(library).resolve().is_relative_to(Path(allowed).resolve()):
        return "MS_CUSTOM_AOT_WHITE_LIST excludes this package"
    return None
