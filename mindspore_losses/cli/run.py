"""`mindspore-losses run`."""

import builtins
import os
import sys
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Annotated, Any

import typer

from ..patching import describe_replacements, patch
from .report import exit_with_error


def _set_import_root(directory: Path) -> None:
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.fspath(directory)


def _load_script(script: str) -> tuple[CodeType, dict[str, Any]]:
    """The code of a script, and the globals that `python SCRIPT` gives it."""
    path = Path(script).absolute()
    try:
        source = path.read_bytes()
    except OSError as error:
        exit_with_error(f"Cannot read {script}: {error.strerror}.")
    _set_import_root(path.resolve().parent)
    code = compile(source, path, "exec", dont_inherit=True)
    return code, {"__file__": str(path), "__cached__": None, "__loader__": SourceFileLoader("__main__", str(path))}


def _load_module(name: str) -> tuple[CodeType, dict[str, Any]]:
    """The code of a module or of a package's `__main__`, and the globals that `python -m MODULE` gives it."""
    _set_import_root(Path.cwd())
    try:
        spec = find_spec(name)
    except ModuleNotFoundError as error:
        # A parent package that fails on an import of its own keeps its traceback.
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        spec = None
    if spec is not None and spec.submodule_search_locations is not None:
        return _load_module(f"{name}.__main__")
    get_code = getattr(spec and spec.loader, "get_code", None)
    code = get_code and get_code(name)
    if spec is None or code is None:
        exit_with_error(f"No module named {name} with Python code to run.")
    sys.argv[0] = str(spec.origin)
    return code, {
        "__file__": spec.origin,
        "__cached__": spec.cached,
        "__loader__": spec.loader,
        "__package__": spec.parent,
        "__spec__": spec,
    }


def run_program(
    program: Annotated[str, typer.Argument(help="The path of a script, or with -m the name of a module.")],
    arguments: Annotated[list[str] | None, typer.Argument(help="The program's own arguments.")] = None,
    is_module: Annotated[bool, typer.Option("-m", help="Run a module, as python -m does.")] = False,
) -> None:
    """Run a script or a module as Python would, with the built-in losses replaced."""
    patch()
    sys.argv = [program, *(arguments or [])]
    code, main_globals = _load_module(program) if is_module else _load_script(program)
    print(f"mindspore-losses: replaced {describe_replacements()}", file=sys.stderr, flush=True)
    # runpy would remove the module when the program ends, while its threads and exit handlers still need it.
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(main_globals, __builtins__=builtins)
    exec(code, vars(module))
