"""Replaces MindSpore's losses with this package's, under every name that MindSpore exports them by."""

import sys
from collections.abc import Callable
from multiprocessing import spawn
from types import ModuleType
from typing import Any

import mindspore
from mindspore import nn, ops

from . import functional, mint
from .base import Loss


def _get_public_objects(module: ModuleType) -> list[Any]:
    return [getattr(module, name) for name in module.__all__ if callable(getattr(module, name))]


def _find_subclasses(base: type[Loss]) -> set[type[Loss]]:
    return {x for subclass in base.__subclasses__() for x in (subclass, *_find_subclasses(subclass))}


_CLASSES = sorted(
    (x for x in _find_subclasses(Loss) if not x.__module__.startswith(mint.__name__)), key=lambda loss: loss.__name__
)
_REPLACED_NAMES = {name for loss in _CLASSES if hasattr(loss, "_spec") for name in loss._spec.replaces}
# The losses that have a counterpart of the same name and definition, by the module that documents the counterpart.
_REPLACEMENTS: dict[ModuleType, list[Any]] = {
    nn: [loss for loss in _CLASSES if f"nn.{loss.__name__}" in _REPLACED_NAMES],
    ops: [loss for loss in _get_public_objects(functional) if f"ops.{loss.__name__}" in _REPLACED_NAMES],
    mindspore.mint.nn: _get_public_objects(mint.nn),
    mindspore.mint.nn.functional: _get_public_objects(mint.nn.functional),
}

# The value of each (module, attribute). None means that the attribute does not exist.
_Bindings = dict[tuple[ModuleType, str], Any]

_REPLACEMENT_BY_ID = {
    id(getattr(module, loss.__name__)): loss
    for module, losses in _REPLACEMENTS.items()
    for loss in losses
    if hasattr(module, loss.__name__)
}


class _RedirectingModule(ModuleType):
    """A module whose importers get the replacements, while its own code keeps its globals.

    MindSpore 2.7 calls `super(L1Loss, self)`, which fails in the built-in class if the global `L1Loss` is rebound.
    """

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        return _REPLACEMENT_BY_ID.get(id(value), value)


class _CallOnUnpickle:
    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = (function, arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


_get_original_preparation_data = spawn.get_preparation_data


def _get_preparation_data(name: str) -> dict[str, Any]:
    """A spawned child unpickles this data before it imports the main module, so it is patched first."""
    data = _get_original_preparation_data(name)
    set_import_path = _CallOnUnpickle(spawn.prepare, {"sys_path": data["sys_path"]})
    return {**data, __name__: (set_import_path, _CallOnUnpickle(patch))}


def _find_patched_bindings() -> _Bindings:
    bindings: _Bindings = {(spawn, "get_preparation_data"): _get_preparation_data}
    for module, losses in _REPLACEMENTS.items():
        # MindSpore has announced the removal of some classes; scripts that use them keep working.
        bindings.update({(module, loss.__name__): loss for loss in losses if not hasattr(module, loss.__name__)})
    for module in [x for name, x in sys.modules.items() if name.startswith("mindspore.") and x is not None]:
        for name, value in vars(module).items():
            if id(value) not in _REPLACEMENT_BY_ID:
                continue
            if isinstance(value, type) and value.__module__ == module.__name__:
                bindings[module, "__class__"] = _RedirectingModule
            else:
                bindings[module, name] = _REPLACEMENT_BY_ID[id(value)]
    return bindings


def _apply_bindings(bindings: _Bindings) -> None:
    for (module, name), value in bindings.items():
        if value is None:
            vars(module).pop(name, None)
        else:
            setattr(module, name, value)


def _get_current_bindings() -> _Bindings:
    # Not getattr, which a redirecting module would answer with the replacement.
    return {
        (module, name): type(module) if name == "__class__" else vars(module).get(name)
        for module, name in _PATCHED_BINDINGS
    }


_PATCHED_BINDINGS = _find_patched_bindings()
_ORIGINAL_BINDINGS = _get_current_bindings()


class Patch:
    """The result of `patch` and `unpatch`. `undo()`, or leaving it as a context manager, restores the prior state."""

    def __init__(self, bindings: _Bindings) -> None:
        self._previous_bindings = _get_current_bindings()
        _apply_bindings(bindings)

    def undo(self) -> None:
        _apply_bindings(self._previous_bindings)

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def patch() -> Patch:
    """Replace each MindSpore loss that has a counterpart in this package.

    It covers `mindspore.nn`, `mindspore.ops`, `mindspore.mint.nn`, their submodules that export the same objects, and
    the `multiprocessing` children that start afterwards. A name that was imported earlier is not rebound.

    Returns:
        A context manager with an `undo()` method. Both restore the state before this call.

    Example:
        >>> with patch():
        ...     print(nn.L1Loss.__module__)
        mindspore_losses.regression
    """
    return Patch(_PATCHED_BINDINGS)


def unpatch() -> Patch:
    """Restore MindSpore's own losses, however often `patch` was called.

    Returns:
        A context manager with an `undo()` method. Both restore the state before this call.

    Example:
        >>> with patch(), unpatch():
        ...     print(nn.L1Loss.__module__)
        mindspore.nn.loss.loss
    """
    return Patch(_ORIGINAL_BINDINGS)


def describe_replacements() -> str:
    """One line that lists what `patch` replaces."""
    return "; ".join(
        f"{module.__name__}: {', '.join(loss.__name__ for loss in losses)}" for module, losses in _REPLACEMENTS.items()
    )
