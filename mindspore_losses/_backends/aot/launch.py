"""The table from which `trampoline.c` calls a program."""

import os
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import ClassVar, NamedTuple, Protocol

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


class Launch(NamedTuple):
    # None if there is nothing to compute.
    program: Program | None
    buffers: Sequence[BufferSlice]

    @property
    def workspace_bytes(self) -> int:
        return 0 if self.program is None else self.program.workspace_bytes


class Handle:
    """Owns a `struct handle`. MindSpore keeps its address, so it is reused and never freed."""

    _idle: ClassVar[list["Handle"]] = []

    def __init__(self) -> None:
        self._words = np.array([0, 1], np.int64)
        self._tables: list[tuple[Launch, object]] = []

    @classmethod
    def acquire(cls) -> "Handle":
        try:
            return cls._idle.pop()
        except IndexError:
            return cls()

    def release(self) -> None:
        # The product of the generation and the address must fit an int64 stride.
        self._words[:] = 0, self._words[1] % (1 << 14) + 1
        self._tables.clear()
        self._idle.append(self)

    def load(self, launch: Launch) -> None:
        """Compile the program. An earlier one stays alive, since it may be running."""
        program, buffers = launch
        table = np.array([0 if program is None else program.address, len(buffers), *chain(*buffers)], np.int64)
        self._tables.append((launch, table))
        self._words[0] = table.ctypes.data

    @property
    def launch(self) -> Launch | None:
        return self._tables[-1][0] if self._tables else None

    @property
    def shape(self) -> tuple[int, int, int]:
        return 0, self._words.ctypes.data, int(self._words[1])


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
