"""Answers the requests of `trampoline.c`: an op's output types, and its program for each set of input shapes."""

import ctypes
import threading
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..._compat.graph import get_type_id
from ..._compiler.shapes import DYNAMIC_DIM, Shape, is_static, may_equal
from ..dtypes import MINDSPORE_DTYPES
from .launch import Handle, Launch, find_trampoline

TensorType = tuple[Shape, str]
Shapes = tuple[Shape, ...]

# Beyond this many sets of shapes, an op forgets the least recently used one, and plans it again if it recurs.
MAX_CACHED_SHAPE_COUNT = 256

# The objects whose methods `trampoline.c` calls.
_receivers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_serial_numbers = count(1)
# The last answer to each thread, which `trampoline.c` reads after the callback has returned.
# A `threading.local` would not do: for a thread of MindSpore, Python clears it when the callback returns.
_answers: defaultdict[int, SimpleNamespace] = defaultdict(SimpleNamespace)


def register_receiver(receiver: object) -> int:
    """The serial number by which requests reach `receiver` while it lives."""
    serial_number = next(_serial_numbers)
    _receivers[serial_number] = receiver
    return serial_number


class Specialization(NamedTuple):
    # Without the workspace and the handle.
    output_shapes: Sequence[Shape]
    workspace_bytes: int
    create_launch: Callable[[], Launch]


class _Entry:
    def __init__(self, specialization: Specialization) -> None:
        self.handle, self._create_launch = Handle.acquire(), specialization.create_launch
        self.shapes = [*specialization.output_shapes, (max(1, specialization.workspace_bytes),), self.handle.shape]
        weakref.finalize(self, self.handle.release).atexit = False

    def load_program(self) -> None:
        self.handle.load(self._create_launch())


class Resolver:
    """An op's outputs are those of `output_types`, a workspace and a handle."""

    def __init__(
        self,
        input_types: Sequence[TensorType],
        output_types: Sequence[TensorType],
        specialize: Callable[[Shapes], Specialization],
    ) -> None:
        self.input_types, self._specialize = list(input_types), specialize
        self.output_types = [*output_types, ((DYNAMIC_DIM,), "uint8"), ((DYNAMIC_DIM,) * 3, "uint8")]
        self.entries: OrderedDict[Shapes, _Entry] = OrderedDict()
        self.is_initialized = False
        self.serial_number = register_receiver(self)

    def create_type_error(self, actual: object) -> ValueError:
        return ValueError(f"A generated kernel expects inputs of the types {self.input_types}, but got {actual}.")

    def get_entry(self, shapes: Shapes) -> _Entry:
        entry = self.entries.get(shapes)
        if entry is None:
            if not all(
                may_equal(shape, expected) for shape, (expected, _) in zip(shapes, self.input_types, strict=True)
            ):
                raise self.create_type_error(shapes)
            entry = _Entry(self._specialize(shapes))
            if self.is_initialized:
                entry.load_program()
            self.entries[shapes] = entry
            if len(self.entries) > MAX_CACHED_SHAPE_COUNT:
                self.entries.popitem(last=False)
        self.entries.move_to_end(shapes)
        return entry

    def _read_shapes(self, ranks_address: int, shapes_address: int) -> Shapes:
        ranks = (ctypes.c_int * len(self.input_types)).from_address(ranks_address)
        shapes = (ctypes.POINTER(ctypes.c_int64) * len(ranks)).from_address(shapes_address)
        return tuple([tuple(shape[:rank]) if rank else () for shape, rank in zip(shapes, ranks, strict=True)])

    def infer_shapes(self, *addresses: int) -> list[int]:
        key = self._read_shapes(*addresses)
        shapes = self.get_entry(key).shapes if all(map(is_static, key)) else [x for x, _ in self.output_types]
        return [len(shapes), *(word for shape in shapes for word in (len(shape), *shape))]

    def infer_types(self, begin: int, end: int) -> list[int]:
        actual = list((ctypes.c_int * ((end - begin) // ctypes.sizeof(ctypes.c_int))).from_address(begin))
        if actual != [get_type_id(MINDSPORE_DTYPES[dtype]) for _, dtype in self.input_types]:
            raise self.create_type_error(f"the type ids {actual}")
        return [len(self.output_types), *(get_type_id(MINDSPORE_DTYPES[dtype]) for _, dtype in self.output_types)]

    def load_programs(self, *_: int) -> list[int]:
        for entry in list(self.entries.values()):
            entry.load_program()
        self.is_initialized = True
        return [0]

    def find_handle(self, *addresses: int) -> list[int]:
        """For a launch whose shapes have been forgotten since they were inferred."""
        entry = _answers[threading.get_ident()].entry = self.get_entry(self._read_shapes(*addresses))
        entry.load_program()
        return [1, entry.handle.shape[1]]


def _answer_request(method_name: str, serial_number: int, *addresses: int) -> int:
    answer = _answers[threading.get_ident()]
    try:
        words = getattr(_receivers[serial_number], method_name)(*addresses)
    except Exception as error:
        # An exception cannot pass through C, so the trampoline raises its text.
        answer.text = ctypes.create_string_buffer(f"{type(error).__name__}: {error}".encode())
        words = [-1, ctypes.addressof(answer.text)]
    answer.words = np.array(words, np.int64)
    return int(answer.words.ctypes.data)


@cache
def install_callback() -> Any:
    library = ctypes.CDLL(find_trampoline())
    ctypes.c_void_p.in_dll(library, "python_callback").value = id(_answer_request)
    return library
