"""The disk cache of compiled code."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from mindspore_losses._compiler import code_cache


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(code_cache, "get_cache_directory", lambda: tmp_path / "cache")
    return tmp_path / "cache"


def is_compiled(source="source", toolchain="toolchain"):
    compile_source = Mock(return_value=f"{source} by {toolchain}".encode())
    assert code_cache.load_or_compile(source, toolchain, compile_source) == compile_source.return_value
    return compile_source.called


def test_entries_are_keyed_on_source_and_toolchain():
    assert [is_compiled(), is_compiled(source="other"), is_compiled(toolchain="other")] == [True] * 3
    assert [is_compiled(), is_compiled(source="other"), is_compiled(toolchain="other")] == [False] * 3


@pytest.mark.parametrize("corrupt", [lambda entry: entry[:-1], lambda entry: entry[:-1] + b"?", lambda entry: b""])
def test_corrupt_entry_is_recompiled(corrupt, cache_directory):
    assert is_compiled()
    (path,) = cache_directory.iterdir()
    path.write_bytes(corrupt(path.read_bytes()))
    assert [is_compiled(), is_compiled()] == [True, False]


def test_unwritable_directory_is_tolerated(cache_directory):
    # Not even root can create a directory where a file is.
    cache_directory.touch()
    assert [is_compiled(), is_compiled()] == [True, True]


def test_concurrent_writers_leave_one_complete_entry(cache_directory):
    with ThreadPoolExecutor(8) as executor:
        assert any(list(executor.map(lambda _: is_compiled(), range(32))))
    assert len(list(cache_directory.iterdir())) == 1
    assert not is_compiled()
