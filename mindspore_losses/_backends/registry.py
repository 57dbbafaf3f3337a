"""The back ends, in order of preference."""

from .composed import ComposedBackend
from .generated import GeneratedBackend
from .interface import Backend
from .native import NativeBackend

COMPOSED: Backend = ComposedBackend()
BACKENDS: list[Backend] = [GeneratedBackend("cuda", "GPU"), GeneratedBackend("cpu", "CPU"), NativeBackend(), COMPOSED]
