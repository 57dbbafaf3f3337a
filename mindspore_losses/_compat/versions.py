"""Guards the fast paths on a MindSpore version that the tests have not run on.

A probe finds a missing name, but not a changed behaviour, such as the order of the graph compiler's passes.
"""

import subprocess
import sys
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import mindspore

from .._compiler.code_cache import load_or_compile

TESTED_VERSIONS = ["2.7.0", "2.10.0"]

_SELF_CHECK = Path(__file__).parents[1] / "_testing/self_check.py"
_TIMEOUT_SECONDS = 300


def _run_self_check() -> bytes:
    """A process has one device and one gradient recording, so another process runs the check, on its CPU."""
    command = [sys.executable, "-m", "mindspore_losses._testing.self_check"]
    result = subprocess.run(command, capture_output=True, timeout=_TIMEOUT_SECONDS, cwd=_SELF_CHECK.parents[2])
    if result.returncode:
        raise subprocess.SubprocessError(
            (result.stderr.decode(errors="replace").strip() or "no output").splitlines()[-1]
        )
    return b"passed"


@cache
def find_self_check_failure() -> str | None:
    """Why the installed MindSpore is not known to behave as the fast paths expect. A pass is stored on disk."""
    if mindspore.__version__ in TESTED_VERSIONS:
        return None
    versions = [mindspore.__version__, sys.version, *(x.version for x in distributions(name="mindspore-losses"))]
    try:
        load_or_compile(str(_SELF_CHECK), " ".join(versions), _run_self_check)
    except (OSError, subprocess.SubprocessError) as error:
        return f"MindSpore {mindspore.__version__} failed the self-check ({error})"
    return None
