"""`jit(capture_mode="bytecode")`, which compiles every Python function that starts while a captured one runs."""

from pathlib import Path

from .probe import find_private_name

_set_context = find_private_name("mindspore._c_expression", "pi_jit_set_context")
_update_config = find_private_name("mindspore._c_expression", "update_pijit_default_config")


def register_package_for_capture() -> None:
    """Like MindSpore's own, the package's functions are then compiled only as part of a user's function.

    Otherwise a callback of a running graph would be compiled too, which destroys that graph.
    """
    package_directory = Path(__file__).parent.parent
    if _set_context is not None:
        _set_context(skip_files=(f"{package_directory}/",))
    if _update_config is not None:
        # A call of any other package's function ends the captured graph.
        _update_config(allowed_inline_modules=[package_directory.name])
