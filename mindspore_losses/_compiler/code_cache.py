"""A disk cache of compiled code, keyed on the generated source. Concurrent processes may share it."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

_DIGEST_BYTES = 32


def get_cache_directory() -> Path:
    return platformdirs.user_cache_path("mindspore-losses")


def _compute_checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _read_entry(path: Path) -> bytes | None:
    with suppress(OSError):
        entry = path.read_bytes()
        checksum, code = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
        if _compute_checksum(path, code) == checksum:
            return code
    return None


def _write_entry(path: Path, code: bytes) -> None:
    # The cache only saves time, so an unwritable directory is not an error.
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, temporary_path = tempfile.mkstemp(".partial", dir=path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(_compute_checksum(path, code) + code)
            os.replace(temporary_path, path)
        except OSError:
            os.unlink(temporary_path)


def load_or_compile(source: str, toolchain: str, compile_source: Callable[[], bytes]) -> bytes:
    """The code for `source`. `toolchain` names all else that the code depends on. A corrupt entry is recompiled."""
    path = get_cache_directory() / hashlib.sha256(f"{toolchain}\0{source}".encode()).hexdigest()[:40]
    code = _read_entry(path)
    if code is None:
        code = compile_source()
        _write_entry(path, code)
    return code
